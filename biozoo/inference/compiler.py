"""The inference compiler: it turns a model into a function of any number of images."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import keras
import numpy as np

from biozoo._util import runtime
from biozoo._util.keras_internals import flatten_layers
from biozoo._util.log import logger
from biozoo._util.types import Tensor
from biozoo.data import Images
from biozoo.errors import summarize_error
from biozoo.inference.rewrite import optimize_model
from biozoo.models.graph_ir import Graph, has_graph
from biozoo.zoo.model_signature import cast_input

CACHE_VALUES = 6_500_000  # in a batch's largest feature maps: on a CPU, more fall out of the cache
DEFAULT_EXPANSION = 5  # the size of the largest feature maps relative to the image, if the shapes are unknown
WEIGHTS_PER_IMAGE = 2_000_000  # each batch reads all weights, so a large model needs more images to amortize that
MAX_BATCH_SIZE = 128
MAX_BATCH_VALUES = 100_000_000  # in a batch's largest feature maps on any device: 400 MB, of which a few are alive
GPU_BATCH_FACTOR = 16
STREAM_COUNT = 2  # concurrent batches: one occupies the cores while the other is in a small operation


class CompiledModel:
    """Runs a model in inference mode on batches, compiling it once at the first call.

    Args:
        model: any Keras model with one output.
        shape: of one input, usually (height, width, channels).
        batch_size: the exact size of every batch that the model receives; by default `choose_batch_size`.
        frozen: the weights will not change, which allows more rewrites. Otherwise each call uses the current weights.
    """

    def __init__(
        self, model: keras.Model, shape: tuple[int, ...], batch_size: int | None = None, *, frozen: bool = False
    ) -> None:
        if not model.built:
            model(np.zeros((1, *shape), "float32"))
        self._model, self._shape, self._frozen = model, tuple(shape), frozen
        self._has_explicit_batch_size = batch_size is not None
        self.batch_size = batch_size or choose_batch_size(model, shape)

    def __call__(self, images: Images) -> np.ndarray:
        """Return the model's outputs for `images` (N, *shape), in float32."""
        run_batch, stream_count = self._runner
        starts = range(0, len(images) or 1, self.batch_size)
        with ThreadPoolExecutor(stream_count) as pool:
            return np.concatenate(list(pool.map(lambda i: run_batch(images[i : i + self.batch_size]), starts)))

    @cached_property
    def _runner(self) -> tuple[Callable[[np.ndarray], np.ndarray], int]:
        """The function that runs at most `batch_size` images, and the number of threads that may call it."""
        model, xla = optimize_model(self._model, self._frozen)
        has_custom_code = any(map(_is_custom_layer, flatten_layers(self._model)))
        # XLA would compile again for another batch size, and custom code may need a static one.
        is_static = xla or keras.backend.backend() == "jax" or has_custom_code or self._has_explicit_batch_size
        batch_shape = (self.batch_size if is_static else None, *self._shape)
        try:
            forward, stream_count = _compile_forward(model, batch_shape, xla), STREAM_COUNT
        except (TypeError, NotImplementedError, AttributeError) as error:  # a symbolic tensor was used as a value
            if not has_custom_code:
                raise
            logger.warning(f"{model.name}: cannot be traced, so it runs eagerly: {summarize_error(error)}")
            forward, stream_count = self._run_eagerly, 1

        def run_batch(images: np.ndarray) -> np.ndarray:
            batch = np.zeros((batch_shape[0] or len(images) or 1, *self._shape), "float32")
            batch[: len(images)] = images
            return np.asarray(forward(batch), "float32")[: len(images)]

        return run_batch, stream_count

    def _run_eagerly(self, batch: np.ndarray) -> Tensor:
        """Call the original model on one batch, without tracing."""
        return self._model(cast_input(self._model, batch), training=False)


def choose_batch_size(model: keras.Model, shape: tuple[int, ...]) -> int:
    """Return the inference batch size for inputs of `shape`, from the sizes of the model's feature maps and weights."""
    nodes = Graph(model).nodes if has_graph(model) else []
    output_sizes = [math.prod(size or 1 for size in node.output.shape[1:]) for node in nodes]
    working_sizes = [getattr(layer, "working_values", 0) for layer in flatten_layers(model)]
    largest_size = max(*output_sizes, *working_sizes, DEFAULT_EXPANSION * math.prod(shape))
    cache_values = CACHE_VALUES // (4 if keras.backend.backend() == "jax" else 1)  # XLA's loops need more of the cache.
    batch_size = min(max(cache_values // largest_size, model.count_params() // WEIGHTS_PER_IMAGE, 1), MAX_BATCH_SIZE)
    return max(min(batch_size * (GPU_BATCH_FACTOR if runtime.has_gpu() else 1), MAX_BATCH_VALUES // largest_size), 1)


def _is_custom_layer(layer: keras.Layer) -> bool:
    """Return True if the layer runs code from outside Keras and biozoo."""
    return type(layer) is keras.layers.Lambda or type(layer).__module__.split(".")[0] not in ("keras", "biozoo")


def _compile_forward(
    model: keras.Model, batch_shape: tuple[int | None, ...], xla: bool
) -> Callable[[np.ndarray], Tensor]:
    """Trace the model's inference pass for float32 batches of `batch_shape`, on the current backend."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        traced = tf.function(lambda x: model(cast_input(model, x), training=False), jit_compile=xla, autograph=False)
        concrete = traced.get_concrete_function(tf.TensorSpec(batch_shape))
        return lambda batch: concrete(tf.constant(batch))
    import jax

    variable_groups = model.trainable_variables, model.non_trainable_variables

    def get_values() -> list[list[Tensor]]:  # Read at each call, as training and `predict` donate the old buffers.
        return [[variable.value for variable in group] for group in variable_groups]

    traced = jax.jit(lambda values, x: model.stateless_call(*values, cast_input(model, x), training=False)[0])
    compiled = traced.lower(get_values(), jax.ShapeDtypeStruct(batch_shape, "float32")).compile()
    return lambda batch: compiled(get_values(), batch)
