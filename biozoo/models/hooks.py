"""Hooks that record or replace the outputs of layers, in functional, nested and subclassed models alike."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import keras

from biozoo._util.keras_internals import flatten_layers
from biozoo._util.types import Tensor
from biozoo.errors import BiozooError


class Call(NamedTuple):
    """One call of a layer: its first positional argument, and its return value."""

    layer: keras.Layer
    inputs: Any
    outputs: Any


def list_leaf_layers(model: keras.Model) -> list[keras.Layer]:
    """Return the layers of `model` at every depth, excluding those that are models themselves."""
    return [layer for layer in flatten_layers(model) if not isinstance(layer, keras.Model)]


@contextmanager
def intercept_calls(layers: Sequence[keras.Layer], hook: Callable[[Call], Any]) -> Iterator[None]:
    """Pass each call of `layers` to `hook`, whose return value replaces the layer's outputs."""

    def call_with_hook(layer: keras.Layer, call: Callable, /, *args: Any, **kwargs: Any) -> Any:
        return hook(Call(layer, args[0] if args else None, call(*args, **kwargs)))

    instance_calls = {layer: vars(layer).get("call") for layer in layers}
    for layer in instance_calls:  # through vars(), as Keras tracks attributes and collects garbage when one is deleted
        vars(layer)["call"] = partial(call_with_hook, layer, layer.call)
    try:
        yield
    finally:
        for layer, instance_call in instance_calls.items():
            if instance_call is None:
                del vars(layer)["call"]
            else:
                vars(layer)["call"] = instance_call


def record_calls(model: keras.Model, layers: Sequence[keras.Layer], inputs: Tensor) -> list[Call]:
    """Run `model` on `inputs` in inference mode, and return the calls of `layers` in execution order."""
    if not model.built:
        raise BiozooError(f"{model.name}: has no weights yet; build it, or call it once")
    calls = []

    def record_call(call: Call) -> Any:
        calls.append(call)
        return call.outputs

    with intercept_calls(layers, record_call):
        model(inputs, training=False)
    return calls
