"""A layer that adds a few fixed feature maps to many learned channels."""

from typing import Any

import keras
import numpy as np
from keras import ops

from biozoo.layers.fixed_filter import Shape


@keras.saving.register_keras_serializable(package="biozoo")
class AddMaps(keras.layers.Layer):
    """Adds one pipeline's slice of the maps to its channels: [(..., channels), (..., maps)] -> (..., channels).

    The maps are partitioned in order among the pipelines. Each map of the slice is added to an equal run of channels.

    Args:
        pipeline: the index of this pipeline, from 0.
        pipelines: the number of pipelines.

    Examples:
        >>> AddMaps(0, 2)([keras.Input((8, 8, 16)), keras.Input((8, 8, 4))]).shape
        (None, 8, 8, 16)
    """

    def __init__(self, pipeline: int = 0, pipelines: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pipeline, self.pipelines = pipeline, pipelines

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        return input_shape[0]

    def call(self, inputs: list[Any]) -> Any:
        features, maps = inputs
        channels, map_count = features.shape[-1], max(maps.shape[-1] // self.pipelines, 1)
        first_index = self.pipeline * maps.shape[-1] // self.pipelines
        selected = maps[..., first_index : first_index + map_count]
        if map_count not in (1, channels):  # A single map broadcasts, and is never copied.
            selected = ops.take(selected, np.arange(channels, dtype="int32") * map_count // channels, axis=-1)
        return features + selected

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "pipeline": self.pipeline, "pipelines": self.pipelines}
