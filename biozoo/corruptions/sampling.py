"""Fast sampling of large random arrays."""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

UINT16_COUNT = 2**16  # the number of values that a uint16 can take


def sample_uint16(rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Return uniformly distributed uint16 values, four from each 64 random bits."""
    size = int(np.prod(shape))
    return rng.bit_generator.random_raw(-(-size // 4)).view(np.uint16)[:size].reshape(shape)


def sample_normal(rng: Generator, shape: tuple[int, ...], mean: float = 0, sigma: float = 1) -> np.ndarray:
    """Return float32 Gaussian noise, truncated at 4.3 sigmas. The table lookup is ten times as fast as NumPy."""
    return sample_quantiles(rng, shape, mean + sigma * get_normal_quantiles())


def sample_quantiles(rng: Generator, shape: tuple[int, ...], quantiles: np.ndarray) -> np.ndarray:
    """Return samples of the distribution that has these 65,536 `quantiles`."""
    return cv2.LUT(sample_uint16(rng, shape).reshape(1, -1), quantiles).reshape(shape)


@cache
def get_normal_quantiles() -> np.ndarray:
    """Return 65,536 evenly spaced quantiles of the standard normal distribution, as float32."""
    from scipy.special import ndtri

    return ndtri((np.arange(UINT16_COUNT) + 0.5) / UINT16_COUNT).astype(np.float32)
