"""The steps of Canny's edge detector, as scikit-image defines them, on a whole batch (N, 1, H, W).

OpenCV's own detector rounds directions to 45°, and so finds other edges.
"""

import cv2
import numpy as np

from biozoo.corruptions.mnist_c.frame import apply_gaussian_blur


def compute_gradient(x: np.ndarray, sigma: float) -> np.ndarray:
    """Return the vertical and horizontal Sobel derivatives (2, N, 1, H, W) of `x` smoothed by `sigma`."""
    inside = apply_gaussian_blur(np.ones_like(x[:1]), sigma, cv2.BORDER_CONSTANT)
    smooth = apply_gaussian_blur(x, sigma, cv2.BORDER_CONSTANT) / inside
    stacked = np.pad(smooth, [(0, 0), (0, 0), (1, 1), (0, 0)], "edge").reshape(-1, x.shape[-1])
    derivatives = [cv2.Sobel(stacked, -1, dx, dy, borderType=cv2.BORDER_REPLICATE) for dx, dy in ((0, 1), (1, 0))]
    return np.reshape(derivatives, (2, len(x), 1, -1, x.shape[-1]))[..., 1:-1, :]


def suppress_non_maxima(dy: np.ndarray, dx: np.ndarray, low: float) -> np.ndarray:
    """Return the gradient magnitude where it is at least `low` and maximal along the gradient, and zero elsewhere."""
    magnitude = np.sqrt(dy**2 + dx**2)
    candidate = np.zeros(magnitude.shape, bool)
    candidate[..., 1:-1, 1:-1] = magnitude[..., 1:-1, 1:-1] >= low
    indices = np.flatnonzero(candidate)
    dy, dx, centre = dy.take(indices), dx.take(indices), magnitude.take(indices)

    # The gradient points between a straight neighbour and a diagonal one; both are offsets in the flat batch.
    row_step, column_step = np.where(dy < 0, -magnitude.shape[-1], magnitude.shape[-1]), np.where(dx < 0, -1, 1)
    dy, dx = np.abs(dy), np.abs(dx)
    straight, diagonal = np.where(dy > dx, row_step, column_step), row_step + column_step
    ratio = np.minimum(dy, dx) / np.maximum(dy, dx)
    ahead = magnitude.take(indices + straight) * (1 - ratio) + magnitude.take(indices + diagonal) * ratio
    behind = magnitude.take(indices - straight) * (1 - ratio) + magnitude.take(indices - diagonal) * ratio

    peaks = np.zeros(magnitude.shape, np.float32)
    peaks.put(indices, centre * (centre >= np.maximum(ahead, behind)))
    return peaks


def apply_hysteresis(peaks: np.ndarray, high: float) -> np.ndarray:
    """Return a float mask of the connected components of `peaks` that reach `high` somewhere."""
    # Borders are empty, so no ridge runs from one of the stacked images into the next.
    stacked = peaks.reshape(-1, peaks.shape[-1])
    count, labels = cv2.connectedComponents((stacked > 0).view(np.uint8), connectivity=8)
    strong = np.zeros(count, np.float32)
    labels = labels.astype(np.intp)
    strong[labels[stacked >= high]] = 1
    return strong.take(labels).reshape(peaks.shape)
