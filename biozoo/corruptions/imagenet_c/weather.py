"""ImageNet-C's weather group."""

from math import ceil, log2

import numpy as np
from numpy.random import Generator

from biozoo.corruptions import effects
from biozoo.corruptions.fractal import sample_fractal
from biozoo.corruptions.imagenet_c import ice
from biozoo.corruptions.imagenet_c.filters import LUMA, add_weighted, apply_motion_blur, truncate_levels
from biozoo.corruptions.imagenet_c.sizes import (
    define_corruption,
    get_length_scale,
    get_pattern_size,
    interpolate_parameter,
)
from biozoo.corruptions.planes import compute_luminance, resize_pattern, zoom_centre
from biozoo.corruptions.sampling import sample_normal


@define_corruption(
    "weather",
    alexnet_error=0.866816,
    at_224=[
        (0.1, 0.3, 3, 0.5, 10, 4, 0.8, 1),
        (0.2, 0.3, 2, 0.5, 12, 4, 0.7, 1),
        (0.55, 0.3, 4, 0.9, 12, 8, 0.7, 1),
        (0.55, 0.3, 4.5, 0.85, 12, 8, 0.65, 1),
        (0.55, 0.3, 2.5, 0.85, 12, 12, 0.55, 1),
    ],
    at_64=[
        (0.1, 0.2, 1, 0.6, 8, 3, 0.8, 1.45),
        (0.1, 0.2, 1, 0.5, 10, 4, 0.8, 1.45),
        (0.15, 0.3, 1.75, 0.55, 10, 4, 0.7, 1),
        (0.25, 0.3, 2.25, 0.6, 12, 6, 0.65, 1),
        (0.3, 0.3, 1.25, 0.65, 14, 12, 0.6, 1),
    ],
    at_32=[
        (0.1, 0.2, 1, 0.6, 8, 3, 0.95, 1.45),
        (0.1, 0.2, 1, 0.5, 10, 4, 0.9, 1.45),
        (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9, 1),
        (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85, 1),
        (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8, 1),
    ],
)
def snow(
    x: np.ndarray,
    rng: Generator,
    mean: float,
    noise_sigma: float,
    zoom: float,
    threshold: float,
    radius: float,
    sigma: float,
    image_weight: float,
    boost: float,
) -> np.ndarray:
    """Whiten the image, and add a layer of motion-blurred flakes twice: unchanged, and rotated by 180°."""
    if zoom > 1:
        # Not the benchmark's, and without effect at its sizes. Any zoom smooths the noise, so where the zoom leaves 1,
        # just above 64 px, the flakes would all but vanish. The boost is fitted to keep their amount.
        noise_sigma *= boost
    flakes = zoom_centre(sample_normal(rng, (len(x), 1, *get_pattern_size(*x.shape[2:])), mean, noise_sigma), zoom)
    layer = apply_motion_blur(
        truncate_levels(flakes * (flakes >= threshold)), rng.uniform(-135, -45, len(x)), radius, sigma
    )
    result = np.maximum(x, 1.5 * compute_luminance(x, LUMA) + 0.5)
    result *= 1 - image_weight
    result += image_weight * x
    result += resize_pattern(layer + layer[..., ::-1, ::-1], x)
    return result


@define_corruption(
    "weather",
    alexnet_error=0.826572,
    at_224=[(1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75)],
    at_64=[(1, 0.3), (0.9, 0.4), (0.8, 0.45), (0.75, 0.5), (0.7, 0.55)],
    at_32=[(1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)],
    stand_in=True,
    uint8=True,
)
def frost(images: np.ndarray, rng: Generator, image_weight: float, ice_weight: float) -> np.ndarray:
    """Blend with a crop of a frost texture, which is downsampled for small images."""
    height, width = images.shape[1:3]
    scale = interpolate_parameter(min(height, width), 0.2, 0.3, 1) * get_length_scale(height, width)
    return add_weighted(images, image_weight, ice.sample_crops(rng, images.shape, scale), ice_weight)


@define_corruption(
    "weather",
    alexnet_error=0.819324,
    at_224=[(1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)],
    at_64=[(0.4, 3), (0.7, 3), (1, 2.5), (1.5, 2), (2, 1.75)],
    at_32=[(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)],
)
def fog(x: np.ndarray, rng: Generator, density: float, decay: float) -> np.ndarray:
    """Add a plasma fractal: all of one that is 32 or 64 px wide, and 224 px of one that is 256."""
    side = min(get_pattern_size(*x.shape[2:]))
    grid = np.ascontiguousarray(sample_fractal(len(x), rng, decay, ceil(log2(side))).transpose(2, 0, 1)[:, None])
    low, high = grid.min(axis=(2, 3), keepdims=True), grid.max(axis=(2, 3), keepdims=True)
    shown = round(grid.shape[2] * interpolate_parameter(side, 1, 1, 224 / 256))
    return effects.blend_fog(x, (grid[:, :, :shown, :shown] - low) / (high - low), density)


@define_corruption(
    "weather",
    alexnet_error=0.564592,
    at_224=[0.1, 0.2, 0.3, 0.4, 0.5],
    at_64=[0.1, 0.2, 0.3, 0.4, 0.5],
    at_32=[0.05, 0.1, 0.15, 0.2, 0.3],
)
def brightness(x: np.ndarray, rng: Generator, amount: float) -> np.ndarray:
    """Add `amount` to the HSV value."""
    return effects.brighten(x, amount)
