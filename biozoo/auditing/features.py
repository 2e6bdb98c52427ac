"""The features on which an audit compares images: a pretrained network's, or the pixels themselves."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from biozoo.data import Preparation, PreparationOptions, Split, storage
from biozoo.data.images import crop_and_resize
from biozoo.data.raw import RawData
from biozoo.errors import BiozooError

PIXELS = "pixels"
DEFAULT_MODEL = "photo_small"
# Images of up to this side are compared by their pixels by default.
MAX_PIXEL_SIDE = 32
_DISPLAY_SIZE = (128, 128)
_SIZE_SAMPLE_COUNT = 100


class FeatureSource(NamedTuple):
    """A way to describe images: its name, how to prepare the images, and a function that returns features (N, D)."""

    name: str
    options: PreparationOptions
    extract_features: Callable[[Split], np.ndarray]


def choose_feature_source(model: Any, data: RawData, model_keywords: dict[str, Any]) -> FeatureSource:
    """Return the features of `model`. If it is None, use the pixels of tiny images, and DEFAULT_MODEL for others."""
    if model is None:
        sizes = chain.from_iterable(split.iterate_sizes() for split in data.splits.values())
        is_tiny = all(max(size) <= MAX_PIXEL_SIDE for size in islice(sizes, _SIZE_SAMPLE_COUNT))
        model = PIXELS if is_tiny else DEFAULT_MODEL
    if isinstance(model, str) and model == PIXELS:
        return FeatureSource(PIXELS, PreparationOptions(max_size=_DISPLAY_SIZE), _extract_pixels)
    return _load_network_features(model, model_keywords)


def _extract_pixels(split: Split) -> np.ndarray:
    """Return the flattened pixels (N, D) of `split`, reduced to at most MAX_PIXEL_SIDE on each side."""
    _, height, width, channel_count = split.images.shape
    preparation = Preparation.from_value((min(height, MAX_PIXEL_SIDE), min(width, MAX_PIXEL_SIDE), channel_count))
    images = chain.from_iterable(storage.iterate_batches(split.images))
    return np.array([crop_and_resize(image, preparation).ravel() for image in images], np.float32)


def _load_network_features(model: Any, model_keywords: dict[str, Any]) -> FeatureSource:
    """Return the inputs of the classification head of the trained `model` as features."""
    from biozoo._util import quiet

    quiet.import_keras()
    from biozoo.inference.features import FeatureExtractor
    from biozoo.models import graph
    from biozoo.zoo import pixel_range
    from biozoo.zoo.config import HUB
    from biozoo.zoo.spec import resolve_model

    spec = resolve_model(model, **model_keywords)
    network = spec.build() if spec.config.family == HUB else spec.load_classifier()
    if not pixel_range.accepts_raw_pixels(network):
        raise pixel_range.make_pixel_range_error(network)
    parts = graph.split_head(network)
    if parts is None:
        raise BiozooError(f"{spec.name}: does not end in a Dense layer, so it has no features; choose another --model")
    # The whole image is audited, whatever crop and background the model was trained with.
    options = replace(PreparationOptions(**spec.image_options), crop=None, background=None, bit_depth=None)

    def extract_features(split: Split) -> np.ndarray:
        """Return the features (N, D) of `split`, at the size at which it was loaded."""
        _, height, width, channel_count = split.images.shape
        return FeatureExtractor(parts[0], (height, width, channel_count)).extract_split(split)

    return FeatureSource(spec.name, options, extract_features)
