"""Class probabilities and differentiable logits from any Keras classifier."""

from functools import cached_property
from typing import Any

import keras
import numpy as np
from keras import ops

from biozoo._util.types import Tensor
from biozoo.data import Images
from biozoo.inference.compiler import CompiledModel
from biozoo.inference.outputs import convert_to_probabilities, returns_logits
from biozoo.inference.rewrite import should_use_xla
from biozoo.inference.temperature import MIN_PROBABILITY, apply_temperature
from biozoo.models import graph
from biozoo.zoo.metadata import ModelMetadata, get_metadata
from biozoo.zoo.model_signature import cast_input, count_classes


class Predictor:
    """Runs a classifier on images of 0 to 255.

    Args:
        model: any Keras classifier.
        shape: (height, width, channels) of the images.
        batch_size: as in `CompiledModel`.
        metadata: gives the output type and the temperature; by default the model's current metadata.
        frozen: as in `CompiledModel`.
    """

    def __init__(
        self,
        model: keras.Model,
        shape: Any,
        batch_size: int | None = None,
        *,
        metadata: ModelMetadata | None = None,
        frozen: bool = False,
    ) -> None:
        self._compiled_model = CompiledModel(model, shape, batch_size, frozen=frozen)
        self.model, self.shape, self.frozen = model, shape, frozen
        self._metadata = metadata
        self.batch_size = self._compiled_model.batch_size
        self.class_count = count_classes(model, shape)
        self.returns_logits = returns_logits(model, shape, metadata or get_metadata(model))

    def __call__(self, images: Images) -> np.ndarray:
        """Return probabilities (N, class_count), also for a model that outputs logits or a single sigmoid."""
        return self.to_probabilities(self.predict_outputs(images))

    def to_probabilities(self, outputs: Tensor) -> np.ndarray:
        """Convert the model's `outputs` to calibrated probabilities (N, class_count)."""
        metadata = self._metadata or get_metadata(self.model)  # read at each call, as a trainer replaces it
        return np.asarray(
            apply_temperature(convert_to_probabilities(outputs, self.returns_logits), metadata.temperature)
        )

    def predict_outputs(self, images: Images) -> np.ndarray:
        """Return the model's outputs unchanged, in float32."""
        return self._compiled_model(images)

    def compute_logits(self, pixels: Tensor) -> Tensor:
        """Return differentiable logits (N, class_count), taken before a final softmax, whose gradient can underflow."""
        pixels = cast_input(self.model, pixels)
        if self._body_and_head:
            body, head = self._body_and_head
            logits = ops.cast(body(pixels, training=False), "float32") @ head.kernel
            logits = logits + head.bias if head.use_bias else logits
        else:
            logits = ops.cast(self.model(pixels, training=False), "float32")
            if not self.returns_logits:
                return ops.log(ops.maximum(convert_to_probabilities(logits, False), MIN_PROBABILITY))
        return logits if logits.shape[1] > 1 else ops.concatenate([ops.zeros_like(logits), logits], axis=1)

    @property
    def uses_xla(self) -> bool:
        """Whether XLA compiles the model. A frozen predictor would then be no faster, and would compile again."""
        return should_use_xla(self.model)

    @cached_property
    def _body_and_head(self) -> tuple[keras.Model, keras.layers.Dense] | None:
        """The result of `graph.split_head`."""
        return graph.split_head(self.model)
