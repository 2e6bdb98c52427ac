"""Assigning an inventory's images to splits, and excluding those that would leak from one split into another."""

from collections import Counter, defaultdict
from collections.abc import Collection

import numpy as np

from biozoo._util.log import logger
from biozoo.data.grouping import Exclusion, ExclusionReason, Grouping
from biozoo.data.inventory import Inventory
from biozoo.data.labels import sort_class_names
from biozoo.data.splits import find_first_copies, split_rows
from biozoo.errors import BiozooError, format_names

_RELATIONS: dict[ExclusionReason, str] = {
    "duplicate": "identical to an image of an earlier split",
    "near_duplicate": "near duplicates of an image of an earlier split",
    "same_group": "in the group of an image of an earlier split",
    "repeated": "repeated within the split",
}


class Partition:
    """The rows of `inventory` in each split. The methods do nothing but generate splits if it has no groups.

    Attributes:
        rows: Each split's indices into the inventory. At first these are the source's own splits.
        exclusions: The images that have been removed from `rows`.
    """

    def __init__(self, source_name: str, inventory: Inventory) -> None:
        self.rows = dict(inventory.rows_by_split)
        self.exclusions: list[Exclusion] = []
        self._source_name = source_name
        self._inventory = inventory

    def exclude_leaks(self) -> None:
        """Remove from the source's validation and test splits each image that is related to one of an earlier split."""
        inventory = self._inventory
        earlier_rows = np.empty(0, int)
        for split_name, rows in inventory.rows_by_split.items():
            if len(earlier_rows) and inventory.kind != "none":
                self._exclude_equal_keys(split_name, earlier_rows, inventory.contents, "duplicate")
                self._exclude_matches(split_name, earlier_rows)
                self._exclude_equal_keys(split_name, earlier_rows, inventory.clusters, "near_duplicate")
                self._exclude_equal_keys(split_name, earlier_rows, inventory.groups, "same_group")
            earlier_rows = np.concatenate([earlier_rows, rows])

    def generate_splits(self, split_names: Collection[str]) -> None:
        """Move some groups from the training split to each of `split_names`. Raise if there are too few."""
        training_rows = self.rows["train"]
        self.rows |= {name: training_rows[rows] for name, rows in self.split_training_rows(split_names).items()}
        for split_name in split_names:
            if not len(self.rows[split_name]):
                raise self._make_too_few_groups_error(split_name, training_rows, len(split_names) + 1)
        if self._inventory.kind == "given":  # Given groups that were not merged can hold the same image.
            for split_name in split_names:
                self._exclude_equal_keys(split_name, self.rows["train"], self._inventory.contents, "duplicate")

    def split_training_rows(self, split_names: Collection[str]) -> dict[str, np.ndarray]:
        """Return the rows of the source's training split that `generate_splits` would assign to each split."""
        inventory = self._inventory
        rows = inventory.rows_by_split["train"]
        return split_rows(
            inventory.labels[rows], inventory.groups[rows], inventory.contents[rows], inventory.ranks[rows], split_names
        )

    def exclude_repeats(self, split_name: str) -> None:
        """Keep only the first copy of each image that `split_name` holds several times under one label."""
        rows = self.rows[split_name]
        if self._inventory.kind != "none":
            first_copies = rows[find_first_copies(self._inventory.contents[rows], self._inventory.labels[rows])]
            self._exclude_rows(split_name, np.where(first_copies == rows, -1, first_copies), "repeated")

    def _exclude_equal_keys(
        self, split_name: str, other_rows: np.ndarray, keys: np.ndarray, reason: ExclusionReason
    ) -> None:
        """Exclude the images of `split_name` whose value of `keys` (N,) occurs among `other_rows`."""
        self._exclude_rows(split_name, _look_up_keys(keys[self.rows[split_name]], keys[other_rows], other_rows), reason)

    def _exclude_matches(self, split_name: str, other_rows: np.ndarray) -> None:
        """Exclude the images of `split_name` that were verified as near duplicates of an image among `other_rows`."""
        contents = self._inventory.contents
        pairs = np.vstack([self._inventory.matches, self._inventory.matches[:, ::-1]])
        partners = _look_up_keys(contents[pairs[:, 1]], contents[other_rows], other_rows)
        matched_contents = contents[pairs[partners >= 0, 0]]
        related_rows = _look_up_keys(contents[self.rows[split_name]], matched_contents, partners[partners >= 0])
        self._exclude_rows(split_name, related_rows, "near_duplicate")

    def _exclude_rows(self, split_name: str, related_rows: np.ndarray, reason: ExclusionReason) -> None:
        """Exclude each image of `split_name` for which `related_rows` holds a row, and not -1."""
        names, labels = self._inventory.names, self._inventory.labels
        rows = self.rows[split_name]
        is_excluded = related_rows >= 0
        for row, related_row in zip(rows[is_excluded], related_rows[is_excluded], strict=True):
            self.exclusions.append(
                Exclusion(split_name, str(names[row]), str(labels[row]), reason, str(names[related_row]))
            )
        self.rows[split_name] = rows[~is_excluded]

    def _make_too_few_groups_error(self, split_name: str, rows: np.ndarray, required_count: int) -> BiozooError:
        """Return the error for training `rows` in which no class has `required_count` groups."""
        inventory = self._inventory
        group_count = len(np.unique(inventory.groups[rows]))
        unit, advice = "distinct images", ""
        if inventory.kind == "given":
            unit, advice = "groups", "; choose finer groups with --group, or pass --no-groups"
        elif group_count < len(np.unique(inventory.contents[rows])):
            advice = ", counting near duplicates once; --no-groups counts each"
        return BiozooError(
            f"{self._source_name}: too few {unit} for a {split_name} split; a class needs {required_count}, and there "
            f"are {group_count} in {len(np.unique(inventory.labels[rows]))} classes{advice}"
        )

    def summarize_groups(self) -> Grouping:
        """Return the summary of the groups and exclusions."""
        inventory = self._inventory
        counts: dict[str, Counter[ExclusionReason]] = defaultdict(Counter)
        for exclusion in self.exclusions:
            counts[exclusion.split][exclusion.reason] += 1
        excluded_classes = {exclusion.label for exclusion in self.exclusions if exclusion.split == "test"}
        return Grouping(
            kind=inventory.kind,
            image_count=len(inventory.groups),
            group_count=len(np.unique(inventory.groups)),
            near_duplicate_count=inventory.count_near_duplicates(),
            excluded_counts={split_name: dict(split_counts) for split_name, split_counts in counts.items()},
            emptied_classes=sort_class_names(excluded_classes - set(inventory.labels[self.rows["test"]].tolist())),
        )


