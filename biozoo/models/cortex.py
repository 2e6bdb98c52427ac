"""cortex_net: a fixed model of early vision, three convolutions, and a maximum over space."""

from typing import Annotated, Any, Literal

import keras
from keras import KerasTensor, layers
from pydantic import Field

from biozoo.errors import BiozooError
from biozoo.layers import PushPull
from biozoo.models.blocks import Dropout, Width, apply_softmax_head, scale_channels
from biozoo.models.front_end import FrontEnd
from biozoo.models.lcl_keys import create_lcl, validate_keys

CHANNELS = (32, 48, 96)
MIN_MAP_SIZE = 12  # the unpadded convolutions and the pool reduce this size to one pixel


def build(
    input_shape: tuple[int, int, int],
    classes: int,
    include_top: bool,
    *,
    front: Literal["cortex", "learned"] = "cortex",
    width: Width = 1.0,
    push_pull: bool = False,
    lateral_cells: Annotated[int, Field(ge=0)] = 0,
    pooling: Literal["max", "flatten"] = "max",
    dropout: Dropout = 0.0,
    **front_keys: Any,
) -> keras.Model:
    """Build the front end, three convolutions and a head. docs/cortex.md describes the keys."""
    validate_keys(front_keys, build, FrontEnd.model_fields.keys())
    front_end = FrontEnd(**front_keys)
    pixels = keras.Input(input_shape, name="images")
    image = layers.Rescaling(1 / 255, name="scale")(pixels)
    x = front_end.apply(image) if front == "cortex" else _apply_learned_front(image, front_end)
    if min(x.shape[1:3]) < MIN_MAP_SIZE:
        raise BiozooError(
            f"input_shape {input_shape}: the front end's maps are {x.shape[1]}×{x.shape[2]}, and must be "
            f"{MIN_MAP_SIZE}×{MIN_MAP_SIZE}: use larger images, a smaller stride or a wider margin"
        )
    first, second, third = (scale_channels(channels, width) for channels in CHANNELS)
    x = layers.MaxPooling2D(name="pool")(_apply_block(x, first, "conv1", push_pull))
    if lateral_cells:
        x = create_lcl("lcl", cells=lateral_cells)(x)
    x = _apply_block(_apply_block(x, second, "conv2"), third, "conv3")
    if include_top:
        # Not GlobalMaxPooling2D: its gradient is 0/0 when XLA computes the maps twice and rounds them differently.
        x = layers.MaxPooling2D(x.shape[1:3], name="anywhere")(x) if pooling == "max" else x
        x = layers.Flatten(name="flatten")(x)
        x = apply_softmax_head(layers.Dropout(dropout, name="dropout")(x) if dropout else x, classes)
    return keras.Model(pixels, x)


def _apply_learned_front(image: KerasTensor, front_end: FrontEnd) -> KerasTensor:
    """Apply the control for `front_end`: a trained convolution with the Gabor bank's kernel count and default size."""
    x = layers.ZeroPadding2D(front_end.margin + 4, name="surround")(image)
    return layers.Conv2D(2 * front_end.orientations, 9, front_end.stride, activation="relu", name="conv0")(x)


def _apply_block(x: KerasTensor, channels: int, name: str, push_pull: bool = False) -> KerasTensor:
    """Apply a convolution, batch normalization and ReLU. There is no padding, which would encode absolute position."""
    if push_pull:  # Its wider pull kernel does see one pixel of padding.
        x = layers.Cropping2D(1, name=f"{name}_crop")(PushPull(channels, name=name)(x))
    else:
        x = layers.Conv2D(channels, 3, use_bias=False, name=name)(x)
    x = layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=f"{name}_norm")(x)
    return layers.ReLU(name=f"{name}_relu")(x)
