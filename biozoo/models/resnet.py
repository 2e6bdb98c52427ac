"""ResNet34 (He et al. 2016), and the version with on and off pipelines in its first block (Babaiee et al. 2021).

Layers carry timm's names, with `_` for `.`, which is how `imagenet.load_weights` finds their weights.
"""

from typing import Annotated, Any, Literal

import keras
from keras import KerasTensor, layers
from pydantic import Field

from biozoo.layers import OOCS, AddMaps
from biozoo.models.blocks import (
    Dropout,
    Width,
    apply_lcls,
    apply_softmax_head,
    concatenate_channels,
    scale_channels,
    standardize_pixels,
)
from biozoo.models.hub_files import IMAGENET_MEAN, IMAGENET_STD
from biozoo.models.lcl_keys import validate_keys

Stage = Literal["stem", "layer1", "layer2", "layer3", "layer4"]
Blocks = Annotated[int, Field(ge=1, le=36)]

CHANNELS = (64, 128, 256, 512)


def build(
    input_shape: tuple[int, int, int],
    classes: int,
    include_top: bool,
    *,
    blocks: tuple[Blocks, Blocks, Blocks, Blocks] = (3, 4, 6, 3),
    width: Width = 1.0,
    dropout: Dropout = 0.0,
    oocs: bool = False,
    radius: float = 2,
    gamma: float = 2 / 3,
    normalisation: Literal["unit", "imagenet"] = "unit",
    frozen: bool = False,
    lateral: Annotated[tuple[Stage, ...], Field(max_length=8)] = (),
    **lcl_keys: Any,
) -> keras.Model:
    """Build a stem and four stages of residual blocks. docs/networks.md describes the keys."""
    validate_keys(lcl_keys, build)
    pixels = keras.Input(input_shape, name="images")
    if normalisation == "imagenet":
        x = standardize_pixels(pixels, IMAGENET_MEAN, IMAGENET_STD)
    else:
        x = layers.Rescaling(1 / 255, name="scale")(pixels)
    x = _apply_stem(x, scale_channels(CHANNELS[0] // 2 if oocs else CHANNELS[0], width))
    x = apply_lcls(x, lateral.count("stem"), "stem", lcl_keys)
    for stage, (count, channels) in enumerate(zip(blocks, CHANNELS, strict=True), start=1):
        for block in range(count):
            name = f"layer{stage}_{block}"
            if oocs and (stage, block) == (1, 0):
                x = _apply_oocs_block(x, OOCS(radius, gamma, "both", name="on_off"), name)
            else:
                x = _apply_block(x, scale_channels(channels, width), 2 if stage > 1 and block == 0 else 1, name)
        x = apply_lcls(x, lateral.count(f"layer{stage}"), f"layer{stage}", lcl_keys)
    if include_top:
        x = layers.GlobalAveragePooling2D(name="average")(x)
        x = apply_softmax_head(layers.Dropout(dropout, name="dropout")(x) if dropout else x, classes)
    model = keras.Model(pixels, x)
    if frozen:
        for layer in model.layers:
            layer.trainable = layer.name == "probabilities"
    return model


def _apply_stem(x: KerasTensor, channels: int) -> KerasTensor:
    """Apply the 7×7 convolution and the max pool, which downsample by 4."""
    x = layers.ReLU(name="relu1")(_apply_conv_norm(x, channels, 7, 2, "conv1", "bn1"))
    # After a ReLU no value is below the zeros of the padding, so they do not affect the maximum.
    return layers.MaxPooling2D(3, 2, name="stem")(layers.ZeroPadding2D(1, name="stem_pad")(x))


def _apply_block(x: KerasTensor, channels: int, stride: int, name: str) -> KerasTensor:
    """Apply a basic residual block of two 3×3 convolutions."""
    y = layers.ReLU(name=f"{name}_relu1")(_apply_conv_norm(x, channels, 3, stride, f"{name}_conv1", f"{name}_bn1"))
    return _add_shortcut(x, _apply_conv_norm(y, channels, 3, 1, f"{name}_conv2", f"{name}_bn2"), stride, name)


def _apply_oocs_block(x: KerasTensor, oocs: OOCS, name: str) -> KerasTensor:
    """Apply two pipelines of BN(conv(ReLU(BN(conv(x))) + ReLU(M(x)) + x)), with M on or off, and concatenate them."""
    channels = x.shape[-1]
    maps = layers.ReLU(name="on_off_relu")(oocs(x))
    pipelines = []
    for index, prefix in enumerate((f"{name}_on", f"{name}_off")):
        y = layers.ReLU(name=f"{prefix}_relu1")(_apply_conv_norm(x, channels, 3, 1, f"{prefix}_conv1", f"{prefix}_bn1"))
        y = layers.Add(name=f"{prefix}_add")([AddMaps(index, 2, name=f"{prefix}_maps")([y, maps]), x])
        pipelines.append(_apply_conv_norm(y, channels, 3, 1, f"{prefix}_conv2", f"{prefix}_bn2"))
    return _add_shortcut(x, concatenate_channels(pipelines, f"{name}_join"), 1, name)


def _add_shortcut(x: KerasTensor, y: KerasTensor, stride: int, name: str) -> KerasTensor:
    """Return ReLU(y + x), where x first passes a 1×1 convolution if the block strides or changes the width."""
    if stride > 1 or x.shape[-1] != y.shape[-1]:
        x = _apply_conv_norm(x, y.shape[-1], 1, stride, f"{name}_downsample_0", f"{name}_downsample_1")
    return layers.ReLU(name=name)(layers.Add(name=f"{name}_add")([y, x]))


def _apply_conv_norm(x: KerasTensor, channels: int, size: int, stride: int, conv: str, norm: str) -> KerasTensor:
    """Apply a bias-free convolution with symmetric padding, then batch normalisation with PyTorch's constants."""
    if stride > 1 and size > 1:  # With a stride, Keras's "same" pads the two sides unequally.
        x = layers.ZeroPadding2D(size // 2, name=f"{conv}_pad")(x)
    padding = "same" if stride == 1 else "valid"
    x = layers.Conv2D(channels, size, stride, padding, use_bias=False, kernel_initializer="he_normal", name=conv)(x)
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=norm)(x)
