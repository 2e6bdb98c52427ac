"""The names, labels and groups of all of a source's images, before any are split off or excluded."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

import numpy as np

from biozoo._util import disk_cache
from biozoo._util.log import logger
from biozoo.data.cached_split import CACHE_FORMAT
from biozoo.data.image_stats import THUMBNAIL_SIDE
from biozoo.data.near_duplicates import NearDuplicates, find_near_duplicates
from biozoo.data.raw import Measurements, RawSplit
from biozoo.data.source_options import SourceOptions
from biozoo.errors import BiozooError

# Roboflow exports the augmented copies of NAME.jpg as NAME_jpg.rf.HASH.jpg.
_ROBOFLOW_NAME = re.compile(r"([^/]+)\.rf\.[0-9A-Za-z]+\.\w+$")
# Copies merge given groups only up to this fraction of the images, so that a few stock images cannot chain them all.
_MAX_MERGED_FRACTION = 0.1
_MIN_CACHED_COUNT = 10_000


class ThumbnailReader:
    """Reads thumbnails by their index in the concatenation of several splits' `measurements`."""

    def __init__(self, measurements: Mapping[str, Measurements]) -> None:
        self._thumbnails = [split.thumbnails for split in measurements.values()]
        self._starts = np.cumsum([0, *(len(split.labels) for split in measurements.values())])

    def __call__(self, indices: np.ndarray) -> np.ndarray:
        """Return the uint8 thumbnails (n, S, S) at `indices`."""
        thumbnails = np.empty((len(indices), THUMBNAIL_SIDE, THUMBNAIL_SIDE), np.uint8)
        split_indices = np.searchsorted(self._starts, indices, side="right") - 1
        for split_index in np.unique(split_indices):
            mask = split_indices == split_index
            thumbnails[mask] = self._thumbnails[split_index][indices[mask] - self._starts[split_index]][..., 0]
        return thumbnails


@dataclass(frozen=True, eq=False)
class Inventory:
    """The images of a source's splits, concatenated in the order train, val, test. Arrays have shape (N,).

    Attributes:
        rows_by_split: The indices of each split's images.
        names: See `Split.names`.
        labels: The class names.
        contents: See `Split.contents`.
        ranks: The random sort keys for splitting.
        clusters: Identical images, near duplicates and Roboflow's copies share a value.
        groups: See `Split.groups`.
        matches: The verified pairs of near duplicates, (M, 2). They may span clusters.
        correlations: The similarity of each of those pairs, (M,).
        kind: See `Grouping.kind`.
    """

    rows_by_split: dict[str, np.ndarray]
    names: np.ndarray
    labels: np.ndarray
    contents: np.ndarray
    ranks: np.ndarray
    clusters: np.ndarray
    groups: np.ndarray
    matches: np.ndarray
    correlations: np.ndarray
    kind: Literal["given", "inferred", "none"]
    read_thumbnails: ThumbnailReader

    def count_near_duplicates(self) -> int:
        """Return the number of images whose cluster holds an image that is not identical to them."""
        distinct_rows = np.unique(self.contents, return_index=True)[1]
        distinct_counts = np.bincount(self.clusters[distinct_rows], minlength=self.clusters.max() + 1)
        return int((distinct_counts[self.clusters] > 1).sum())


def create_inventory(
    source_name: str,
    raw_splits: Mapping[str, RawSplit],
    measurements: Mapping[str, Measurements],
    options: SourceOptions,
) -> Inventory:
    """Name and group the images of the splits in `measurements`."""
    splits = {split_name: raw_splits[split_name] for split_name in measurements}
    sizes = [len(split.labels) for split in measurements.values()]
    rows_by_split = dict(zip(measurements, np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), strict=True))
    names = np.concatenate(
        [
            _get_names(split, size, f"{split_name}/" if len(raw_splits) > 1 else "")
            for (split_name, split), size in zip(splits.items(), sizes, strict=True)
        ]
    )
    labels = np.concatenate([split.labels for split in measurements.values()])
    contents = np.concatenate([split.stats.content for split in measurements.values()])
    ranks = np.concatenate([split.stats.rank for split in measurements.values()])
    read_thumbnails = ThumbnailReader(measurements)
    _, distinct_rows, content_ids = np.unique(contents, return_index=True, return_inverse=True)
    if options.group is False:
        no_matches = np.empty((0, 2), int)
        fields = (names, labels, contents, ranks, content_ids, content_ids, no_matches, np.empty(0))
        return Inventory(rows_by_split, *fields, "none", read_thumbnails)

    # The order of the hashes is random, and does not depend on the order of the source.
    near_duplicates = _find_cached(read_thumbnails, distinct_rows, contents[distinct_rows], labels[distinct_rows])
    clusters = _merge_groups(near_duplicates.clusters[content_ids], _identify_roboflow_copies(names, labels))
    matches = distinct_rows[near_duplicates.pairs]
    groups = clusters
    given_groups = _get_given_groups(source_name, splits, names, options)
    if given_groups is not None:
        groups = _merge_given_groups(source_name, given_groups, clusters, read_thumbnails)
    fields = (names, labels, contents, ranks, clusters, groups, matches, near_duplicates.correlations)
    return Inventory(rows_by_split, *fields, "inferred" if given_groups is None else "given", read_thumbnails)


