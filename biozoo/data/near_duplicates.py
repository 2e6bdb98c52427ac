"""Finding images that were saved again, resized, slightly cropped or differently exposed, and neighboring frames.

1. A coarse descriptor of each thumbnail proposes candidates among its nearest neighbors.
2. Each candidate pair is aligned in position and scale, and is a match if its fine detail correlates.
3. Matches are clustered by average linkage, so that a chain of similar pairs does not form one group.

Both thresholds are stricter for images that resemble much of their class, and for images that are mostly flat, such as
digits: for those, a high correlation is weak evidence.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from biozoo.data.image_stats import THUMBNAIL_SIDE
from biozoo.data.neighbors import find_nearest_neighbors

# Distances are 1 minus a cosine similarity or correlation.
MAX_DESCRIPTOR_DISTANCE = 0.5
MAX_DETAIL_DISTANCE = 0.13
MIN_DETAIL_TOLERANCE = 0.01
NEIGHBOR_COUNT = 8
# An image in which at least this fraction of pixels has a gradient gets the full tolerance.
FULL_TEXTURE_FRACTION = 0.75
_FREQUENCY_COUNT = 10
_REFERENCE_COUNT = 128
_MIN_CLASS_SIZE = 6
_BATCH_SIZE = 128
_BORDER = 3
_POSITIONS = np.linspace(-1, 1, THUMBNAIL_SIDE, dtype=np.float32)

ThumbnailReader = Callable[[np.ndarray], np.ndarray]


class NearDuplicates(NamedTuple):
    """The near duplicates among N images.

    Attributes:
        pairs: int (M, 2), the indices of matching images. Not every pair within a cluster is listed.
        correlations: float (M,), the correlation of each pair's aligned detail.
        clusters: int (N,), the lowest index in each image's cluster.
    """

    pairs: np.ndarray
    correlations: np.ndarray
    clusters: np.ndarray


def find_near_duplicates(read_thumbnails: ThumbnailReader, labels: np.ndarray) -> NearDuplicates:
    """Match and cluster N distinct images, which must be in random order.

    Args:
        read_thumbnails: Returns the uint8 thumbnails (n, S, S) of the images at the given indices.
        labels: int (N,), each image's class. Images of different classes can match too.
    """
    descriptors, texture_fractions = _describe_images(read_thumbnails, len(labels))
    class_distances = _estimate_class_distances(descriptors, labels)
    texture_weights = np.minimum(1, texture_fractions / FULL_TEXTURE_FRACTION) ** 2
    pairs = _find_candidates(descriptors, class_distances, texture_weights)
    tolerances = np.minimum(MAX_DETAIL_DISTANCE, 0.35 * class_distances[pairs].min(axis=1))
    tolerances = np.maximum(tolerances * texture_weights[pairs].max(axis=1), MIN_DETAIL_TOLERANCE)

    clusters = _Clusters(descriptors, class_distances)
    correlations = np.full(len(pairs), -1, np.float32)
    for start in range(0, len(pairs), _BATCH_SIZE):
        # Alignment is the costly step, and is skipped for pairs that closer ones have already connected.
        batch = [row for row in range(start, min(start + _BATCH_SIZE, len(pairs))) if clusters.are_apart(*pairs[row])]
        if batch:
            correlations[batch] = correlate_aligned(*(read_thumbnails(indices) for indices in pairs[batch].T))
        for row in batch:
            if 1 - correlations[row] < tolerances[row]:
                clusters.merge_if_close(*pairs[row])
    is_match = 1 - correlations < tolerances
    return NearDuplicates(pairs[is_match], correlations[is_match], clusters.roots)


def _describe_images(read_thumbnails: ThumbnailReader, image_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each image's unit descriptor (N, D), which is zero if it is constant, and its texture fraction (N,)."""
    # A cosine basis, tapered towards the borders, where a crop changes the most.
    phases = np.pi * (np.arange(THUMBNAIL_SIDE) + 0.5) / THUMBNAIL_SIDE
    basis = (np.cos(np.arange(_FREQUENCY_COUNT)[:, None] * phases) * np.sqrt(np.sin(phases))).astype(np.float32)
    basis[0] /= np.sqrt(2)
    descriptors = np.empty((image_count, _FREQUENCY_COUNT**2), np.float32)
    texture_fractions = np.empty(image_count, np.float32)
    for start in range(0, image_count, _BATCH_SIZE):
        indices = np.arange(start, min(start + _BATCH_SIZE, image_count))
        thumbnails = read_thumbnails(indices)
        descriptors[indices] = _flatten_to_unit_length(basis @ _extract_detail(thumbnails, 3.0) @ basis.T)
        texture_fractions[indices] = _measure_texture_fractions(thumbnails)
    descriptors[texture_fractions == 0] = 0
    return descriptors, texture_fractions


