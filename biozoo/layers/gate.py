"""A layer that merges a new branch into a trained network, starting as the identity."""

from typing import Any

import keras
import numpy as np
from keras import ops

from biozoo._util.types import Tensor
from biozoo.errors import make_unknown_name_error

MODES = ("add", "blend", "blend_rescaled")
EPSILON = 1e-12


@keras.saving.register_keras_serializable(package="biozoo")
class Gate(keras.layers.Layer):
    """Merges [x (..., channels), branch (..., maps)] into (..., channels), with trainable weights.

    Args:
        mode: `"add"` gives x + branch·W, with a weight from each map to each channel. `"blend"` gives
            x + w·(branch − x), with a weight for each channel. `"blend_rescaled"` first scales each image's branch to
            the root mean square of its x.
        closed: initialize the weights to 0, so that the output is x. Otherwise a blend starts as the branch alone, and
            `"add"` assigns the maps to the channels in round-robin order.

    Examples:
        >>> Gate("add")([keras.Input((8, 8, 16)), keras.Input((8, 8, 2))]).shape
        (None, 8, 8, 16)
    """

    def __init__(self, mode: str = "add", closed: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if mode not in MODES:
            raise make_unknown_name_error("mode", mode, MODES)
        self.mode, self.closed = mode, closed

    def build(self, input_shape: list[tuple]) -> None:
        channels, maps = (shape[-1] for shape in input_shape)
        initial_kernel = _make_round_robin_weights(maps, channels) if self.mode == "add" else np.ones(channels)
        initial_kernel = np.zeros_like(initial_kernel) if self.closed else initial_kernel
        self.kernel = self.add_weight(
            name="kernel",
            shape=initial_kernel.shape,
            initializer=lambda shape, dtype: ops.convert_to_tensor(initial_kernel, dtype),
        )

    def compute_output_shape(self, input_shape: list[tuple]) -> tuple:
        return input_shape[0]

    def call(self, inputs: list[Tensor]) -> Tensor:
        x, branch = inputs
        if self.mode == "add":
            return x + ops.conv(branch, self.kernel[None, None], data_format="channels_last")
        if self.mode == "blend_rescaled":
            branch = branch * ops.cast(_compute_rms(x) / _compute_rms(branch), self.compute_dtype)
        return x + self.kernel * (branch - x)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "mode": self.mode, "closed": self.closed}


def _make_round_robin_weights(maps: int, channels: int) -> np.ndarray:
    """Return (maps, channels) weights that assign maps to channels cyclically, averaging those of one channel."""
    indices = np.arange(max(maps, channels))
    weights = np.zeros((maps, channels))
    weights[indices % maps, indices % channels] = 1
    return weights / weights.sum(0)


def _compute_rms(maps: Tensor) -> Tensor:
    """Return each image's root mean square in float32, (batch, 1, 1, 1)."""
    return ops.sqrt(ops.mean(ops.square(ops.cast(maps, "float32")), axis=(1, 2, 3), keepdims=True) + EPSILON)
