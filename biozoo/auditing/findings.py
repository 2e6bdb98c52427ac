"""The checks of an audit. Each returns findings that refer to images by their index in the inventory."""

from typing import NamedTuple

import numpy as np

from biozoo.data import Images, storage
from biozoo.data.inventory import Inventory
from biozoo.data.neighbors import find_nearest_neighbors

FINDING_KINDS = ("duplicate", "near_duplicate", "label_conflict", "suspect_label", "blank", "outlier")
# In 8-bit levels. Sensor noise and JPEG artifacts on a uniform surface stay below it.
MAX_BLANK_DEVIATION = 2.0
# Cross-validated class scores are regressions on one-hot labels, so that they lie between about 0 and 1.
MIN_SUSPECT_MARGIN = 0.2
MIN_OUTLIER_Z_SCORE = 3.0
_FOLD_COUNT = 10
_MAX_TRAINING_IMAGES = 4000
_MIN_CLASS_EXAMPLES = 3
_MIN_IMAGES_FOR_OUTLIERS = 20
_OUTLIER_NEIGHBOR_COUNT = 5
_BATCH_SIZE = 2048


class Finding(NamedTuple):
    """A problem of the image at `row`. `kind` is one of FINDING_KINDS, and a higher `score` is stronger evidence."""

    kind: str
    row: int
    score: float
    related_row: int | None = None


def find_copies(inventory: Inventory) -> list[Finding]:
    """Return the duplicates and near duplicates, each related to an earlier image, and their label conflicts."""
    _, first_rows, content_ids = np.unique(inventory.contents, return_index=True, return_inverse=True)
    findings = [
        Finding("duplicate", row, 1.0, first_row)
        for row, first_row in enumerate(first_rows[content_ids].tolist())
        if first_row != row
    ]
    # A cluster of n images has up to n² pairs. Each image's best pair is enough to list them all.
    listed_rows: set[int] = set()
    for index in np.argsort(-inventory.correlations, kind="stable"):
        earlier_row, later_row = sorted(inventory.matches[index].tolist())
        if not listed_rows.issuperset((earlier_row, later_row)):
            findings.append(Finding("near_duplicate", later_row, float(inventory.correlations[index]), earlier_row))
            listed_rows.update((earlier_row, later_row))
    cluster_first_rows = np.unique(inventory.clusters, return_index=True)[1][inventory.clusters]
    for row in sorted(set(first_rows.tolist()) - listed_rows):
        if cluster_first_rows[row] != row:  # Only its Roboflow name makes it a copy.
            findings.append(Finding("near_duplicate", row, 1.0, int(cluster_first_rows[row])))
    conflicts = [item for item in findings if inventory.labels[item.row] != inventory.labels[item.related_row]]
    return findings + [item._replace(kind="label_conflict") for item in conflicts]


def find_blank_images(images: Images) -> list[Finding]:
    """Return the images of one color. The score falls from 1 to 0 as the deviation rises to MAX_BLANK_DEVIATION."""
    deviations = np.concatenate(
        [
            np.ascontiguousarray(batch.transpose(0, 3, 1, 2)).std(axis=(2, 3), dtype=np.float32).max(axis=1)
            for batch in storage.iterate_batches(images)
        ]
    )
    rows = np.flatnonzero(deviations < MAX_BLANK_DEVIATION).tolist()
    return [Finding("blank", row, float(1 - deviations[row] / MAX_BLANK_DEVIATION)) for row in rows]


def cross_validate_scores(features: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each image's class scores (N, K) from a kernel ridge regression that was not fitted on its group.

    The scores are NaN where that regression had too few examples of the image's class.
    """
    from sklearn.kernel_ridge import KernelRidge

    features = _normalize_rows(features - features.mean(axis=0))
    class_count = labels.max() + 1
    scores = np.full((len(labels), class_count), np.nan, np.float32)
    rng = np.random.default_rng(0)
    folds = rng.permutation(groups.max() + 1)[groups] % _FOLD_COUNT
    for fold in np.unique(folds):
        training_rows = rng.permutation(np.flatnonzero(folds != fold))[:_MAX_TRAINING_IMAGES]
        class_sizes = np.bincount(labels[training_rows], minlength=class_count)
        scored_rows = np.flatnonzero((folds == fold) & (class_sizes[labels] >= _MIN_CLASS_EXAMPLES))
        if len(scored_rows):
            targets = np.eye(class_count, dtype=np.float32)[labels[training_rows]]
            regression = KernelRidge(alpha=0.3, kernel="rbf", gamma=1).fit(features[training_rows], targets)
            for rows in np.array_split(scored_rows, len(scored_rows) // _BATCH_SIZE + 1):
                scores[rows] = regression.predict(features[rows])
    return scores


def find_suspect_labels(scores: np.ndarray, features: np.ndarray, labels: np.ndarray) -> list[Finding]:
    """Return the images for which another class's score exceeds their own class's by MIN_SUSPECT_MARGIN.

    Each is related to the most similar image of that other class.
    """
    margins = scores.max(axis=1) - scores[np.arange(len(labels)), labels]
    suspect_rows = np.flatnonzero(margins > MIN_SUSPECT_MARGIN)
    predicted = scores[suspect_rows].argmax(axis=1)
    features = _normalize_rows(features)
    findings = []
    for label in np.unique(predicted):
        candidates = np.flatnonzero(labels == label)
        candidate_features = features[candidates]
        for row in suspect_rows[predicted == label].tolist():
            related_row = int(candidates[(candidate_features @ features[row]).argmax()])
            findings.append(Finding("suspect_label", row, float(margins[row]), related_row))
    return findings


def find_outliers(features: np.ndarray, clusters: np.ndarray) -> list[Finding]:
    """Return the images that are unusually far from their nearest neighbors, scored by a robust z-score.

    Each cluster of copies counts once, so that an outlier is not hidden by its own copies.
    """
    _, first_rows, cluster_ids = np.unique(clusters, return_index=True, return_inverse=True)
    if len(first_rows) < _MIN_IMAGES_FOR_OUTLIERS:
        return []
    order = np.random.default_rng(0).permutation(len(first_rows))
    _, neighbor_distances = find_nearest_neighbors(
        _normalize_rows(features[first_rows[order]]), _OUTLIER_NEIGHBOR_COUNT
    )
    distances = neighbor_distances.clip(max=2).mean(axis=1)[np.argsort(order)]
    deviations = distances - np.median(distances)
    z_scores = deviations / max(1.4826 * np.median(np.abs(deviations)), 1e-6)  # The factor makes it a normal's sigma.
    rows = np.flatnonzero(z_scores[cluster_ids] > MIN_OUTLIER_Z_SCORE).tolist()
    return [Finding("outlier", row, float(z_scores[cluster_ids[row]])) for row in rows]


def _normalize_rows(matrix: np.ndarray) -> np.ndarray:
    """Return `matrix` with each nonzero row scaled to unit length."""
    return matrix / (np.linalg.vector_norm(matrix, axis=1, keepdims=True) + np.float32(1e-9))
