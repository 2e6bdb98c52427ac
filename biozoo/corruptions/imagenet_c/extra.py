"""The four corruptions that the benchmark keeps for validation, outside its mean."""

import cv2
import numpy as np
from numpy.random import Generator

from biozoo.corruptions import effects
from biozoo.corruptions.imagenet_c.filters import LUMA, apply_gaussian_blur, broadcast_colour, floor_to_uint8
from biozoo.corruptions.imagenet_c.sizes import define_corruption, get_length_scale, get_pattern_size
from biozoo.corruptions.planes import compute_luminance, map_planes, resize_pattern
from biozoo.corruptions.sampling import sample_normal

WATER, MUD = 0, 1
WATER_COLOUR, MUD_COLOUR = (175, 238, 238), (63, 42, 20)
EMBOSS = np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]], np.float32)


@define_corruption(
    "extra",
    alexnet_error=0.845388,
    at_224=[0.15, 0.2, 0.35, 0.45, 0.6],
    at_64=[0.15, 0.2, 0.25, 0.3, 0.35],
    at_32=[0.06, 0.1, 0.12, 0.16, 0.2],
    uint8=True,
)
def speckle_noise(images: np.ndarray, rng: Generator, sigma: float) -> np.ndarray:
    """Add Gaussian noise in proportion to each value."""
    noisy = sample_normal(rng, images.shape, 1, sigma)
    noisy *= images
    return floor_to_uint8(noisy, scale=1)


@define_corruption(
    "extra",
    alexnet_error=0.787108,
    at_224=[1, 2, 3, 4, 6],
    at_64=[0.5, 0.75, 1, 1.25, 1.5],
    at_32=[0.4, 0.6, 0.7, 0.8, 1],
)
def gaussian_blur(x: np.ndarray, rng: Generator, sigma: float) -> np.ndarray:
    """Apply a Gaussian blur of `sigma` along both axes."""
    return apply_gaussian_blur(x, sigma * get_length_scale(*x.shape[2:]))


@define_corruption(
    "extra",
    alexnet_error=0.717512,
    at_224=[
        (0.65, 0.3, 4, 0.69, 0.6, WATER),
        (0.65, 0.3, 3, 0.68, 0.6, WATER),
        (0.65, 0.3, 2, 0.68, 0.5, WATER),
        (0.65, 0.3, 1, 0.65, 1.5, MUD),
        (0.67, 0.4, 1, 0.65, 1.5, MUD),
    ],
    at_64=[
        (0.62, 0.1, 0.7, 0.7, 0.6, WATER),
        (0.65, 0.1, 0.8, 0.7, 0.6, WATER),
        (0.65, 0.3, 1, 0.69, 0.6, WATER),
        (0.65, 0.1, 0.7, 0.68, 0.6, MUD),
        (0.65, 0.1, 0.5, 0.67, 0.6, MUD),
    ],
    at_32=[
        (0.62, 0.1, 0.7, 0.7, 0.5, WATER),
        (0.65, 0.1, 0.8, 0.7, 0.5, WATER),
        (0.65, 0.3, 1, 0.69, 0.5, WATER),
        (0.65, 0.1, 0.7, 0.69, 0.6, MUD),
        (0.65, 0.1, 0.5, 0.68, 0.6, MUD),
    ],
)
def spatter(
    x: np.ndarray,
    rng: Generator,
    mean: float,
    noise_sigma: float,
    size: float,
    threshold: float,
    amount: float,
    kind: float,
) -> np.ndarray:
    """Add drops where smoothed noise exceeds `threshold`. `amount` is the water's brightness or the mud's blur."""
    liquid = apply_gaussian_blur(
        sample_normal(rng, (len(x), 1, *get_pattern_size(*x.shape[2:])), mean, noise_sigma), size
    )
    if kind == MUD:
        return effects.blend_mud(
            x, apply_gaussian_blur((liquid > threshold).astype(np.float32), amount), broadcast_colour(MUD_COLOUR, x)
        )
    drops = map_planes(liquid * (liquid >= threshold), _shade_water)
    return x + resize_pattern(drops, x) * (amount * broadcast_colour(WATER_COLOUR, x))


def _shade_water(liquid: np.ndarray) -> np.ndarray:
    """Return shaded drops (H, W) in [0, 1], lit from one side by embossing the distance to their edges."""
    depth = (255 * liquid).astype(np.int32).astype(np.uint8)  # wraps around at 256, as in the benchmark
    distance = cv2.distanceTransform(~cv2.Canny(depth, 50, 150), cv2.DIST_L2, 5)
    relief = cv2.equalizeHist(cv2.blur(np.minimum(distance, 20), (3, 3)).astype(np.uint8))
    lit = cv2.blur(cv2.filter2D(relief, cv2.CV_8U, EMBOSS), (3, 3)) * depth.astype(np.float32)
    return lit / max(lit.max(), 1)


@define_corruption(
    "extra",
    alexnet_error=0.658248,
    at_224=[(0.3, 0), (0.1, 0), (2, 0), (5, 0.1), (20, 0.2)],
    at_64=[(0.3, 0), (0.1, 0), (2, 0), (5, 0.1), (30, 0.2)],
    at_32=[(0.3, 0), (0.1, 0), (1.5, 0), (2, 0.1), (2.5, 0.2)],
)
def saturate(x: np.ndarray, rng: Generator, gain: float, offset: float) -> np.ndarray:
    """Scale and shift the saturation of HSV. Grey has hue 0, so an offset turns it red; grey images return to grey."""
    if x.shape[1] == 3:
        return effects.scale_hsv(x, "S", gain, offset)
    return compute_luminance(effects.scale_hsv(x.repeat(3, axis=1), "S", gain, offset), LUMA)
