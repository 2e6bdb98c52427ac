"""The line detectors of visual area V1 (Rovoletto 2022, chapter 3)."""

from typing import Any

import keras

from biozoo import kernels
from biozoo.errors import BiozooError
from biozoo.layers.fixed_filter import FixedFilter


@keras.saving.register_keras_serializable(package="biozoo")
class SimpleCell(FixedFilter):
    """One map per line orientation: (batch, rows, columns, channels) -> (batch, rows', columns', orientations).

    Args:
        size: of the square kernels, odd. The thesis uses 5 and 7.
        precise: inhibit the pixels adjacent to the line, so that wide lines and other orientations respond less.
        strides, padding: as in `keras.layers.Conv2D`.
        orientations: lines spread evenly over 180°, anticlockwise from the horizontal.
        gabor: a wavelength in pixels, such as 4, for Gabor patches in place of the thesis's kernels.

    Examples:
        >>> SimpleCell(size=7, orientations=8, gabor=4)(keras.Input((32, 32, 3))).shape
        (None, 32, 32, 8)
    """

    def __init__(
        self,
        size: int = 5,
        precise: bool = False,
        strides: int | tuple[int, int] = 1,
        padding: str = "same",
        orientations: int = 4,
        gabor: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(strides, padding, **kwargs)
        self.size, self.precise, self.orientations, self.gabor = size, precise, orientations, gabor
        if gabor is None:
            self.kernels = kernels.simple_cell(size, precise, orientations).astype("float32")
        elif precise:
            raise BiozooError("gabor replaces the precise kernels: set precise to false, or omit gabor")
        else:
            self.kernels = kernels.gabor(size, gabor, orientations).astype("float32")

    def get_config(self) -> dict[str, Any]:
        arguments = {"size": self.size, "precise": self.precise, "orientations": self.orientations, "gabor": self.gabor}
        return {**super().get_config(), **arguments}
