"""The control for OOCS, which separates the effect of the centre-surround shape from that of any fixed filter."""

from typing import Any

import keras
import numpy as np
from keras import ops

from biozoo import kernels
from biozoo.layers.fixed_filter import FixedFilter


@keras.saving.register_keras_serializable(package="biozoo")
class RandomFilter(FixedFilter):
    """Two random kernels with the size, zero sum and Euclidean norm of the OOCS kernel of `radius` and `gamma`.

    They are a weight that is never trained, so they follow Keras's seed and are saved with the model.

    Args:
        radius, gamma: as in `OOCS`.

    Examples:
        >>> RandomFilter()(keras.Input((32, 32, 3))).shape
        (None, 32, 32, 2)
    """

    def __init__(self, radius: float = 2, gamma: float = 2 / 3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.radius, self.gamma = radius, gamma
        oocs_kernel = kernels.oocs(radius, gamma)

        def sample_kernels(shape: tuple[int, ...], dtype: str) -> Any:
            noise = keras.initializers.RandomNormal()(shape, dtype)
            noise -= ops.mean(noise, axis=(1, 2), keepdims=True)
            return noise * float(np.linalg.norm(oocs_kernel)) / ops.sqrt(ops.sum(noise**2, axis=(1, 2), keepdims=True))

        self.kernels = self.add_weight(
            shape=(2, *oocs_kernel.shape), initializer=sample_kernels, trainable=False, name="kernels"
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "radius": self.radius, "gamma": self.gamma}
