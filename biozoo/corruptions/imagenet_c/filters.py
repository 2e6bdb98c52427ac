"""What ImageNet-C's corruptions share: blurs that are fast for a few large images, and rounding down to uint8."""

import cv2
import numpy as np

from biozoo.corruptions.effects import compute_line_offsets, compute_motion_taps
from biozoo.corruptions.planes import compute_luminance, make_gaussian_kernel, map_planes

LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601

# What is added before rounding down. The first keeps float32 error from lowering an exact grey level by one.
FLOAT32_TOLERANCE = 1e-4
UINT16_TOLERANCE = 0.5 / 257  # ImageMagick rounds to 16 bits first


def add_weighted(
    a: np.ndarray, a_weight: float, b: np.ndarray, b_weight: float, tolerance: float = FLOAT32_TOLERANCE
) -> np.ndarray:
    """Return the weighted sum of two arrays of one shape and dtype, clipped and rounded down to uint8 in one pass."""
    total = cv2.addWeighted(a.reshape(1, -1), a_weight, b.reshape(1, -1), b_weight, tolerance - 0.5, dtype=cv2.CV_8U)
    return total.reshape(a.shape)


def floor_to_uint8(x: np.ndarray, scale: float = 255, tolerance: float = FLOAT32_TOLERANCE) -> np.ndarray:
    """Return `scale`·`x`, clipped and rounded down to uint8."""
    return add_weighted(x, scale, x, 0, tolerance)


def truncate_levels(x: np.ndarray, tolerance: float = FLOAT32_TOLERANCE) -> np.ndarray:
    """Clip `x` to [0, 1], and round it down to a multiple of 1/255."""
    return np.multiply(floor_to_uint8(x, tolerance=tolerance), np.float32(1 / 255))


def broadcast_colour(rgb: tuple[int, int, int], x: np.ndarray) -> np.ndarray:
    """Return `rgb` as planes that broadcast against `x`: its luminance if `x` is grey."""
    planes = np.array(rgb, np.float32).reshape(1, 3, 1, 1) / 255
    return planes if x.shape[1] == 3 else compute_luminance(planes, LUMA)


def apply_gaussian_blur(
    x: np.ndarray, sigma: float, border: int = cv2.BORDER_REPLICATE, truncate: float = 4
) -> np.ndarray:
    """Apply a Gaussian blur along both axes, truncated at `truncate` sigmas."""
    kernel = make_gaussian_kernel(sigma, truncate)
    return map_planes(x, lambda plane: cv2.sepFilter2D(plane, -1, kernel, kernel, borderType=border))


def apply_motion_blur(x: np.ndarray, degrees: np.ndarray, radius: float, sigma: float) -> np.ndarray:
    """Apply ImageMagick's motion blur along each image's angle in `degrees` (N,), replicating edge pixels."""
    distances, weights = compute_motion_taps(round(radius), sigma)
    rows, columns = compute_line_offsets(degrees, distances)
    padded = np.pad(x, [(0, 0), (0, 0), (-rows.min(), rows.max()), (-columns.min(), columns.max())], "edge")
    # In an image laid out flat, with all its channels, each tap is one contiguous slice.
    starts = (rows - rows.min()) * padded.shape[3] + columns - columns.min()
    length = padded[0].size - starts.max()
    normalized_weights, result = (weights / weights.sum()).tolist(), np.zeros_like(padded)
    for source, target, taps in zip(padded, result, starts.T.tolist(), strict=True):
        pixels, total = source.reshape(1, -1), target.reshape(1, -1)[:, :length]
        for weight, start in zip(normalized_weights, taps, strict=True):
            cv2.scaleAdd(pixels[:, start : start + length], weight, total, total)
    return truncate_levels(result, UINT16_TOLERANCE)[:, :, : x.shape[2], : x.shape[3]]
