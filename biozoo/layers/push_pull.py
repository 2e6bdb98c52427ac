"""A learned convolution with the push-pull inhibition of V1's simple cells (Strisciuglio et al. 2020)."""

from typing import Any

import keras
import numpy as np
from keras import ops

from biozoo import kernels
from biozoo._util.types import Tensor
from biozoo.errors import BiozooError, validate_integer, validate_number

MAX_FILTERS = 4096


@keras.saving.register_keras_serializable(package="biozoo")
class PushPull(keras.layers.Layer):
    """ReLU(k∗x) − α·ReLU(−k↑∗x): (batch, rows, columns, channels) -> (batch, rows, columns, filters).

    k is trained, and k↑ is k upsampled by 2. It replaces a `Conv2D` with `padding="same"` and a ReLU.

    Args:
        filters: the number of kernels.
        kernel_size: of k, odd. k↑ has a weight between each two of k's, so its size is 2 × `kernel_size` − 1.
        alpha: α, the strength of the inhibition.

    Examples:
        >>> PushPull(16)(keras.Input((32, 32, 3))).shape
        (None, 32, 32, 16)
    """

    def __init__(self, filters: int, kernel_size: int = 3, alpha: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        validate_integer("filters", filters, 1, MAX_FILTERS)
        validate_integer("kernel_size", kernel_size, 3, kernels.MAX_SIZE // 2)
        if kernel_size % 2 == 0:
            raise BiozooError(f"kernel_size must be odd, so that both kernels have the same centre, not {kernel_size}")
        validate_number("alpha", alpha, 0, 100)
        self.filters, self.kernel_size, self.alpha = filters, kernel_size, alpha
        self.input_spec = keras.InputSpec(ndim=4)

    def build(self, input_shape: tuple) -> None:
        shape = (self.kernel_size, self.kernel_size, input_shape[-1], self.filters)
        self.kernel = self.add_weight(name="kernel", shape=shape, initializer="he_normal")

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (*input_shape[:3], self.filters)

    def call(self, inputs: Tensor) -> Tensor:
        maps, push = ops.cast(inputs, self.compute_dtype), ops.cast(self.kernel, self.compute_dtype)
        half_steps = np.arange(2 * self.kernel_size - 1)[:, None] / 2
        upsampling = ops.cast(np.maximum(1 - np.abs(half_steps - np.arange(self.kernel_size)), 0), self.compute_dtype)
        pull = -ops.einsum("xj,yjcf->yxcf", upsampling, ops.einsum("yi,ijcf->yjcf", upsampling, push))
        excited, inhibited = (ops.relu(ops.conv(maps, k, 1, "same", "channels_last")) for k in (push, pull))
        return excited - self.alpha * inhibited

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "filters": self.filters, "kernel_size": self.kernel_size, "alpha": self.alpha}
