"""The simple and complex cells of V1, with their response noise (Dapello et al. 2020)."""

from typing import Any

import keras
from keras import ops

from biozoo import kernels
from biozoo._util.types import Tensor
from biozoo.errors import make_unknown_name_error, validate_number
from biozoo.layers import noise
from biozoo.layers.divisive_norm import EPSILON
from biozoo.layers.fixed_filter import FixedFilter, Shape

MAPS_PER_ORIENTATION = {"complex": 1, "simple": 4, "both": 5}


@keras.saving.register_keras_serializable(package="biozoo")
class GaborBank(FixedFilter, noise.SeededNoiseLayer):
    """Rectified responses to quadrature pairs: (batch, rows, columns, channels) -> (batch, rows', columns', maps).

    Args:
        wavelength: of the stripes, in pixels.
        orientations: spread evenly over 180°, anticlockwise from the horizontal.
        cells: "complex" gives √(even² + odd²), a map per orientation, invariant to phase. "simple" gives the ReLU
            of even, odd, −even and −odd, each at every orientation. "both" gives the simple maps, then the complex.
        elongation: the envelope's length along the stripes, over its width across them.
        noise: in training, a response r gets Gaussian noise of variance `noise`² × r, as a Poisson spike count has.
        strides, padding: as in `keras.layers.Conv2D`.

    Examples:
        >>> GaborBank(orientations=4, strides=2)(keras.Input((32, 32, 3))).shape
        (None, 16, 16, 4)
    """

    def __init__(
        self,
        wavelength: float = 4.5,
        orientations: int = 8,
        cells: str = "complex",
        elongation: float = 1.3,
        noise: float = 0.0,
        strides: int | tuple[int, int] = 1,
        padding: str = "same",
        **kwargs: Any,
    ) -> None:
        super().__init__(strides, padding, **kwargs)
        if cells not in tuple(MAPS_PER_ORIENTATION):
            raise make_unknown_name_error("cells", cells, MAPS_PER_ORIENTATION)
        validate_number("noise", noise, 0, 100)
        self.wavelength, self.orientations, self.cells = wavelength, orientations, cells
        self.elongation, self.noise = elongation, noise
        self.kernels = kernels.gabor_pairs(wavelength, orientations, elongation).astype("float32")

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.add_noise_state(noise.sample_seed())

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*super().compute_output_shape(input_shape)[:3], MAPS_PER_ORIENTATION[self.cells] * self.orientations)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        linear = ops.cast(super().call(inputs), "float32")
        map_groups = [] if self.cells == "complex" else [ops.relu(linear), ops.relu(-linear)]
        if self.cells != "simple":
            even, odd = ops.split(ops.square(linear), 2, axis=-1)
            map_groups.append(ops.sqrt(even + odd + EPSILON))
        responses = ops.concatenate(map_groups, axis=-1)
        if training and self.noise:
            deviation = self.noise * ops.sqrt(responses + EPSILON)
            responses += deviation * noise.sample_normal(ops.shape(responses), self.advance_key())
        return ops.cast(responses, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        argument_names = ("wavelength", "orientations", "cells", "elongation", "noise")
        return {**super().get_config(), **{key: getattr(self, key) for key in argument_names}}
