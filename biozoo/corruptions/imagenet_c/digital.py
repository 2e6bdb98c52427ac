"""ImageNet-C's digital group."""

from functools import lru_cache

import cv2
import numpy as np
from numpy.random import Generator

from biozoo.corruptions import effects
from biozoo.corruptions.imagenet_c.filters import apply_gaussian_blur
from biozoo.corruptions.imagenet_c.sizes import define_corruption, get_pattern_size
from biozoo.corruptions.planes import make_gaussian_kernel, remap_pixels, resize_pattern, warp_affine

MIN_DCT_SIGMA = 8  # from this sigma, a cosine transform is faster than a convolution

# The benchmark takes elastic_transform's lengths as fractions of 244 px, although its images have 224.
_ELASTIC_AT_244 = [(2, 0.7, 0.1), (2, 0.08, 0.2), (0.05, 0.01, 0.02), (0.07, 0.01, 0.02), (0.12, 0.01, 0.02)]


@define_corruption(
    "digital",
    alexnet_error=0.853204,
    at_224=[0.4, 0.3, 0.2, 0.1, 0.05],
    at_64=[0.4, 0.3, 0.2, 0.1, 0.05],
    at_32=[0.75, 0.5, 0.4, 0.3, 0.15],
)
def contrast(x: np.ndarray, rng: Generator, factor: float) -> np.ndarray:
    """Multiply the contrast by `factor`."""
    return effects.scale_contrast(x, factor)


@define_corruption(
    "digital",
    alexnet_error=0.646056,
    at_224=[tuple(fraction * 244 / 224 for fraction in level) for level in _ELASTIC_AT_244],
    # Without strength the sigma has no effect. The benchmark has 0 there; 0.7 keeps the field smooth above 64 px.
    at_64=[(0, 0.7, 0.08), (0.05, 0.3, 0.06), (0.1, 0.08, 0.06), (0.1, 0.03, 0.03), (0.16, 0.03, 0.02)],
    at_32=[(0, 0.7, 0.08), (0.05, 0.2, 0.07), (0.08, 0.06, 0.06), (0.1, 0.04, 0.05), (0.1, 0.03, 0.03)],
)
def elastic_transform(x: np.ndarray, rng: Generator, strength: float, sigma: float, jitter: float) -> np.ndarray:
    """Apply a random affine map and a smooth random displacement. The parameters are fractions of the shorter side."""
    height, width = x.shape[2:]
    side, size = min(height, width), get_pattern_size(height, width)
    anchors = np.array([width, height]) // 2 + np.array([width, height]) // 3 * np.array([(1, 1), (1, -1), (-1, -1)])
    moved = anchors + side * rng.uniform(-jitter, jitter, (len(x), 3, 2))
    warped = warp_affine(x, effects.solve_affine_matrices(anchors, moved), cv2.BORDER_REFLECT_101)

    noise = 2 * rng.random((len(x), 2, *size), np.float32) - 1
    shifts = resize_pattern(strength * side * _apply_wide_blur(noise, sigma * min(size)), x)
    columns = shifts[:, 0] + np.arange(width, dtype=np.float32)
    rows = shifts[:, 1] + np.arange(height, dtype=np.float32)[:, None]
    return remap_pixels(warped, columns, rows, cv2.BORDER_REFLECT)


def _apply_wide_blur(x: np.ndarray, sigma: float) -> np.ndarray:
    """Apply a Gaussian blur, truncated at 3 sigmas, with reflected borders. It can be wider than the image."""
    if sigma < MIN_DCT_SIGMA:
        return apply_gaussian_blur(x, sigma, cv2.BORDER_REFLECT, truncate=3)
    from scipy.fft import dctn, idctn

    # With such borders, a symmetric filter multiplies each coefficient of the cosine transform by a gain.
    spectrum = dctn(x, axes=(2, 3))
    spectrum *= _compute_dct_gains(x.shape[2], sigma)[:, None] * _compute_dct_gains(x.shape[3], sigma)
    return idctn(spectrum, axes=(2, 3), overwrite_x=True)


@lru_cache(maxsize=32)
def _compute_dct_gains(size: int, sigma: float) -> np.ndarray:
    """Return the gain of a Gaussian of `sigma` for each of the `size` coefficients of a cosine transform."""
    weights = make_gaussian_kernel(sigma, truncate=3)
    distances = np.arange(len(weights))[:, None] - len(weights) // 2
    return (weights * np.cos(np.pi * distances * np.arange(size) / size)).sum(axis=0).astype(np.float32)


@define_corruption(
    "digital",
    alexnet_error=0.717840,
    at_224=[0.6, 0.5, 0.4, 0.3, 0.25],
    at_64=[0.9, 0.8, 0.7, 0.6, 0.5],
    at_32=[0.95, 0.9, 0.85, 0.75, 0.65],
    uint8=True,
)
def pixelate(images: np.ndarray, rng: Generator, fraction: float) -> np.ndarray:
    """Downsample each side to `fraction` of its pixels, and upsample into blocks."""
    rows, columns = get_pattern_size(*images.shape[1:3])
    return effects.pixelate(images, int(rows * fraction), int(columns * fraction))


@define_corruption(
    "digital",
    alexnet_error=0.606500,
    at_224=[25, 18, 15, 10, 7],
    at_64=[65, 58, 50, 40, 25],
    at_32=[80, 65, 58, 50, 40],
    uint8=True,
)
def jpeg_compression(images: np.ndarray, rng: Generator, quality: float) -> np.ndarray:
    """Apply a JPEG round trip at `quality`."""
    return effects.round_trip_jpeg(images, round(quality))
