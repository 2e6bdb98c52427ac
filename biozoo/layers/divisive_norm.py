"""Contrast gain control, as in the retina, the thalamus and V1 (Piper et al. 2025)."""

from typing import Any

import keras
from keras import ops

from biozoo import kernels
from biozoo._util.types import Tensor
from biozoo.errors import validate_number
from biozoo.layers.blur import apply_gaussian_blur

EPSILON = 1e-12  # under a root, whose gradient at zero is infinite


@keras.saving.register_keras_serializable(package="biozoo")
class DivisiveNorm(keras.layers.Layer):
    """x / (√(G∗x²) + c)ⁿ, where G averages over space and channels. Takes and returns (batch, rows, columns, maps).

    Args:
        sigma: the standard deviation of G in space, in pixels. None averages over the whole image.
        constant: c. Responses well below it are not amplified.
        exponent: n. At 1 it removes the contrast of responses well above c; at 0 the layer does nothing.
        tuned: the fraction of G's weight on the unit's own map. The rest is uniform over all maps.

    Examples:
        >>> DivisiveNorm(sigma=2)(keras.Input((8, 8, 4))).shape
        (None, 8, 8, 4)
    """

    def __init__(
        self,
        sigma: float | None = None,
        constant: float = 0.05,
        exponent: float = 1.0,
        tuned: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if sigma is not None:
            kernels.make_gaussian(sigma)
        validate_number("constant", constant, 1e-6, 1e6)
        validate_number("exponent", exponent, 0, 4)
        validate_number("tuned", tuned, 0, 1)
        self.sigma, self.constant, self.exponent, self.tuned = sigma, constant, exponent, tuned
        self.input_spec = keras.InputSpec(ndim=4)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def call(self, inputs: Tensor) -> Tensor:
        maps = ops.cast(inputs, "float32")
        energy = ops.square(maps)
        if self.sigma is None:
            pool = self._pool_over_maps(ops.mean(energy, axis=(1, 2), keepdims=True))
        else:  # The divisor corrects for the zero padding.
            pool = apply_gaussian_blur(self._pool_over_maps(energy), self.sigma) / apply_gaussian_blur(
                ops.ones_like(maps[:1, ..., :1]), self.sigma
            )
        gain = ops.power(ops.sqrt(pool + EPSILON) + self.constant, -float(self.exponent))
        return ops.cast(maps * gain, self.compute_dtype)

    def _pool_over_maps(self, energy: Tensor) -> Tensor:
        """Return the mean of `energy` over the maps, mixed with each map's own in the proportion `tuned`."""
        mean_energy = ops.mean(energy, axis=-1, keepdims=True)
        return self.tuned * energy + (1 - self.tuned) * mean_energy if self.tuned else mean_energy

    def get_config(self) -> dict[str, Any]:
        arguments = {"sigma": self.sigma, "constant": self.constant, "exponent": self.exponent, "tuned": self.tuned}
        return {**super().get_config(), **arguments}
