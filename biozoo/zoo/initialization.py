"""Reinitializing a saved model for each seed, and checking that this discards no training."""

import keras
import numpy as np
from keras import initializers

from biozoo._util.keras_internals import flatten_layers, has_learnable_weights
from biozoo.models import graph
from biozoo.models.graph_ir import Graph, has_graph

_CONSTANT_INITIALIZERS = initializers.Zeros, initializers.Ones, initializers.Constant


def reinitialize_weights(model: keras.Model) -> None:
    """Draw the learnable weights of `model` from their initializers, in place. An adapted Normalization is kept."""
    if not has_graph(model):
        clone = graph.clone_layer(model)
        clone.build_from_config(model.get_build_config())
        model.set_weights(clone.get_weights())
        return
    for node in Graph(model).nodes:
        if has_learnable_weights(node.operation):
            clone = graph.clone_layer(node.operation)
            clone(*node.args, **node.kwargs)  # The symbolic call builds it, and any layers inside it.
            node.operation.set_weights(clone.get_weights())


def find_changed_weight(model: keras.Model) -> str | None:
    """Return the path of a weight that no longer equals its constant initializer, or None.

    Such a weight proves that `model` is not freshly initialized. It justifies a refusal, and never a frozen body.
    """
    for weight, initializer in _list_constant_weights(model):
        if not np.array_equal(weight.numpy(), keras.ops.convert_to_numpy(initializer(weight.shape, weight.dtype))):
            return weight.path
    return None


def is_provably_untrained(model: keras.Model) -> bool:
    """Return whether `model` has trainable weights with constant initializers, and no gradient step has changed any."""
    return any(weight.trainable for weight, _ in _list_constant_weights(model)) and find_changed_weight(model) is None


def _list_constant_weights(model: keras.Model) -> list[tuple[keras.Variable, keras.Initializer]]:
    """Return each weight of `model` whose initial value is a constant, with its initializer."""
    return [
        (weight, initializer)
        for layer in flatten_layers(model)
        if not getattr(layer, "unit_forget_bias", False)  # An LSTM adds ones to its initial bias.
        for weight in layer.weights
        if isinstance(initializer := getattr(layer, f"{weight.name}_initializer", None), _CONSTANT_INITIALIZERS)
    ]
