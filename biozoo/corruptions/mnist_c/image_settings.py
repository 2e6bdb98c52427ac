"""Global Image Settings (GIS): changes of intensity that move no pixel."""

import numpy as np
from numpy.random import Generator

from biozoo.corruptions import effects
from biozoo.corruptions.mnist_c.frame import LUMA, compute_frame_indices, define_corruption, round_to_uint8
from biozoo.corruptions.planes import compute_luminance


@define_corruption("GIS", [0.1, 0.2, 0.3, 0.4, 0.5], severity=5, standard=True)
def brightness(x: np.ndarray, rng: Generator, amount: float) -> np.ndarray:
    """Add `amount` to the HSV value."""
    return effects.brighten(x, amount)


@define_corruption("GIS", [0.4, 0.3, 0.2, 0.1, 0.05], severity=4)
def contrast(x: np.ndarray, rng: Generator, factor: float) -> np.ndarray:
    """Multiply the contrast by `factor`."""
    return effects.scale_contrast(x, factor)


@define_corruption("GIS", [(0.3, 0), (0.1, 0), (2, 0), (5, 0.1), (20, 0.2)], severity=5)
def saturate(x: np.ndarray, rng: Generator, gain: float, offset: float) -> np.ndarray:
    """Scale and shift all three of hue, saturation and value, as the benchmark does. Grey images return to grey."""
    if x.shape[1] == 3:
        return effects.scale_hsv(x, "HSV", gain, offset)
    levels = np.broadcast_to(np.arange(256, dtype=np.float32) / 255, (1, 3, 1, 256))
    return compute_luminance(effects.scale_hsv(levels, "HSV", gain, offset), LUMA).take(round_to_uint8(x))


@define_corruption("GIS", [5, 4, 3, 2, 1], severity=5)
def quantize(x: np.ndarray, rng: Generator, bits: int) -> np.ndarray:
    """Round to 2^bits levels."""
    steps = 2**bits - 1
    return np.rint(x * steps) / steps


@define_corruption("GIS")
def inverse(x: np.ndarray, rng: Generator) -> np.ndarray:
    """Invert the intensities."""
    return 1 - x


@define_corruption("GIS", standard=True)
def stripe(x: np.ndarray, rng: Generator) -> np.ndarray:
    """Invert the left and right quarters."""
    columns = compute_frame_indices(x.shape[3])
    return np.where((columns <= 6) | (columns >= 21), 1 - x, x)
