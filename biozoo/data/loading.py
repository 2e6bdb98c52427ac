"""From any source to a `Dataset`: measure and group the images, assign them to splits, and prepare them."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from biozoo._util.log import logger
from biozoo.data import images, storage
from biozoo.data.dataset import Dataset, Split, concatenate_splits, create_dataset, move_to_memory_if_small
from biozoo.data.image_files import UnreadableImagesError
from biozoo.data.inventory import Inventory, create_inventory
from biozoo.data.labels import encode_labels, sort_class_names
from biozoo.data.partition import Partition, log_grouping
from biozoo.data.preparation import Preparation
from biozoo.data.preparation_options import PreparationOptions, resolve_preparation
from biozoo.data.raw import Measurements, RawData
from biozoo.data.source_options import SourceOptions
from biozoo.data.sources import get_source_name, open_source
from biozoo.data.split_names import SPLITS
from biozoo.data.splits import pooled
from biozoo.errors import BiozooError, format_names, make_unknown_name_error


def load(
    source: Any = "digits",
    preparation: Preparation | PreparationOptions | None = None,
    source_options: SourceOptions | None = None,
    **keywords: Any,
) -> Dataset:
    """Load labeled images as training, validation and test splits.

    Splits that the source lacks are generated, with each group in one split. Validation and test images that are
    copies of an earlier split's images, or that share their group, are excluded.

    Args:
        source: Any form of data that docs/data.md lists. A `Dataset` can only change its size and channels.
        preparation: How to prepare the images, such as a model's or another data set's `preparation`.
        source_options: Which images, labels and groups to use.
        **keywords: Single options, which override the two values above.

            - `size`: (H, W). By default the images keep their size if they all share one that fits in `max_size`,
              and are otherwise resized to `max_size`.
            - `channels`: 1 or 3. By default the data's.
            - `crop`, `interpolation`: See `Preparation`. By default the whole image is resized bilinearly.
            - `bit_depth`: By default, the bits that the training images use.
            - `background`: "white" or "black". By default, the one on which the training images are visible.
            - `group`, `group_pattern`, `include`, `path_column`, `label_column`: See `SourceOptions`.

    Returns:
        The data set.

    Examples:
        >>> data = load("scans/", size=(128, 128), group_pattern="^(p[0-9]+)_")
        >>> images, labels = data.train.images[:32], data.train.labels[:32]
    """
    options, source_options = merge_options(preparation, source_options, keywords)
    if isinstance(source, Dataset):
        if not len(source.train):
            raise BiozooError(f"{source.name}: has no training split")
        splits = {name: getattr(source, name) for name in SPLITS}
        return _convert_dataset(source, splits, source.cut, options, source_options)
    name, data = get_source_name(source), open_source(source, source_options)
    loader = Loader(name, data, options, source_options)
    _check_trainable(name, data)
    partition = Partition(name, loader.measure_splits(list(data.splits)))
    partition.exclude_leaks()
    missing_splits = tuple(split_name for split_name in SPLITS if not len(partition.rows.get(split_name, ())))
    if emptied_splits := [split_name for split_name in missing_splits if split_name in data.splits]:
        logger.warning(f"{name}: all images of {format_names(emptied_splits)} are excluded; generating new splits")
    if missing_splits:
        partition.generate_splits(missing_splits)
    partition.exclude_repeats("val")
    partition.exclude_repeats("test")
    recorded_preparation, given_splits = loader.prepare_splits(list(data.splits), partition, for_training=True)
    splits = {split_name: loader.select_rows(given_splits, partition.rows[split_name]) for split_name in SPLITS}
    _log_label_conflicts(name, loader.inventory)
    _log_class_problems(name, splits, loader.class_names)
    return loader.create_dataset(splits, recorded_preparation, partition, missing_splits)


def load_test(
    source: Any,
    preparation: Preparation | PreparationOptions | None = None,
    source_options: SourceOptions | None = None,
    *,
    everything: bool = False,
    split: str = "test",
    **keywords: Any,
) -> Dataset:
    """Load only the test split that `load` gives. A source that has a test split needs no other.

    Args:
        source: As in `load`.
        preparation: As in `load`.
        source_options: As in `load`.
        everything: If the source has no test split, use all its images instead of generating one.
        split: "all" uses all images, even if the source has a test split.
        **keywords: As in `load`.

    Returns:
        A data set whose `train` and `val` are empty. Its fingerprint covers the test split alone.

    Examples:
        >>> load_test("digits").test
        Split(1,000 images)
    """
    if split not in ("test", "all"):
        raise make_unknown_name_error("split", split, ("test", "all"))
    options, source_options = merge_options(preparation, source_options, keywords)
    if isinstance(source, Dataset):
        cut = ("test",) if split == "test" and "test" in source.cut else ()
        splits = {"test": pooled(source) if split == "all" else source.test}
        return _convert_dataset(source, splits, cut, options, source_options)
    data = open_source(source, source_options)
    use_all = split == "all" or (everything and "test" not in data.splits)
    return read_test_split(get_source_name(source), data, options, source_options, use_all)


def merge_options(
    preparation: Preparation | PreparationOptions | None, source_options: SourceOptions | None, keywords: dict[str, Any]
) -> tuple[PreparationOptions, SourceOptions]:
    """Return the two option values of `load`, each overridden by its `keywords`. Raise on an unknown keyword."""
    if isinstance(preparation, Preparation):
        preparation = PreparationOptions.from_preparation(preparation)
    known_keywords = [
        field.name for owner in (PreparationOptions, SourceOptions) for field in dataclasses.fields(owner)
    ]
    for keyword in keywords:
        if keyword not in known_keywords:
            raise make_unknown_name_error("keyword", keyword, known_keywords)
    source_options = (source_options or SourceOptions()).override(SourceOptions.pop_from(keywords))
    return dataclasses.replace(preparation or PreparationOptions(), **keywords), source_options


def read_test_split(
    name: str, data: RawData, options: PreparationOptions, source_options: SourceOptions, use_all: bool = False
) -> Dataset:
    """Return `load_test` of the opened source `data`. With `use_all`, the images of all its splits are test images."""
    loader = Loader(name, data, options, source_options)
    generates_split = not use_all and "test" not in data.splits
    if generates_split and "train" not in data.splits:
        raise BiozooError(f"{name}: has no test split, and no training split to generate one from; pass --split all")
    scored_splits = list(data.splits) if use_all else ["train" if generates_split else "test"]
    # The other splits are measured as well, since they affect the groups and the exclusions.
    measured_splits = scored_splits if source_options.group is False else list(data.splits)
    partition = Partition(name, loader.measure_splits(measured_splits))
    if use_all:
        partition.rows = {"test": np.arange(len(loader.inventory.names))}
    elif generates_split:
        partition.generate_splits(("test",))
    else:
        partition.exclude_leaks()
        partition.exclusions = [exclusion for exclusion in partition.exclusions if exclusion.split == "test"]
    partition.exclude_repeats("test")
    if not len(partition.rows["test"]):
        raise BiozooError(
            f"{name}: all {len(partition.exclusions):,} test images are copies of training or validation images, or "
            "share their groups, so none is left to score"
        )
    preparation, given_splits = loader.prepare_splits(scored_splits, partition, for_training=False)
    splits = {"test": loader.select_rows(given_splits, partition.rows["test"])}
    return loader.create_dataset(splits, preparation, partition, ("test",) if generates_split else ())


class Loader:
    """The steps that turn an opened source into prepared splits, in the order in which they are called.

    Attributes:
        class_names: The classes of all splits together, so that one that a split lacks shifts no label.
        inventory: The result of `measure_splits`.
    """

    inventory: Inventory

    def __init__(self, name: str, data: RawData, options: PreparationOptions, source_options: SourceOptions) -> None:
        if not data.splits:
            raise BiozooError(f"{name}: has no labeled images")
        self._name = name
        self._raw_splits = {split_name: data.splits[split_name] for split_name in SPLITS if split_name in data.splits}
        self._options = options
        self._source_options = source_options
        self._measurements: dict[str, Measurements] = {}
        for split_name, split in self._raw_splits.items():
            if not split.get_classes():
                raise BiozooError(f"{name}: the {split_name} split has no images")
        all_classes = (label for split in self._raw_splits.values() for label in split.get_classes())
        self.class_names = data.class_names or sort_class_names(all_classes)

    def measure_splits(self, split_names: Sequence[str]) -> Inventory:
        """Measure and group the images of `split_names`. One error lists the unreadable images of all of them."""
        raw_splits = self._raw_splits.values()
        sizes = (size for split in raw_splits for size in split.iterate_sizes())
        has_color = (split.may_have_color() for split in raw_splits)
        self._estimate = self._options.estimate_preparation(self._name, sizes, has_color)
        problems = []
        for split_name in sorted(split_names, key=SPLITS.index):
            try:
                self._measurements[split_name] = self._raw_splits[split_name].measure_images(self._estimate)
            except UnreadableImagesError as error:
                problems += error.problems
        if problems:
            raise UnreadableImagesError(problems)
        self.inventory = create_inventory(self._name, self._raw_splits, self._measurements, self._source_options)
        return self.inventory

    def prepare_splits(
        self, split_names: Sequence[str], partition: Partition, *, for_training: bool
    ) -> tuple[Preparation, dict[str, Split]]:
        """Return the preparation to record, and all prepared images of the source's splits `split_names`."""
        held_out_rows = np.empty(0, int)
        if "test" not in self._raw_splits and "train" in self._raw_splits:
            held_out_rows = partition.split_training_rows(("test",))["test"]
        stats = {name: split.stats for name, split in self._measurements.items() if name in split_names}
        recorded, applied = resolve_preparation(
            self._name,
            self._raw_splits,
            stats,
            self._options,
            self._estimate,
            held_out_rows=held_out_rows,
            for_training=for_training,
        )
        inventory = self.inventory
        splits = {}
        for split_name in stats:
            prepared = self._raw_splits[split_name].prepare_images(applied)
            rows = inventory.rows_by_split[split_name]
            labels = encode_labels(inventory.labels[rows], self.class_names)
            columns = (inventory.groups[rows], inventory.names[rows], prepared.digests, inventory.contents[rows])
            splits[split_name] = Split(prepared.images, labels, *columns)
        return recorded, splits

    def select_rows(self, given_splits: Mapping[str, Split], rows: np.ndarray) -> Split:
        """Return the images of `given_splits` at the ascending inventory indices `rows`."""
        parts = []
        for split_name, split in given_splits.items():
            is_selected = np.isin(self.inventory.rows_by_split[split_name], rows)
            parts.append(split if is_selected.all() else split.select(np.flatnonzero(is_selected)))
        return concatenate_splits(parts)

    def create_dataset(
        self, splits: Mapping[str, Split], preparation: Preparation, partition: Partition, cut: tuple[str, ...]
    ) -> Dataset:
        """Return the data set of `splits`, of which those in `cut` were generated, and log its exclusions."""
        grouping = partition.summarize_groups()
        log_grouping(self._name, grouping, partition.exclusions)
        return create_dataset(
            move_to_memory_if_small(splits),
            name=self._name,
            class_names=self.class_names,
            preparation=preparation,
            cut=cut,
            numbered=all(split.numbered for split in self._raw_splits.values()),
            given_splits=tuple(split_name for split_name in self._raw_splits if split_name not in cut),
            grouping=grouping,
            exclusions=tuple(partition.exclusions),
            source_options=self._source_options,
        )


