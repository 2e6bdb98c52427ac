"""Inspecting, splitting and cloning functional and Sequential models. No function changes the model passed to it."""

import hashlib
import inspect
import json
import math
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers, tree

from biozoo._util.keras_internals import flatten_layers, get_inputs_and_outputs, list_calls, skip_random_initialization
from biozoo.errors import BiozooError, summarize_error, validate_integer
from biozoo.models.blocks import HEAD_NAME, apply_softmax_head
from biozoo.models.graph_ir import Graph, Node, clone_inputs, has_graph, reserve_unique_name, run_nodes

# Operation types, as `get_operation_type` returns them.
_IDENTITY_TYPES = {"dropout", "gaussiandropout", "alphadropout", "identity", "linear", "cast"}
_RESHAPE_TYPES = {"reshape", "flatten", "squeeze", "expanddims"}
_OUTPUT_ACTIVATION_TYPES = {"softmax", "sigmoid", "logsoftmax"}
_POOLING_TYPES = {"globalaveragepooling2d", "globalmaxpooling2d", "averagepooling2d", "mean"}
_UNHASHED_KEYS = {
    *("name", "trainable", "shared_object_id", "module"),
    *("registered_name", "build_config", "compile_config"),
}


def get_operation_type(operation: keras.Operation) -> str:
    """Return the operation's lowercase type name. For an `Activation` layer, that of its function: "softmax"."""
    if type(operation) is layers.Activation:
        return _get_activation_name(operation)
    return type(operation).__name__.lower()


def list_layers_in_order(model: keras.Model) -> list[keras.Layer]:
    """Return the layers in the order of their first calls, with nested models inlined and without input layers."""
    children = [node.operation for node in Graph(model, nested=False).nodes] if has_graph(model) else model.layers
    leaves = [
        leaf
        for child in children
        for leaf in (list_layers_in_order(child) if isinstance(child, keras.Model) else [child])
    ]
    return [x for x in dict.fromkeys(leaves) if isinstance(x, keras.Layer) and not isinstance(x, layers.InputLayer)]


def find_output_node(graph: Graph, tensor: KerasTensor) -> Node | None:
    """Return the node that computes the values of `tensor`, skipping dropout, reshapes and casts."""
    return _find_producer(graph, tensor, _IDENTITY_TYPES | _RESHAPE_TYPES)


def split_head(model: keras.Model) -> tuple[keras.Model, layers.Dense] | None:
    """Return a model on the same layers that outputs the input (N, D) of the final Dense layer, and that layer.

    Returns None unless the model ends in a Dense layer, followed at most by a softmax or sigmoid, dropout and casts.
    """
    if not has_graph(model) or len(model.outputs) != 1:
        return None
    graph = Graph(model)
    node = _find_producer(graph, graph.outputs[0], _IDENTITY_TYPES | _OUTPUT_ACTIVATION_TYPES)
    if node is None or not isinstance(node.operation, layers.Dense) or len(node.output.shape) != 2:
        return None
    if not _is_classification_head(graph, node):
        return None
    return _truncate_before(model, node.operation), node.operation


def split_frozen(model: keras.Model, max_values: float = math.inf) -> tuple[keras.Model, keras.Model] | None:
    """Split `model` into a frozen prefix, whose outputs can be cached during training, and the remaining suffix.

    Args:
        model: a classifier. Both halves share its layers.
        max_values: the largest size per image of the tensor between the halves.

    Returns:
        (prefix, suffix) with `suffix(prefix(x)) == model(x)`, split at the last feature vector or feature maps before
        any trainable or stochastic layer. None if there is no such tensor after a layer with weights.
    """
    if not has_graph(model) or len(model.inputs) != 1 or len(model.outputs) != 1:
        return None
    graph = Graph(model)
    operations = {node.operation for node in graph.nodes}
    if len({operation.name for operation in operations}) < len(operations):  # a flat model needs unique names
        return None
    frozen_nodes = list(takewhile(lambda node: _is_frozen(node.operation), graph.nodes[:-1]))
    for node in reversed(graph.list_bottlenecks()):
        shape = node.output.shape[1:]
        is_cacheable = len(node.outputs) == 1 and len(shape) in (1, 3) and None not in shape
        if node in frozen_nodes and is_cacheable and math.prod(shape) <= max_values:
            index = graph.nodes.index(node) + 1
            prefix = _build_submodel(graph.nodes[:index], graph.inputs[0], node.output, model.name)
            suffix = _build_submodel(graph.nodes[index:], node.output, graph.outputs[0], model.name)
            return (prefix, suffix) if prefix.weights else None
    return None


