"""The base class of the layers with fixed kernels: strides, padding, and a fast single-channel convolution."""

from typing import Any

import keras
import numpy as np
from keras import ops

from biozoo.errors import BiozooError, make_unknown_name_error, validate_integer
from biozoo.kernels import MAX_SIZE

Shape = tuple[int | None, ...]

# Neighbouring output columns computed at once. Eight float32 values fill an AVX2 register.
_BLOCK_WIDTH = 8


class FixedFilter(keras.layers.Layer):
    """Sums its input channels, then filters: (batch, rows, columns, channels) -> (batch, rows', columns', maps).

    A subclass sets `kernels`, of shape (maps, size, size).

    Args:
        strides, padding: as in `keras.layers.Conv2D`.
    """

    kernels: Any

    def __init__(self, strides: int | tuple[int, int] = 1, padding: str = "same", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.strides = tuple(strides) if isinstance(strides, tuple | list) and len(strides) == 2 else (strides,) * 2
        for stride in self.strides:
            validate_integer("strides", stride, 1, MAX_SIZE)
        if padding not in ("same", "valid"):
            raise make_unknown_name_error("padding", padding, ("same", "valid"))
        self.padding = padding
        self.input_spec = keras.InputSpec(ndim=4)

    def build(self, input_shape: Shape) -> None:
        self.compute_output_shape(input_shape)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        maps, size = self.kernels.shape[:2]
        min_side = 1 if self.padding == "same" else size
        sides = input_shape[1:3]
        if any(side is not None and side < min_side for side in sides):
            raise BiozooError(f"{self.name}: a {size}×{size} kernel with padding 'valid' does not fit maps of {sides}")
        rows, columns = (side and (side - min_side) // step + 1 for side, step in zip(sides, self.strides, strict=True))
        return (input_shape[0], rows, columns, maps)

    def call(self, inputs: Any) -> Any:
        summed = ops.sum(ops.cast(inputs, self.compute_dtype), axis=-1, keepdims=True)
        kernels = ops.transpose(ops.cast(self.kernels, self.compute_dtype), (1, 2, 0))
        if not all(isinstance(side, int) for side in summed.shape[1:3]):  # Blocks need a known size.
            return ops.conv(summed, kernels[:, :, None], self.strides, self.padding, "channels_last")
        return self._filter_in_blocks(summed, kernels)

    def _filter_in_blocks(self, summed: Any, kernels: Any) -> Any:
        """Convolve `summed` (batch, rows, columns, 1) with `kernels` (size, size, maps), in column blocks.

        One input channel and a few outputs would leave the vector units idle. So a group of adjacent columns becomes
        the channels of one position, and the maps of `_BLOCK_WIDTH` output columns become its output channels.
        """
        height, width = summed.shape[1:3]
        size = kernels.shape[0]
        _, rows, columns, maps = FixedFilter.compute_output_shape(self, tuple(summed.shape))
        assert rows and columns
        row_stride, column_stride = self.strides
        top, left = 0, 0
        padding_rows = max((rows - 1) * row_stride + size - height, 0)
        if self.padding == "same":
            top, left = padding_rows // 2, max((columns - 1) * column_stride + size - width, 0) // 2

        banded = _make_banded_kernel(kernels, column_stride)
        tap_count, group_width = banded.shape[1:3]
        block_count = -(-columns // _BLOCK_WIDTH)
        group_count = max(block_count + tap_count - 1, -(-(left + width) // group_width))
        padded = ops.pad(
            summed[..., 0], [(0, 0), (top, padding_rows - top), (left, group_count * group_width - left - width)]
        )
        folded = ops.reshape(padded, (-1, height + padding_rows, group_count, group_width))
        filtered = ops.conv(folded, banded, (row_stride, 1), "valid", "channels_last")
        return ops.reshape(filtered, (-1, rows, (group_count - tap_count + 1) * _BLOCK_WIDTH, maps))[:, :, :columns]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "strides": self.strides, "padding": self.padding}


def _make_banded_kernel(kernels: Any, stride: int) -> Any:
    """Return `_BLOCK_WIDTH` shifted copies of `kernels` (size, size, maps) as one convolution kernel.

    Its shape is (size, taps, _BLOCK_WIDTH × stride, _BLOCK_WIDTH × maps).
    """
    size, _, maps = kernels.shape
    group_width = _BLOCK_WIDTH * stride
    tap_count = -(-(group_width - stride + size) // group_width)
    column = np.arange(tap_count * group_width)[:, None] - stride * np.arange(_BLOCK_WIDTH)
    column[(column < 0) | (column >= size)] = size  # The column of zeros appended below.
    copies = ops.take(ops.pad(kernels, [(0, 0), (0, 1), (0, 0)]), column.astype("int32"), axis=1)
    return ops.reshape(copies, (size, tap_count, group_width, _BLOCK_WIDTH * maps))
