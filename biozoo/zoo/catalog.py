"""From the name of a model to its `Config`. Nothing here imports Keras, unless the model has weights."""

import inspect
import json
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from biozoo import models
from biozoo._util import quiet
from biozoo._util.files import hash_file
from biozoo._util.schema import is_json_serializable, translate_validation_errors
from biozoo._util.types import Shape, StrPath
from biozoo._util.yaml_text import parse_yaml
from biozoo.errors import BiozooError, make_unknown_name_error
from biozoo.runs import directories
from biozoo.zoo import CONFIG_DIRECTORY, WEIGHTS_DIRECTORY
from biozoo.zoo.config import (
    FROM_SCRATCH,
    HUB,
    METADATA_KEYS,
    SAVED,
    TRANSFER,
    TRANSFER_SEARCH,
    Attachment,
    Config,
    merge_architecture,
    merge_recipe,
)

Builder = Callable[..., Any]

FAMILIES = models.FAMILIES | {SAVED: "biozoo.zoo.model_files:load"}  # All but the registered ones.
SHIPPED_WEIGHTS = {"mnist": WEIGHTS_DIRECTORY}  # The directory of each kind.
HUB_PREFIX = "hf://"
MAX_CONFIG_BYTES = 100_000
REGISTERED_SHAPE = (224, 224, 3)  # A registered model takes photographs at their own size, up to this.
_NOT_INHERITED = {"name", "description", "aliases", "control", "published"}
_LAST_PART = re.compile(r"(.+)\+([\w-]+)(?:@([^+]+))?")
_PRETRAINED_DEFAULTS = {"recipe": TRANSFER, "search": TRANSFER_SEARCH}

_registered: dict[str, tuple[Config, Builder]] = {}


def list_models(pattern: str = "*") -> list[str]:
    """List the zoo's models and the registered ones.

    Args:
        pattern: A shell pattern that the names must match.

    Returns:
        The sorted names.

    Examples:
        >>> biozoo.list_models("tiny_cnn*")
        ['tiny_cnn', 'tiny_cnn_frozen', 'tiny_cnn_norm']
    """
    names = [*(path.stem for path in CONFIG_DIRECTORY.glob("*.yaml")), *_registered]
    return sorted(name for name in names if fnmatchcase(name, _normalize_name(pattern)))


def register(name: str, builder: Builder, *, input_shape: Shape = REGISTERED_SHAPE, **fields: Any) -> None:
    """Register a custom model for this process. Registering a name again replaces it.

    Args:
        name: The name by which every function then accepts the model.
        builder: `builder(input_shape, classes, **keys)` returns a `keras.Model` from pixels of 0 to 255 to
            probabilities, and may also take `include_top`. Its other arguments need defaults. Those whose defaults
            YAML can hold become the model's keys.
        input_shape: The largest shape at which the model trains by default.
        **fields: Fields of a config file, such as `classes`, `recipe` and `search`.

    Examples:
        >>> biozoo.register("linear", build_linear, recipe={"epochs": 2}, search={"dropout": {"min": 0.0, "max": 0.5}})
    """
    name = _normalize_name(name)
    if name not in _registered and (is_zoo_name(name) or name in FAMILIES):
        raise BiozooError(f"cannot register {name!r}: the name is taken")
    keys = {
        key: parameter.default
        for key, parameter in get_parameters(builder).items()
        if is_json_serializable(parameter.default) and key not in ("input_shape", "classes", "include_top")
    }
    fields = {"classes": 10, "architecture": keys, **fields}
    fields["recipe"] = merge_recipe(FROM_SCRATCH, fields.get("recipe", {}))
    with translate_validation_errors(name):
        _registered[name] = Config(name=name, family=name, input_shape=input_shape, **fields), builder


def find_config(model: StrPath | Config, weights: StrPath | None = None) -> Config:
    """Return the config of a zoo name, YAML file, `hf://` name, model file, run or search, with any `+PART`.

    A zoo name takes precedence over a file of that name, unless `model` is a `Path` that exists.
    """
    weights = None if weights is None else os.fspath(weights)
    if isinstance(model, Config):
        return _apply_weights(model, weights)
    if not isinstance(model, str | os.PathLike):
        raise BiozooError(f"model must be a name, a path or a keras.Model, not a {type(model).__name__}")
    is_path = isinstance(model, os.PathLike) and is_zoo_name(model) and os.path.lexists(model)
    return _resolve_name(f"./{model}" if is_path else os.fspath(model), weights, Path(), ())


