"""Rewriting a model so that it runs faster with the same weights and results.

On a CPU a small network is bound by overhead, which XLA removes, and a large one by its convolutions, for which
TensorFlow's oneDNN kernels are fastest. The rewritten model shares the original's layers, so the model that is saved
still consists of standard layers.
"""

from typing import Any

import keras
from keras import KerasTensor, layers

from biozoo._util import runtime
from biozoo._util.keras_internals import flatten_layers, get_inputs_and_outputs, is_xla_enabled
from biozoo.inference.fused import FusedGraph, suits_im2col
from biozoo.models.graph_ir import Graph, clone_inputs, has_graph

_XLA_LAYER_TYPES = {
    *("Functional", "Sequential", "InputLayer", "Rescaling", "Normalization", "Dense", "Conv2D", "DepthwiseConv2D"),
    *("Activation", "ReLU", "Softmax", "Dropout", "BatchNormalization", "LayerNormalization", "Add", "Multiply"),
    *("Concatenate", "Flatten", "Reshape", "Identity", "Cropping2D", "ZeroPadding2D", "MultiHeadAttention"),
    *("EinsumDense", "DepthwiseConv1D", "Cropping1D", "ZeroPadding1D", "GlobalAveragePooling1D"),
}


def optimize_model(model: keras.Model, frozen: bool = False) -> tuple[keras.Model, bool]:
    """Return a faster model that computes the same function with the same variables, and whether to use XLA for it.

    Args:
        model: any built model. It is returned unchanged on a GPU, or if it is subclassed.
        frozen: the weights will not change, so they may be copied into constants.
    """
    xla = should_use_xla(model)
    if runtime.has_gpu() or not has_graph(model):
        return model, xla
    fused_graph = FusedGraph(Graph(model), xla or keras.backend.backend() == "jax", frozen)
    inputs = clone_inputs(model)
    return keras.Model(inputs, _FusedLayer(model, fused_graph)(inputs), name=model.name), xla


def should_use_xla(model: keras.Model) -> bool:
    """Return True if XLA is enabled, supports every layer of `model`, and is faster than TensorFlow's kernels."""
    all_layers = flatten_layers(model)
    if not is_xla_enabled() or not all(map(_is_supported_by_xla, all_layers)):
        return False
    if runtime.has_gpu():
        return True
    # On a CPU, TensorFlow 2.22's XLA gives NaN and 1e38 where it fuses bfloat16 layers with the pool after them.
    if not has_graph(model) or any(layer.compute_dtype == "bfloat16" for layer in all_layers):
        return False
    im2col_layers = {node.operation for node in Graph(model).nodes if suits_im2col(node.operation, node.inputs[0])}
    return all(layer in im2col_layers for layer in all_layers if hasattr(layer, "kernel_size"))


def _is_supported_by_xla(layer: keras.Layer) -> bool:
    """Return True if XLA is known to implement the layer's operations. `supports_jit` has false positives."""
    package, type_name = type(layer).__module__.split(".")[0], type(layer).__name__
    return package == "biozoo" or (package == "keras" and (type_name in _XLA_LAYER_TYPES or "Pooling2D" in type_name))


class _FusedLayer(layers.Layer):
    """Runs `fused_graph`. It holds `model` as a sublayer, so that Keras tracks its weights and losses."""

    def __init__(self, model: keras.Model, fused_graph: FusedGraph) -> None:
        super().__init__(autocast=False, dtype="float32")
        self.model, self.fused_graph = model, fused_graph
        self.built = True

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Any:
        return keras.tree.map_structure(lambda x: KerasTensor(x.shape, x.dtype), get_inputs_and_outputs(self.model)[1])

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        return self.fused_graph.run(inputs, bool(training))
