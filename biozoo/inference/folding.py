"""Folding the zero padding before a convolution, and the batch normalization after it, into the convolution."""

from dataclasses import dataclass
from typing import Any

import keras
from keras import layers, ops

from biozoo._util.types import Tensor
from biozoo.models.graph_ir import Graph, Node


@dataclass(frozen=True)
class FoldedConvolution:
    """A `Conv2D` or `DepthwiseConv2D` layer, and the adjacent nodes that it replaces."""

    layer: layers.Conv2D | layers.DepthwiseConv2D
    padding_node: Node | None  # equivalent to "same" padding once the kernel has `kernel_padding`
    kernel_padding: tuple[int, int]  # the rows and columns of zeros that are appended to the kernel
    norm_node: Node | None

    @property
    def padding(self) -> str:
        """The padding mode of the folded convolution."""
        return "same" if self.padding_node else self.layer.padding

    @property
    def is_depthwise(self) -> bool:
        """Whether the layer is a `DepthwiseConv2D`."""
        return type(self.layer) is layers.DepthwiseConv2D

    def compute_weights(self) -> tuple[Tensor, Tensor | None]:
        """Return the kernel and bias with the normalization folded in, as differentiable functions of the weights."""
        kernel = ops.convert_to_tensor(self.layer.kernel)
        if any(self.kernel_padding):
            kernel = ops.pad(kernel, [(0, self.kernel_padding[0]), (0, self.kernel_padding[1]), (0, 0), (0, 0)])
        bias = ops.convert_to_tensor(self.layer.bias) if self.layer.use_bias else None
        if self.norm_node is None:
            return kernel, bias
        norm = self.norm_node.operation
        scale = ops.rsqrt(norm.moving_variance + norm.epsilon)
        scale = scale * norm.gamma if norm.scale else scale
        bias = scale * (-norm.moving_mean if bias is None else bias - norm.moving_mean)
        return kernel * (scale[:, None] if self.is_depthwise else scale), bias + norm.beta if norm.center else bias


def is_basic_convolution(layer: Any) -> bool:
    """Return True for a channels-last `Conv2D` or `DepthwiseConv2D` without dilation, groups or activity penalty."""
    if type(layer) not in (layers.Conv2D, layers.DepthwiseConv2D) or layer.activity_regularizer:
        return False
    config = layer.dilation_rate, getattr(layer, "groups", 1), getattr(layer, "depth_multiplier", 1), layer.data_format
    return config == ((1, 1), 1, 1, "channels_last")


def find_foldable_padding(graph: Graph, node: Node, training: bool, xla: bool) -> tuple[Node | None, tuple[int, int]]:
    """Return the `ZeroPadding2D` node that "same" padding can replace, if any, and the kernel padding that it needs."""
    layer, padding_node = node.operation, _find_symmetric_padding(graph, node)
    if padding_node is None or layer.strides == (1, 1):
        return padding_node, (0, 0)
    # With a stride, "same" pads an even size asymmetrically, unless the kernel is even too. A padded kernel is faster
    # than a padded copy of the feature maps only if it is depthwise, and its gradient is not needed.
    # TensorFlow's explicit padding is no alternative: it can abort the process.
    rows, columns = padding_node.inputs[0].shape[1:3]
    is_beneficial = type(layer) is layers.DepthwiseConv2D and not xla and not (training and layer.trainable)
    if is_beneficial and layer.strides == (2, 2) and rows and columns:
        return padding_node, (1 - rows % 2, 1 - columns % 2)
    return None, (0, 0)


def find_foldable_norm(graph: Graph, node: Node, training: bool) -> Node | None:
    """Return the `BatchNormalization` node directly after the convolution `node`, if it uses its moving statistics."""
    consumer = graph.get_sole_consumer(node.output)
    if consumer is None or type(consumer.operation) is not layers.BatchNormalization:
        return None
    layer, norm = node.operation, consumer.operation
    if (training and norm.trainable) or norm.axis not in (-1, 3) or norm.activity_regularizer:
        return None
    is_linear = layer.activation is keras.activations.linear
    return consumer if is_linear and layer.dtype_policy == norm.dtype_policy else None


def _find_symmetric_padding(graph: Graph, node: Node) -> Node | None:
    """Return the node before the convolution `node` if it pads half of an odd kernel on every side, as PyTorch does."""
    layer, producer = node.operation, graph.get_producer(node.inputs[0])
    if producer is None or type(producer.operation) is not layers.ZeroPadding2D:
        return None
    half_kernel = tuple(((size - 1) / 2,) * 2 for size in layer.kernel_size)
    config = producer.operation.padding, producer.operation.data_format, layer.padding
    is_unshared = graph.get_sole_consumer(producer.output) is node
    return producer if is_unshared and config == (half_kernel, "channels_last", "valid") else None
