"""Local Noise (LN): blurs, and noise that stays on or near the strokes of a digit."""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from biozoo.corruptions import effects
from biozoo.corruptions.mnist_c import canny
from biozoo.corruptions.mnist_c.frame import (
    LUMA,
    SIDE,
    apply_motion_blur,
    blur_axis,
    define_corruption,
    get_length_scale,
    truncate_levels,
)
from biozoo.corruptions.planes import compute_luminance, convolve, map_planes, move_cells


@define_corruption("LN", [60, 25, 12, 5, 3], severity=5, standard=True)
def shot_noise(x: np.ndarray, rng: Generator, photons: float) -> np.ndarray:
    """Sample Poisson noise, with a mean of `photons` for a white pixel."""
    return rng.poisson(x * photons).astype(np.float32) / photons


@define_corruption("LN", [0.15, 0.2, 0.35, 0.45, 0.6], severity=5)
def speckle_noise(x: np.ndarray, rng: Generator, sigma: float) -> np.ndarray:
    """Add Gaussian noise in proportion to each pixel."""
    return x + x * sigma * rng.standard_normal(x.shape, np.float32)


@define_corruption("LN", [1, 2, 3, 4, 6], severity=2)
def gaussian_blur(x: np.ndarray, rng: Generator, sigma: float) -> np.ndarray:
    """Blur along the vertical axis only, as the benchmark does."""
    return blur_axis(x, sigma * get_length_scale(x), axis=2)


@define_corruption("LN", [(0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)], severity=1, standard=True)
def glass_blur(x: np.ndarray, rng: Generator, sigma: float, max_offset: int, passes: int) -> np.ndarray:
    """Blur vertically, swap nearby pixels, and blur again."""
    blurred = truncate_levels(blur_axis(x, sigma * get_length_scale(x), axis=2))
    return blur_axis(
        move_cells(blurred, _sample_glass_sources(len(x), rng, max_offset, passes)), sigma * get_length_scale(x), axis=2
    )


def _sample_glass_sources(count: int, rng: Generator, max_offset: int, passes: int) -> np.ndarray:
    """Return the flat frame index (N, 28, 28) of the pixel that ends up at each position after random swaps."""
    images = np.arange(count)
    origins = np.arange(SIDE * SIDE, dtype=np.int16).repeat(count)  # indexed by (pixel, image)
    span = np.arange(-max_offset, max_offset)
    moves = (span[:, None] * SIDE + span).ravel() * count
    moves = np.concatenate([moves, np.zeros_like(moves)])  # half the pixels stay
    for indices in _schedule_swaps(max_offset) * passes:
        sources = indices[:, None] * count + images
        targets = sources + moves.take(rng.integers(len(moves), size=sources.shape))
        origins[sources], origins[targets] = origins.take(targets), origins.take(sources)
    return origins.reshape(SIDE, SIDE, count).transpose(2, 0, 1)


@cache
def _schedule_swaps(max_offset: int) -> list[np.ndarray]:
    """Return the flat indices of one pass, in groups whose parallel swaps equal the sequential result.

    Swaps 2·max_offset columns apart cannot touch the same pixel, so each row may lag that far behind the previous one.
    """
    order = np.arange(SIDE - max_offset, max_offset, -1)
    indices = order[:, None] * SIDE + order
    rounds = np.arange(len(order))[:, None] * 2 * max_offset + np.arange(len(order))
    return [indices[rounds == round_index] for round_index in np.unique(rounds)]


@define_corruption("LN", [(3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)], severity=1)
def defocus_blur(x: np.ndarray, rng: Generator, radius: int, sigma: float) -> np.ndarray:
    """Convolve with a disk of `radius` whose edge is smoothed by a Gaussian of `sigma`."""
    edge_radius = max(1, round((2 if radius > 8 else 1) * get_length_scale(x)))
    extent = int(radius * get_length_scale(x)) + edge_radius
    return convolve(
        x,
        effects.make_disk_kernel(
            radius * get_length_scale(x), extent, edge_radius, sigma * get_length_scale(x), cv2.BORDER_CONSTANT
        ),
    )


@define_corruption("LN", [(10, 3), (15, 5), (15, 8), (15, 12), (20, 15)], severity=1, standard=True)
def motion_blur(x: np.ndarray, rng: Generator, radius: int, sigma: float) -> np.ndarray:
    """Blur each image leftwards within 45° of the horizontal, and round down as ImageMagick does."""
    return truncate_levels(apply_motion_blur(x, rng.uniform(-45, 45, len(x)), radius, sigma))


@define_corruption("LN", [(1.11, 0.01), (1.16, 0.01), (1.21, 0.02), (1.26, 0.02), (1.31, 0.03)], severity=5)
def zoom_blur(x: np.ndarray, rng: Generator, stop: float, step: float) -> np.ndarray:
    """Average the image with its zooms by 1, 1 + step, ... below `stop`."""
    return effects.average_zooms(x, np.arange(1, stop - 1e-9, step))


@define_corruption("LN", [0.6, 0.5, 0.4, 0.3, 0.25], severity=3, uint8=True)
def pixelate(images: np.ndarray, rng: Generator, fraction: float) -> np.ndarray:
    """Make int(28·fraction) blocks along the shorter side."""
    height, width = images.shape[1:3]
    rows, columns = (int(SIDE * fraction * (side / min(height, width))) for side in (height, width))
    return effects.pixelate(images, rows, columns)


@define_corruption("LN", standard=True)
def canny_edges(x: np.ndarray, rng: Generator) -> np.ndarray:
    """Return white Canny edges on black, at scikit-image's defaults: sigma 1, thresholds 0.1 and 0.2."""
    # An enlarged image has smaller gradients, and needs thicker lines to look the same.
    dy, dx = canny.compute_gradient(compute_luminance(x, LUMA), sigma=get_length_scale(x))
    edges = canny.apply_hysteresis(
        canny.suppress_non_maxima(dy, dx, low=0.1 / get_length_scale(x)), high=0.2 / get_length_scale(x)
    )
    if (thickness := round(get_length_scale(x))) > 1:
        element = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (thickness, thickness))
        return map_planes(edges, lambda plane: cv2.dilate(plane, element))
    return edges
