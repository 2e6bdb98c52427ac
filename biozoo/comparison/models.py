"""Resolving a comparison's models and their controls, and assigning each setting to the models that have it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import keras

from biozoo._util.log import logger
from biozoo._util.types import StrPath
from biozoo.errors import BiozooError, make_unknown_name_error
from biozoo.inference.outputs import returns_logits
from biozoo.layers.parts import get_part
from biozoo.training.plan import list_setting_keys
from biozoo.zoo import catalog, model_signature
from biozoo.zoo.config import HUB, METADATA_KEYS, SAVED, Config
from biozoo.zoo.pixel_range import accepts_raw_pixels
from biozoo.zoo.spec import ModelLike, ModelSpec, resolve_model


def list_models(models: ModelLike | Sequence[ModelLike]) -> list[ModelLike]:
    """Return one model or several as a list that is not empty."""
    models = [models] if isinstance(models, str | os.PathLike | keras.Model | Config | ModelSpec) else list(models)
    if not models:
        raise BiozooError("compare needs at least one model")
    return models


def resolve_models(models: Sequence[ModelLike], weights: StrPath | None, add_controls: bool) -> list[ModelSpec]:
    """Return a spec with a distinct name for each model, then for each control. `weights` go to those without any."""
    specs = []
    for model in models:
        has_weights = (
            weights is None or isinstance(model, keras.Model | ModelSpec) or catalog.find_config(model).is_trained
        )
        specs.append(resolve_model(model, None if has_weights else weights))
    specs = _assign_distinct_names(specs)
    names = {spec.name for spec in specs}
    controls = [control for spec in specs for control in _resolve_controls(spec)] if add_controls else []
    return specs + [control for control in controls if control.name not in names]


def distribute_settings(specs: Sequence[ModelSpec], settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return for each model the `settings` that it has. Raises BiozooError for a key that no model has."""
    key_sets = [
        list_setting_keys(spec) - (set(METADATA_KEYS) if spec.metadata.preparation else set()) for spec in specs
    ]
    known_keys = set().union(*key_sets)
    if unknown_keys := settings.keys() - known_keys:
        raise make_unknown_name_error("key", min(unknown_keys), known_keys)
    for key in settings.keys() & {"pixel_range", "outputs"}:  # one model's value would be wrong for another
        needs_key = [key in keys and _is_undetermined(spec, key) for spec, keys in zip(specs, key_sets, strict=True)]
        if any(needs_key):
            key_sets = [keys if needs else keys - {key} for keys, needs in zip(key_sets, needs_key, strict=True)]
    return [{key: value for key, value in settings.items() if key in keys} for keys in key_sets]


def _assign_distinct_names(specs: list[ModelSpec]) -> list[ModelSpec]:
    """Append a number to the later of two files or checkpoints with one name, such as two variants of resnet18."""
    by_name: dict[str, ModelSpec] = {}
    for index, spec in enumerate(specs):
        is_repeated = any(
            spec.config == other.config and (not spec.is_object or spec.source_model is other.source_model)
            for other in specs[:index]
        )
        if is_repeated or (spec.name.lower() in by_name and spec.config.family not in (HUB, SAVED)):
            raise BiozooError(f"{spec.name} is given twice; each model needs its own name")
        names = (spec.name, *(f"{spec.name}_{number}" for number in range(2, len(specs) + 2)))
        name = next(name for name in names if name.lower() not in by_name)
        by_name[name.lower()] = spec.with_config(spec.config.model_copy(update={"name": name}))
    return list(by_name.values())


def _resolve_controls(spec: ModelSpec) -> list[ModelSpec]:
    """Return the zoo's controls for the model, and one variant for each of its parts that has a control."""
    config = spec.config
    weights = config.weights and config.weights.partition(":")[0]
    controls = [
        resolve_model(name, weights) for name in catalog.list_models() if catalog.find_config(name).control == spec.name
    ]
    if len(spec.new_parts) > len(config.parts):
        logger.info(f"{spec.name}: already contains its part, so pass its control too: attach(..., control=True)")
    for index, attachment in enumerate(config.parts):
        if get_part(attachment.part).has_control and not attachment.control:
            parts = list(config.parts)
            parts[index] = attachment.model_copy(update={"control": True})
            changes = {
                "name": f"{spec.name}_control{index + 1 if len(parts) > 1 else ''}",
                "description": f"{spec.name} with {attachment.part} replaced by its control",
                "control": spec.name,
                "parts": parts,
            }
            controls.append(spec.with_config(config.model_copy(update=changes)))
    return controls


def _is_undetermined(spec: ModelSpec, key: str) -> bool:
    """Return True if the external model's graph does not determine `key`, which is `pixel_range` or `outputs`."""
    if key == "pixel_range":
        return not accepts_raw_pixels(spec.network)
    try:
        returns_logits(spec.network, model_signature.generate_probe_images(spec.network).shape[1:], spec.metadata)
    except BiozooError:
        return True
    return False