def replace_head(model: keras.Model, classes: int) -> keras.Model:
    """Return a model that shares the body of `model`, and ends in a new softmax layer named "probabilities".

    An existing Dense or convolutional head is removed. Otherwise the model's outputs are used as features. Feature maps
    and tokens are average-pooled.
    """
    validate_integer("classes", classes, 2)
    graph = Graph(model)
    if len(graph.outputs) != 1:
        raise BiozooError(f"{model.name}: has {len(graph.outputs)} outputs; a new head needs a model with one output")
    skipped_types = _IDENTITY_TYPES | _OUTPUT_ACTIVATION_TYPES | _RESHAPE_TYPES | _POOLING_TYPES
    head = _find_producer(graph, graph.outputs[0], skipped_types)
    body = _truncate_before(model, head.operation) if head and _is_classification_head(graph, head) else model
    inputs, x = get_inputs_and_outputs(body)[0], body.outputs[0]
    used_names = {node.operation.name for node in Graph(body, nested=False).nodes}
    if HEAD_NAME in used_names:  # As a nested model, the body can keep a layer of that name.
        inputs = clone_inputs(body)
        x = tree.flatten(body(inputs))[0]
    pooling_by_rank = {3: layers.GlobalAveragePooling1D, 4: layers.GlobalAveragePooling2D}
    if len(x.shape) not in (2, *pooling_by_rank) or x.shape[-1] is None:
        raise BiozooError(f"{model.name}: outputs shape {x.shape}; a new head needs features of rank 2, 3 or 4")
    if len(x.shape) in pooling_by_rank:
        x = pooling_by_rank[len(x.shape)](name=reserve_unique_name("average", used_names))(x)
    return keras.Model(inputs, apply_softmax_head(x, classes), name=model.name)


class ModelCloner:
    """Rebuilds graphs from clones of their layers. A layer that is shared in the original is shared in the clone.

    Pass `call_clone` to `Graph.run`, then call `copy_states`. `keras.models.clone_model` cannot inline a nested model,
    insert a layer into a Sequential one or copy weights.
    """

    def __init__(self) -> None:
        self._clones: dict[keras.Operation, keras.Operation] = {}

    def get_clone(self, operation: keras.Operation) -> keras.Operation:
        """Return the clone of a model, layer or bare operation, creating it on the first request."""
        if operation not in self._clones and has_graph(operation):
            inputs = clone_inputs(operation)
            outputs = Graph(operation, nested=False).run(inputs, self.call_clone)
            self._clones[operation] = keras.Model(inputs, outputs, name=operation.name)
        elif operation not in self._clones:
            self._clones[operation] = clone_layer(operation)
        return self._clones[operation]

    def call_clone(self, node: Node, /, *args: Any, **kwargs: Any) -> Any:
        """Call the clone of the node's operation. Its weights are zeros until `copy_states`."""
        with skip_random_initialization():
            return self.get_clone(node.operation)(*args, **kwargs)

    def copy_states(self) -> None:
        """Copy the weights and `trainable` flags of every original to its built clone."""
        for original, clone in reversed(self._clones.items()):  # Outer models first, as `trainable` is set recursively.
            if has_graph(original):
                clone.trainable = original.trainable
            elif isinstance(original, keras.Layer):
                copy_state(original, clone)


