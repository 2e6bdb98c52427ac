"""The novelty score: how far an image's descriptor lies from those of the training images.

It is the larger of two scores, each standardized on the validation images:

- The semantic score detects a new class. It sums four standardized terms: the part of the embedding outside the
  training embeddings' principal components, the distance to the nearest cluster of one class, the entropy of the
  prediction, and the Mahalanobis distance of the last feature map's log variances.
- The appearance score detects a new kind of image, such as a blank frame or another camera's. It is the Mahalanobis
  distance of the earlier feature maps' moments, less a margin.

docs/studies/serving.md says how the terms and their weights were chosen.
"""

import warnings
from collections.abc import Sequence

import numpy as np
from keras import ops

from biozoo._util.types import Tensor
from biozoo.inference.descriptors import Descriptors
from biozoo.inference.temperature import MIN_PROBABILITY
from biozoo.zoo.novelty_statistics import AffineMap, NoveltyStatistics, StoredArray

MIN_TRAINING_IMAGES = 10
MIN_VALIDATION_IMAGES = 5
MAX_COMPONENTS = 192
IMAGES_PER_COMPONENT = 4  # with more components, their span would approach that of the individual embeddings
MAX_COMPONENT_FRACTION = 1 / 16  # of the model's weights, which bounds the score's size and latency
IMAGES_PER_CLUSTER = 30
MIN_CLUSTER_SIZE = 5  # the mean of a smaller cluster would be close to one image's embedding
MAX_CLUSTERS_PER_CLASS = 16
SHRINKAGE = 0.02  # of a correlation matrix towards the identity
VARIANCE_FLOOR = 1e-4  # relative to the mean variance of a layer's channels
SEMANTIC_WEIGHTS = (1.0, 1.0, 0.5, 0.5)
APPEARANCE_MARGIN = 2.0  # in standard deviations: unusual lighting of a known class must not hide a new class
_EPSILON = 1e-12


def compute_novelty(statistics: NoveltyStatistics, descriptors: Descriptors, probabilities: Tensor) -> Tensor:
    """Return the novelty (N,) of N `descriptors` whose calibrated predictions are `probabilities` (N, classes).

    Known images score about 0 ± 1. It uses `keras.ops` only, so exports compute it inside their graphs.
    """
    return ops.max(_apply_map(statistics.combination, _compute_terms(statistics, descriptors, probabilities)), axis=1)


def fit_novelty(
    train_descriptors: Descriptors,
    train_labels: np.ndarray,
    val_descriptors: Descriptors,
    val_probabilities: np.ndarray,
    channel_counts: Sequence[int],
    parameter_count: int,
) -> NoveltyStatistics:
    """Fit the statistics on training images, and standardize the score on validation images.

    Args:
        train_descriptors: Of N images, at least `MIN_TRAINING_IMAGES`.
        train_labels: (N,).
        val_descriptors: Of M images, at least `MIN_VALIDATION_IMAGES`.
        val_probabilities: The calibrated predictions (M, classes).
        channel_counts: As in `DescriptorExtractor`.
        parameter_count: The number of weights in the model.
    """
    embeddings = ops.convert_to_numpy(_normalize_embeddings(train_descriptors))
    variances = ops.convert_to_numpy(_compute_variances(train_descriptors))
    layer_variances = np.split(variances, np.cumsum(channel_counts)[:-1], axis=1)
    floor = np.repeat([VARIANCE_FLOOR * each.mean() + _EPSILON for each in layer_variances], channel_counts)
    late, early = map(ops.convert_to_numpy, _split_moments(train_descriptors, channel_counts, floor.astype("float32")))
    mean = embeddings.mean(axis=0)
    components = _fit_components(embeddings - mean, parameter_count)
    statistics = NoveltyStatistics(
        channel_counts=tuple(channel_counts),
        variance_floor=StoredArray.from_numpy(floor),
        embedding_mean=StoredArray.from_numpy(mean),
        components=StoredArray.from_numpy(components),
        prototypes=_fit_prototypes((embeddings - mean) @ components, train_labels),
        late_whitening=_fit_whitening(late),
        early_whitening=_fit_whitening(early),
        combination=AffineMap.from_numpy(np.zeros((0, 2)), np.zeros(2)),
        validation_scores=StoredArray.from_numpy(np.zeros(0)),
    )
    terms = ops.convert_to_numpy(_compute_terms(statistics, val_descriptors, val_probabilities))
    statistics = statistics.model_copy(update={"combination": _fit_combination(terms.astype("float64"))})
    scores = np.sort(ops.convert_to_numpy(compute_novelty(statistics, val_descriptors, val_probabilities)))
    return statistics.model_copy(update={"validation_scores": StoredArray.from_numpy(scores)})


def _compute_terms(statistics: NoveltyStatistics, descriptors: Descriptors, probabilities: Tensor) -> Tensor:
    """Return the four semantic terms and the appearance term, (N, 5), before standardization."""
    late, early = _split_moments(descriptors, statistics.channel_counts, statistics.variance_floor.to_numpy())
    centered = _normalize_embeddings(descriptors) - statistics.embedding_mean.to_numpy()
    coordinates = ops.matmul(centered, statistics.components.to_numpy())
    terms = [
        _sum_squares(centered) - _sum_squares(coordinates),
        ops.min(_apply_map(statistics.prototypes, coordinates), axis=1, keepdims=True),
        -ops.sum(probabilities * ops.log(ops.maximum(probabilities, MIN_PROBABILITY)), axis=1, keepdims=True),
        ops.log(_sum_squares(_apply_map(statistics.late_whitening, late)) + _EPSILON),
        ops.log(_sum_squares(_apply_map(statistics.early_whitening, early)) + _EPSILON),
    ]
    return ops.concatenate(terms, axis=1)


