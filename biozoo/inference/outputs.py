"""Determining whether a classifier outputs logits or probabilities, and converting them to probabilities."""

import keras
import numpy as np
from keras import KerasTensor, ops

from biozoo._util.types import Shape, Tensor
from biozoo.errors import BiozooError
from biozoo.models import graph, hooks
from biozoo.models.graph_ir import Graph, has_graph
from biozoo.zoo import model_signature
from biozoo.zoo.metadata import ModelMetadata

_IS_LOGITS_BY_ACTIVATION = {"softmax": False, "sigmoid": False, "linear": True, "logsoftmax": True}


def returns_logits(model: keras.Model, shape: Shape, metadata: ModelMetadata) -> bool:
    """Return True if the model outputs logits, and False if it outputs probabilities.

    The answer comes from `metadata.outputs`, else from the model's final activation, else from the `from_logits` of
    its compiled loss. It is never inferred from output values.

    Raises:
        BiozooError: if none of the three gives the answer.
    """
    if metadata.outputs:
        return metadata.outputs == "logits"
    if has_graph(model):
        model_graph = Graph(model)
        is_logits = _classify_tensor(model_graph, model_graph.outputs[0])
    else:
        is_logits = _classify_operation(_find_output_layer(model, shape))
    if is_logits is None:
        is_logits = _get_from_logits(model)
    if is_logits is None:
        raise BiozooError(
            f"{model.name}: cannot determine the output type from its final operation or compiled loss; "
            "pass --outputs logits or --outputs probabilities (outputs= in Python)"
        )
    return is_logits


def convert_to_probabilities(outputs: Tensor, logits: bool) -> Tensor:
    """Convert `outputs` to float32 probabilities (N, classes). A single output is the second of two classes."""
    outputs = ops.cast(outputs, "float32")
    if outputs.shape[1] == 1:
        positive = ops.sigmoid(outputs) if logits else outputs
        return ops.concatenate([1 - positive, positive], axis=1)
    return ops.softmax(outputs) if logits else outputs


def _classify_tensor(model_graph: Graph, tensor: KerasTensor) -> bool | None:
    """Return whether `tensor` holds logits, or None if unknown. An ensemble's `Average` has its members' type."""
    node = graph.find_output_node(model_graph, tensor)
    if node is not None and type(node.operation) is keras.layers.Average:
        member_types = {_classify_tensor(model_graph, member) for member in node.inputs}
        return member_types.pop() if len(member_types) == 1 else None
    if node is not None and type(node.operation) is keras.layers.Rescaling:  # Scaled logits are logits.
        return _classify_tensor(model_graph, node.inputs[0]) or None
    return _classify_operation(node and node.operation)


def _classify_operation(operation: keras.Operation | None) -> bool | None:
    """Return whether the operation outputs logits, by its activation or its type, or None if neither says."""
    activation = getattr(operation, "activation", None)
    name = getattr(activation, "__name__", "") if activation else type(operation).__name__
    return _IS_LOGITS_BY_ACTIVATION.get(name.lower().replace("_", ""))


def _find_output_layer(model: keras.Model, shape: Shape) -> keras.Layer | None:
    """Return the layer whose outputs a subclassed model returns unchanged, or None."""
    images = model_signature.cast_input(model, model_signature.generate_probe_images(model, shape))
    outputs = ops.convert_to_numpy(model(images, training=False))
    calls = hooks.record_calls(model, hooks.list_leaf_layers(model), images)
    return calls[-1].layer if calls and np.array_equal(ops.convert_to_numpy(calls[-1].outputs), outputs) else None


def _get_from_logits(model: keras.Model) -> bool | None:
    """Return the `from_logits` of the model's compiled loss, or None if it has no cross-entropy loss."""
    loss = next(iter(keras.tree.flatten(getattr(model, "loss", None))), None)
    if "crossentropy" in getattr(loss, "__name__", loss if isinstance(loss, str) else "").lower():
        return False  # Keras's default
    return getattr(loss, "from_logits", None)
