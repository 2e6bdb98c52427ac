"""ImageNet-C's noise group, sampled independently for each channel of each pixel."""

from functools import lru_cache

import numpy as np
from numpy.random import Generator

from biozoo.corruptions.imagenet_c.filters import floor_to_uint8
from biozoo.corruptions.imagenet_c.sizes import define_corruption
from biozoo.corruptions.sampling import UINT16_COUNT, sample_normal, sample_uint16

SHOT_QUANTILES = 2**12  # for each grey level: a table of 1 MB, which stays in the CPU cache


@define_corruption(
    "noise",
    alexnet_error=0.886428,
    at_224=[0.08, 0.12, 0.18, 0.26, 0.38],
    at_64=[0.04, 0.08, 0.12, 0.15, 0.18],
    at_32=[0.04, 0.06, 0.08, 0.09, 0.1],
    uint8=True,
)
def gaussian_noise(images: np.ndarray, rng: Generator, sigma: float) -> np.ndarray:
    """Add Gaussian noise."""
    noisy = sample_normal(rng, images.shape, 0, 255 * sigma)
    noisy += images
    return floor_to_uint8(noisy, scale=1)


@define_corruption(
    "noise",
    alexnet_error=0.894468,
    at_224=[60, 25, 12, 5, 3],
    at_64=[250, 100, 50, 30, 15],
    at_32=[500, 250, 100, 75, 50],
    uint8=True,
)
def shot_noise(images: np.ndarray, rng: Generator, photons: float) -> np.ndarray:
    """Sample Poisson noise, with a mean of `photons` for a white pixel."""
    quantile = sample_uint16(rng, images.shape) // (UINT16_COUNT // SHOT_QUANTILES)
    return _compute_shot_table(photons).take(np.multiply(images, SHOT_QUANTILES, dtype=np.int32) + quantile)


@lru_cache(maxsize=16)
def _compute_shot_table(photons: float) -> np.ndarray:
    """Return the output quantiles (256, SHOT_QUANTILES) for each grey level. NumPy's Poisson is 25 times as slow."""
    from scipy.special import pdtr

    cdf = pdtr(np.arange(np.ceil(photons)), np.arange(256)[:, None] / 255 * photons)  # more photons are all white
    probabilities = (np.arange(SHOT_QUANTILES) + 0.5) / SHOT_QUANTILES
    return floor_to_uint8(np.array([np.searchsorted(row, probabilities) for row in cdf]) / photons)


@define_corruption(
    "noise",
    alexnet_error=0.922640,
    at_224=[0.03, 0.06, 0.09, 0.17, 0.27],
    at_64=[0.01, 0.02, 0.05, 0.08, 0.14],
    at_32=[0.01, 0.02, 0.03, 0.05, 0.07],
    uint8=True,
)
def impulse_noise(images: np.ndarray, rng: Generator, fraction: float) -> np.ndarray:
    """Set a `fraction` of the values to black or to white, with equal probability."""
    samples, half = sample_uint16(rng, images.shape), round(fraction / 2 * UINT16_COUNT)
    return images * (samples >= 2 * half) + np.uint8(255) * (samples < half)