def is_zoo_name(name: StrPath) -> bool:
    """Return whether `name` is the name or alias of a zoo model or a registered one."""
    key = _normalize_name(os.fspath(name))
    return key in list_models() or key in _get_aliases()


def read_weights_record(name: str, weights: str = "mnist") -> dict[str, Any] | None:
    """Return the record of how the model's shipped `weights` were trained and what they score, if it has them."""
    path = SHIPPED_WEIGHTS[weights] / f"{name}.json"
    return json.loads(path.read_bytes()) if path.is_file() else None


def list_weights(name: str) -> list[str]:
    """Return the named `weights` that the zoo model `name` accepts, or ["pretrained"] if it always has its own."""
    config = find_config(name)
    downloaded = {HUB: ["pretrained"], "resnet": ["imagenet"]}.get(config.family, [])
    return downloaded + [weights for weights in SHIPPED_WEIGHTS if read_weights_record(config.name, weights)]


def get_builder(config: Config) -> Builder:
    """Return the function that builds the models of `config.family`."""
    if config.family in _registered:
        return _registered[config.family][1]
    if config.family not in FAMILIES:
        raise make_unknown_name_error(f"{config.name} family", config.family, [*FAMILIES, *_registered])
    return pkgutil.resolve_name(FAMILIES[config.family])


def get_parameters(builder: Builder) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of `builder`, without evaluating annotations, which may use TYPE_CHECKING names."""
    if sys.version_info < (3, 14):
        return inspect.signature(builder).parameters
    from annotationlib import Format

    return inspect.signature(builder, annotation_format=Format.FORWARDREF).parameters


def add_part(config: Config, attachment: Attachment) -> Config:
    """Return the config of `MODEL+PART@LAYER`, where `config` is that of MODEL."""
    fields = config.model_dump(exclude=_NOT_INHERITED)
    fields["parts"].append(attachment)
    with translate_validation_errors(config.name):
        name = _make_label(f"{config.name}_{attachment}")
        return Config(name=name, description=f"{config.name} with {attachment} attached", **fields)


def make_saved_config(name: str, description: str, file: Path | None = None) -> Config:
    """Return the config of a model `file`, or without one of a `keras.Model` object."""
    source = {"file": file and str(file), "digest": file and hash_file(file)}
    fields: dict[str, Any] = {"name": _make_label(name), "family": SAVED, "description": description}
    fields["architecture"] = source | dict.fromkeys(METADATA_KEYS)
    return Config.model_validate(fields | _PRETRAINED_DEFAULTS)


def _resolve_name(text: str, weights: str | None, directory: Path, visited: tuple[Path, ...]) -> Config:
    """Return the config that `text` names. Paths are relative to `directory`; `visited` is the chain of `base:`."""
    key = _normalize_name(text)
    path = directory / os.path.expanduser(text)  # noqa: PTH111 (Path's raises for an unknown user)
    if key in _registered:
        config = _registered[key][0]
    elif key in list_models():
        config = _read_zoo_config(key)
    elif not os.path.lexists(path) and (match := _LAST_PART.fullmatch(text)):
        base = _resolve_name(match[1], weights, directory, visited)
        return add_part(base, Attachment(part=_normalize_name(match[2]), at=match[3]))
    elif text.startswith(HUB_PREFIX):
        config = _make_hub_config(text.removeprefix(HUB_PREFIX).strip("/"))
    elif key.endswith((".yaml", ".yml")):
        return _read_config(path, weights, visited)
    elif key in _get_aliases():
        config = _read_zoo_config(_get_aliases()[key])
    elif text and (os.path.lexists(path) or not key.isidentifier()):
        file = directories.find_model_file(path).resolve()
        config = make_saved_config(_name_saved_model(path.resolve()), str(path), file)
    else:
        unknown_name = make_unknown_name_error("model", text, list_models())
        raise BiozooError(f"{text}: no such file or directory, and an {unknown_name}")
    return _apply_weights(config, weights)


def _make_hub_config(reference: str) -> Config:
    """Return the config of the hub checkpoint `OWNER/NAME` or `OWNER/NAME@REVISION`."""
    from biozoo.models import hub_files

    repository, _, revision = reference.partition("@")
    checkpoint = hub_files.read_checkpoint(repository, revision or None)
    fields = {
        "name": _make_label(repository.rpartition("/")[2].partition(".")[0]),
        "family": HUB,
        "description": HUB_PREFIX + reference,
        "input_shape": checkpoint.input_shape,
        "classes": checkpoint.classes or 1000,
        "architecture": {"repository": repository, "revision": checkpoint.revision},
    }
    return Config.model_validate(fields | _PRETRAINED_DEFAULTS)


def _name_saved_model(path: Path) -> str:
    """Return a name for the model file, run or search at the absolute `path`."""
    path = path.parent if path.name == directories.MODEL_FILE else path
    if path.name.startswith("seed-"):
        return f"{path.parent.name}_{path.name}"
    return path.stem if path.is_file() else path.name


def _apply_weights(config: Config, weights: str | None) -> Config:
    """Return `config` with `weights`, and with the defaults that those weights were trained under."""
    if weights is None:
        return config
    quiet.import_keras()
    from biozoo.zoo.weights import get_source

    if config.family in (HUB, SAVED):
        raise BiozooError(f"{config.name}: has weights of its own; weights go with the name of a zoo model")
    return get_source(weights).adapt(config.model_copy(update={"weights": weights}))


def _normalize_name(name: str) -> str:
    """Return `name` in lower case, with underscores for hyphens."""
    return name.strip().lower().replace("-", "_")


def _make_label(text: str) -> str:
    """Return `text` as a name that is valid for a directory and a table's column."""
    return re.sub(r"\W", "_", text)[:80] or "model"