def _check_trainable(name: str, data: RawData) -> None:
    """Raise unless the training split has two or more classes, and each other split has one of them."""
    if "train" not in data.splits:
        raise BiozooError(f"{name}: has no training split")
    training_classes = data.splits["train"].get_classes()
    if len(training_classes) < 2:
        raise BiozooError(f"{name}: training needs at least two classes, but the only one is {min(training_classes)!r}")
    for split_name, split in data.splits.items():
        if training_classes.isdisjoint(split.get_classes()):
            raise BiozooError(
                f"{name}: the classes of the {split_name} split ({_format_classes(split.get_classes())}) match none of "
                f"the training split's ({_format_classes(training_classes)})"
            )


def _convert_dataset(
    dataset: Dataset,
    splits: dict[str, Split],
    cut: tuple[str, ...],
    options: PreparationOptions,
    source_options: SourceOptions,
) -> Dataset:
    """Return `dataset` with only `splits`, at the shape that `options` ask for. Its other choices are final."""
    loaded_record = dataset.source_options.to_record()
    changed = [key for key, value in source_options.to_record().items() if loaded_record.get(key) != value]
    if source_options.has_group_array and source_options.group is not dataset.source_options.group:
        changed.append("group")
    source_options.refuse_options(changed, dataset.name, "a Dataset that is already loaded; pass it to data.load")
    current = dataset.preparation
    requested = options.estimate_preparation(dataset.name, [current.shape[:2]], [current.shape[2] == 3])
    if requested.shape == current.shape and len(splits) == len(SPLITS):
        return dataset
    preparation = current.model_copy(update={"shape": requested.shape})
    if requested.shape[:2] != current.shape[:2]:
        # A crop that has already been applied is not applied again.
        crop = min(filter(None, (current.crop, requested.crop)), default=None)
        preparation = preparation.model_copy(update={"crop": crop, "interpolation": requested.interpolation})
        requested = requested.model_copy(update={"crop": crop and crop / (current.crop or 1)})
    if requested.shape != current.shape:
        splits = move_to_memory_if_small({name: _resize_split(split, requested) for name, split in splits.items()})
    return dataset.replace_splits(splits, preparation=preparation, cut=cut)


