"""The command that repeats a comparison."""

import json
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from biozoo._util.schema import to_builtin_types

# The keywords of `compare` that have an option of the same name. All others are passed with --set.
_OPTION_KEYS = (
    *("seeds", "corruptions", "severities", "attack_images", "controls", "folds", "image_size", "weights", "split"),
    *("crop", "bit_depth", "background", "group", "group_pattern", "path_column", "label_column"),
)
_REPEATED_OPTIONS = {"attacks": "--attack", "include": "--include"}
_NEGATED_OPTIONS = {"images": "--no-images", "group": "--no-groups"}
_PATH_KEYS = ("weights", "group", "convolution_from")


def format_command(
    models: Sequence[Any],
    data: Any,
    out: os.PathLike,
    keywords: Mapping[str, Any],
    uses_registry: bool,
    format_path: Callable[[str], str] = str,
) -> str:
    """Return a shell command, or a Python call if the shell cannot express an argument.

    Args:
        models: as passed to `compare`, like `data` and `out`.
        keywords: the other arguments that differ from their defaults.
        uses_registry: whether a model or corruption was registered in this process, and so is unknown to a new one.
        format_path: is applied to every path.
    """

    def format_source(source: Any) -> Any:
        return format_path(os.fspath(source)) if isinstance(source, str | os.PathLike) else ...

    names = [format_source(model) if isinstance(model, str | os.PathLike) else model.name for model in models]
    shifts = {name: format_source(source) for name, source in keywords.get("shifts", {}).items()}
    paths = {key: format_source(keywords[key]) for key in _PATH_KEYS if not isinstance(keywords.get(key), bool | None)}
    values = {
        key: paths[key] if key in paths else to_builtin_types(value)
        for key, value in keywords.items()
        if key != "shifts"
    }
    sources = [*map(format_source, models), format_source(data), *shifts.values(), *paths.values()]
    if uses_registry or ... in sources:
        arguments = {"out": format_source(out), **values} | ({"shifts": shifts} if shifts else {})
        source = "data" if format_source(data) is ... else repr(format_source(data))
        return (
            f"biozoo.compare({names!r}, {source}, {', '.join(f'{key}={value!r}' for key, value in arguments.items())})"
        )
    words = ["biozoo", "compare", *names, "--data", format_source(data), "--out", format_source(out)]
    words += [word for name, source in shifts.items() for word in ("--shift", f"{name}={source}")]
    return shlex.join(words + [word for key, value in values.items() for word in _format_option(key, value)])


def _format_option(key: str, value: Any) -> list[str]:
    """Return the command-line words for one keyword of `compare`."""
    items, option = value if isinstance(value, list) else [value], f"--{key.replace('_', '-')}"
    if key in _REPEATED_OPTIONS:
        return [word for item in items for word in (_REPEATED_OPTIONS[key], item)]
    if key in _NEGATED_OPTIONS and value is False:
        return [_NEGATED_OPTIONS[key]]
    if key == "pretrained":
        return ["--pretrained" if value else "--no-pretrained"]
    if key not in _OPTION_KEYS:
        return ["--set", f"{key}={json.dumps(value)}"]
    return [option] if value is True else [option, ",".join(map(str, items)) if value else "none"]
