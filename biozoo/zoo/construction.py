"""Calling a family's builder with validated arguments, and attaching parts to the result."""

import inspect
import random
import typing
from collections.abc import Callable
from functools import cache
from typing import Any

import keras
from pydantic import ConfigDict, validate_call

from biozoo._util import keras_internals, runtime
from biozoo._util.schema import translate_validation_errors
from biozoo.errors import BiozooError
from biozoo.layers.parts import get_part
from biozoo.models import attach, memory_limits
from biozoo.zoo import catalog
from biozoo.zoo.config import HUB, SAVED, Attachment, Config
from biozoo.zoo.metadata import get_metadata
from biozoo.zoo.pixel_range import accepts_raw_pixels, make_pixel_range_error


def call_builder(config: Config, include_top: bool) -> keras.Model:
    """Return the model that the builder of `config` makes, without its parts or its starting weights."""
    builder = catalog.get_builder(config)
    arguments = {"input_shape": config.input_shape, "classes": config.classes, **config.architecture}
    if "include_top" in catalog.get_parameters(builder):
        arguments["include_top"] = include_top
    elif not include_top:
        raise BiozooError(f"{config.name}: its builder does not take include_top")
    runtime.has_gpu()  # Must precede the first variable.
    with translate_validation_errors(config.name), runtime.use_mixed_precision(config.recipe.mixed_precision):
        model = _add_validation(builder)(**arguments)
    model.name = config.name
    return model


def attach_part(model: keras.Model, attachment: Attachment, **options: Any) -> keras.Model:
    """Return a copy of `model` with the part and the same metadata. `options` are those of `models.attach.attach`."""
    needs_pixels = get_part(attachment.part).place == "pixels" and "pixel_range" not in options
    if needs_pixels and not accepts_raw_pixels(model):
        raise make_pixel_range_error(model)
    attached = attach.attach(model, attachment.part, attachment.at, control=attachment.control, **options)
    attached.metadata = get_metadata(model)
    return attached


def check_size(config: Config, include_top: bool = True) -> None:
    """Raise BiozooError if a zoo model exceeds the memory limits, without allocating its weights."""
    if config.family in catalog.FAMILIES and config.family not in (HUB, SAVED):
        _check_serialized_size(config.model_dump_json(exclude={"weights", "parts"}), include_top)


@cache
def _check_serialized_size(config_json: str, include_top: bool) -> None:
    """`check_size` of a config as JSON, which is hashable."""
    config = Config.model_validate_json(config_json)
    if config.architecture.get("normalisation", "") is None:  # The weights' source reports that error.
        config = config.override(normalisation="unit")
    random_state = random.getstate()  # Initializers draw their seeds from it.
    with keras_internals.skip_weight_allocation():
        model = call_builder(config, include_top)
    random.setstate(random_state)
    memory_limits.validate_weight_count(model)
    memory_limits.validate_activation_count(model, 1)


def _add_validation(builder: Callable[..., keras.Model]) -> Callable[..., keras.Model]:
    """Return `builder` with its arguments validated by their annotations, unless those cannot be evaluated."""
    try:
        typing.get_type_hints(inspect.unwrap(getattr(builder, "func", builder)))
    except NameError:  # A name that is imported only under TYPE_CHECKING.
        return builder
    return validate_call(config=ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False))(builder)
