"""The angle detectors of visual area V2 (Rovoletto 2022, chapters 3 and 5)."""

import math
from numbers import Real
from typing import Any

import keras
from keras import ops

from biozoo import kernels
from biozoo.errors import BiozooError, validate_integer
from biozoo.layers.fixed_filter import FixedFilter, Shape


@keras.saving.register_keras_serializable(package="biozoo")
class Angle(FixedFilter):
    """Combines the four SimpleCell maps: (batch, rows, columns, 4) -> (batch, rows', columns', 256 or 96).

    Unlike the other fixed layers it does not sum its input channels. The options apply in this order.

    Args:
        version: 1 has an active pixel in all four maps (256 kernels), 2 in two of them (96 kernels).
        threshold: values below it are set to zero. The default is 0 in version 2, and none in version 1.
        centred: subtract from each group of 16 maps its mean, which removes their common component.
        pool: the window size of a max pool over the maps.
        strides, padding: of the 2×2 kernels, as in `keras.layers.Conv2D`.

    Examples:
        >>> Angle(pool=2)(keras.Input((8, 8, 4))).shape
        (None, 4, 4, 96)
    """

    def __init__(
        self,
        version: int = 2,
        threshold: float | None = None,
        centred: bool = False,
        pool: int = 1,
        strides: int | tuple[int, int] = 1,
        padding: str = "same",
        **kwargs: Any,
    ) -> None:
        super().__init__(strides, padding, **kwargs)
        self.kernels = kernels.angle(version).astype("float32")
        validate_integer("pool", pool, 1, kernels.MAX_SIZE)
        if threshold is not None and not (isinstance(threshold, Real) and math.isfinite(threshold)):
            raise BiozooError(f"threshold must be a finite number, not {threshold!r}")
        self.threshold = 0.0 if threshold is None and version == 2 else threshold
        self.version, self.centred, self.pool = version, centred, pool

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if input_shape[-1] != kernels.ANGLE_INPUTS:
            raise BiozooError(f"{self.name}: Angle takes the maps of 4 SimpleCell orientations, not {input_shape[-1]}")
        batch, *sides, maps = super().compute_output_shape(input_shape)
        if any(side is not None and side < self.pool for side in sides):
            raise BiozooError(f"{self.name}: pool={self.pool} is larger than the feature maps of {tuple(sides)}")
        return (batch, *(side and side // self.pool for side in sides), maps)

    def call(self, inputs: Any) -> Any:
        weights = ops.cast(self.kernels.transpose(1, 2, 3, 0), self.compute_dtype)
        maps = ops.conv(ops.cast(inputs, self.compute_dtype), weights, self.strides, self.padding, "channels_last")
        if self.threshold == 0:
            maps = ops.relu(maps)  # In place, where a mask would be a second large tensor.
        elif self.threshold is not None:
            maps = ops.where(maps < self.threshold, 0, maps)
        if self.centred:
            groups = ops.reshape(maps, (-1, kernels.ANGLE_GROUP))
            maps = ops.reshape(groups - ops.mean(groups, axis=-1, keepdims=True), ops.shape(maps))
        if self.pool > 1:
            maps = ops.max_pool(maps, self.pool, self.pool, data_format="channels_last")
        return maps

    def get_config(self) -> dict[str, Any]:
        arguments = {"version": self.version, "threshold": self.threshold, "centred": self.centred, "pool": self.pool}
        return {**super().get_config(), **arguments}
