"""Training noise after V1's spontaneous activity, in which patches of like-tuned cells fire with no stimulus."""

from typing import Any

import keras
from keras import ops

from biozoo import kernels
from biozoo._util.types import Tensor
from biozoo.errors import validate_number
from biozoo.layers import noise
from biozoo.layers.blur import apply_gaussian_blur


@keras.saving.register_keras_serializable(package="biozoo")
class SpontaneousActivity(noise.SeededNoiseLayer):
    """In training, adds Gaussian bursts at random positions of random maps (batch, rows, columns, maps).

    The following layers learn to ignore isolated responses. Outside training it returns its input.

    Args:
        rate: the mean probability that a burst starts at a unit. Each image samples its own, from 0 to twice this.
        strength: a burst's peak, relative to the root mean square of the image's maps.
        sigma: a burst's standard deviation, in pixels.

    Examples:
        >>> SpontaneousActivity(rate=0.01)(keras.Input((16, 16, 8))).shape
        (None, 16, 16, 8)
    """

    def __init__(self, rate: float = 0.03, strength: float = 2.0, sigma: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        validate_number("rate", rate, 0, 0.5)
        validate_number("strength", strength, 0, 100)
        self._peak = float(kernels.make_gaussian(sigma).max() ** 2)
        self.rate, self.strength, self.sigma = rate, strength, sigma
        self.input_spec = keras.InputSpec(ndim=4)

    def build(self, input_shape: tuple) -> None:
        self.add_noise_state(noise.sample_seed())

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if not training:
            return inputs
        maps, shape = ops.cast(inputs, "float32"), ops.shape(inputs)
        image_key, unit_key = noise.split_key(self.advance_key(), 2)
        is_burst_centre = noise.sample_uniform(shape, unit_key) < 2 * self.rate * noise.sample_uniform(
            (shape[0], 1, 1, 1), image_key
        )
        rms = ops.sqrt(ops.mean(ops.square(ops.stop_gradient(maps)), axis=(1, 2, 3), keepdims=True))
        bursts = apply_gaussian_blur(ops.cast(is_burst_centre, "float32"), self.sigma) * (
            self.strength / self._peak * rms
        )
        return ops.cast(maps + bursts, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rate": self.rate, "strength": self.strength, "sigma": self.sigma}
