"""Layers that prevent the border artifacts of zero padding."""

from typing import Any

import keras
from keras import ops

from biozoo import kernels
from biozoo._util.types import Tensor
from biozoo.errors import validate_integer


@keras.saving.register_keras_serializable(package="biozoo")
class MendBorder(keras.layers.Layer):
    """Replaces the outermost rows and columns by their inner neighbours (Lehmann 2022, B.1.2).

    An LCL would otherwise learn the artifact of zero padding, which is the most regular pattern in its input.

    Examples:
        >>> MendBorder()(keras.Input((8, 8, 4))).shape
        (None, 8, 8, 4)
    """

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def call(self, inputs: Tensor) -> Tensor:
        if min(inputs.shape[1:3]) < 3:
            return inputs
        rows = ops.concatenate([inputs[:, 1:2], inputs[:, 1:-1], inputs[:, -2:-1]], axis=1)
        return ops.concatenate([rows[:, :, 1:2], rows[:, :, 1:-1], rows[:, :, -2:-1]], axis=2)


@keras.saving.register_keras_serializable(package="biozoo")
class EdgePadding(keras.layers.Layer):
    """Replicate padding, which creates no edge at the border.

    Args:
        pixels: how many times the outermost rows and columns are repeated.

    Examples:
        >>> EdgePadding(2)(keras.Input((8, 8, 3))).shape
        (None, 12, 12, 3)
    """

    def __init__(self, pixels: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        validate_integer("pixels", pixels, 0, 2 * kernels.MAX_SIZE)
        self.pixels = pixels
        self.input_spec = keras.InputSpec(ndim=4)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], *(side and side + 2 * self.pixels for side in input_shape[1:3]), input_shape[3])

    def call(self, inputs: Tensor) -> Tensor:
        rows = ops.concatenate([inputs[:, :1]] * self.pixels + [inputs] + [inputs[:, -1:]] * self.pixels, axis=1)
        return ops.concatenate([rows[:, :, :1]] * self.pixels + [rows] + [rows[:, :, -1:]] * self.pixels, axis=2)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "pixels": self.pixels}
