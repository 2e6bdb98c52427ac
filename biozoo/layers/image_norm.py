"""Per-image normalisation: the LCL's `scaling="image"`, and on its own the control for it."""

import keras
from keras import ops

from biozoo._util.types import Tensor

TARGET_RMS = 0.5
EPSILON = 1e-14  # the LCL's raw output can have a variance as low as 1e-9


def standardize_maps(maps: Tensor) -> Tensor:
    """Centre each image of float32 `maps` (B, H, W, F), and scale it to a root mean square of 0.5."""
    centred = maps - ops.mean(maps, axis=(1, 2, 3), keepdims=True)
    return centred * (TARGET_RMS * ops.rsqrt(ops.mean(ops.square(centred), axis=(1, 2, 3), keepdims=True) + EPSILON))


@keras.saving.register_keras_serializable(package="biozoo")
class ImageNorm(keras.layers.Layer):
    """Centres each image's maps together, and scales them to a root mean square of 0.5. It has no weights.

    Examples:
        >>> ImageNorm()(keras.Input((8, 8, 4))).shape
        (None, 8, 8, 4)
    """

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def call(self, inputs: Tensor) -> Tensor:
        return ops.cast(standardize_maps(ops.cast(inputs, "float32")), self.compute_dtype)
