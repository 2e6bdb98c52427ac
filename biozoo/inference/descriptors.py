"""An image's descriptor: the activations of a classifier from which its novelty is computed.

A descriptor is the vector `[embedding | channel means | channel mean squares]`. The embedding is the input of the
classifier's last `Dense` layer. The means are taken over the positions of up to three feature maps.

Stored statistics do not name those layers, since automatic layer names differ between builds of one architecture. They
are selected again by the rules in this module, which are therefore part of the stored format.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import keras
import numpy as np
from keras import layers, ops

from biozoo._util.types import Shape, Tensor
from biozoo.models import hooks
from biozoo.models.graph_ir import Graph, Node, clone_inputs, has_graph
from biozoo.models.insertion_points import PART_NAME_PREFIX
from biozoo.zoo.model_signature import cast_input

POOLED_LAYER_COUNT = 3
MAX_POOLED_CHANNELS = 160  # per layer: the whitening matrices grow with its square
MAX_EMBEDDING_SIZE = 8192  # a larger one is a flattened feature map, and is omitted
MIN_DEEP_STAGE_LENGTH = 24  # layers of one shape from which a stage is taken for the trunk of a transformer
_LAYOUT_LAYERS = ("Padding", "Cropping", "Reshape", "Permute", "Dropout", "InputLayer")


class Descriptors(NamedTuple):
    """The parts of N descriptors, in float32. `embeddings` is None for a model without a `Dense` head."""

    embeddings: Tensor | None
    means: Tensor
    mean_squares: Tensor

    @classmethod
    def from_rows(cls, rows: np.ndarray, channel_counts: Sequence[int]) -> Self:
        """Split descriptors that are stored as `rows` (N, D)."""
        embeddings, means, mean_squares = np.split(rows, [-2 * sum(channel_counts), -sum(channel_counts)], axis=1)
        return cls(embeddings if embeddings.shape[1] else None, means, mean_squares)


class LayerCall(NamedTuple):
    """One call of a layer, with the shapes of its first input and its output, less the batch axis."""

    layer: keras.Layer
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]


def list_layer_calls(model: keras.Model, shape: Shape) -> list[LayerCall]:
    """Return the calls, in order, of the layers that `model` calls once and that return one tensor of a known shape."""
    if has_graph(model):
        images = keras.Input(shape)  # The model's own input may leave the size open.
        nodes = Graph(keras.Model(images, model(cast_input(model, images)))).nodes
        calls = [(node.operation, node.inputs, node.outputs) for node in nodes]
    else:
        images = cast_input(model, np.zeros((1, *shape), "float32"))
        recorded = hooks.record_calls(model, hooks.list_leaf_layers(model), images)
        calls = [(call.layer, keras.tree.flatten(call.inputs), keras.tree.flatten(call.outputs)) for call in recorded]
    call_counts = Counter(operation for operation, _, _ in calls)
    return [
        LayerCall(operation, tuple(getattr(inputs[0], "shape", ()))[1:], tuple(outputs[0].shape)[1:])
        for operation, inputs, outputs in calls
        if isinstance(operation, keras.Layer) and call_counts[operation] == 1
        if len(outputs) == 1 and None not in tuple(outputs[0].shape)[1:]
    ]


def is_feature_map(call: LayerCall) -> bool:
    """Return True if the layer computes a feature map (H, W, C) or a token sequence (T, C) of several positions."""
    changes_layout_only = any(kind in type(call.layer).__name__ for kind in _LAYOUT_LAYERS)
    return len(call.output_shape) in (2, 3) and math.prod(call.output_shape[:-1]) > 1 and not changes_layout_only


class DescriptorExtractor:
    """Computes a classifier's outputs and descriptors in one forward pass.

    Args:
        model: Any Keras classifier, or its body.
        shape: The (height, width, channels) of the images.
        include_embedding: False omits the embedding, for a body whose outputs are the embedding.

    Attributes:
        channel_counts: The number of pooled channels of each selected feature map.
        layer_count: The number of layers in the model.
    """

    def __init__(self, model: keras.Model, shape: Shape, include_embedding: bool = True) -> None:
        self._model, self._shape = model, shape
        calls = list_layer_calls(model, shape)
        pooled_calls = _select_pooled_calls(calls)
        self._head = _find_head(calls) if include_embedding else None
        self._pooled_layers = [call.layer for call in pooled_calls]
        self._pools_images = len(pooled_calls) < 2
        channel_counts = [call.output_shape[-1] for call in pooled_calls]
        if self._pools_images:
            channel_counts.insert(0, shape[2])
        self.channel_counts = tuple(min(count, MAX_POOLED_CHANNELS) for count in channel_counts)
        self.layer_count = len(calls)

    def __call__(self, images: Tensor) -> tuple[Tensor, Descriptors]:
        """Return the model's outputs and the descriptors of `images` (N, H, W, C). It can be traced."""
        calls: dict[keras.Layer, hooks.Call] = {}

        def record_call(call: hooks.Call) -> Tensor:
            calls[call.layer] = call
            return call.outputs

        heads = [] if self._head is None else [self._head]
        with hooks.intercept_calls([*self._pooled_layers, *heads], record_call):
            outputs = self._model(cast_input(self._model, images), training=False)
        feature_maps = [calls[layer].outputs for layer in self._pooled_layers]
        if self._pools_images:
            feature_maps.insert(0, images)
        embeddings = None if self._head is None else ops.cast(calls[self._head].inputs, "float32")
        return outputs, Descriptors(embeddings, *_pool_moments(feature_maps))

    def compute_rows(self, images: Tensor) -> Tensor:
        """Return `[outputs | descriptors]` of `images`, as one float32 row per image."""
        outputs, descriptors = self(images)
        return _concatenate_columns([outputs, *descriptors])

    def build_model(self) -> keras.Model:
        """Return a model on the same weights whose output is that of `compute_rows`, for `CompiledModel`.

        It is one flat graph where that is possible, so that its convolutions can be fused.
        """
        graph = Graph(self._model) if has_graph(self._model) and not self._pools_images else None
        operations = {node.operation for node in graph.nodes} if graph else set()
        if graph is None or len({operation.name for operation in operations}) < len(operations):
            images = keras.Input(self._shape)
            return keras.Model(images, _ExtractorLayer(self, self._model)(images), name=self._model.name)
        tensors: dict[keras.Operation, tuple[Any, Any]] = {}

        def record_node(node: Node, /, *args: Any, **kwargs: Any) -> Any:
            outputs = node.operation(*args, **kwargs)
            tensors[node.operation] = args, outputs
            return outputs

        images = clone_inputs(self._model)
        vectors = keras.tree.flatten(graph.run(images, record_node))
        if self._head is not None:
            vectors.append(tensors[self._head][0][0])
        feature_maps = [tensors[layer][1] for layer in self._pooled_layers]
        return keras.Model(images, _MomentsLayer(name="descriptor")(vectors, feature_maps), name=self._model.name)