def _normalize_embeddings(descriptors: Descriptors) -> Tensor:
    """Return the embeddings at unit length. The channel means serve as those of a model that has none."""
    embeddings = descriptors.means if descriptors.embeddings is None else descriptors.embeddings
    return embeddings * ops.rsqrt(_sum_squares(embeddings) + _EPSILON)


def _compute_variances(descriptors: Descriptors) -> Tensor:
    """Return the variance of each pooled channel over its positions."""
    return ops.relu(descriptors.mean_squares - descriptors.means * descriptors.means)


def _split_moments(descriptors: Descriptors, channel_counts: Sequence[int], floor: np.ndarray) -> tuple[Tensor, Tensor]:
    """Return the last pooled layer's log variances, and the means and log variances of the layers before it."""
    log_variances = ops.log(_compute_variances(descriptors) + floor)
    early_count = sum(channel_counts[:-1]) or channel_counts[0]  # A single layer serves as both.
    early = ops.concatenate([descriptors.means[:, :early_count], log_variances[:, :early_count]], axis=1)
    return log_variances[:, -channel_counts[-1] :], early


def _sum_squares(vectors: Tensor) -> Tensor:
    """Return the squared length (N, 1) of each of `vectors` (N, D)."""
    return ops.sum(vectors * vectors, axis=1, keepdims=True)


def _apply_map(affine_map: AffineMap, inputs: Tensor) -> Tensor:
    """Return `inputs @ kernel + bias`."""
    return ops.matmul(inputs, affine_map.kernel.to_numpy()) + affine_map.bias.to_numpy()


def _fit_components(centered: np.ndarray, parameter_count: int) -> np.ndarray:
    """Return the leading principal components (D, K) of `centered` embeddings (N, D)."""
    from sklearn.utils.extmath import randomized_svd

    image_count, size = centered.shape
    weight_limit = int(MAX_COMPONENT_FRACTION * parameter_count) // size
    count = max(min(MAX_COMPONENTS, image_count // IMAGES_PER_COMPONENT, size // 2, weight_limit), 1)
    return randomized_svd(centered, count, n_oversamples=32, n_iter=4, random_state=0)[2].T


def _fit_prototypes(coordinates: np.ndarray, labels: np.ndarray) -> AffineMap:
    """Cluster each class's `coordinates` (N, K), and return the map that `NoveltyStatistics.prototypes` describes."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    means = []
    for label in np.unique(labels):
        members = coordinates[labels == label]
        clusters = np.zeros(len(members), int)
        if (cluster_count := min(len(members) // IMAGES_PER_CLUSTER, MAX_CLUSTERS_PER_CLASS)) > 1:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # for identical embeddings
                clusters = KMeans(cluster_count, n_init=1, random_state=0).fit_predict(members)
        large_clusters = np.flatnonzero(np.bincount(clusters) >= MIN_CLUSTER_SIZE)
        means += [members[clusters == cluster].mean(axis=0) for cluster in large_clusters]
    prototypes = np.array(means or [np.zeros(coordinates.shape[1])])
    precision = 1 / (coordinates.var(axis=0) + 1e-6 * coordinates.var(axis=0).mean() + _EPSILON)
    return AffineMap.from_numpy(-2 * (prototypes * precision).T, (prototypes**2 * precision).sum(axis=1))


def _fit_whitening(vectors: np.ndarray) -> AffineMap:
    """Return the map after which squared length is the Mahalanobis distance from `vectors` (N, D), with shrinkage."""
    mean, deviation = vectors.mean(axis=0, dtype="float64"), vectors.std(axis=0, dtype="float64")
    deviation += 1e-3 * deviation.mean() + 1e-4 * np.abs(mean) + 1e-6  # Constant channels differ by rounding alone.
    standardized = (vectors - mean) / deviation
    correlation = standardized.T @ standardized / len(vectors)
    eigenvalues, eigenvectors = np.linalg.eigh((1 - SHRINKAGE) * correlation + SHRINKAGE * np.eye(len(mean)))
    kernel = eigenvectors / np.sqrt(eigenvalues) / deviation[:, None]
    return AffineMap.from_numpy(kernel, -mean @ kernel)


def _fit_combination(terms: np.ndarray) -> AffineMap:
    """Return the map from `terms` (N, 5) to the semantic and appearance scores, standardized on those terms."""
    deviation = terms.std(axis=0)
    varies = deviation > 1e-4 * np.abs(terms).max(axis=0) + 1e-6  # Any other term is rounding error, and is omitted.
    kernel = np.zeros((len(deviation), 2))
    kernel[:-1, 0], kernel[-1, 1] = SEMANTIC_WEIGHTS, 1
    kernel *= np.divide(1, deviation, out=np.zeros_like(deviation), where=varies)[:, None]
    kernel /= np.maximum((terms @ kernel).std(axis=0), 0.1)
    return AffineMap.from_numpy(kernel, -terms.mean(axis=0) @ kernel - [0, APPEARANCE_MARGIN])
