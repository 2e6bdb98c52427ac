"""Wrappers for the private Keras APIs that biozoo needs. No other module uses one."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras.src.backend.common import global_state
from keras.src.models.functional import Functional
from keras.src.trainers.trainer import model_supports_jit


def flatten_layers(model: keras.Layer) -> list[keras.Layer]:
    """Return the model itself and its layers at every depth."""
    return model._flatten_layers()


def get_producer(tensor: keras.KerasTensor) -> keras.Operation:
    """Return the layer or operation that outputs the symbolic `tensor`."""
    return tensor._keras_history.operation


def list_calls(model: keras.Operation) -> list[tuple[keras.Operation, tuple, dict, list[keras.KerasTensor]]] | None:
    """Return (operation, args, kwargs, outputs) for each call in a functional or built Sequential model, in order.

    Returns None for anything else, such as a model that overrides `call`.
    """
    if type(model).call is keras.Sequential.call:
        model = model._functional
    if type(model).call is not Functional.call:
        return None
    nodes = [node for _, level in sorted(model._nodes_by_depth.items(), reverse=True) for node in level]
    return [(n.operation, n.arguments.args, n.arguments.kwargs, n.outputs) for n in nodes if not n.is_input]


def get_inputs_and_outputs(model: keras.Model) -> tuple[Any, Any]:
    """Return the symbolic inputs and outputs of a functional or Sequential model, in their nested structures."""
    graph = model._functional if isinstance(model, keras.Sequential) else model
    return graph._inputs_struct, graph._outputs_struct


def has_learnable_weights(operation: keras.Operation) -> bool:
    """Return True if the operation has weights that gradients can train, even if it is currently frozen."""
    return isinstance(operation, keras.Layer) and any(layer._trainable_variables for layer in flatten_layers(operation))


def is_xla_enabled() -> bool:
    """Return False where Keras disables XLA for every model, as after TensorFlow's `enable_op_determinism()`."""
    return model_supports_jit(keras.layers.Identity(name="xla_probe"))


@contextmanager
def skip_random_initialization() -> Iterator[None]:
    """Initialize new weights with zeros, for layers that are about to be loaded. JAX compiles each random draw."""
    original, thread = keras.Variable._initialize_with_initializer, threading.current_thread()

    def initialize(variable: keras.Variable, initializer: Any) -> None:
        if isinstance(initializer, keras.Initializer) and threading.current_thread() is thread:
            variable._initialize(keras.ops.convert_to_tensor(np.zeros(variable.shape, variable.dtype)))
        else:  # Such as the state of a seed generator.
            original(variable, initializer)

    keras.Variable._initialize_with_initializer = initialize
    try:
        yield
    finally:
        keras.Variable._initialize_with_initializer = original


@contextmanager
def skip_weight_allocation() -> Iterator[None]:
    """Build models without allocating or initializing their weights, which then have only shapes."""
    pending_variables = global_state.get_global_attribute("uninitialized_variables")
    global_state.set_global_attribute("uninitialized_variables", [])
    try:
        with keras.StatelessScope(initialize_variables=False):
            yield
    finally:  # or the end of the next scope would initialize them
        global_state.set_global_attribute("uninitialized_variables", pending_variables)


def get_wordnet_ids() -> list[str]:
    """Return the WordNet IDs of ImageNet's 1,000 classes, in class order."""
    from keras_hub.src.utils.imagenet.imagenet_utils import IMAGENET_NAMES

    return [IMAGENET_NAMES[index][0] for index in range(len(IMAGENET_NAMES))]
