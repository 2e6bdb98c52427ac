"""The parts of robust training outside the batches: the validation split, batch normalisation and the rate."""

import keras
import numpy as np

from biozoo._util.keras_internals import flatten_layers
from biozoo.corruptions import degrade
from biozoo.data import Split
from biozoo.zoo.config import Recipe
from biozoo.zoo.robust import FINE_TUNING_DEFAULTS
from biozoo.zoo.spec import ModelSpec

VALIDATION_SEED = 0  # the same for every run, so that seeds, trials and models are validated on the same images
MAX_MOMENTUM = 0.9
RATE_WITHOUT_BATCH_NORM = 3e-5


def extend_validation_split(split: Split, recipe: Recipe) -> Split:
    """Return `split`, followed by a degraded copy of each image if `recipe.robust` is set."""
    if not recipe.robust:
        return split
    images = split.images[:]
    degraded = degrade(images, VALIDATION_SEED, recipe.skip_degradations)
    return Split(np.concatenate([images, degraded]), np.tile(split.labels, 2))


def limit_batch_norm_momentum(model: keras.Model) -> None:
    """Cap the momentum of trainable batch normalisation layers at `MAX_MOMENTUM`, in place.

    At 0.999, as in Keras's MobileNets, the moving statistics would lag the weights for all of a short fine-tuning.
    """
    for layer in flatten_layers(model):
        if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable:
            layer.momentum = min(layer.momentum, MAX_MOMENTUM)


def adapt_learning_rate(spec: ModelSpec) -> ModelSpec:
    """Return `spec` with `RATE_WITHOUT_BATCH_NORM` in place of the implied rate, if its body has no such layers.

    The implied rate relies on batch normalisation. It would erase the features of a transformer, ConvNeXt or VGG.
    """
    recipe = spec.config.recipe
    if not (recipe.robust and recipe.fine_tune and recipe.learning_rate == FINE_TUNING_DEFAULTS["learning_rate"]):
        return spec
    layers = flatten_layers(spec.build() if spec.network is None else spec.network)
    if any(isinstance(layer, keras.layers.BatchNormalization) for layer in layers):
        return spec
    return spec.override(learning_rate=RATE_WITHOUT_BATCH_NORM)
