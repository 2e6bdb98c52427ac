"""How ImageNet-C's parameters depend on the image size, and the decorator that declares them.

They are published for a shorter side of 32, 64 and 224 px. Between two of those sizes each follows the power law
through its two values. Outside that range they are constant, but above 224 px lengths in pixels are multiplied by
`get_length_scale`, and random patterns are sampled at `get_pattern_size` and upsampled.
"""

from collections.abc import Callable
from math import log

import numpy as np

from biozoo._util.types import Size
from biozoo.corruptions.definition import Corruption, Levels, normalize_levels
from biozoo.corruptions.imagenet_c.filters import floor_to_uint8
from biozoo.corruptions.planes import merge_channels, to_planes

NAME = "imagenet-c"
CIFAR_SIDE, TINY_SIDE, FULL_SIDE = 32, 64, 224


def define_corruption(
    group: str,
    alexnet_error: float,
    *,
    at_224: Levels,
    at_64: Levels,
    at_32: Levels,
    stand_in: bool = False,
    uint8: bool = False,
) -> Callable[[Callable[..., np.ndarray]], Corruption]:
    """Return a decorator that turns `f(x, rng, *parameters)` into the corruption named after it.

    `x` is planes, and the result is clipped and truncated. With `uint8`, both are uint8 (N, H, W, C). Unless a comment
    says otherwise, every constant in a definition is that of Hendrycks and Dietterich (2019).
    """
    published = list(zip(normalize_levels(at_32), normalize_levels(at_64), normalize_levels(at_224), strict=True))

    def define(f: Callable[..., np.ndarray]) -> Corruption:
        def function(images: np.ndarray, severity: int, rng: np.random.Generator) -> np.ndarray:
            side = min(images.shape[1:3])
            parameters = [interpolate_parameter(side, *values) for values in zip(*published[severity - 1], strict=True)]
            return (
                f(images, rng, *parameters)
                if uint8
                else merge_channels(floor_to_uint8(f(to_planes(images), rng, *parameters)))
            )

        name = f"{NAME}/{f.__name__}"
        return Corruption(name, NAME, group, function, group != "extra", stand_in, alexnet_error=alexnet_error)

    return define


def interpolate_parameter(side: int, at_32: float, at_64: float, at_224: float) -> float:
    """Return a parameter's value for images with a shorter `side`, from its three published values."""
    if side <= CIFAR_SIDE:
        return at_32
    if side >= FULL_SIDE:
        return at_224
    far_side, far_value = (CIFAR_SIDE, at_32) if side < TINY_SIDE else (FULL_SIDE, at_224)
    exponent = log(side / TINY_SIDE) / log(far_side / TINY_SIDE)
    if at_64 == 0 or far_value == 0:  # no power law reaches zero
        return at_64 + (far_value - at_64) * exponent
    return at_64 * (far_value / at_64) ** exponent


def get_length_scale(height: int, width: int) -> float:
    """Return the factor on lengths in pixels: 1 up to a shorter side of 224 px, and proportional above."""
    return max(1, min(height, width) / FULL_SIDE)


def get_pattern_size(height: int, width: int) -> Size:
    """Return the size at which random patterns are sampled: the image's, with a shorter side of at most 224 px."""
    return round(height / get_length_scale(height, width)), round(width / get_length_scale(height, width))
