"""The input and output signature of any Keras classifier, including those that biozoo did not build."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from biozoo._util.keras_internals import flatten_layers, get_inputs_and_outputs
from biozoo._util.types import Tensor
from biozoo.errors import BiozooError
from biozoo.zoo.metadata import get_metadata

PartialShape = tuple[int | None, int | None, int | None]

IMAGE_OPTIONS = ("crop", "bit_depth", "background")
PROBE_IMAGE_SIZE = 64  # For a model that accepts any size.


def get_input_shape(model: keras.Model) -> PartialShape:
    """Return the (height, width, channels) of the model's input, with None for each dimension that is not fixed."""
    inputs = getattr(model, "inputs", None)
    if not inputs:
        return None, None, None
    shape = tuple(inputs[0].shape[1:])
    if len(inputs) > 1 or len(shape) not in (2, 3) or shape[2:] not in ((), (1,), (3,), (None,)):
        raise BiozooError(f"{model.name}: must take one batch of images, with 1 or 3 channels last; it takes {shape}")
    return shape[0], shape[1], shape[2] if len(shape) == 3 else 1


def find_resizing_shape(model: keras.Model) -> tuple[int, int, int] | None:
    """Return the (height, width, channels) of the model's first `Resizing` layer, or None if it has none."""
    resizing = next((layer for layer in flatten_layers(model) if isinstance(layer, keras.layers.Resizing)), None)
    return None if resizing is None else (resizing.height, resizing.width, get_input_shape(model)[2] or 3)


def validate_input_shape(model: keras.Model, shape: Sequence[int] | None) -> None:
    """Raise BiozooError unless `model` accepts images of `shape`, which is (height, width, channels) or None."""
    if shape and any(size not in (None, given) for size, given in zip(get_input_shape(model), shape, strict=True)):
        raise BiozooError(f"{model.name}: takes images of {get_input_shape(model)}, not {tuple(shape)}")


def get_image_options(model: keras.Model) -> dict[str, Any]:
    """Return the keywords with which `biozoo.data.load` prepares images for `model`."""
    if preparation := get_metadata(model).preparation:
        return preparation.options()
    height, width, channels = get_input_shape(model)
    return {"size": (height, width) if height and width else None, "channels": channels}


def pop_image_options(keywords: dict[str, Any]) -> dict[str, Any]:
    """Remove `IMAGE_OPTIONS` from `keywords`, and return those that are not None."""
    return {key: value for key in IMAGE_OPTIONS if (value := keywords.pop(key, None)) is not None}


def cast_input(model: keras.Model, images: Tensor) -> Tensor:
    """Cast `images` (N, H, W, C) to float32, and drop the channel axis if the input of `model` has none."""
    inputs = getattr(model, "inputs", None)
    return ops.cast(images[..., 0] if inputs and len(inputs[0].shape) == 3 else images, "float32")


def generate_probe_images(model: keras.Model, shape: Sequence[int] | None = None, count: int = 1) -> np.ndarray:
    """Return `count` deterministic uint8 noise images of `shape`, by default a shape that `model` accepts."""
    if shape is None:
        options = get_image_options(model)
        shape = [*(options["size"] or (PROBE_IMAGE_SIZE, PROBE_IMAGE_SIZE)), options["channels"] or 3]
    return np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)


def has_class_scores(model: keras.Model) -> bool:
    """Return False if the model's graph ends in feature maps or tokens, and not in one row per image."""
    outputs = getattr(model, "outputs", None)
    return not outputs or len(outputs[0].shape) == 2


def count_classes(model: keras.Model, shape: Sequence[int] | None = None) -> int:
    """Return the number of classes that `model` distinguishes. A single output unit means two classes."""
    return max(count_outputs(model, shape), 2)


def count_outputs(model: keras.Model, shape: Sequence[int] | None = None) -> int:
    """Return the number of output units. A model without a graph is called on an image of `shape`."""
    symbolic_outputs = getattr(model, "outputs", None)
    if symbolic_outputs and isinstance(get_inputs_and_outputs(model)[1], dict):
        raise BiozooError(f"{model.name}: gives a dict; make a keras.Model of its input and its class scores alone")
    if symbolic_outputs and len(symbolic_outputs) == 1:
        outputs = symbolic_outputs[0]
    else:
        outputs = model(cast_input(model, generate_probe_images(model, shape)))
    if len(getattr(outputs, "shape", ())) != 2:
        raise BiozooError(f"{model.name}: not a classifier: it must give one row of class scores per image")
    return outputs.shape[1]
