"""Adapting an external model that expects another pixel range to biozoo's range of 0 to 255."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from biozoo._util.types import Tensor
from biozoo.errors import BiozooError
from biozoo.layers import Retina
from biozoo.models import hooks
from biozoo.models.hub_files import IMAGENET_MEAN, IMAGENET_STD
from biozoo.models.insertion_points import PART_NAME_PREFIX, RANGE_CONVERSION_NAME
from biozoo.zoo import model_signature
from biozoo.zoo.metadata import get_metadata

PixelRange = tuple[float, float] | str

# The scale and offset of each channel, for the two standardizations of keras.applications. Caffe's order is BGR.
STANDARDIZATIONS = {
    "imagenet": (1 / (255 * np.array(IMAGENET_STD)), -np.array(IMAGENET_MEAN) / IMAGENET_STD),
    "caffe": (np.ones(3), -np.array([103.939, 116.779, 123.68])),
}
# Bounds on the values that reach a model's first kernel, once it has scaled pixels or only subtracted their mean.
MAX_SCALED_VALUE = 16
MAX_CENTERED_VALUE = 192
ADAPTER_LAYER = "pixel_range"


def rescale_pixels(pixels: Tensor, pixel_range: Any) -> Tensor:
    """Convert `pixels` (N, H, W, C) from 0 to 255 to `pixel_range`."""
    low, high = np.array(parse_pixel_range(pixel_range, pixels.shape[-1]))
    if isinstance(pixel_range, str) and pixel_range == "caffe":
        pixels = ops.flip(pixels, axis=-1)
    return layers.Rescaling(((high - low) / 255).tolist(), low.tolist(), name=ADAPTER_LAYER)(pixels)


def parse_pixel_range(pixel_range: Any, channel_count: int | None) -> tuple[Any, Any]:
    """Return the values of black and white: two numbers, or for a standardization two lists with one per channel."""
    if isinstance(pixel_range, str) and pixel_range in STANDARDIZATIONS:
        if channel_count != 3:
            raise BiozooError(f"pixel_range={pixel_range!r} is for colour images")
        scale, offset = STANDARDIZATIONS[pixel_range]
        return offset.tolist(), (offset + 255 * scale).tolist()
    with suppress(TypeError, ValueError):
        low, high = map(float, pixel_range)
        if not isinstance(pixel_range, str) and 0 < high - low < np.inf:
            return low, high
    raise BiozooError(f"pixel_range must be the values of black and white, such as 0,1 or -1,1; not {pixel_range!r}")


def prepend_rescaling(model: keras.Model, pixel_range: PixelRange) -> keras.Model:
    """Return a model that converts pixels of 0 to 255 to `pixel_range` and calls `model`, whose weights it shares."""
    height, width, channels = model_signature.get_input_shape(model)
    pixels = keras.Input((height, width, channels or 3), name="images")
    outputs = model(model_signature.cast_input(model, rescale_pixels(pixels, pixel_range)))
    return keras.Model(pixels, outputs, name=f"{model.name}_scaled")


def accepts_raw_pixels(model: keras.Model, shape: Sequence[int] | None = None) -> bool:
    """Return whether `model` takes pixels of 0 to 255: by its metadata, or because it preprocesses them itself."""
    metadata = get_metadata(model)
    if metadata.config or metadata.preparation or any(layer.name == ADAPTER_LAYER for layer in model.layers):
        return True
    noise = model_signature.generate_probe_images(model, shape)
    # A nearly black and a nearly white image keep their extreme values even if the model pools before its first kernel.
    images = model_signature.cast_input(model, np.concatenate([noise, noise // 32, 255 - noise // 32]))
    model(images, training=False)  # Builds a subclassed model.
    leaf_layers = hooks.list_leaf_layers(model)
    if any(_is_part_layer(layer) and RANGE_CONVERSION_NAME in layer.name for layer in leaf_layers):
        return False  # A retina clips its input, which would pass for scaling.
    kernel_layers = [
        layer for layer in leaf_layers if not _is_part_layer(layer) and any(len(w.shape) > 1 for w in layer.weights)
    ]
    calls = hooks.record_calls(model, kernel_layers, images)
    if not calls:
        return True
    low, high = float(ops.min(calls[0].inputs)), float(ops.max(calls[0].inputs))
    is_centered = -MAX_CENTERED_VALUE < low < -MAX_SCALED_VALUE and high < MAX_CENTERED_VALUE
    return max(-low, high) < MAX_SCALED_VALUE or is_centered


def make_pixel_range_error(model: keras.Model, evidence: str = "does not scale its pixels itself") -> BiozooError:
    """Return the error that asks for `pixel_range`. `evidence` says why the model's range is in doubt."""
    choices = "0,255 or 0,1 or -1,1 or imagenet or caffe"
    return BiozooError(f"{model.name}: {evidence}; pass its input range as --pixel-range (pixel_range): {choices}")


def _is_part_layer(layer: keras.Layer) -> bool:
    """Return whether `layer` belongs to an attached part or is a retina."""
    return layer.name.startswith(PART_NAME_PREFIX) or isinstance(layer, Retina)