def _get_names(split: RawSplit, image_count: int, prefix: str) -> np.ndarray:
    """Return the file names of `split`, or else each index after `prefix`."""
    if split.file_names is not None:
        return split.file_names
    return np.strings.add(prefix, np.arange(image_count).astype(f"U{len(str(image_count))}"))


def _find_cached(
    read_thumbnails: ThumbnailReader, rows: np.ndarray, contents: np.ndarray, labels: np.ndarray
) -> NearDuplicates:
    """Return the near duplicates among the distinct images at `rows`. For a large data set the result is cached."""
    label_ids = np.unique(labels, return_inverse=True)[1]
    key = disk_cache.compute_key(CACHE_FORMAT, contents, label_ids) if len(rows) >= _MIN_CACHED_COUNT else None
    if key and (arrays := disk_cache.read_entry(key)):
        return NearDuplicates(*arrays)
    near_duplicates = find_near_duplicates(lambda indices: read_thumbnails(rows[indices]), label_ids)
    if key:
        disk_cache.write_entry(key, near_duplicates)
    return near_duplicates


def _identify_roboflow_copies(names: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return integers (N,) that are equal for Roboflow's copies of one image, and distinct otherwise."""
    keys = np.arange(len(names))
    first_rows: dict[tuple[str, str], int] = {}
    for row in np.flatnonzero(np.strings.find(names, ".rf.") > 0).tolist():
        if match := _ROBOFLOW_NAME.search(names[row]):
            keys[row] = first_rows.setdefault((labels[row], match[1]), row)
    return keys


def _get_given_groups(
    source_name: str, splits: Mapping[str, RawSplit], names: np.ndarray, options: SourceOptions
) -> np.ndarray | None:
    """Return the groups (N,) that the source or `options.group_pattern` gives, as integers; or None."""
    if options.group_pattern:
        group_names = _match_group_pattern(source_name, options.group_pattern, names.tolist())
    else:
        columns = [split.groups for split in splits.values() if split.groups is not None]
        if not columns:
            return None
        group_names = np.concatenate(columns)
        if len(group_names) < len(names):
            raise BiozooError(f"{source_name}: only some splits have groups; give them for all, or pass --no-groups")
    distinct_names, groups = np.unique(group_names, return_inverse=True)
    if len(distinct_names) == len(groups) > 1:
        logger.warning(f"{source_name}: each given group holds one image; check --group or --group-pattern")
    return groups


def _match_group_pattern(source_name: str, pattern: str, names: list[str]) -> np.ndarray:
    """Return the text (N,) that `pattern` captures from each file name, or else from each of the paths `names`."""
    regex = re.compile(pattern)
    matches = [regex.search(PurePosixPath(name).name) for name in names]
    if "/" in pattern or not all(matches):
        path_matches = [regex.search(name) for name in names]
        if not all(path_matches):
            closest = max(path_matches, matches, key=lambda candidates: sum(map(bool, candidates)))
            unmatched = [name for name, match in zip(names, closest, strict=True) if not match] or names
            raise BiozooError(
                f"{source_name}: --group-pattern '{pattern}' does not match {len(unmatched):,} of {len(names):,} "
                f"files, such as {unmatched[0]}"
            )
        matches = path_matches
    return np.array(["\n".join(filter(None, match.groups())) or match[0] for match in matches if match], str)


def _merge_given_groups(
    source_name: str, groups: np.ndarray, clusters: np.ndarray, read_thumbnails: ThumbnailReader
) -> np.ndarray:
    """Merge the `groups` that hold images of one cluster. Constant images, such as empty slices, link no groups."""
    keys = clusters.copy()
    repeated_rows = np.flatnonzero(np.bincount(clusters)[clusters] > 1)
    for rows in np.array_split(repeated_rows, len(repeated_rows) // 1024 + 1):
        constant_rows = rows[np.ptp(read_thumbnails(rows), axis=(1, 2)) == 0]
        keys[constant_rows] = -1 - constant_rows
    merged = _merge_groups(groups, keys, max(_MAX_MERGED_FRACTION * len(groups), 2.0 * int(np.bincount(groups).max())))
    if merged.max() < groups.max():
        logger.info(
            f"{source_name}: merged the {groups.max() + 1:,} given groups into {merged.max() + 1:,}, since some hold "
            "duplicates or near duplicates of each other's images"
        )
    return merged


def _merge_groups(groups: np.ndarray, keys: np.ndarray, max_size: float = np.inf) -> np.ndarray:
    """Merge the `groups` (N,) whose images share a value of `keys` (N,), up to `max_size` images, by union-find.

    Returns:
        Consecutive integers (N,) from 0.
    """
    parents = np.arange(groups.max() + 1)
    sizes = np.bincount(groups)

    def find_root(group: int) -> int:
        """Return the representative of `group`, and halve its path."""
        while parents[group] != group:
            parents[group] = parents[parents[group]]
            group = parents[group]
        return group

    order = np.lexsort((groups, keys))
    is_link = (np.diff(keys[order]) == 0) & (np.diff(groups[order]) != 0)
    links = np.column_stack([groups[order][:-1], groups[order][1:]])[is_link]
    for link in links.tolist():
        first, second = sorted(map(find_root, link))
        if first != second and sizes[first] + sizes[second] <= max_size:
            parents[second] = first
            sizes[first] += sizes[second]
    for group in np.unique(links).tolist():
        parents[group] = find_root(group)
    return np.unique(parents[groups], return_inverse=True)[1]
