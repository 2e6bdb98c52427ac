"""The graph IR: a functional or Sequential model as a list of nodes, which can be inspected and executed."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
from keras import KerasTensor, tree

from biozoo._util.keras_internals import get_inputs_and_outputs, list_calls
from biozoo.errors import BiozooError


@dataclass(eq=False)
class Node:
    """One call of a layer or of a bare `keras.ops` operation."""

    operation: keras.Operation
    args: tuple
    kwargs: dict[str, Any]
    outputs: list[KerasTensor]

    @property
    def inputs(self) -> list[KerasTensor]:
        """The symbolic tensors among `args` and `kwargs`."""
        return _list_tensors((self.args, self.kwargs))

    @property
    def output(self) -> KerasTensor:
        """The first output tensor."""
        return self.outputs[0]


def call_operation(node: Node, /, *args: Any, **kwargs: Any) -> Any:
    """Call the node's operation unchanged. This is the default `call` of `Graph.run`."""
    return node.operation(*args, **kwargs)


def has_graph(model: keras.Operation) -> bool:
    """Return True if `model` is a functional or built Sequential model that does not override `call`."""
    return list_calls(model) is not None


class Graph:
    """The nodes of a model in execution order.

    The tensors are placeholders, so a nested model that is called twice contributes two sets of nodes.

    Args:
        model: a model for which `has_graph` is true.
        nested: inline the nodes of nested models. If False, each nested model is one node.
    """

    def __init__(self, model: keras.Model, nested: bool = True) -> None:
        if not has_graph(model):
            raise BiozooError(f"{model.name}: must be a functional model, or a Sequential one with a keras.Input")
        self.model, self.nested = model, nested
        self.nodes: list[Node] = []
        self.inputs = [_create_placeholder(tensor) for tensor in model.inputs]
        self.outputs = self._append_nodes(model, self.inputs)
        self._producers = {id(tensor): node for node in self.nodes for tensor in node.outputs}
        self._consumers = defaultdict(list)
        for node in self.nodes:
            for tensor_id in {id(tensor) for tensor in node.inputs}:
                self._consumers[tensor_id].append(node)

    def get_producer(self, tensor: KerasTensor) -> Node | None:
        """Return the node that outputs `tensor`, or None for an input of the model."""
        return self._producers.get(id(tensor))

    def get_consumers(self, tensor: KerasTensor) -> list[Node]:
        """Return the nodes that take `tensor` as an input."""
        return self._consumers[id(tensor)]

    def get_sole_consumer(self, tensor: KerasTensor) -> Node | None:
        """Return the only consumer of `tensor`, or None if there are others or it is an output of the model."""
        consumers = self.get_consumers(tensor)
        return consumers[0] if len(consumers) == 1 and not any(tensor is output for output in self.outputs) else None

    def list_bottlenecks(self) -> list[Node]:
        """Return the nodes that no skip connection bypasses: later nodes need no tensor from before them."""
        indices = {node: index for index, node in enumerate(self.nodes)}

        def find_last_use(tensors: list[KerasTensor]) -> int:
            return max((indices[node] for tensor in tensors for node in self.get_consumers(tensor)), default=-1)

        bottlenecks, last_use = [], find_last_use(self.inputs)
        for index, node in enumerate(self.nodes):
            if last_use <= index:
                bottlenecks.append(node)
            last_use = max(last_use, find_last_use(node.outputs))
        return bottlenecks

    def run(self, inputs: Any, call: Callable[..., Any] = call_operation) -> Any:
        """Return the model's outputs for real or symbolic `inputs`, executing each node as `call(node, *args)`."""
        values = run_nodes(self.nodes, dict(zip(map(id, self.inputs), tree.flatten(inputs), strict=True)), call)
        output_structure = get_inputs_and_outputs(self.model)[1]
        return tree.pack_sequence_as(output_structure, [values[id(tensor)] for tensor in self.outputs])

    def _append_nodes(self, model: keras.Model, inputs: list[KerasTensor]) -> list[KerasTensor]:
        """Append the nodes of `model` applied to the placeholders `inputs`, and return its output placeholders."""
        values = dict(zip(map(id, model.inputs), inputs, strict=True))
        for operation, original_args, original_kwargs, original_outputs in list_calls(model) or []:
            args, kwargs = _substitute_tensors((original_args, original_kwargs), values)
            node_inputs = _list_tensors((args, kwargs))
            if self.nested and _can_inline(operation, node_inputs):
                outputs = self._append_nodes(operation, node_inputs)
            else:
                # The tensors of a nested model with a free input size lack the actual size.
                original_shapes = [x.shape for x in _list_tensors((original_args, original_kwargs))]
                if [x.shape for x in node_inputs] == original_shapes:
                    specs = original_outputs
                else:
                    specs = tree.flatten(operation.compute_output_spec(*args, **kwargs))
                outputs = [_create_placeholder(tensor) for tensor in specs]
                self.nodes.append(Node(operation, args, kwargs, outputs))
            values.update(zip(map(id, original_outputs), outputs, strict=True))
        return [values[id(tensor)] for tensor in model.outputs]


def run_nodes(
    nodes: Sequence[Node], inputs: dict[int, Any], call: Callable[..., Any] = call_operation
) -> dict[int, Any]:
    """Execute `nodes` in order. `inputs` and the result map the `id` of each placeholder to its value."""
    values = dict(inputs)
    for node in nodes:
        args, kwargs = _substitute_tensors((node.args, node.kwargs), values)
        values.update(zip(map(id, node.outputs), tree.flatten(call(node, *args, **kwargs)), strict=True))
    return values


def clone_inputs(model: keras.Model) -> Any:
    """Return new `keras.Input` tensors with the structure, shapes, dtypes and names of the model's."""
    return tree.map_structure(
        lambda x: keras.Input(batch_shape=x.shape, dtype=x.dtype, name=x.name), get_inputs_and_outputs(model)[0]
    )


def reserve_unique_name(name: str, used_names: set[str]) -> str:
    """Return the first of `name`, `name_2`, `name_3`, ... that is not in `used_names`, and add it to that set."""
    candidate, suffix = name, 1
    while candidate in used_names:
        suffix += 1
        candidate = f"{name}_{suffix}"
    used_names.add(candidate)
    return candidate


def _can_inline(operation: keras.Operation, inputs: list[KerasTensor]) -> bool:
    """Return True if `operation` is a nested model that takes `inputs` without implicitly changing rank or dtype."""

    def get_signature(tensors: list[KerasTensor]) -> list[tuple]:
        return [(len(x.shape), "float" in x.dtype or x.dtype) for x in tensors]

    return has_graph(operation) and get_signature(inputs) == get_signature(operation.inputs)


def _create_placeholder(tensor: KerasTensor) -> KerasTensor:
    """Return a symbolic tensor with the shape, dtype and name of `tensor`, and no Keras history."""
    return KerasTensor(tensor.shape, tensor.dtype, name=tensor.name)


def _list_tensors(arguments: Any) -> list[KerasTensor]:
    """Return the symbolic tensors in the nested structure `arguments`."""
    return [x for x in tree.flatten(arguments) if isinstance(x, KerasTensor)]


def _substitute_tensors(arguments: Any, values: dict[int, Any]) -> Any:
    """Return `arguments` with each symbolic tensor replaced by `values[id(tensor)]`."""
    return tree.map_structure(lambda x: values[id(x)] if isinstance(x, KerasTensor) else x, arguments)