def clone_model(model: keras.Model) -> keras.Model:
    """Return an uncompiled deep copy of `model`, with the same weights, names, nesting and `trainable` flags."""
    cloner = ModelCloner()
    with skip_random_initialization():
        clone = cloner.get_clone(model)
        if not clone.built and model.built:
            clone.build_from_config(model.get_build_config())
    cloner.copy_states()
    return clone


def clone_layer(operation: keras.Operation, **config_overrides: Any) -> keras.Operation:
    """Return an unbuilt layer or operation with the same config, except for `config_overrides`."""
    if type(operation) is layers.Lambda:  # Its config would hold the function as bytecode, without its globals.
        shape = operation.get_config().get("output_shape")
        config = {"name": operation.name, "dtype": operation.dtype_policy, "arguments": operation.arguments}
        shape = operation.compute_output_shape if isinstance(shape, dict) else shape
        return layers.Lambda(operation.function, shape, **config | config_overrides)
    sublayers = flatten_layers(operation) if isinstance(operation, keras.Layer) else []
    objects: list[Any] = [item for layer in sublayers for item in (type(layer), getattr(layer, "activation", None))]
    custom_objects = {item.__name__: item for item in objects if hasattr(item, "__name__") and not _is_from_keras(item)}
    try:
        with keras.saving.custom_object_scope(custom_objects):
            return type(operation).from_config(operation.get_config() | config_overrides)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise BiozooError(
            f"{operation.name}: cannot be copied; does it lack get_config? {summarize_error(error)}"
        ) from None


def copy_state(original: keras.Layer, clone: keras.Layer) -> None:
    """Copy the weights and `trainable` flags of `original` and its sublayers to the built layer `clone`."""
    for source, target in zip(flatten_layers(original), flatten_layers(clone), strict=True):
        target.trainable = source.trainable
        store: dict[str, Any] = {}
        source.save_own_variables(store)  # Unlike `set_weights`, loading also finalizes a Normalization layer.
        target.load_own_variables({key: np.asarray(value).copy() for key, value in store.items()})


def compute_graph_hash(model: keras.Model) -> str:
    """Return a hash of the model's operations, their configs and their connections, but not of names or weights."""
    return hashlib.sha256(json.dumps(_describe_operation(model), sort_keys=True).encode()).hexdigest()[:16]


def _describe_operation(operation: keras.Operation) -> Any:
    """Return the JSON-serializable description of a model, layer or bare operation that `compute_graph_hash` hashes."""
    if has_graph(operation):
        graph = Graph(operation, nested=False)
        tensors = [*graph.inputs, *(tensor for node in graph.nodes for tensor in node.outputs)]
        tensor_indices = {id(tensor): index for index, tensor in enumerate(tensors)}
        operations = list(dict.fromkeys(node.operation for node in graph.nodes))  # A shared layer counts once.
        calls = [[operations.index(node.operation), node.args, _get_hashed_kwargs(node)] for node in graph.nodes]
        inputs = [[tensor.shape, tensor.dtype] for tensor in graph.inputs]
        return [inputs, list(map(_describe_operation, operations)), _to_json([calls, graph.outputs], tensor_indices)]
    try:
        config = operation.get_config()
    except NotImplementedError:
        config = {}
    is_custom_layer = isinstance(operation, keras.Layer) and not _is_from_keras(type(operation))
    sublayers = flatten_layers(operation)[1:] if is_custom_layer else []
    shapes = [tuple(weight.shape) for weight in getattr(operation, "weights", [])]
    return [type(operation).__name__, _to_json(config, {}), shapes, list(map(_describe_operation, sublayers))]


def _get_hashed_kwargs(node: Node) -> dict[str, Any]:
    """Return the node's kwargs with the default of `training`. Keras 3.15 recorded it, so stored hashes include it."""
    parameter = inspect.signature(node.operation.call).parameters.get("training")
    if parameter is None or not isinstance(parameter.default, bool):
        return node.kwargs
    return {"training": parameter.default, **node.kwargs}


