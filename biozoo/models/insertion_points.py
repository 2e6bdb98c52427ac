"""The insertion points of a network, and the default one for each part."""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import keras
from keras import KerasTensor, layers

from biozoo._util.keras_internals import has_learnable_weights
from biozoo.errors import BiozooError, make_unknown_name_error
from biozoo.layers.parts import Part
from biozoo.models.graph import get_operation_type
from biozoo.models.graph_ir import Graph, Node, reserve_unique_name

PART_NAME_PREFIX = "attached_"  # the name prefix of a part's layers, which identifies them in a saved model too
RANGE_CONVERSION_NAME = (
    "own_range"  # in the names of the attached layers that convert between the input range and [0, 255]
)
MIDDLE_STRIDE = 8  # the ratio of the image size to the feature map size at the "middle" insertion point
MAX_EXTRA_TOKENS = 8  # before a ViT's patch tokens: the class token and the registers
MapShape = tuple[Any, ...]  # height, width, channels. Height and width may be None.
_BLOCK_TAIL_TYPES = (layers.BatchNormalization, layers.Activation, layers.ReLU)


@dataclass(frozen=True)
class InsertionPoint:
    """A tensor after which a part can be inserted: feature maps, a greyscale image of rank 3, or a ViT's tokens."""

    name: str
    tensor: KerasTensor
    shape: MapShape
    node_count: int  # of the nodes that run before the tensor exists
    is_bottleneck: bool  # no skip connection bypasses it


class InsertionPoints:
    """The insertion points of `model` in execution order, with the unique name of each operation once it is inlined."""

    def __init__(self, model: keras.Model) -> None:
        self.graph = graph = Graph(model)
        if len(graph.inputs) != 1 or (shape := _get_image_shape(graph.inputs[0])) is None:
            raise BiozooError(f"{model.name}: must take one batch of images, with their channels last")
        self.used_names = {graph.inputs[0].name}
        call_counts = Counter(node.operation for node in graph.nodes)
        self.operation_names = {
            operation: reserve_unique_name(operation.name, self.used_names) for operation in call_counts
        }
        self.points = [InsertionPoint(graph.inputs[0].name, graph.inputs[0], shape, 0, True)]
        bottlenecks = set(graph.list_bottlenecks())
        for node_count, node in enumerate(graph.nodes, start=1):
            name = self.operation_names[node.operation]
            is_inside_part = name.startswith(PART_NAME_PREFIX) and node not in bottlenecks
            if call_counts[node.operation] == 1 and not is_inside_part and (shape := self._get_map_shape(node)):
                self.points.append(InsertionPoint(name, node.output, shape, node_count, node in bottlenecks))

    def get_by_name(self, name: str) -> InsertionPoint:
        """Return the insertion point after the layer called `name`."""
        for point in self.points:
            if point.name == name:
                return point
        if name in self.used_names:
            raise BiozooError(f"{name}: no part can go after it, as it outputs no feature maps or is a shared layer")
        raise make_unknown_name_error("layer", name, [point.name for point in self.points])

    def get_default(self, part: Part) -> InsertionPoint:
        """Return the default point for `part`: the last of equivalent ones, so that parts run in attachment order."""
        boundaries = self.list_block_boundaries()
        if part.replaces_input:  # Parts that were attached at the input must still receive an image.
            input_parts = takewhile(lambda point: point.name.startswith(PART_NAME_PREFIX), self.points[1:])
            return [self.points[0], *input_parts][-1]
        if part.place == "pixels" or not boundaries:
            return self.points[0]
        if part.place == "middle":
            return self._select_middle(boundaries)
        weighted_indices = [index for index, node in enumerate(self.graph.nodes) if _is_weighted_layer(node)]
        first_index, second_index, *_ = [*weighted_indices, math.inf, math.inf]
        if part.place == "image":
            candidates = [point for point in boundaries if point.node_count <= first_index and point.shape[2] <= 3]
        else:
            candidates = [point for point in boundaries if point.node_count <= second_index]
        return candidates[-1] if candidates else boundaries[0]

    def list_block_boundaries(self) -> list[InsertionPoint]:
        """Return the bottleneck points that lie between blocks, and not before a normalization or an activation."""
        return [point for point in self.points if point.is_bottleneck and self._is_block_output(point)]

    def _select_middle(self, boundaries: list[InsertionPoint]) -> InsertionPoint:
        """Return the point nearest to `MIDDLE_STRIDE` with the fewest channels, preferably in the first two thirds."""
        image_height = self.points[0].shape[0] or 1

        def get_sort_key(point: InsertionPoint) -> tuple:
            is_late = point.node_count > 2 / 3 * len(self.graph.nodes)
            octave_distance = round(abs(math.log2((point.shape[0] or 1) * MIDDLE_STRIDE / image_height)))
            return octave_distance, point.shape[2], is_late, -point.node_count

        return min([point for point in boundaries if point.shape[2] > 3] or boundaries, key=get_sort_key)

    def _is_block_output(self, point: InsertionPoint) -> bool:
        """Return True for a float tensor that neither follows padding or dropout nor precedes a block's tail."""
        producer, consumer = self.graph.get_producer(point.tensor), self.graph.get_sole_consumer(point.tensor)
        if producer is not None and any(word in get_operation_type(producer.operation) for word in ("pad", "dropout")):
            return False
        if consumer is not None and isinstance(consumer.operation, _BLOCK_TAIL_TYPES):
            return False
        return "float" in point.tensor.dtype

    def _get_map_shape(self, node: Node) -> MapShape | None:
        """Return the shape of the node's output as feature maps, or None. Tokens take the grid of the last point."""
        shape = node.output.shape
        if len(node.outputs) > 1 or "float" not in node.output.dtype:
            return None
        if len(shape) == 4:
            return shape[1:] if shape[3] and shape[1:3] != (1, 1) else None
        rows, columns, channels = grid_shape = self.points[-1].shape
        if len(shape) == 3 and rows and columns and shape[1] and shape[2] == channels:
            return grid_shape if 0 <= shape[1] - rows * columns <= MAX_EXTRA_TOKENS else None
        return None


def _get_image_shape(images: KerasTensor) -> MapShape | None:
    """Return (height, width, channels) of a batch of rank 3 or 4, or None for any other tensor."""
    shape = (*images.shape[1:], 1)[:3]
    return shape if len(images.shape) in (3, 4) and shape[2] else None


def _is_weighted_layer(node: Node) -> bool:
    """Return True if the node has learnable weights, and is neither a normalization nor a layer of a part."""
    operation = node.operation
    is_part = operation.name.startswith(PART_NAME_PREFIX)
    return has_learnable_weights(operation) and "norm" not in get_operation_type(operation) and not is_part