@cache
def _read_zoo_config(name: str) -> Config:
    """Return the config of the zoo model `name`."""
    return _read_config(CONFIG_DIRECTORY / f"{name}.yaml", None, ())


@cache
def _get_aliases() -> dict[str, str]:
    """Return the name of the zoo model for each alias."""
    return {
        alias: path.stem for path in CONFIG_DIRECTORY.glob("*.yaml") for alias in _read_zoo_config(path.stem).aliases
    }


def _read_config(path: Path, weights: str | None, visited: tuple[Path, ...]) -> Config:
    """Return the config in a YAML file, merged with its `base`. Its keys override the defaults of its weights."""
    if path.resolve() in visited:
        raise BiozooError(f"{path}: is its own base")
    fields = _read_fields(path)
    inherited: dict[str, Any] = _PRETRAINED_DEFAULTS if fields.get("family") == HUB else {}
    if "base" in fields:
        own_weights = fields.pop("weights", None)
        base = _resolve_name(str(fields.pop("base")), weights or own_weights, path.parent, (*visited, path.resolve()))
        inherited = base.model_dump(exclude=_NOT_INHERITED) | {"description": f"based on {base.name}"}
        weights = None
    with translate_validation_errors(str(path)):
        config = Config.model_validate({"name": _make_label(path.stem), **_merge_fields(inherited, fields)})
    return _apply_weights(config, weights).override(**fields.get("recipe", {})) if weights else config


def _read_fields(path: Path) -> dict[str, Any]:
    """Return the non-null fields of a YAML file. A `weights` file is looked up beside it first."""
    if not path.is_file():
        raise BiozooError(f"{path}: no such file")
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise BiozooError(f"{path}: a config may hold at most {MAX_CONFIG_BYTES:,} bytes")
    fields = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(fields, dict):
        raise BiozooError(f"{path}: expected keys such as `base:` and `architecture:`")
    fields = {key: value for key, value in fields.items() if value is not None}
    if "weights" in fields:
        sibling = path.parent / str(fields["weights"])
        fields["weights"] = str(sibling if sibling.suffix and os.path.lexists(sibling) else fields["weights"])
    return fields


def _merge_fields(base: dict[str, Any], child: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of `child` over those of `base`. Three sections are merged key by key."""
    merges = {"architecture": merge_architecture, "recipe": merge_recipe, "search": _merge_search}
    sections = [key for key in merges if isinstance(child.get(key), dict)]
    return base | child | {key: merges[key](base.get(key, {}), child[key]) for key in sections}


def _merge_search(search: Any, changes: Any) -> dict[str, Any]:
    """Return the search space `search` with `changes`, in which a null removes its key."""
    return {key: dimension for key, dimension in (search | changes).items() if dimension is not None}
