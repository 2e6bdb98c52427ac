"""Loading a model for inspection, and recording the outputs of its layers."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any

import keras
import numpy as np
from keras import ops

from biozoo._util.keras_internals import flatten_layers
from biozoo._util.types import Shape, Tensor
from biozoo.data import Preparation
from biozoo.errors import BiozooError, make_unknown_name_error
from biozoo.models import hooks
from biozoo.zoo import catalog
from biozoo.zoo.metadata import get_metadata
from biozoo.zoo.model_signature import cast_input, get_input_shape
from biozoo.zoo.spec import ModelLike, resolve_model

PIXELS_PER_BATCH = 2**19

LayerPatterns = str | Sequence[str] | None


def load_network(model: ModelLike, *, include_top: bool = True, **model_options: Any) -> tuple[keras.Model, str]:
    """Return the Keras model of `model`, read-only, and a label for it. It may be untrained or have no head.

    `include_top=False` omits the dense layers of an untrained zoo model, which hold most of its weights.
    `model_options` are keywords of `resolve_model`.
    """
    spec = resolve_model(model, **model_options)
    label = f"{spec.name}, untrained" if spec.is_trained is False else spec.name
    if spec.network is not None and not spec.config.parts:
        return spec.network, label
    can_omit_top = spec.is_trained is False and spec.source_model is None and spec.config.family in catalog.FAMILIES
    return spec.build(top=include_top or not can_omit_top), label


def get_preparation(network: keras.Model, default_shape: Sequence[int]) -> Preparation:
    """Return how images are prepared for `network`. Dimensions that it leaves open are those of `default_shape`."""
    sizes = zip(get_input_shape(network), default_shape, strict=True)
    height, width, channels = (size or default for size, default in sizes)
    return get_metadata(network).preparation or Preparation.from_value((height, width, channels))


def get_batch_size(shape: Shape) -> int:
    """Return the number of images of `shape` to record at once."""
    return max(PIXELS_PER_BATCH // math.prod(shape[:2]), 1)


def select_layers(layers: Sequence[keras.Layer], patterns: str | Sequence[str]) -> list[keras.Layer]:
    """Return the `layers` whose names match any of `patterns`, a list or a comma-separated string of shell patterns."""
    if not patterns:
        raise BiozooError("layers must name at least one layer")
    selected = []
    for pattern in patterns.split(",") if isinstance(patterns, str) else patterns:
        matches = [layer for layer in layers if fnmatchcase(layer.name, pattern.strip())]
        if not matches:
            raise make_unknown_name_error("layer", pattern, dict.fromkeys(layer.name for layer in layers))
        selected += matches
    return list(dict.fromkeys(selected))


class Recorder:
    """Records `reduce(output)` of each layer that matches `patterns`, or of every layer.

    The forward pass is compiled, which removes the operations after the last recorded layer.
    """

    def __init__(self, network: keras.Model, patterns: LayerPatterns, reduce: Callable[[Tensor], Tensor]) -> None:
        if not network.built:
            raise BiozooError(f"{network.name}: has no weights yet; build it, or call it once")
        self._network = network
        self._reduce = reduce
        candidates = [layer for layer in flatten_layers(network)[1:] if not isinstance(layer, keras.layers.InputLayer)]
        self._layers = hooks.list_leaf_layers(network) if patterns is None else select_layers(candidates, patterns)
        self._output_names: list[str] = []
        self._wrapper = _FunctionModel(network, self._trace_outputs)

    def record(self, images: np.ndarray) -> dict[str, np.ndarray]:
        """Return the recorded outputs for `images` (N, H, W, C) by layer name, in execution order."""
        outputs = self._wrapper.predict_on_batch(images.astype("float32"))
        return dict(zip(self._output_names, outputs, strict=True))

    def _trace_outputs(self, images: Tensor) -> list[Tensor]:
        """Return the reduced outputs, and store their names. A repeated name gets the suffix #2, #3 and so on."""
        outputs, counts = {}, Counter[str]()
        for call in hooks.record_calls(self._network, self._layers, cast_input(self._network, images)):
            for tensor in keras.tree.flatten(call.outputs):
                if ops.is_tensor(tensor) and len(tensor.shape) > 1:
                    name = call.layer.name
                    counts[name] += 1
                    key = name if counts[name] == 1 else f"{name}#{counts[name]}"
                    outputs[key] = self._reduce(ops.cast(tensor, "float32"))
        self._output_names = list(outputs)
        return list(outputs.values())


class _FunctionModel(keras.Model):
    """Lets Keras compile `function`, which reads the weights of `network`, on the current backend."""

    def __init__(self, network: keras.Model, function: Callable[[Tensor], list[Tensor]]) -> None:
        super().__init__(name="recorder", autocast=False)
        self.network = network
        self.function = function
        self.built = True

    def call(self, images: Tensor) -> list[Tensor]:
        return self.function(images)