def _to_json(value: Any, tensor_indices: dict[int, int]) -> Any:
    """Convert a config value to JSON types that survive saving and loading. A symbolic tensor becomes its index."""
    if isinstance(value, KerasTensor):
        return {"tensor": tensor_indices[id(value)]}
    if isinstance(value, dict):
        if "DTypePolicy" in str(value.get("class_name")):
            return value["config"]["name"]
        items = ((key, item) for key, item in value.items() if key not in _UNHASHED_KEYS and item is not None)
        return {str(key): _to_json(item, tensor_indices) for key, item in items}
    if isinstance(value, list | tuple):
        return [_to_json(item, tensor_indices) for item in value]
    if isinstance(value, np.ndarray | np.generic) or keras.ops.is_tensor(value):
        return np.asarray(value).tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    try:
        return _to_json(keras.saving.serialize_keras_object(value), tensor_indices)
    except (TypeError, NotImplementedError):
        return type(value).__name__


def _is_from_keras(class_or_function: Any) -> bool:
    """Return True if the class or function is defined in the `keras` package."""
    return class_or_function.__module__.split(".")[0] == "keras"


def _is_frozen(operation: keras.Operation) -> bool:
    """Return True if the operation computes the same function in every training step as in inference."""
    if not isinstance(operation, keras.Layer):
        return True
    has_random_state = len(operation.variables) > len(operation.weights)
    if operation.trainable_weights or has_random_state:
        return False
    for layer in flatten_layers(operation):
        updates_statistics = isinstance(layer, layers.BatchNormalization) and layer.trainable
        is_custom = type(layer) is layers.Lambda or not _is_from_keras(type(layer))
        if updates_statistics or (is_custom and "training" in inspect.signature(layer.call).parameters):
            return False
    return True


def _get_activation_name(layer: keras.Layer) -> str:
    """Return the name of the layer's activation function, without underscores."""
    return getattr(layer.activation, "__name__", "").replace("_", "")


def _find_producer(graph: Graph, tensor: KerasTensor, skipped_types: set[str]) -> Node | None:
    """Walk back from `tensor`, and return the first node whose operation type is not in `skipped_types`."""
    node = graph.get_producer(tensor)
    while node is not None and get_operation_type(node.operation) in skipped_types:
        node = graph.get_producer(node.inputs[0])
    return node


def _is_classification_head(graph: Graph, node: Node) -> bool:
    """Return True if `node`, the graph's last with weights, is an unshared Dense or Conv2D that gives class scores."""
    layer = node.operation
    call_count = sum(other.operation is layer for other in graph.nodes)
    if not isinstance(layer, layers.Dense | layers.Conv2D) or call_count > 1:
        return False
    return len(graph.outputs[0].shape) == 2 and _get_activation_name(layer) in {"linear", *_OUTPUT_ACTIVATION_TYPES}


def _build_submodel(nodes: Sequence[Node], source: KerasTensor, target: KerasTensor, name: str) -> keras.Model:
    """Return a model that computes the placeholder `target` from `source` with the layers of `nodes`."""
    inputs = keras.Input(batch_shape=source.shape, dtype=source.dtype)
    return keras.Model(inputs, run_nodes(nodes, {id(source): inputs})[id(target)], name=name)


def _truncate_before(model: keras.Model, layer: keras.Layer) -> keras.Model:
    """Return the model up to the input of `layer`. Nested models stay nested, as their layer names may repeat."""
    for operation, args, _, _ in list_calls(model) or []:
        if operation is layer:
            return keras.Model(get_inputs_and_outputs(model)[0], args[0], name=model.name)
        if has_graph(operation) and layer in flatten_layers(operation):
            is_first = Graph(operation).nodes[0].operation is layer
            features = args[0] if is_first else _truncate_before(operation, layer)(args[0])
            return keras.Model(get_inputs_and_outputs(model)[0], features, name=model.name)
    raise AssertionError(f"{layer.name} is not in {model.name}")
