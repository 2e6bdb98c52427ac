"""Image Transformations (IT): changes of geometry. Coordinates are (column, row)."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from biozoo.corruptions import effects
from biozoo.corruptions.mnist_c.frame import SIDE, blur_axis, define_corruption
from biozoo.corruptions.planes import remap_pixels, resize_pattern, warp_affine

ANGLES = [0.2, 0.4, 0.6, 0.8, 1]  # radians
ANCHORS = np.array([(23, 23), (23, 5), (5, 5)])  # the points whose moves define elastic_transform's affine map


@define_corruption("IT", ANGLES, severity=2, standard=True)
def shear(x: np.ndarray, rng: Generator, angle: float) -> np.ndarray:
    """Shear by ±`angle` radians, as scikit-image defined it in 2019."""
    a = angle * _sample_signs(rng, len(x))
    return _transform_about_centre(x, [[np.ones_like(a), -np.sin(a)], [np.zeros_like(a), np.cos(a)]])


@define_corruption("IT", ANGLES, severity=2, standard=True)
def rotate(x: np.ndarray, rng: Generator, angle: float) -> np.ndarray:
    """Rotate by ±`angle` radians."""
    a = angle * _sample_signs(rng, len(x))
    return _transform_about_centre(x, [[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]])


@define_corruption("IT", [0.9, 0.8, 0.7, 0.6, 0.5], severity=3, standard=True)
def scale(x: np.ndarray, rng: Generator, size: float) -> np.ndarray:
    """Scale by `size` about the centre."""
    return _transform_about_centre(x, np.eye(2)[..., None] / size)


@define_corruption("IT", [1, 2, 3, 4, 5], severity=3, standard=True)
def translate(x: np.ndarray, rng: Generator, distance: int) -> np.ndarray:
    """Translate by an integer number of pixels towards a random corner."""
    maps = np.tile(np.eye(2, 3), (len(x), 1, 1))
    maps[..., 2] = np.rint(distance * _get_width_and_height(x) / SIDE) * _sample_signs(rng, len(x), 2)
    return warp_affine(x, maps)


@define_corruption(
    "IT", [(2, 0.7, 0.1), (2, 0.08, 0.2), (0.05, 0.01, 0.02), (0.07, 0.01, 0.02), (0.12, 0.01, 0.02)], severity=1
)
def elastic_transform(x: np.ndarray, rng: Generator, strength: float, sigma: float, jitter: float) -> np.ndarray:
    """Apply a random affine map and a smooth random displacement. The parameters are fractions of the side."""
    anchors = (ANCHORS + 0.5) * _get_width_and_height(x) / SIDE - 0.5
    moved = anchors + rng.uniform(-jitter, jitter, (len(x), 3, 2)) * _get_width_and_height(x)

    noise = 2 * rng.random((len(x), 2, SIDE, SIDE), np.float32) - 1
    # This Gaussian can be wider than the frame, so it is cheaper as a matrix (and one too small for BLAS to thread).
    smooth = blur_axis(np.eye(SIDE, dtype=np.float32), sigma * SIDE, 0, cv2.BORDER_REFLECT, truncate=3)
    field = resize_pattern(strength * (smooth @ noise @ smooth.T.copy()), x)
    return _displace_pixels(warp_affine(x, effects.solve_affine_matrices(anchors, moved)), field)


def _displace_pixels(x: np.ndarray, field: np.ndarray) -> np.ndarray:
    """Sample `x` bilinearly at offsets `field` (N, 2, H, W), in fractions of the side, with zeros outside."""
    height, width = x.shape[2:]
    columns = field[:, 0] * width + np.arange(width, dtype=np.float32)
    rows = field[:, 1] * height + np.arange(height, dtype=np.float32)[:, None]
    # The benchmark's zero starts right at the outermost pixels' centres, where OpenCV would fade out.
    inside = (columns >= 0) & (columns <= width - 1) & (rows >= 0) & (rows <= height - 1)
    return remap_pixels(x, columns, rows) * inside[:, None]


def _transform_about_centre(x: np.ndarray, matrices: ArrayLike) -> np.ndarray:
    """Sample `x` at `matrices` (2, 2, N or 1) times each pixel's offset from the centre."""
    linear, centre = np.transpose(matrices, (2, 0, 1)), (_get_width_and_height(x) - 1) / 2
    return warp_affine(x, np.dstack([linear, centre - linear @ centre]))


def _get_width_and_height(x: np.ndarray) -> np.ndarray:
    """Return the array [width, height] of planes `x`."""
    return np.array([x.shape[3], x.shape[2]])


def _sample_signs(rng: Generator, *shape: int) -> np.ndarray:
    """Return an array of `shape` with random values of −1 and 1."""
    return rng.choice([-1, 1], shape)