def _look_up_keys(queries: np.ndarray, keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return for each of `queries` the integer in `values` at its first occurrence in `keys`, or -1 if it has none."""
    if not len(keys):
        return np.full(len(queries), -1)
    sorted_keys, first_indices = np.unique(keys, return_index=True)
    positions = np.searchsorted(sorted_keys, queries).clip(max=len(sorted_keys) - 1)
    return np.where(sorted_keys[positions] == queries, values[first_indices[positions]], -1)


def log_grouping(source_name: str, grouping: Grouping, exclusions: Collection[Exclusion]) -> None:
    """Log the classes that lost all test images, the excluded images, and a high number of near duplicates."""
    if grouping.emptied_classes:
        logger.warning(
            f"{source_name}: all test images of {format_names(grouping.emptied_classes)} were excluded, so no score "
            "covers them"
        )
    for split_name, counts in grouping.excluded_counts.items():
        for reason, count in counts.items():
            example = next(item for item in exclusions if (item.split, item.reason) == (split_name, reason))
            logger.info(
                f"{source_name}: excluded {count:,} {split_name} image(s) that are {_RELATIONS[reason]}, such as "
                f"{example.name} (see {example.related_name})"
            )
    if grouping.needs_groups:
        logger.warning(
            f"{source_name}: {grouping.near_duplicate_count:,} of {grouping.image_count:,} images have near "
            "duplicates, and are grouped with them. Other views of one subject are not detected, and inflate the "
            "scores: identify the subjects with --group or --group-pattern"
        )
