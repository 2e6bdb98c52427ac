"""The selection of the images that a model is scored on, which exclude those that it may have been trained on."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from biozoo import corruptions as registry
from biozoo._util.log import logger
from biozoo.data import Dataset, Grouping, Preparation, Release, SourceOptions, Split, load, load_test
from biozoo.data.source_options import TABLE_SUFFIXES
from biozoo.data.sources import find_existing_path, open_source
from biozoo.errors import BiozooError, format_names, make_unknown_name_error
from biozoo.evaluation.condition import CLEAN, MNIST_C, Condition, Corruptions, Kind, is_default, resolve_corruptions
from biozoo.runs.provenance import Provenance, find_matching_indices
from biozoo.zoo.metadata import ModelMetadata
from biozoo.zoo.spec import ModelSpec

SPLIT_CHOICES = ("test", "all")
BUNDLED_DATA = "digits"
MAX_SHIFT_NAME_LENGTH = 40
_GROUP_OPTIONS = ("group", "group_pattern")


@dataclass(frozen=True)
class TestSet:
    """The images and conditions on which `evaluate` scores a model."""

    name: str
    class_names: tuple[str, ...]
    numbered: bool  # as in `Dataset`
    split: Split  # the clean images, or for a release without any those of its first condition
    conditions: list[Condition]
    released_splits: dict[Condition, Split] = field(default_factory=dict)
    grouping: Grouping = field(default_factory=Grouping)
    seen_count: int = 0  # of the images that were excluded because the model was trained on them
    untested_classes: Sequence[str] = ()
    preparation: Preparation | None = None


def get_training_data(metadata: ModelMetadata) -> str:
    """Return the name or path of the data that a run was last trained on. Raises BiozooError if none is recorded."""
    provenance = metadata.provenance
    if provenance.data_path or provenance.last_dataset == BUNDLED_DATA:
        return provenance.data_path or BUNDLED_DATA
    raise BiozooError("the model does not record where its data is; pass the images to score as --data (data)")


def is_training_data(provenance: Provenance, data: Any) -> bool:
    """Return whether `data` is the name or path of the data that a run was last trained on."""
    if not isinstance(data, str | os.PathLike):
        return False
    return provenance.data_path in (os.fspath(data), str(Path(data).expanduser().resolve()))


def add_recorded_source_options(
    given: SourceOptions, specs: Sequence[ModelSpec], data: Any, generates_split: bool = True
) -> SourceOptions:
    """Return `given`, with defaults from each model for which `data` is, or may be, the training data.

    A recorded `group=False` only reproduces a generated test split, and never disables the exclusion of leaks from the
    data's own. `generates_split` is False if every image is scored.

    Raises:
        BiozooError: If two models record different values of an option that `given` does not set.
    """
    if isinstance(data, Dataset):  # its options are final
        return given
    merged: dict[str, dict[str, Any]] = {}  # the recorded values, by option and model
    overridden_names = _list_set_options(given)
    for spec in specs:
        provenance = spec.provenance
        if is_training_data(provenance, data) or (provenance.data_path is None and provenance.is_unknown):
            for name, value in provenance.data_options.items():
                if name not in overridden_names:
                    merged.setdefault(name, {})[spec.name] = value
    ungrouped_names = [name for name, value in merged.get("group", {}).items() if value is False]
    if ungrouped_names:
        other_options = {name: next(iter(values.values())) for name, values in merged.items() if name != "group"}
        if not generates_split or "test" in open_source(data, SourceOptions(**other_options).override(given)).splits:
            merged["group"] = {name: value for name, value in merged["group"].items() if name not in ungrouped_names}
    for names in (_GROUP_OPTIONS, ("include",), ("path_column",), ("label_column",)):
        recorded = {model: f"{name}={value!r}" for name in names for model, value in merged.get(name, {}).items()}
        if len(set(recorded.values())) > 1:
            details = ", ".join(f"{model} with {option}" for model, option in recorded.items())
            raise BiozooError(f"the models were trained with different options ({details}); pass the one to use")
    defaults = {name: value for name, values in merged.items() for value in values.values()}
    return SourceOptions.from_record(defaults).override(given)


def _list_set_options(options: SourceOptions) -> set[str]:
    """Return the names of the options that are set. Either of `_GROUP_OPTIONS` stands for both."""
    names = set(options.to_keywords())
    return names if names.isdisjoint(_GROUP_OPTIONS) else names.union(_GROUP_OPTIONS)


def validate_split(split: str | None) -> None:
    """Raise BiozooError unless `split` is None or one of `SPLIT_CHOICES`."""
    if split not in (None, *SPLIT_CHOICES):
        raise make_unknown_name_error("split", split, SPLIT_CHOICES)


def can_score_every_image(specs: Sequence[ModelSpec], split: str | None) -> bool:
    """Return True if data without a test split needs none, because every model records its training images."""
    return split is None and not any(spec.provenance.is_unknown for spec in specs)


def check_provenance(spec: ModelSpec, dataset: Dataset, split: str | None, uses_folds: bool = False) -> None:
    """Raise BiozooError if the model may have been trained on test images in a way that cannot be excluded.

    A model of unknown provenance is scored only on the data's own test split, or on the `split` that the user named.
    """
    provenance = spec.provenance
    source_names = [Path(name.split(":")[0]).stem.lower() for name in provenance.datasets]  # as in mnist:3.0.1
    if dataset.name == BUNDLED_DATA and "mnist" in source_names:
        raise BiozooError(f"{spec.name}: was trained on MNIST, which includes the data 'digits'; pass --data mnist")
    if uses_folds:
        if provenance.may_overlap(dataset) and not (provenance.is_unknown and split == "all"):
            advice = "pass --split all if it was not" if provenance.is_unknown else "omit --folds"
            raise BiozooError(
                f"{spec.name}: may have been trained on these images, all of which --folds scores; {advice}"
            )
        return
    # The bundled data's split is fixed, so a model that biozoo trained on nothing else has not seen its test images.
    has_fixed_split = dataset.name == BUNDLED_DATA and provenance.datasets == (BUNDLED_DATA,)
    if provenance.is_unknown and "test" in dataset.cut and split is None and not has_fixed_split:
        raise BiozooError(
            f"{spec.name}: does not record its training images, and {dataset.name} has no test split; pass --split all "
            "if it was trained on none of these images, or --split test if on none of the fifth that biozoo holds out"
        )
    # Without the hashes of its run, only the same options keep a model's training images out of a generated split.
    missing_names = sorted(set(provenance.data_option_names) - _list_set_options(dataset.source_options))
    shares_classes = not set(spec.metadata.class_names or ()).isdisjoint(dataset.class_names)
    if missing_names and shares_classes and "test" in dataset.cut and not len(provenance.hashes):
        options = ", ".join(f"{name} (--{name.replace('_', '-')})" for name in missing_names)
        raise BiozooError(
            f"{spec.name}: was trained with {options}, without which a generated test split may hold its training "
            "images; pass the same again, or its run directory, or --split all if it was trained on none of these"
        )


def find_seen_indices(split: Split, hash_arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Return the indices of the images of `split` in any group that has an image whose hash is in `hash_arrays`."""
    return np.flatnonzero(np.isin(split.groups, split.groups[find_matching_indices(split, hash_arrays)]))


