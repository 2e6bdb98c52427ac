"""Converting the `search` section of a config to KerasTuner's hyperparameters, and their values back to settings."""

import json
from collections.abc import Mapping
from numbers import Real
from typing import Any

from keras_tuner import HyperParameters

from biozoo._util.log import logger
from biozoo.errors import BiozooError, make_unknown_name_error
from biozoo.zoo.config import Config, Range
from biozoo.zoo.spec import ModelSpec


def remove_fixed_keys(spec: ModelSpec, settings: Mapping[str, Any]) -> ModelSpec:
    """Return `spec` without the search keys that the user's `settings` or its starting weights fix."""
    config = spec.config
    for key in sorted(config.search.keys() - config.settings.keys()):
        raise make_unknown_name_error(f"{config.name} search key", key, config.settings)
    search = {key: key_range for key, key_range in config.search.items() if key not in settings}
    for key, key_range in list(search.items()):
        if reason := _explain_fixed_key(spec, key, key_range.values or [key_range.min, key_range.max]):
            logger.info(f"{config.name}: {key} is not searched, as {reason}")
            del search[key]
    if not search:
        raise BiozooError(f"{config.name}: nothing to search: its config's `search` needs a key that is not overridden")
    return spec.with_config(config.model_copy(update={"search": search}))


def serialize_space(config: Config) -> dict[str, Any]:
    """Return the search space in the form of a YAML file's `search` section."""
    return {key: key_range.model_dump(exclude_defaults=True) for key, key_range in config.search.items()}


def declare_space(config: Config, hp: HyperParameters) -> HyperParameters:
    """Add the config's search space to `hp`, and return `hp`."""
    for key, key_range in config.search.items():
        if key_range.values is not None:
            hp.Choice(key, encode_choices(key_range))
        else:
            declare = hp.Int if is_integer_range(key_range) else hp.Float
            declare(key, key_range.min, key_range.max, sampling="log" if key_range.log else "linear")
    return hp


def decode_values(config: Config, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the setting of each searched key, from a trial's hyperparameter `values`."""
    settings = {}
    for key, key_range in config.search.items():
        choices = dict(zip(encode_choices(key_range), key_range.values or [], strict=True))
        settings[key] = choices.get(values[key], values[key])  # A HyperModel's caller may declare other choices.
    return settings


def encode_defaults(config: Config) -> dict[str, Any]:
    """Return the config's own setting of each searched key as a hyperparameter value. It may lie outside the space."""
    values = {}
    for key, key_range in config.search.items():
        default = json.loads(json.dumps(config.settings[key]))
        if default in (key_range.values or []):
            values[key] = encode_choices(key_range)[(key_range.values or []).index(default)]
        else:
            values[key] = default if type(default) in (int, float, str) else json.dumps(default)
    return values


def contains_values(config: Config, values: Mapping[str, Any]) -> bool:
    """Return True if every one of the hyperparameter `values` lies in the config's search space."""

    def contains(key_range: Any, value: Any) -> bool:
        if key_range.values is not None:
            return value in encode_choices(key_range)
        return isinstance(value, Real) and key_range.min <= value <= key_range.max

    return all(contains(key_range, values[key]) for key, key_range in config.search.items())


def is_integer_range(key_range: Range) -> bool:
    """Return True if both bounds are integers, so that only integers are drawn."""
    return isinstance(key_range.min, int) and isinstance(key_range.max, int)


def encode_choices(key_range: Range) -> list[Any]:
    """Return the choices in one scalar type, as KerasTuner needs. Lists, booleans, nulls and mixtures become JSON."""
    values = key_range.values or []
    types = {type(value) for value in values}
    if types == {int, float}:
        return [float(value) for value in values]
    return values if types in ({int}, {float}, {str}) else [json.dumps(value, default=str) for value in values]


def _explain_fixed_key(spec: ModelSpec, key: str, values: list[Any]) -> str | None:
    """Return the reason why `key` cannot take `values` for this model, or None if it can."""
    if key == "fine_tune" and not spec.is_trained:
        return "the model is untrained"
    if key == "fine_tune" and spec.replaces_input:
        return "its part replaces the input, so the body must train"
    if spec.config.weights and key in spec.config.architecture:
        try:
            for value in values:
                spec.override(**{key: value}).build()
        except BiozooError:
            spec.build()  # raises, if the key is not the cause
            return "the weights would not fit"
    return None
