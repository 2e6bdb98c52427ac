"""The control for any fixed filter, which separates the effect of the kernels' shape from that of their values."""

from typing import Any

import keras
import numpy as np
from keras import ops

from biozoo._util.types import Tensor
from biozoo.layers import noise
from biozoo.layers.fixed_filter import FixedFilter


@keras.saving.register_keras_serializable(package="biozoo")
class Shuffled(keras.layers.Layer):
    """Wraps a fixed filter, and permutes the entries of its kernels at random.

    All kernels get the same permutation, so they keep their sums, their norms and the angles between them. They become
    a non-trainable weight, which follows Keras's seed and is saved with the model.

    Args:
        layer: an unbuilt `OOCS`, `SimpleCell` or `GaborBank`, which is modified, or its serialized form.

    Examples:
        >>> Shuffled(SimpleCell())(keras.Input((32, 32, 3))).shape
        (None, 32, 32, 4)
    """

    def __init__(self, layer: FixedFilter | dict, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layer = keras.saving.deserialize_keras_object(layer) if isinstance(layer, dict) else layer
        kernels = self.layer.kernels
        permutation = np.random.default_rng(noise.sample_seed()).permutation(kernels[0].size)
        shuffled = kernels.reshape(len(kernels), -1)[:, permutation].reshape(kernels.shape)
        self.layer.dtype_policy = self.dtype_policy
        self.layer.kernels = self.layer.add_weight(
            name="kernels",
            shape=kernels.shape,
            initializer=lambda shape, dtype: ops.convert_to_tensor(shuffled, dtype),
            trainable=False,
        )

    def build(self, input_shape: tuple) -> None:
        self.layer.build(input_shape)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return self.layer.compute_output_shape(input_shape)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        return self.layer(inputs, training=training)

    def get_config(self) -> dict[str, Any]:
        layer = keras.saving.serialize_keras_object(self.layer)
        layer.pop("build_config", None)  # A built layer cannot add the `kernels` weight.
        return {**super().get_config(), "layer": layer}
