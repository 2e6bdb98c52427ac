"""What MNIST-C's corruptions share: the 28×28 coordinate frame, and filters that are fast for many small images."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from biozoo.corruptions.definition import Corruption, Levels, normalize_levels
from biozoo.corruptions.effects import compute_line_offsets, compute_motion_taps
from biozoo.corruptions.planes import compute_cell_indices, make_gaussian_kernel, merge_channels, to_planes

NAME = "mnist-c"
SIDE = 28  # of an MNIST digit: the frame in which the benchmark gives its lengths
LUMA = (0.2125, 0.7154, 0.0721)  # ITU-R BT.709, as scikit-image rounds it


def define_corruption(
    group: str,
    levels: Levels = ((),) * 5,
    severity: int = 1,
    standard: bool = False,
    stand_in: bool = False,
    uint8: bool = False,
) -> Callable[[Callable[..., np.ndarray]], Corruption]:
    """Return a decorator that turns `f(x, rng, *level)` into the corruption named after it.

    `x` is planes, and the result, of that shape or one channel, is clipped and rounded. With `uint8`, both are uint8
    (N, H, W, C). Unless a comment says otherwise, every constant in a definition is that of Mu and Gilmer (2019).
    """
    arguments = normalize_levels(levels)

    def define(f: Callable[..., np.ndarray]) -> Corruption:
        def function(images: np.ndarray, severity: int, rng: np.random.Generator) -> np.ndarray:
            if uint8:
                return f(images, rng, *arguments[severity - 1])
            y = f(to_planes(images), rng, *arguments[severity - 1])
            return np.broadcast_to(merge_channels(round_to_uint8(np.clip(y, 0, 1))), images.shape)

        return Corruption(f.__name__, NAME, group, function, standard, stand_in, any(arguments), severity)

    return define


def get_length_scale(x: np.ndarray) -> float:
    """Return the factor on lengths in pixels: the shorter side of `x` over 28."""
    return min(x.shape[-2:]) / SIDE


def compute_frame_coordinates(size: int) -> np.ndarray:
    """Return the coordinate of each of `size` pixels in the 28×28 frame, whose pixel centres are at 0 to 27."""
    return ((np.arange(size) + 0.5) * SIDE / size - 0.5).astype(np.float32)


def compute_frame_indices(size: int) -> np.ndarray:
    """Return the index, 0 to 27, of the frame pixel that contains each of `size` pixels."""
    return compute_cell_indices(size, SIDE)


def sample_frame_noise(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return standard normal noise (N, 1, 28, 28), one frame for each image of `x`."""
    return rng.standard_normal((len(x), 1, SIDE, SIDE), np.float32)


def round_to_uint8(x: np.ndarray) -> np.ndarray:
    """Round values in [0, 1] to uint8."""
    return np.rint(x * 255).astype(np.uint8)


def truncate_levels(x: np.ndarray) -> np.ndarray:
    """Clip `x` to [0, 1], and round it down to a multiple of 1/255, as a cast to uint8 does."""
    # The tolerance keeps float32 error from lowering an exact grey level by one.
    return np.floor(np.clip(x, 0, 1) * 255 + 1e-4) / 255


def blur_axis(
    x: np.ndarray, sigma: float, axis: int, border: int = cv2.BORDER_REPLICATE, truncate: float = 4
) -> np.ndarray:
    """Apply a Gaussian blur along one `axis`, truncated at `truncate` sigmas."""
    moved = np.moveaxis(x, axis, 0)
    stacked = moved.reshape(len(moved), -1)  # the whole batch as one wide image
    blurred = cv2.sepFilter2D(stacked, -1, np.ones(1), make_gaussian_kernel(sigma, truncate), borderType=border)
    return np.moveaxis(blurred.reshape(moved.shape), 0, axis)


def apply_gaussian_blur(x: np.ndarray, sigma: float, border: int = cv2.BORDER_REPLICATE) -> np.ndarray:
    """Apply a Gaussian blur along both axes."""
    return np.ascontiguousarray(blur_axis(blur_axis(x, sigma, -1, border), sigma, -2, border))


def apply_motion_blur(x: np.ndarray, degrees: np.ndarray, radius: int, sigma: float) -> np.ndarray:
    """Apply ImageMagick's motion blur along each image's angle in `degrees` (N,)."""
    taps, weights = compute_motion_taps(radius, sigma)
    if (
        gap := round(get_length_scale(x))
    ) > 1:  # the taps of a large image lie apart, and would each leave a shifted copy
        x = _average_along_line(x, degrees, np.arange(gap) - gap // 2, np.ones(gap))
    return _average_along_line(x, degrees, taps * get_length_scale(x), weights)


def _average_along_line(x: np.ndarray, degrees: np.ndarray, distances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean of the pixels at `distances` (T,) along each image's angle, replicating edge pixels."""
    rows, columns = compute_line_offsets(degrees, distances)
    padded = np.pad(x, [(0, 0), (0, 0), (-rows.min(), rows.max()), (-columns.min(), columns.max())], "edge")
    shifted = sliding_window_view(padded, x.shape[-2:], axis=(2, 3))  # (N, C, row shift, column shift, H, W)
    normalized_weights = (weights / weights.sum()).astype(np.float32)
    images, total = np.arange(len(x)), np.zeros(x.shape, np.float32)
    for weight, row, column in zip(normalized_weights, rows - rows.min(), columns - columns.min(), strict=True):
        total += weight * shifted[images, :, row, column]
    return total