def exclude_images(split: Split, seen_indices: Sequence[int] | np.ndarray, data_name: str, log: bool = True) -> Split:
    """Return `split` without `seen_indices`, and with `log` report their number. Raises BiozooError if none is left."""
    if not len(seen_indices):
        return split
    if len(seen_indices) == len(split):
        raise BiozooError(f"{data_name}: all {len(split):,} images were used in training, so none is left to score")
    if log:
        logger.info(
            f"{data_name}: excluded {len(seen_indices):,} of {len(split):,} images, which were used in training"
        )
    return split.select(np.setdiff1d(np.arange(len(split)), seen_indices))


def find_untested_classes(dataset: Dataset, scored_labels: np.ndarray) -> list[str]:
    """Return the classes whose test images were all excluded, by loading or since they are not in `scored_labels`."""
    excluded_labels = np.setdiff1d(dataset.test.labels, scored_labels)
    return [*dataset.grouping.emptied_classes, *(dataset.class_names[label] for label in excluded_labels)]


def load_test_set(
    spec: ModelSpec,
    data: Any,
    options: Mapping[str, Any],
    split: str | None,
    corruptions: Corruptions,
    severities: Sequence[int] | None,
) -> TestSet:
    """Load the test images of `data` that the model was not trained on. `options` are keywords of `load_test`."""
    dataset = load_test(data, **options, everything=can_score_every_image([spec], split), split=split or "test")
    check_provenance(spec, dataset, split)
    seen_indices = find_seen_indices(dataset.test, [spec.provenance.hashes])
    test = exclude_images(dataset.test, seen_indices, dataset.name)
    return TestSet(
        dataset.name,
        dataset.class_names,
        dataset.numbered,
        test,
        [CLEAN, *resolve_corruptions(corruptions, severities, dataset.image_shape)],
        grouping=dataset.grouping,
        seen_count=len(seen_indices),
        untested_classes=find_untested_classes(dataset, test.labels),
        preparation=dataset.preparation,
    )


