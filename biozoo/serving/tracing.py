"""A Keras classifier as a read-only TensorFlow function, from which every format is written."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras
import numpy as np
import tensorflow as tf

from biozoo._util.keras_internals import flatten_layers
from biozoo._util.types import Shape
from biozoo.errors import BiozooError
from biozoo.inference.descriptors import DescriptorExtractor
from biozoo.inference.novelty import compute_novelty
from biozoo.inference.outputs import convert_to_probabilities, returns_logits
from biozoo.inference.temperature import apply_temperature
from biozoo.serving.classifier import ExportMetadata
from biozoo.zoo.metadata import ModelMetadata
from biozoo.zoo.model_signature import cast_input

# A smaller weight becomes a constant, so that what is computed from weights alone is folded when the graph loads.
# A larger one stays a variable: a graph is copied several times as it loads, and cannot exceed 2 GB.
MAX_CONSTANT_SIZE = 2**18
TEST_IMAGE_COUNT = 7


class TracedModel:
    """A snapshot of a model that computes in float32, and returns calibrated probabilities.

    Attributes:
        forward: Maps float32 `images` (N, H, W, C) to a dict of `ExportMetadata.output_names`. It assigns no variable.
        variables: Those that `forward` reads.
        test_images: Generated uint8 images (`TEST_IMAGE_COUNT`, H, W, C).
        expected_outputs: What eager Keras returns for them.
    """

    def __init__(self, model: keras.Model, model_metadata: ModelMetadata, metadata: ExportMetadata) -> None:
        shape = metadata.preparation.shape
        self.name = model.name
        self.has_attention = any(isinstance(layer, keras.layers.MultiHeadAttention) for layer in flatten_layers(model))
        self.spec = tf.TensorSpec((None, *shape), tf.float32, name="images")
        self.test_images = _generate_test_images(shape)
        self._model, self._metadata, self._statistics = model, metadata, model_metadata.novelty
        with _use_float32(model), inline_functions():
            self._gives_logits = returns_logits(model, shape, model_metadata)
            self._extractor = DescriptorExtractor(model, shape) if self._statistics else None
            self._copy_weights()
            with tf.device("CPU"):  # A GPU rounds its products to fewer bits than the comparison allows.
                outputs = self._compute_outputs(tf.constant(self.test_images, tf.float32))
            self.expected_outputs = {name: tensor.numpy() for name, tensor in outputs.items()}
            if not np.isfinite(self.expected_outputs["probabilities"]).all():
                raise BiozooError(f"{self.name}: its outputs are not finite; its training may have diverged")
            # A concrete function, since saving would trace any other again, with the model back in mixed precision.
            function = tf.function(lambda images: self._compute_outputs(images), autograph=False)
            self.forward = function.get_concrete_function(self.spec)

    def _copy_weights(self) -> None:
        """Copy each of the model's variables to the CPU, as an array or, if it is large, as a new variable."""
        self._state, self.variables = [], []
        for variable in self._model.variables:
            value = variable.numpy()
            if value.size > MAX_CONSTANT_SIZE:
                with tf.device("CPU"):
                    value = tf.Variable(value, trainable=False)
                self.variables.append(value)
            self._state.append((variable, value))

    def _compute_outputs(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        """Return the export's outputs for `images`, from the copied weights."""
        with keras.StatelessScope(self._state):  # Layers read the copies, and their assignments are discarded.
            if self._extractor:
                outputs, descriptors = self._extractor(images)
            else:
                outputs = self._model(cast_input(self._model, images), training=False)
        probabilities = apply_temperature(
            convert_to_probabilities(outputs, self._gives_logits), self._metadata.temperature
        )
        if not (self._statistics and self._metadata.novelty):
            return {"probabilities": probabilities}
        novelty = compute_novelty(self._statistics, descriptors, probabilities)
        is_unknown = novelty > self._metadata.novelty.threshold
        return {"probabilities": probabilities, "novelty": novelty, "is_unknown": is_unknown}


def _generate_test_images(shape: Shape) -> np.ndarray:
    """Return smooth random images, from coarse to fine. White noise would give nearly the same outputs every time."""
    rng = np.random.default_rng(0)
    grids = (rng.uniform(0, 255, (2 * size, 2 * size, shape[2])) for size in range(1, TEST_IMAGE_COUNT + 1))
    return np.stack([tf.image.resize(grid, shape[:2]) for grid in grids]).astype(np.uint8)


@contextmanager
def inline_functions() -> Iterator[None]:
    """Run the body of each `tf.function` in its caller.

    Keras wraps a grouped convolution in an XLA function. tf2onnx cannot convert that, and XLA cannot read a variable
    on another device.
    """
    was_eager = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(was_eager)


@contextmanager
def _use_float32(model: keras.Model) -> Iterator[None]:
    """Make the mixed-precision layers of `model` compute in float32, since not every runtime has 16-bit kernels."""
    policies = [(layer, layer.dtype_policy) for layer in flatten_layers(model) if layer.compute_dtype != layer.dtype]
    try:
        for layer, _ in policies:
            layer.dtype_policy = "float32"
        yield
    finally:
        for layer, policy in policies:
            layer.dtype_policy = policy
