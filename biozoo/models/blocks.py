"""The building blocks that several model families share."""

from collections.abc import Sequence
from typing import Annotated, Any

from keras import KerasTensor, layers
from pydantic import Field

from biozoo.errors import BiozooError
from biozoo.models.lcl_keys import create_lcl

HEAD_NAME = "probabilities"  # the name of every model's last layer

Width = Annotated[float, Field(gt=0, le=8)]
Dropout = Annotated[float, Field(ge=0, lt=1)]


def scale_channels(channels: int, width: float) -> int:
    """Return `channels` times the multiplier `width`, rounded, and at least 1."""
    return max(round(channels * width), 1)


def concatenate_channels(pipelines: Sequence[KerasTensor], name: str) -> KerasTensor:
    """Concatenate `pipelines` along the channel axis. A single tensor is returned unchanged."""
    return layers.Concatenate(name=name)(list(pipelines)) if len(pipelines) > 1 else pipelines[0]


def apply_lcls(x: KerasTensor, count: int, name: str, lcl_keys: dict[str, Any]) -> KerasTensor:
    """Apply `count` consecutive LCLs to `x`, the output of the layer or stage called `name`."""
    for number in range(1, count + 1):
        x = create_lcl(f"{name}_lcl{number if number > 1 else ''}", **lcl_keys)(x)
    return x


def apply_softmax_head(x: KerasTensor, classes: int) -> KerasTensor:
    """Apply the softmax head. It computes in float32 under mixed precision, or small probabilities would underflow."""
    return layers.Dense(classes, "softmax", dtype="float32", name=HEAD_NAME)(x)


def standardize_pixels(pixels: KerasTensor, mean: tuple[float, ...], std: tuple[float, ...]) -> KerasTensor:
    """Standardize pixels (B, H, W, 1 or 3) of 0 to 255 per channel, giving (B, H, W, 3). Greyscale is repeated."""
    channels = pixels.shape[-1]
    if channels not in (1, 3):
        raise BiozooError(f"input_shape: pretrained weights take grey or RGB images, not {channels} channels")
    scale = [1 / (255 * channel_std) for channel_std in std]
    offset = [-channel_mean / channel_std for channel_mean, channel_std in zip(mean, std, strict=True)]
    return layers.Rescaling(scale, offset, name="scale")(
        concatenate_channels([pixels] * (3 // channels), "grey_to_rgb")
    )