def calibrate_on_training_split(spec: ModelSpec, data: Any, options: Mapping[str, Any], test: Split) -> ModelSpec:
    """Return `spec` with any uncalibrated retina calibrated on the training images of `data` that are not in `test`."""
    if not spec.has_retina:
        return spec
    try:
        train = load(data, **options).train
    except BiozooError:  # the data has no training split
        return spec
    indices = np.setdiff1d(np.arange(len(train)), find_seen_indices(train, [test.contents]))
    return spec.with_calibration(train.select(indices).images)


def validate_shifts(shifts: Mapping[str, Any] | None) -> dict[Condition, Any]:
    """Return the data source of each shift's condition. Raises BiozooError for a name that is not an identifier."""
    if not isinstance(shifts, Mapping | None):
        raise BiozooError('shifts must map a name to each set of images, as in {"night": "night_photos/"}')
    for name in shifts or ():
        if (
            not (isinstance(name, str) and name.isidentifier() and len(name) <= MAX_SHIFT_NAME_LENGTH)
            or name == CLEAN.name
        ):
            raise BiozooError(
                f"a shift's name must be up to {MAX_SHIFT_NAME_LENGTH} letters, digits and _, and not {CLEAN.name!r}; "
                f"got {name!r}"
            )
    return {Condition(Kind.SHIFT, name): source for name, source in (shifts or {}).items()}


def load_shifts(
    sources: Mapping[Condition, Any],
    options: Mapping[str, Any],
    class_names: Sequence[str],
    seen_hashes: Sequence[np.ndarray],
    source_options: SourceOptions,
) -> tuple[dict[Condition, Split], tuple[str, ...]]:
    """Load all images of each shifted set, without those whose hash is in `seen_hashes`.

    `options` are keywords of `load_test`, and `source_options` are those of the clean data.

    Returns:
        The sets, and the class names that their labels index: `class_names`, then any that only they have.
    """
    splits, all_names = {}, list(class_names)
    for condition, source in sources.items():
        dataset = load_test(
            source, source_options=_select_shift_options(source, source_options), **options, split="all"
        )
        all_names += [name for name in dataset.class_names if name not in all_names]
        split = exclude_images(dataset.test, find_seen_indices(dataset.test, seen_hashes), dataset.name)
        class_indices = np.array([*map(all_names.index, dataset.class_names)], np.int32)
        splits[condition] = split.replace(labels=class_indices[split.labels])
    return splits, tuple(all_names)


def _select_shift_options(source: Any, options: SourceOptions) -> SourceOptions:
    """Return the `options` that apply to a shifted set: `include` for files, and the column names for a table."""
    path = find_existing_path(source) if isinstance(source, str | os.PathLike) and source != BUNDLED_DATA else None
    if path is None or path.suffix.lower() == ".npz":
        return SourceOptions()
    table_suffixes = set(TABLE_SUFFIXES) - {".txt"}  # in a directory, that is usually a README or a license
    entries = (entry for pattern in ("*", "*/*") for entry in path.glob(pattern))
    if options.names_columns and (path.is_file() or any(entry.suffix.lower() in table_suffixes for entry in entries)):
        return replace(options, group=None, group_pattern=None)
    return SourceOptions(include=options.include)


def load_release(
    release: Release, options: Mapping[str, Any], corruptions: Corruptions, severities: Sequence[int]
) -> TestSet:
    """Load the selected conditions from a benchmark's released files. A whole suite selects all that they hold."""
    if severities and release.suite == MNIST_C:
        raise BiozooError(f"{release.name}: severities cannot be set, since MNIST-C has one for each corruption")
    available = {name: registry.find(f"{release.suite}/{name}") for name, _ in release.conditions if name != CLEAN.name}
    available_names = {corruption.name for corruption in available.values()}
    selected = available_names
    if not (is_default(corruptions) or corruptions in ("all", f"{release.suite}/all")):
        words = corruptions.split(",") if isinstance(corruptions, str) else corruptions or ()
        selected = set(
            registry.select([available[word].name if word in available else word for word in map(str.strip, words)])
        )
    if corruptions != release.suite and (missing := sorted(selected - available_names)):
        raise BiozooError(
            f"{release.name}: lacks {format_names(missing)}; it has {format_names(sorted(available_names))}"
        )
    splits = {}
    for name, severity in release.conditions:
        if name == CLEAN.name:
            splits[CLEAN] = release.split(name, severity, **options)
        elif available[name].name in selected and (not severities or severity in severities):
            condition = Condition.from_corruption(available[name].name, severity or available[name].severity or 0)
            splits[condition] = release.split(name, severity, **options)
    if not splits:
        raise BiozooError(f"{release.name}: has no clean images, and none for these corruptions and severities")
    return TestSet(release.name, release.class_names, release.numbered, next(iter(splits.values())), [*splits], splits)
