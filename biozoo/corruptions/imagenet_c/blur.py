"""ImageNet-C's blur group."""

import cv2
import numpy as np
from numpy.random import Generator

from biozoo._util.types import Size
from biozoo.corruptions import effects
from biozoo.corruptions.imagenet_c.filters import apply_gaussian_blur, apply_motion_blur, truncate_levels
from biozoo.corruptions.imagenet_c.sizes import define_corruption, get_length_scale, get_pattern_size
from biozoo.corruptions.planes import convolve, move_cells


@define_corruption(
    "blur",
    alexnet_error=0.819880,
    at_224=[(3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)],
    at_64=[(0.5, 0.6), (1, 0.1), (1.5, 0.1), (2.5, 0.01), (3, 0.1)],
    at_32=[(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)],
)
def defocus_blur(x: np.ndarray, rng: Generator, radius: float, sigma: float) -> np.ndarray:
    """Convolve with a disk of `radius` whose edge is smoothed by a Gaussian of `sigma`."""
    radius *= get_length_scale(*x.shape[2:])
    if radius < 1:
        # The disk is one pixel, so sigma does all the blurring. This gives its published values, and between the
        # published sizes keeps it from fading before the disk grows.
        sigma = min(radius + 0.1, 0.7)
    # A disk of radius 8 or more touches the grid's border, and gains 1% by being mirrored there, as in the benchmark.
    kernel = effects.make_disk_kernel(
        radius, max(8, int(radius)), 2 if radius > 8 else 1, sigma, cv2.BORDER_REFLECT_101
    )
    kernel[kernel < 1e-8] = 0  # OpenCV skips zeros
    used = kernel.any(axis=0)
    return convolve(x, kernel[np.ix_(used, used)])


@define_corruption(
    "blur",
    alexnet_error=0.826268,
    at_224=[(0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)],
    at_64=[(0.1, 1, 1), (0.5, 1, 1), (0.6, 1, 2), (0.7, 2, 1), (0.9, 2, 2)],
    at_32=[(0.05, 1, 1), (0.25, 1, 1), (0.4, 1, 1), (0.25, 1, 2), (0.4, 1, 2)],
)
def glass_blur(x: np.ndarray, rng: Generator, sigma: float, max_offset: float, passes: float) -> np.ndarray:
    """Blur, replace each pixel with a random one within `max_offset`, `passes` times, and blur again."""
    sigma *= get_length_scale(*x.shape[2:])
    size = get_pattern_size(*x.shape[2:])
    origins = _sample_glass_sources(rng, len(x), size, round(max_offset))
    for _ in range(round(passes) - 1):
        origins = origins.take(_sample_glass_sources(rng, len(x), size, round(max_offset)))
    origins -= np.arange(len(x))[:, None, None] * origins[0].size
    return apply_gaussian_blur(move_cells(truncate_levels(apply_gaussian_blur(x, sigma)), origins), sigma)


def _sample_glass_sources(rng: Generator, count: int, size: Size, max_offset: int) -> np.ndarray:
    """Return the flat batch index (N, rows, columns) of the pixel that each pixel has copied after one pass.

    The benchmark visits the pixels in descending order. So a pixel that copies one with a higher index gets what that
    one has copied, and so on. These chains are resolved for all pixels at once, by pointer jumping.
    """
    rows, columns = size
    span = np.arange(-max_offset, max_offset)
    moves = (span[:, None] * columns + span).ravel()
    steps = np.zeros((count, rows, columns), np.intp)
    visited = steps[:, max_offset + 1 : rows - max_offset + 1, max_offset + 1 : columns - max_offset + 1]
    visited[:] = moves.take(rng.integers(len(moves), size=visited.shape, dtype=np.uint16))

    indices = np.arange(steps.size).reshape(steps.shape)
    ends = indices + np.maximum(steps, 0)
    while not np.array_equal(further := ends.take(ends), ends):
        ends = further
    return ends + steps.take(ends)


@define_corruption(
    "blur",
    alexnet_error=0.785948,
    at_224=[(10, 3), (15, 5), (15, 8), (15, 12), (20, 15)],
    at_64=[(10, 1), (10, 1.5), (10, 2), (10, 2.5), (12, 3)],
    at_32=[(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)],
)
def motion_blur(x: np.ndarray, rng: Generator, radius: float, sigma: float) -> np.ndarray:
    """Blur each image leftwards along a random direction within 45° of the horizontal."""
    scale = get_length_scale(*x.shape[2:])
    return apply_motion_blur(x, rng.uniform(-45, 45, len(x)), radius * scale, sigma * scale)


@define_corruption(
    "blur",
    alexnet_error=0.798360,
    at_224=[(12, 0.01), (16, 0.01), (11, 0.02), (13, 0.02), (11, 0.03)],
    at_64=[(7, 0.01), (12, 0.01), (16, 0.01), (21, 0.01), (26, 0.01)],
    at_32=[(7, 0.01), (12, 0.01), (16, 0.01), (21, 0.01), (26, 0.01)],
)
def zoom_blur(x: np.ndarray, rng: Generator, count: float, step: float) -> np.ndarray:
    """Average the image with `count` zooms, by 1, 1 + step, ..."""
    # The rounding error of arange decides a tie at 32 px, as it does in the benchmark.
    return effects.average_zooms(x, np.arange(1, 1 + (count - 0.5) * step, step))