def _resize_split(split: Split, preparation: Preparation) -> Split:
    """Return `split` with its images resized by `preparation`."""
    chunks = (
        images.crop_and_resize(image, preparation)[None]
        for batch in storage.iterate_batches(split.images)
        for image in batch
    )
    resized = storage.collect_images((len(split), *preparation.shape), chunks)
    return split.replace(images=resized, digests=None, contents=split.contents)


def _log_label_conflicts(name: str, inventory: Inventory) -> None:
    """Log the images that are identical to an image of another class."""
    _, first_rows, content_ids = np.unique(inventory.contents, return_index=True, return_inverse=True)
    first_copies = first_rows[content_ids]
    if len(rows := np.flatnonzero(inventory.labels != inventory.labels[first_copies])):
        first, second = (
            f"{inventory.names[row]} ({inventory.labels[row]})" for row in (first_copies[rows[0]], rows[0])
        )
        logger.info(
            f"{name}: {len(rows):,} image(s) are in two classes: {first} is identical to {second}; `biozoo audit` "
            "lists them"
        )


def _log_class_problems(name: str, splits: dict[str, Split], class_names: tuple[str, ...]) -> None:
    """Log the classes that a split lacks, and class names that differ only in case."""
    labels_by_split = {split_name: set(split.labels.tolist()) for split_name, split in splits.items()}
    for split_name, labels in labels_by_split.items():
        if absent := set().union(*labels_by_split.values()) - labels:
            absent_names = _format_classes(class_names[label] for label in absent)
            logger.info(f"{name}: the {split_name} split has no image of {absent_names}")
    # Cat beside cat is usually a typo. They are not merged, since A beside a in a set of letters is not.
    counts = Counter(class_name.casefold() for class_name in class_names)
    if similar_names := [class_name for class_name in class_names if counts[class_name.casefold()] > 1]:
        logger.info(f"{name}: {_format_classes(similar_names)} differ only in case, and count as separate classes")


def _format_classes(class_names: Iterable[str]) -> str:
    """Return the first few of the sorted `class_names`, for a message."""
    return format_names(sort_class_names(class_names))
