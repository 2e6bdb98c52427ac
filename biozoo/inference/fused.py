"""Executing a graph on a CPU with the fastest implementation of each node."""

from collections.abc import Callable
from enum import Flag, auto
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from biozoo._util.keras_internals import is_xla_enabled
from biozoo._util.types import Tensor
from biozoo.inference import cpu_kernels, winograd
from biozoo.inference.folding import FoldedConvolution, find_foldable_norm, find_foldable_padding, is_basic_convolution
from biozoo.models.graph_ir import Graph, Node

MAX_PATCH_VALUES = 75  # 5×5×3. For larger patches, im2col costs more than it saves.


class Rewrite(Flag):
    """The CPU rewrites. benchmarks/rewrites.py measures the gain of each by disabling it."""

    FOLD_BATCH_NORM = auto()
    FOLD_PADDING = auto()
    CONSTANT_WEIGHTS = auto()
    WINOGRAD = auto()
    POINTWISE_MATMUL = auto()
    IM2COL = auto()
    DEPTHWISE_SHIFTS = auto()
    SPLIT_DEPTHWISE_GRADIENT = auto()
    RESHAPE_POOL = auto()
    ROW_RESCALING = auto()
    COMPILED_ACTIVATION = auto()
    FUSED_BATCH_NORM = auto()


ENABLED_REWRITES = ~Rewrite(0)


class FusedGraph:
    """Executes `graph` with the rewrites that suit the compiler.

    Args:
        graph: the model's graph.
        xla: whether XLA compiles the result. Otherwise TensorFlow's oneDNN kernels run it.
        frozen: the weights will not change, so they can be folded once.
    """

    def __init__(self, graph: Graph, xla: bool, frozen: bool) -> None:
        self.graph, self.xla, self.rewrites = graph, xla, ENABLED_REWRITES
        self.constant_weights: dict[Node, tuple] = {}
        if frozen and not xla and Rewrite.CONSTANT_WEIGHTS in self.rewrites:
            for node, convolution in self._fold_convolutions(training=False).items():
                self.constant_weights[node] = self._compute_constant_weights(convolution, node)

    def run(self, inputs: Any, training: bool) -> Any:
        """Return the model's outputs for `inputs`."""
        convolutions = self._fold_convolutions(training)
        folded_nodes = {node for each in convolutions.values() for node in (each.padding_node, each.norm_node)}
        gradient_nodes = self._find_gradient_nodes() if training else set()

        def call_node(node: Node, /, *args: Any, **kwargs: Any) -> Any:
            operation, needs_gradient = node.operation, node in gradient_nodes
            if node in folded_nodes:
                return args[0]
            if node in convolutions:
                weights = self.constant_weights.get(node) or convolutions[node].compute_weights()
                maps = self._convolve(convolutions[node], args[0], weights, needs_gradient)
                return self._apply_activation(operation.activation, maps, needs_gradient)
            if type(operation) is layers.Activation and not operation.activity_regularizer:
                maps = ops.cast(args[0], operation.compute_dtype)
                return self._apply_activation(operation.activation, maps, needs_gradient)
            if Rewrite.ROW_RESCALING in self.rewrites and not self.xla and _is_channel_rescaling(operation, args):
                maps = ops.cast(args[0], operation.compute_dtype)
                return cpu_kernels.rescale_by_rows(maps, operation.scale, operation.offset)
            if Rewrite.RESHAPE_POOL in self.rewrites and self.xla and _is_2x2_max_pool(operation, args):
                return cpu_kernels.max_pool_by_reshape(ops.cast(args[0], operation.compute_dtype))
            if Rewrite.FUSED_BATCH_NORM in self.rewrites and training and not self.xla and _is_fusible_norm(node):
                return cpu_kernels.normalize_batch(operation, ops.cast(args[0], "float32"))
            if "training" in kwargs:  # as in Keras, the call's value overrides the one recorded in the graph
                kwargs["training"] = training
            return operation(*args, **kwargs)

        return self.graph.run(inputs, call_node)

    def _fold_convolutions(self, training: bool) -> dict[Node, FoldedConvolution]:
        """Return each basic convolution of the graph, with the padding and normalization that can be folded into it."""
        convolutions = {}
        for node in self.graph.nodes:
            if is_basic_convolution(node.operation):
                padding_node, kernel_padding, norm_node = None, (0, 0), None
                if Rewrite.FOLD_PADDING in self.rewrites:
                    padding_node, kernel_padding = find_foldable_padding(self.graph, node, training, self.xla)
                if Rewrite.FOLD_BATCH_NORM in self.rewrites:
                    norm_node = find_foldable_norm(self.graph, node, training)
                convolutions[node] = FoldedConvolution(node.operation, padding_node, kernel_padding, norm_node)
        return convolutions

    def _compute_constant_weights(self, convolution: FoldedConvolution, node: Node) -> tuple:
        """Return the folded kernel and bias as constants, which oneDNN reorders once and not at every call."""
        kernel, bias = convolution.compute_weights()
        kernel, bias = np.asarray(kernel), None if bias is None else np.asarray(bias)
        config = convolution.layer.strides, convolution.padding, convolution.layer.compute_dtype
        allows_winograd = Rewrite.WINOGRAD in self.rewrites and config == ((1, 1), "same", "float32")
        if allows_winograd and winograd.is_beneficial(kernel.shape, node.output.shape):
            return winograd.transform_kernel(kernel), bias
        return kernel, bias

    def _find_gradient_nodes(self) -> set[Node]:
        """Return the nodes that backpropagation passes through: the trainable ones, and all downstream of them."""
        nodes: set[Node] = set()
        for node in self.graph.nodes:
            is_downstream = not nodes.isdisjoint(map(self.graph.get_producer, node.inputs))
            if is_downstream or getattr(node.operation, "trainable_weights", []):
                nodes.add(node)
        return nodes

    def _convolve(self, convolution: FoldedConvolution, maps: Tensor, weights: tuple, needs_gradient: bool) -> Tensor:
        """Convolve `maps` with `weights` (kernel, bias), by the fastest implementation for the layer."""
        layer = convolution.layer
        maps, kernel = ops.cast(maps, layer.compute_dtype), ops.cast(weights[0], layer.compute_dtype)
        bias = None if weights[1] is None else ops.cast(weights[1], layer.compute_dtype)
        if len(kernel.shape) == 3:  # transformed by `_compute_constant_weights`
            return cpu_kernels.add_bias(winograd.convolve(maps, kernel), bias)
        if convolution.is_depthwise:
            return cpu_kernels.add_bias(self._convolve_depthwise(convolution, maps, kernel, needs_gradient), bias)
        is_pointwise = layer.kernel_size == layer.strides == (1, 1) and _has_static_shape(maps)
        if Rewrite.POINTWISE_MATMUL in self.rewrites and is_pointwise and (self.xla or needs_gradient):
            return cpu_kernels.convolve_pointwise(maps, kernel, bias)
        if Rewrite.IM2COL in self.rewrites and self.xla and suits_im2col(layer, maps):
            return cpu_kernels.convolve_im2col(maps, kernel, bias)
        return cpu_kernels.add_bias(ops.conv(maps, kernel, layer.strides, convolution.padding, "channels_last"), bias)

    def _convolve_depthwise(
        self, convolution: FoldedConvolution, maps: Tensor, kernel: Tensor, needs_gradient: bool
    ) -> Tensor:
        """Convolve `maps` depthwise, without the bias, by the fastest implementation for the layer."""
        layer, padding = convolution.layer, convolution.padding
        if Rewrite.DEPTHWISE_SHIFTS in self.rewrites and self.xla and _has_static_shape(maps):
            return cpu_kernels.convolve_depthwise_by_shifts(maps, kernel, layer.strides, padding)
        trains_wide_kernel = needs_gradient and layer.trainable and layer.kernel_size[1] > cpu_kernels.MAX_FAST_WIDTH
        can_split = not self.xla and _has_static_shape(maps)
        if Rewrite.SPLIT_DEPTHWISE_GRADIENT in self.rewrites and trains_wide_kernel and can_split:
            return cpu_kernels.convolve_depthwise_with_split_gradient(maps, kernel, layer.strides, padding)
        return ops.depthwise_conv(maps, kernel, layer.strides, padding, "channels_last")

    def _apply_activation(self, activation: Callable[[Tensor], Tensor], x: Tensor, needs_gradient: bool) -> Tensor:
        """Apply `activation` to `x`. In training without XLA, SiLU and hard SiLU are compiled separately."""
        is_beneficial = needs_gradient and not self.xla and activation in cpu_kernels.MULTI_PASS_ACTIVATIONS
        if Rewrite.COMPILED_ACTIVATION in self.rewrites and is_beneficial and is_xla_enabled():
            return cpu_kernels.compile_activation(activation)(x)
        return activation(x)


