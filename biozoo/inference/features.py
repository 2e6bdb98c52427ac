"""The features of a frozen network, computed once for all the heads, seeds and trials that share it."""

from functools import cached_property

import keras
import numpy as np
from keras import ops

from biozoo._util import disk_cache, progress
from biozoo._util.types import Shape
from biozoo.data import Images, Split
from biozoo.inference.compiler import CompiledModel
from biozoo.inference.descriptors import append_moments
from biozoo.inference.predictor import Predictor
from biozoo.models.blocks import HEAD_NAME
from biozoo.zoo.fingerprint import compute_fingerprint

CHUNK_SIZE = 64  # images per update of the progress bar


class FeatureExtractor:
    """Computes and caches the outputs of a network whose weights no longer change.

    Args:
        network: outputs feature maps, or feature vectors. To a vector, the extractor appends the pooled moments of
            earlier layers, which makes it the image's descriptor for novelty detection.
        shape: (height, width, channels) of the images.

    Attributes:
        key: the cache key of the network, which covers its graph, weights and code.
    """

    def __init__(self, network: keras.Model, shape: Shape) -> None:
        self._network, self._shape = network, shape
        self.key = disk_cache.compute_key("descriptors", compute_fingerprint(network), shape, keras.__version__)
        self._features_by_digest: dict[int, np.ndarray] = {}  # per image, as the folds of one data set share images

    def __call__(self, images: Images) -> np.ndarray:
        """Return the float32 descriptors or feature maps of `images`, without caching."""
        return self._compiled_model(images)

    def extract_split(self, split: Split) -> np.ndarray:
        """Return the network's outputs for every image of `split`, through the caches."""
        return self.get_descriptors(split)[..., : self._network.outputs[0].shape[-1]]

    def get_descriptors(self, split: Split) -> np.ndarray:
        """Return the result of `__call__` for every image of `split`, through the memory cache and the disk cache."""
        key, digests = disk_cache.compute_key(self.key, split.digests), split.digests.tolist()
        if cached_chunks := disk_cache.read_entry(key):
            features = np.concatenate(list(cached_chunks))
        else:
            missing = np.flatnonzero([digest not in self._features_by_digest for digest in digests])
            for start in progress.create_bar(range(0, len(missing), CHUNK_SIZE), label="computing features"):
                indices = missing[start : start + CHUNK_SIZE]
                chunk = self(split.images[indices])
                self._features_by_digest.update(zip(split.digests[indices].tolist(), chunk, strict=True))
            features = np.stack([self._features_by_digest[digest] for digest in digests])
            list(disk_cache.write_through(key, [features], features.nbytes))
        self._features_by_digest.update(zip(digests, features, strict=True))  # views, so that one copy stays in memory
        return features

    @cached_property
    def _compiled_model(self) -> CompiledModel:
        """The network with any moments appended. It is built at the first cache miss."""
        has_vector_output = len(self._network.outputs[0].shape) == 2
        model = append_moments(self._network, self._shape) if has_vector_output else self._network
        return CompiledModel(model, self._shape, frozen=True)


class HeadPredictor(Predictor):
    """A predictor that runs a model as the feature extractor `body` and its head, so that features can be cached."""

    def __init__(self, model: keras.Model, shape: Shape, body: FeatureExtractor) -> None:
        super().__init__(model, shape, frozen=True)
        self.body, self.head = body, model.get_layer(HEAD_NAME)

    def predict_outputs(self, images: Images) -> np.ndarray:
        """Return the head's outputs for `images`."""
        return self._apply_head(self.body(images))

    def predict_from_features(self, features: np.ndarray) -> np.ndarray:
        """Return calibrated probabilities for the body's `features` or descriptors."""
        return self.to_probabilities(self._apply_head(features))

    def _apply_head(self, features: np.ndarray) -> np.ndarray:
        """Return the head's outputs for `features` (N, D), ignoring any appended moments."""
        return ops.convert_to_numpy(self.head(features[:, : self.head.kernel.shape[0]]))
