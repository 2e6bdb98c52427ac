"""Winograd's 3×3 convolution, F(4×4, 3×3): 36 products for a tile of 16 outputs, and not 144.

A row of a tile and a row of the kernel are treated as polynomials, whose product is interpolated from 6 points.
"""

import numpy as np
from keras import ops

from biozoo._util.types import Tensor

TILE_SIZE, WINDOW_SIZE = 4, 6
INTERPOLATION_POINTS = (0, 1, -1, 0.5, -2)  # and infinity. These keep the rounding errors small.
# With fewer channels or larger feature maps, gathering the tiles costs what the products save. With more channels or
# smaller feature maps, so does reading a kernel that is four times as large.
BENEFICIAL_CHANNELS, BENEFICIAL_SIZES = range(128, 257), range(12, 33)


def is_beneficial(kernel_shape: tuple[int, ...], maps_shape: tuple[int | None, ...]) -> bool:
    """Return True if `convolve` is faster than a direct convolution for this kernel and these (B, H, W, C) maps."""
    channels_fit = all(count in BENEFICIAL_CHANNELS for count in kernel_shape[2:])
    return kernel_shape[:2] == (3, 3) and channels_fit and all(size in BENEFICIAL_SIZES for size in maps_shape[1:3])


def transform_kernel(kernel: np.ndarray) -> Tensor:
    """Evaluate a kernel (3, 3, C, K) at the interpolation points, giving (36, C, K)."""
    transform = _extend_to_2d(_build_vandermonde(3))
    return ops.convert_to_tensor(np.tensordot(transform, kernel.reshape(9, *kernel.shape[2:]), 1))


def convolve(maps: Tensor, kernel: Tensor) -> Tensor:
    """Convolve (B, H, W, C) to (B, H, W, K) with "same" padding. `kernel` is a result of `transform_kernel`."""
    _, height, width, channels = maps.shape
    row_count, column_count = -(-height // TILE_SIZE), -(-width // TILE_SIZE)
    bottom, right = TILE_SIZE * row_count + 1 - height, TILE_SIZE * column_count + 1 - width
    padded = ops.pad(maps, [(0, 0), (1, bottom), (1, right), (0, 0)])
    batch_size = ops.shape(maps)[0]
    image = ops.arange(batch_size, dtype="int32")[:, None, None]

    axis_lengths = (WINDOW_SIZE, WINDOW_SIZE, 1, row_count, column_count)
    y, x, _, row, column = np.ix_(*(np.arange(length, dtype="int32") for length in axis_lengths))
    input_indices = (TILE_SIZE * row + y) * padded.shape[2] + TILE_SIZE * column + x
    tiles = _gather_pixels(padded, input_indices + image * (padded.shape[1] * padded.shape[2]))  # (6, 6, B, ..., C)
    input_transform = _extend_to_2d(np.linalg.inv(_build_vandermonde(WINDOW_SIZE)).T)
    tiles = ops.matmul(input_transform, ops.reshape(tiles, (WINDOW_SIZE**2, -1)))
    products = ops.matmul(ops.reshape(tiles, (WINDOW_SIZE**2, -1, channels)), kernel)
    outputs = ops.matmul(_extend_to_2d(_build_vandermonde(TILE_SIZE).T), ops.reshape(products, (WINDOW_SIZE**2, -1)))

    (row, y), (column, x) = (np.divmod(index, TILE_SIZE) for index in np.indices((height, width), "int32"))
    tile_count = row_count * column_count
    output_indices = ((y * TILE_SIZE + x) * batch_size + image) * tile_count + row * column_count + column
    return _gather_pixels(ops.reshape(outputs, (-1, kernel.shape[2])), output_indices)


def _build_vandermonde(term_count: int) -> np.ndarray:
    """Return the matrix (6, term_count) from a polynomial's coefficients to its values at the interpolation points."""
    return np.vstack([np.vander(INTERPOLATION_POINTS, term_count, increasing=True), np.eye(term_count)[-1]])


def _extend_to_2d(matrix: np.ndarray) -> np.ndarray:
    """Return the Kronecker product that applies `matrix` along both axes of a flattened tile."""
    return np.kron(matrix, matrix).astype("float32")


def _gather_pixels(values: Tensor, indices: Tensor) -> Tensor:
    """Return the channel vectors of `values` (..., C) at `indices` into its flattened leading axes."""
    return ops.take(ops.reshape(values, (-1, values.shape[-1])), indices, axis=0)