def suits_im2col(layer: keras.Operation, maps: Tensor) -> bool:
    """Return True for a stride-1 "same" `Conv2D` with a square, odd kernel of at most `MAX_PATCH_VALUES` per filter."""
    if type(layer) is not layers.Conv2D or not is_basic_convolution(layer):
        return False
    height, width, channels, _ = layer.kernel.shape
    is_supported = (layer.padding, layer.strides) == ("same", (1, 1)) and height == width and height % 2 == 1
    return is_supported and height * width * channels <= MAX_PATCH_VALUES and _has_static_shape(maps)


def _is_fusible_norm(node: Node) -> bool:
    """Return True for a default, trainable `BatchNormalization` of float32 feature maps, called without a mask."""
    layer = node.operation
    if type(layer) is not layers.BatchNormalization or len(node.inputs) != 1 or not node.args:
        return False
    is_default = layer.scale and layer.center and not (layer.synchronized or layer.renorm or layer.activity_regularizer)
    is_supported = len(node.output.shape) == 4 and layer.axis in (-1, 3) and layer.compute_dtype == "float32"
    return layer.trainable and is_default and is_supported and layer.epsilon >= cpu_kernels.MIN_FUSED_EPSILON


def _is_2x2_max_pool(layer: keras.Operation, args: tuple) -> bool:
    """Return True for a default `MaxPooling2D` that is called on feature maps of a static shape."""
    if type(layer) is not layers.MaxPooling2D or not args or not _has_static_shape(args[0]):
        return False
    config = (layer.pool_size, layer.strides, layer.padding, layer.data_format)
    return config == ((2, 2), (2, 2), "valid", "channels_last")


def _is_channel_rescaling(layer: keras.Operation, args: tuple) -> bool:
    """Return True for a `Rescaling` with per-channel values that is called on feature maps of a static shape."""
    if type(layer) is not layers.Rescaling or not args or len(args[0].shape) != 4 or not _has_static_shape(args[0]):
        return False
    return np.shape(layer.scale) == np.shape(layer.offset) == (args[0].shape[3],)


def _has_static_shape(maps: Tensor) -> bool:
    """Return True if every axis but the batch axis has a known size."""
    return None not in tuple(maps.shape[1:])
