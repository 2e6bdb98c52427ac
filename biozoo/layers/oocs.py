"""The retina's on- and off-centre receptive fields (Babaiee et al. 2021)."""

from typing import Any

import keras
import numpy as np

from biozoo import kernels
from biozoo.errors import make_unknown_name_error
from biozoo.layers.fixed_filter import FixedFilter

_SIGNS = {"on": [1], "off": [-1], "both": [1, -1]}


@keras.saving.register_keras_serializable(package="biozoo")
class OOCS(FixedFilter):
    """Centre-surround contrast: (batch, rows, columns, channels) -> (batch, rows', columns', 1 or 2).

    Args:
        radius: of the centre, in pixels.
        gamma: the centre's radius over the surround's. `radius / gamma` must be an integer.
        polarity: "on" responds to a bright centre, "off" to a dark one; "both" gives the two maps in that order.
        strides, padding: as in `keras.layers.Conv2D`.

    Examples:
        >>> OOCS(polarity="both")(keras.Input((32, 32, 3))).shape
        (None, 32, 32, 2)
    """

    def __init__(
        self,
        radius: float = 2,
        gamma: float = 2 / 3,
        polarity: str = "on",
        strides: int | tuple[int, int] = 1,
        padding: str = "same",
        **kwargs: Any,
    ) -> None:
        super().__init__(strides, padding, **kwargs)
        if polarity not in tuple(_SIGNS):
            raise make_unknown_name_error("polarity", polarity, _SIGNS)
        self.radius, self.gamma, self.polarity = radius, gamma, polarity
        self.kernels = np.multiply.outer(_SIGNS[polarity], kernels.oocs(radius, gamma)).astype("float32")

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "radius": self.radius, "gamma": self.gamma, "polarity": self.polarity}