def _measure_texture_fractions(thumbnails: np.ndarray) -> np.ndarray:
    """Return the fraction (n,) of each thumbnail's pixels whose gradient exceeds 1% of its range."""
    values = thumbnails.astype(np.int16)
    gradients = np.abs(values[:, 1:, 1:] - values[:, :-1, 1:]) + np.abs(values[:, 1:, 1:] - values[:, 1:, :-1])
    return (gradients > np.ptp(values, axis=(1, 2), keepdims=True) // 100).mean(axis=(1, 2))


def _estimate_class_distances(descriptors: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each image's distance (N,) to unrelated images: the lower tertile over a sample of its class.

    A small class may consist of near duplicates alone, so its images are compared with a sample of all classes.
    """
    distances = np.empty(len(labels), np.float32)
    order = np.argsort(labels, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        references = descriptors[members[:_REFERENCE_COUNT]]
        if len(members) < _MIN_CLASS_SIZE:
            references = descriptors[:_REFERENCE_COUNT]
        tertile = min(max(2, len(references) // 3 + 1), len(references) - 1)
        for batch in np.array_split(members, len(members) // 4096 + 1):
            distances[batch] = np.partition(1 - descriptors[batch] @ references.T, tertile, axis=1)[:, tertile]
    return distances


def _find_candidates(descriptors: np.ndarray, class_distances: np.ndarray, texture_weights: np.ndarray) -> np.ndarray:
    """Return the distinct index pairs (M, 2) whose descriptors are close enough to verify, closest first."""
    neighbors, distances = find_nearest_neighbors(descriptors, NEIGHBOR_COUNT)
    limits = np.minimum(class_distances[:, None], class_distances[neighbors]) ** 2
    limits = np.minimum(0.8 * limits, MAX_DESCRIPTOR_DISTANCE)
    limits *= np.maximum(texture_weights[:, None], texture_weights[neighbors])
    # Among many images, each has unrelated neighbors within the limit. A candidate is much closer than those are.
    is_distinctive = (distances < 0.7 * distances[:, -1:]) | (distances < 0.3 * limits)
    indices, ranks = np.nonzero((distances < limits) & is_distinctive)
    order = np.argsort(distances[indices, ranks], kind="stable")
    pairs = np.sort(np.column_stack([indices, neighbors[indices, ranks]])[order], axis=1)
    _, first_rows = np.unique(pairs[:, 0] * len(descriptors) + pairs[:, 1], return_index=True)
    return pairs[np.sort(first_rows)]


def correlate_aligned(first_thumbnails: np.ndarray, second_thumbnails: np.ndarray) -> np.ndarray:
    """Return the correlation (n,) of the fine detail of two batches of thumbnails (n, S, S), after aligning each pair.

    Three coarse-to-fine Lucas-Kanade steps estimate a shift and a scale on each axis. Each image is moved halfway.
    """
    first, second = _extract_detail(first_thumbnails, 1.2), _extract_detail(second_thumbnails, 1.2)
    interior = np.s_[:, _BORDER:-_BORDER, _BORDER:-_BORDER]
    positions = _POSITIONS[_BORDER:-_BORDER]
    offsets = np.zeros((len(first), 4), np.float32)
    aligned_first, aligned_second = first, second
    for sigma in (1.2, 0.7, 0.4):
        residuals = _blur_images(aligned_first - aligned_second, sigma)[interior].reshape(len(first), -1, 1)
        mean = _blur_images(aligned_first + aligned_second, sigma) / 2
        vertical, horizontal = (gradient[interior] for gradient in np.gradient(mean, axis=(1, 2)))
        jacobians = np.stack([vertical, vertical * positions[:, None], horizontal, horizontal * positions], axis=1)
        jacobians = jacobians.reshape(len(first), 4, -1)
        hessians = jacobians @ jacobians.swapaxes(1, 2) + 1e-3 * np.eye(4, dtype=np.float32)
        offsets += np.linalg.solve(hessians, jacobians @ residuals)[..., 0]
        offsets = offsets.clip(-THUMBNAIL_SIDE / 8, THUMBNAIL_SIDE / 8)
        aligned_first, aligned_second = _warp_images(first, -offsets / 2), _warp_images(second, offsets / 2)
    return np.vecdot(
        _flatten_to_unit_length(aligned_first[interior]), _flatten_to_unit_length(aligned_second[interior])
    )


def _warp_images(images: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Resample `images` (n, S, S) bilinearly. `offsets` (n, 4) are each axis's shift and stretch, in pixels."""
    grid = np.arange(THUMBNAIL_SIDE, dtype=np.float32)
    sources = (grid + offsets[:, 0::2, None] + offsets[:, 1::2, None] * _POSITIONS).clip(0, THUMBNAIL_SIDE - 1)
    weights = np.maximum(0, 1 - np.abs(sources[..., None] - grid))
    return weights[:, 0] @ images @ weights[:, 1].swapaxes(1, 2)


def _extract_detail(thumbnails: np.ndarray, sigma: float) -> np.ndarray:
    """High-pass filter `thumbnails` at `sigma` and normalize their local contrast, which removes the exposure."""
    values = np.sqrt(thumbnails + np.float32(4))
    detail = values - _blur_images(values, sigma)
    energy = _blur_images(detail * detail, 2.5 * sigma)
    return detail / np.sqrt(energy + (0.5 * energy.mean(axis=(1, 2), keepdims=True) + 1e-4))


def _blur_images(images: np.ndarray, sigma: float) -> np.ndarray:
    """Return `images` (n, S, S) after a Gaussian blur of `sigma` pixels."""
    matrix = _create_blur_matrix(sigma)
    return matrix @ (images.reshape(-1, THUMBNAIL_SIDE) @ matrix.T).reshape(images.shape)


@cache
def _create_blur_matrix(sigma: float) -> np.ndarray:
    """Return the matrix (S, S) that blurs one axis by a Gaussian of `sigma` pixels, with reflection at the borders."""
    grid = np.arange(THUMBNAIL_SIDE)
    reflections = np.stack([grid, -1 - grid, 2 * THUMBNAIL_SIDE - 1 - grid])
    weights = np.exp(-0.5 * ((grid[:, None, None] - reflections) / sigma) ** 2).sum(axis=1)
    weights[weights < 1e-6] = 0  # Denormal products would slow the multiplication down.
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _flatten_to_unit_length(arrays: np.ndarray) -> np.ndarray:
    """Return each of `arrays` (n, ...) as a vector of length 1, or of length 0 if it is zero."""
    vectors = arrays.reshape(len(arrays), -1)
    return vectors / (np.linalg.vector_norm(vectors, axis=1, keepdims=True) + 1e-9)


class _Clusters:
    """Disjoint sets of images, which merge only if their mean distance is well below that of unrelated images."""

    def __init__(self, descriptors: np.ndarray, class_distances: np.ndarray) -> None:
        self.roots = np.arange(len(descriptors))
        self._descriptors = descriptors
        self._class_distances = class_distances
        self._members: dict[int, list[int]] = {}
        self._descriptor_sums: dict[int, np.ndarray] = {}

    def are_apart(self, first: int, second: int) -> bool:
        """Return whether the images `first` and `second` are in different clusters."""
        return bool(self.roots[first] != self.roots[second])

    def merge_if_close(self, first: int, second: int) -> None:
        """Merge the clusters of the images `first` and `second`, if the average linkage allows it."""
        if not self.are_apart(first, second):
            return
        roots = sorted(self.roots[[first, second]].tolist())
        members = [self._members.get(root, [root]) for root in roots]
        sums = [self._descriptor_sums.get(root, self._descriptors[root]) for root in roots]
        mean_distance = 1 - sums[0] @ sums[1] / (len(members[0]) * len(members[1]))
        if mean_distance < 0.8 * min(self._class_distances[first], self._class_distances[second]):
            self.roots[members[1]] = roots[0]
            self._members[roots[0]] = members[0] + members[1]
            self._descriptor_sums[roots[0]] = sums[0] + sums[1]