def append_moments(body: keras.Model, shape: Shape) -> keras.Model:
    """Return a model on the weights of `body` whose output is the descriptor: `[outputs of body | pooled moments]`."""
    return DescriptorExtractor(body, shape, include_embedding=False).build_model()


def _select_pooled_calls(calls: Sequence[LayerCall]) -> list[LayerCall]:
    """Select the last of the narrowest feature maps in each of the last stages, a stage being one spatial size.

    The narrowest are the trunk of a residual network, and the cheapest to pool. A transformer has one stage, which is
    sampled at equal depths.
    """
    stages: dict[tuple[int, ...], list[LayerCall]] = {}
    for call in calls:
        if is_feature_map(call) and not call.layer.name.startswith(PART_NAME_PREFIX):
            stages.setdefault(call.output_shape[:-1], []).append(call)
    trunks = []
    for stage in stages.values():
        min_channels = min(call.output_shape[-1] for call in stage)
        trunks.append([call for call in stage if call.output_shape[-1] == min_channels])
    if trunks and len(trunks[-1][0].output_shape) == 2 and len(trunks[-1]) >= MIN_DEEP_STAGE_LENGTH:
        depths = range(1, POOLED_LAYER_COUNT + 1)
        return [trunks[-1][len(trunks[-1]) * depth // POOLED_LAYER_COUNT - 1] for depth in depths]
    return [trunk[-1] for trunk in trunks[-POOLED_LAYER_COUNT:]]


def _find_head(calls: Sequence[LayerCall]) -> keras.Layer | None:
    """Return the last layer with weights if it is a `Dense` layer on an embedding of at most `MAX_EMBEDDING_SIZE`."""
    for call in reversed(calls):
        if call.layer.weights and not isinstance(call.layer, keras.Model):
            is_head = isinstance(call.layer, layers.Dense) and len(call.input_shape) == 1
            return call.layer if is_head and call.input_shape[0] <= MAX_EMBEDDING_SIZE else None
    return None


def _pool_moments(feature_maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the float32 means and mean squares of the first `MAX_POOLED_CHANNELS` of each of `feature_maps`."""
    means: list[Tensor] = []
    mean_squares: list[Tensor] = []
    for feature_map in feature_maps:
        values = ops.cast(feature_map, "float32")
        position_axes = tuple(range(1, len(values.shape) - 1))
        for moments, powers in ((means, values), (mean_squares, values * values)):
            # With `keepdims`, tf2onnx emits a global average pool. Without, it transposes the feature map first.
            moment = ops.squeeze(ops.mean(powers, axis=position_axes, keepdims=True), position_axes)
            moments.append(moment[:, :MAX_POOLED_CHANNELS] if moment.shape[1] > MAX_POOLED_CHANNELS else moment)
    return ops.concatenate(means, axis=1), ops.concatenate(mean_squares, axis=1)


def _concatenate_columns(tensors: Sequence[Tensor | None]) -> Tensor:
    """Return those of `tensors` (N, D) that are not None, side by side in float32."""
    return ops.concatenate([ops.cast(tensor, "float32") for tensor in tensors if tensor is not None], axis=1)


class _MomentsLayer(layers.Layer):
    """Appends the result of `_pool_moments` to some vectors, as one node of a functional model."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name, autocast=False, dtype="float32")

    def call(self, vectors: list[Tensor], feature_maps: list[Tensor]) -> Tensor:
        return _concatenate_columns([*vectors, *_pool_moments(feature_maps)])


class _ExtractorLayer(layers.Layer):
    """A `DescriptorExtractor` as one node of a functional model. It holds `model`, so that its weights are tracked."""

    def __init__(self, extractor: DescriptorExtractor, model: keras.Model) -> None:
        super().__init__(autocast=False, dtype="float32")
        self.extractor, self.model = extractor, model

    def call(self, images: Tensor) -> Tensor:
        return self.extractor.compute_rows(images)
