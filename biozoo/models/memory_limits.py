"""Estimating a model's memory use from its shapes, and refusing models that exceed the limits."""

import math

import keras

from biozoo._util.keras_internals import flatten_layers
from biozoo.errors import BiozooError

MAX_WEIGHTS = 500_000_000  # 2 GB, and five times that in training
MAX_ACTIVATIONS = 2_000_000_000  # 8 GB: the outputs of all layers for one batch, which a training step keeps


def count_activations(model: keras.Model) -> int:
    """Return the number of values per image in all layers' outputs and `working_values`, or 0 if that is unknown."""
    total = 0
    for layer in flatten_layers(model):
        outputs = [] if isinstance(layer, keras.Model) else keras.tree.flatten(getattr(layer, "output", []))
        total += sum(math.prod(size or 1 for size in output.shape[1:]) for output in outputs)
        total += getattr(layer, "working_values", 0)
    return total


def validate_weight_count(model: keras.Model) -> None:
    """Raise `BiozooError` if the model has more than `MAX_WEIGHTS` weights."""
    if (count := model.count_params()) > MAX_WEIGHTS:
        largest = max(model.weights, key=lambda weight: math.prod(weight.shape)).path
        raise BiozooError(
            f"{model.name}: would have {count:,} weights, past the limit of {MAX_WEIGHTS:,}; most are in {largest}, "
            "so narrow that or lower --image-size"
        )


def validate_activation_count(model: keras.Model, batch_size: int) -> None:
    """Raise `BiozooError` if the activations of one batch exceed `MAX_ACTIVATIONS` values."""
    if (count := batch_size * count_activations(model)) > MAX_ACTIVATIONS:
        raise BiozooError(
            f"{model.name}: a batch of {batch_size} would hold {count:,} values, past the limit of "
            f"{MAX_ACTIVATIONS:,}; lower --image-size or --batch-size"
        )
