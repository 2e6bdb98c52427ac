"""Generating splits and cross-validation folds that are stratified, keep groups whole, and never vary."""

import heapq
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from biozoo._util.log import logger
from biozoo.data.dataset import Dataset, Split, concatenate_splits
from biozoo.errors import BiozooError, validate_integer

TEST_FRACTION = 0.2
VAL_FRACTION = 0.1
# This applies beside a given test split. With the limit, it gives MNIST's customary 50,000 + 10,000.
VAL_FRACTION_BESIDE_TEST = 1 / 6
MAX_VAL_SIZE = 10_000
MAX_FOLDS = 100


class _Stratum(NamedTuple):
    """The groups (n,) of one class in rank order, and the number of distinct images in each (n,)."""

    groups: np.ndarray
    sizes: np.ndarray


def split_rows(
    labels: np.ndarray, groups: np.ndarray, contents: np.ndarray, ranks: np.ndarray, split_names: Collection[str]
) -> dict[str, np.ndarray]:
    """Divide N images among "train" and `split_names`, and return each split's rows in ascending order.

    Each class gives up its groups of lowest rank, to the test split first. It keeps at least one for training, so a
    split can be empty. Identical images count once.

    Args:
        labels: Each image's class (N,).
        groups: Each image's group (N,).
        contents: Each image's content hash (N,).
        ranks: Each image's random sort key (N,).
        split_names: "val", "test" or both.
    """
    strata = [_move_large_groups_last(stratum) for stratum in _stratify_groups(labels, groups, contents, ranks)]
    class_sizes = np.array([stratum.sizes.sum() for stratum in strata])
    rows = {}
    for split_name, split_size in _compute_split_sizes(int(class_sizes.sum()), split_names).items():
        chosen_groups = []
        for index, quota in enumerate(_apportion_quotas(split_size, class_sizes)):
            class_groups, sizes = strata[index]
            count = min(np.abs(np.cumsum(sizes) - quota).argmin() + 1, len(class_groups) - 1)
            chosen_groups.append(class_groups[:count])
            strata[index] = _Stratum(class_groups[count:], sizes[count:])
        rows[split_name] = np.flatnonzero(np.isin(groups, np.concatenate(chosen_groups)))
    return {"train": np.flatnonzero(np.isin(groups, np.concatenate([stratum.groups for stratum in strata]))), **rows}


