"""Planar images, float32 of shape (N, C, H, W) in [0, 1], and the filtering and resampling that the suites share.

No function uses a large matrix product, whose rounding would depend on the number of threads.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import DTypeLike

BILINEAR_INVERSE_MAP = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP  # the map leads from the output to the input


def split_channels(images: np.ndarray, dtype: DTypeLike = np.uint8) -> np.ndarray:
    """Convert (N, H, W, C) to (N, C, H, W). OpenCV is ten times as fast as NumPy's transposition."""
    count, height, width, channels = images.shape
    channel_planes = cv2.split(images.reshape(-1, width, channels))
    return np.stack([stacked.reshape(count, height, width) for stacked in channel_planes], axis=1, dtype=dtype)


def merge_channels(planes: np.ndarray) -> np.ndarray:
    """Convert (N, C, H, W) to (N, H, W, C)."""
    count, channels, height, width = planes.shape
    channel_planes = [planes[:, channel].reshape(-1, width) for channel in range(channels)]
    return cv2.merge(channel_planes).reshape(count, height, width, channels)


def to_planes(images: np.ndarray) -> np.ndarray:
    """Convert uint8 (N, H, W, C) to float32 (N, C, H, W) in [0, 1]."""
    x = split_channels(images, np.float32)
    x /= 255
    return x


def compute_luminance(x: np.ndarray, weights: tuple[float, float, float]) -> np.ndarray:
    """Return the luminance (N, 1, H, W), with these `weights` of red, green and blue."""
    return x if x.shape[1] == 1 else weights[0] * x[:, :1] + weights[1] * x[:, 1:2] + weights[2] * x[:, 2:]


def map_planes(x: np.ndarray, operation: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Apply an operation on (H, W) to every channel of every image."""
    return np.array([[operation(plane) for plane in image] for image in x])


def resize_pattern(pattern: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Resize a `pattern` (N, C, rows, columns) bilinearly to the height and width of `x`."""
    height, width = x.shape[-2:]
    if pattern.shape[-2:] == (height, width):
        return pattern
    return map_planes(pattern, lambda plane: cv2.resize(plane, (width, height), interpolation=cv2.INTER_LINEAR))


def convolve(x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Filter with a symmetric kernel. Borders are mirrored without repeating the edge."""
    return map_planes(x, lambda plane: cv2.filter2D(plane, -1, kernel, borderType=cv2.BORDER_REFLECT_101))


def make_gaussian_kernel(sigma: float, truncate: float = 4) -> np.ndarray:
    """Return the weights (taps, 1) of a Gaussian, truncated at `truncate` sigmas as in SciPy."""
    return cv2.getGaussianKernel(2 * int(truncate * sigma + 0.5) + 1, sigma)


def warp_affine(x: np.ndarray, matrices: np.ndarray, border: int = cv2.BORDER_CONSTANT) -> np.ndarray:
    """Sample `x` bilinearly at matrix · (column, row, 1) for each output pixel. `matrices` is ([N,] 2, 3)."""
    size = x.shape[3], x.shape[2]
    result = np.empty(x.shape, np.float32)
    matrices = np.broadcast_to(matrices, (len(x), 2, 3)).repeat(x.shape[1], axis=0)
    for plane, matrix, out in zip(x.reshape(-1, *x.shape[2:]), matrices, result.reshape(-1, *x.shape[2:]), strict=True):
        cv2.warpAffine(plane, matrix, size, out, BILINEAR_INVERSE_MAP, border)
    return result


def make_zoom_matrix(x: np.ndarray, factor: float) -> np.ndarray:
    """Return the matrix (2, 3) that crops the central 1/`factor`, upsamples with aligned corners, and crops again."""
    matrix = np.zeros((2, 3))
    for axis, size in enumerate((x.shape[3], x.shape[2])):
        cropped = int(np.ceil(size / factor))
        enlarged = round(cropped * factor)
        step = (cropped - 1) / (enlarged - 1)
        matrix[axis, [axis, 2]] = step, (size - cropped) // 2 + (enlarged - size) // 2 * step
    return matrix


def zoom_centre(x: np.ndarray, factor: float) -> np.ndarray:
    """Zoom into the centre of `x` by `factor`, keeping its size."""
    return warp_affine(x, make_zoom_matrix(x, factor))


def remap_pixels(x: np.ndarray, columns: np.ndarray, rows: np.ndarray, border: int = cv2.BORDER_CONSTANT) -> np.ndarray:
    """Sample `x` bilinearly at the coordinates `columns` and `rows`, both (N, H, W)."""
    result = np.empty(x.shape, np.float32)
    for image, channel in np.ndindex(x.shape[:2]):
        cv2.remap(x[image, channel], columns[image], rows[image], cv2.INTER_LINEAR, result[image, channel], border)
    return result


def compute_cell_indices(size: int, cell_count: int) -> np.ndarray:
    """Return the cell index of each of `size` pixels, when they are divided into `cell_count` equal cells."""
    return (2 * np.arange(size) + 1) * cell_count // (2 * size)


def move_cells(x: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """Divide each image into cells, and fill each from the cell whose flat index is in `origins` (N, rows, columns)."""
    height, width = x.shape[2:]
    rows, columns = origins.shape[1:]
    if (rows, columns) != (height, width):
        origin_rows, origin_columns = np.divmod(origins, columns)
        row_shifts = np.rint((origin_rows - np.arange(rows)[:, None]) * height / rows)
        column_shifts = np.rint((origin_columns - np.arange(columns)) * width / columns)
        shifts = np.array([row_shifts, column_shifts], np.int32)
        row_shifts, column_shifts = shifts.take(compute_cell_indices(width, columns), axis=3).take(
            compute_cell_indices(height, rows), axis=2
        )
        origins = np.clip(row_shifts + np.arange(height, dtype=np.int32)[:, None], 0, height - 1) * width
        origins += np.clip(column_shifts + np.arange(width, dtype=np.int32), 0, width - 1)
    return np.array(
        [image.reshape(len(image), -1).take(indices, axis=1) for image, indices in zip(x, origins, strict=True)]
    )
