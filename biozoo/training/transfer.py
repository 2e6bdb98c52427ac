"""Transfer learning: freezing a trained body, and fitting a linear head on its features."""

from collections.abc import Callable

import keras
import numpy as np

from biozoo._util.keras_internals import flatten_layers
from biozoo.data import Dataset, Split
from biozoo.inference.features import FeatureExtractor
from biozoo.models import graph
from biozoo.models.attach import list_part_layers
from biozoo.models.blocks import HEAD_NAME
from biozoo.training import robust
from biozoo.training.head import fit_head
from biozoo.zoo.config import Recipe


def prepare_transfer(model: keras.Model, recipe: Recipe, trains_statistics: bool = False) -> None:
    """Freeze all of `model` but its new head, its parts and the last `recipe.fine_tune` fraction of its layers.

    Batch normalization keeps its statistics, which small batches would degrade, unless `trains_statistics` or
    `recipe.update_batch_norm` is set.
    """
    head = model.get_layer(HEAD_NAME)
    head.set_weights([np.zeros(weight.shape) for weight in head.weights])  # So that no seed affects the fingerprint.
    new_layers = [*list_part_layers(model), head]
    body = [layer for layer in graph.list_layers_in_order(model) if layer.weights and layer not in new_layers]
    for layer in flatten_layers(model):  # A frozen container would hide all of its layers' weights.
        layer.trainable = True
    for index, layer in enumerate(reversed(body)):
        layer.trainable = index < recipe.fine_tune * len(body)
        for inner in flatten_layers(layer):
            if isinstance(inner, keras.layers.BatchNormalization) and not (
                trains_statistics or recipe.update_batch_norm
            ):
                inner.trainable = False
    if recipe.update_batch_norm:
        robust.limit_batch_norm_momentum(model)


class LinearHead:
    """Fits the head of a model on its body's features, which are computed once per image.

    Args:
        is_reusable: Whether every seed starts with the same features, so that they and the fitted head are kept.
        build_model: Builds a model with those features that is never trained. Without it, the model that is passed
            to the methods computes them.
    """

    def __init__(self, is_reusable: bool, build_model: Callable[[], keras.Model] | None = None) -> None:
        self._is_reusable, self._build_model = is_reusable, build_model
        self._extractor: FeatureExtractor | None = None
        self._weights_by_data: dict[str, list[np.ndarray]] = {}

    def fit(self, model: keras.Model, dataset: Dataset, class_weights: np.ndarray | None) -> None:
        """Set the weights of the head of `model` to a logistic regression on `dataset`."""
        if not self._is_reusable:
            self._extractor, self._weights_by_data = None, {}
        if dataset.fingerprint not in self._weights_by_data:
            weights = np.ones(len(dataset.class_names)) if class_weights is None else class_weights
            train, val = self.extract_features(model, dataset)
            self._weights_by_data[dataset.fingerprint] = fit_head(train, val, weights, model.name)
        model.get_layer(HEAD_NAME).set_weights(self._weights_by_data[dataset.fingerprint])

    def get_extractor(self, model: keras.Model, dataset: Dataset) -> FeatureExtractor:
        """Return the feature extractor of the body, which is created on first use."""
        if self._extractor is None:
            body_and_head = graph.split_head(self._build_model() if self._build_model else model)
            assert body_and_head, "with_new_head ends every model in a Dense layer"
            self._extractor = FeatureExtractor(body_and_head[0], dataset.image_shape)
        return self._extractor

    def extract_features(self, model: keras.Model, dataset: Dataset) -> tuple[Split, Split]:
        """Return the training and validation splits, with features (N, D) in place of images."""
        extractor = self.get_extractor(model, dataset)
        train, val = (Split(extractor.extract_split(split), split.labels) for split in (dataset.train, dataset.val))
        return train, val