def find_first_copies(contents: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return for each image (N,) the first row that has the same content and label, which may be its own."""
    content_ids, label_ids = (np.unique(column, return_inverse=True)[1] for column in (contents, labels))
    _, first_rows, ids = np.unique(label_ids * len(contents) + content_ids, return_index=True, return_inverse=True)
    return first_rows[ids]


def pooled(dataset: Dataset) -> Split:
    """Concatenate a data set's training, validation and test splits.

    Args:
        dataset: The result of `load`.

    Returns:
        The images in that order. Unless it was loaded with `group=False`, a repeated image is included once.

    Examples:
        >>> pooled(load("digits"))
        Split(5,000 images)
    """
    return _pool_splits(dataset, copy_count=1)


def _pool_splits(dataset: Dataset, copy_count: int) -> Split:
    """Return `pooled(dataset)`, which is on disk unless `copy_count` copies of it fit in memory."""
    pool = concatenate_splits([dataset.train, dataset.val, dataset.test], copy_count)
    if dataset.grouping.kind == "none":
        return pool
    distinct_rows = np.unique(find_first_copies(pool.contents, pool.labels))
    return pool if len(distinct_rows) == len(pool) else pool.select(distinct_rows)


def folds(dataset: Dataset, k: int) -> list[tuple[Dataset, np.ndarray]]:
    """Divide a data set for stratified cross-validation. A group stays in one split of each fold.

    Args:
        dataset: The result of `load`. Its splits are pooled.
        k: The number of folds, from 2 to 100.

    Returns:
        For each fold, a data set with its own validation split, and the rows of `pooled(dataset)` that are its test
        split. Each row is tested once.

    Examples:
        >>> [len(fold.test) for fold, rows in folds(load("digits"), 5)]
        [1000, 1000, 1000, 1000, 1000]
    """
    k = validate_integer("folds", k, 2, MAX_FOLDS)
    if len(dataset.given_splits) > 1:
        logger.warning(
            f"{dataset.name}: --folds pools its own splits ({', '.join(dataset.given_splits)}). If those keep subjects "
            "apart, identify the subjects with --group or --group-pattern, or omit --folds"
        )
    pool = _pool_splits(dataset, copy_count=k)
    strata = _stratify_groups(pool.labels, pool.groups, pool.contents, pool.contents)
    results = []
    for test_groups in _distribute_groups(strata, k):
        is_test = np.isin(pool.groups, test_groups)
        # An image can be in several given groups. It must not be trained on in a fold that tests it.
        other_rows = np.flatnonzero(~np.isin(pool.contents, pool.contents[is_test]))
        rows = {"test": np.flatnonzero(is_test)}
        if len(other_rows):
            labels, groups, contents = (column[other_rows] for column in (pool.labels, pool.groups, pool.contents))
            rows |= {
                name: other_rows[inner_rows]
                for name, inner_rows in split_rows(labels, groups, contents, contents, ("val",)).items()
            }
        if not len(other_rows) or not all(map(len, rows.values())):
            unit = "groups" if dataset.grouping.kind == "given" else "distinct images"
            raise BiozooError(f"{dataset.name}: {len(np.unique(pool.groups)):,} {unit} are too few for {k} folds")
        splits = {name: pool.select(fold_rows) for name, fold_rows in rows.items()}
        results.append((dataset.replace_splits(splits, cut=("val", "test")), rows["test"]))
    return results


def _stratify_groups(labels: np.ndarray, groups: np.ndarray, contents: np.ndarray, ranks: np.ndarray) -> list[_Stratum]:
    """Return the groups of each class, ordered by their lowest rank.

    A group of several classes belongs to the rarest, so that rare classes reach every split. An image that is stored
    under two labels counts under that of its first copy.
    """
    classes, class_ids, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    distinct_groups, group_ids = np.unique(groups, return_inverse=True)
    content_ids = np.unique(contents, return_inverse=True)[1]
    rows = np.lexsort((labels, ranks))
    rows = rows[np.sort(np.unique((group_ids * len(labels) + content_ids)[rows], return_index=True)[1])]
    sizes = np.bincount(group_ids[rows])
    by_rarity = rows[np.argsort(class_sizes[class_ids[rows]], kind="stable")]
    group_classes = class_ids[by_rarity[np.unique(group_ids[by_rarity], return_index=True)[1]]]
    ranked = np.argsort(np.unique(group_ids[rows], return_index=True)[1])
    members = (ranked[group_classes[ranked] == class_id] for class_id in range(len(classes)))
    return [_Stratum(distinct_groups[ids], sizes[ids]) for ids in members if len(ids)]


def _move_large_groups_last(stratum: _Stratum) -> _Stratum:
    """Move the groups that would overfill a test split to the end, where they are used for training."""
    order = np.argsort(stratum.sizes > 2 * TEST_FRACTION * stratum.sizes.sum(), kind="stable")
    return _Stratum(stratum.groups[order], stratum.sizes[order])


def _distribute_groups(strata: list[_Stratum], fold_count: int) -> list[list[int]]:
    """Return each fold's groups. The largest go first, each to the fold with the fewest images of its class."""
    groups_by_fold: list[list[int]] = [[] for _ in range(fold_count)]
    fold_sizes = [0] * fold_count
    for stratum in strata:
        heap = sorted((0, fold_size, fold) for fold, fold_size in enumerate(fold_sizes))
        order = np.argsort(-stratum.sizes, kind="stable")
        for group, size in zip(stratum.groups[order].tolist(), stratum.sizes[order].tolist(), strict=True):
            class_size, _, fold = heap[0]
            groups_by_fold[fold].append(group)
            fold_sizes[fold] += size
            heapq.heapreplace(heap, (class_size + size, fold_sizes[fold], fold))
    return groups_by_fold


def _compute_split_sizes(image_count: int, split_names: Collection[str]) -> dict[str, int]:
    """Return the target size of each of `split_names`, test first."""
    val_fraction = VAL_FRACTION if "test" in split_names else VAL_FRACTION_BESIDE_TEST
    sizes = {"test": round(image_count * TEST_FRACTION), "val": min(round(image_count * val_fraction), MAX_VAL_SIZE)}
    return {split_name: size for split_name, size in sizes.items() if split_name in split_names}


def _apportion_quotas(total: int, weights: np.ndarray) -> np.ndarray:
    """Divide `total` into integers in proportion to `weights`, by the largest remainder method."""
    quotas, remainders = np.divmod(total * weights, weights.sum())
    quotas[np.argsort(-remainders, kind="stable")[: total - quotas.sum()]] += 1
    return quotas
