"""`compare`: train several models with several seeds, score them all on the same images, and write a report."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from biozoo import corruptions as registry
from biozoo._util import disk_cache, runtime
from biozoo._util.log import logger
from biozoo._util.types import Shape, StrPath
from biozoo.comparison import example_images
from biozoo.comparison.candidates import Candidate, DataLoader, create_candidates
from biozoo.comparison.command import format_command
from biozoo.comparison.model_runs import ModelRuns, Protocol
from biozoo.comparison.models import distribute_settings, list_models, resolve_models
from biozoo.comparison.record import (
    check_extensible,
    create_record,
    extend_record,
    find_excluded_indices,
    list_provenance_warnings,
    mark_finished,
)
from biozoo.comparison.result_tables import write_result_tables
from biozoo.corruptions.registry import CUSTOM_SUITE
from biozoo.data import Dataset, SourceOptions, Split, pooled
from biozoo.errors import BiozooError, format_names, validate_integer
from biozoo.evaluation import selection
from biozoo.evaluation.condition import (
    CLEAN,
    DEFAULT,
    Condition,
    Corruptions,
    Kind,
    is_default,
    resolve_attacks,
    resolve_corruptions,
    validate_severities,
)
from biozoo.evaluation.evaluator import DEFAULT_ATTACK_IMAGES
from biozoo.reports import write_comparison
from biozoo.reports.formatting import strip_directories
from biozoo.runs import directories
from biozoo.runs.migrations import Record
from biozoo.runs.provenance import disambiguate_file_name
from biozoo.training import datasets
from biozoo.zoo import catalog
from biozoo.zoo.spec import ModelLike

DEFAULT_SEED_COUNT = 3
MAX_FOLD_COUNT = 50


def compare(
    models: Sequence[ModelLike],
    data: Any = "digits",
    out: StrPath = "runs/compare",
    *,
    seeds: int | None = None,
    corruptions: Corruptions = DEFAULT,
    severities: Sequence[int] | None = None,
    shifts: Mapping[str, Any] | None = None,
    attacks: str | Sequence[str] = (),
    attack_images: int | None = None,
    controls: bool = False,
    folds: int | None = None,
    split: str | None = None,
    image_size: datasets.ImageSize = None,
    weights: StrPath | None = None,
    images: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Train each model with several seeds, score every run on the same images, and write `out`/report.html.

    The same call resumes an interrupted comparison, and one with more models, seeds or conditions extends it. See
    docs/comparing.md.

    Args:
        models: any names of models, or Keras classifiers. The first is the baseline. A trained model that has the
            data's classes is scored without training, and any other trained model gets a new head.
        data: any form of data in docs/data.md.
        out: the output directory.
        seeds: the number of runs of each model. By default 3, or as many as `out` holds.
        corruptions: as in `evaluate`.
        severities: as in `evaluate`.
        shifts: as in `evaluate`.
        attacks: as in `evaluate`.
        attack_images: as in `evaluate`.
        controls: whether to add the control of each attached part, and those that the zoo has for a model.
        folds: the number of folds for cross-validation, which pools all splits and tests every image once.
        split: `"test"` or `"all"` states that a model of unknown provenance was not trained on those images.
        image_size: as in `train`.
        weights: as in `train`, for the models that have none.
        images: whether the report shows test images.
        **settings: as in `train`. Each key of a recipe or an architecture applies to the models that have it.

    Returns:
        The columns `model` and `seed`, followed by those of `evaluate`.

    Examples:
        >>> table = biozoo.compare(["photo_small", "photo_small+retina"], "photos/", "runs/retina", group="patient")
        >>> table.groupby(["model", "corruption"]).accuracy.mean()
    """
    disk_cache.start_job()
    directory, models = Path(out), list_models(models)
    record_path = directory / directories.COMPARISON_FILE
    stored = directories.read_existing_record(record_path)

    # Invalid options are rejected before any data is loaded.
    selection.validate_split(split)
    registry.select(None if is_default(corruptions) else corruptions)
    severities, shift_sources = validate_severities(severities), selection.validate_shifts(shifts)
    attack_conditions = resolve_attacks(attacks)
    optional_keywords: dict[str, Any] = {
        "seeds": seeds,
        "severities": severities,
        "shifts": shifts,
        "attacks": [condition.name for condition in attack_conditions],
        "attack_images": attack_images,
        "controls": controls,
        "folds": folds,
        "split": split,
        "image_size": image_size,
        "weights": weights,
    }
    keywords = {key: value for key, value in optional_keywords.items() if np.any(value)} | settings
    keywords |= {} if is_default(corruptions) else {"corruptions": corruptions}
    keywords |= {} if images else {"images": False}
    seed_count = validate_integer("seeds", stored.get("seeds", DEFAULT_SEED_COUNT) if seeds is None else seeds)
    fold_count = stored.get("folds") if folds is None else validate_integer("folds", folds, 2, MAX_FOLD_COUNT)
    if attack_images is None:
        attack_images = stored.get("attack_images", DEFAULT_ATTACK_IMAGES)

    source_options = SourceOptions.from_record(stored.get("source_options", {})).override(
        SourceOptions.pop_from(settings)
    )
    specs = resolve_models(models, weights, controls)
    generates_split = split != "all" and fold_count is None
    source_options = selection.add_recorded_source_options(source_options, specs, data, generates_split)
    data_options = datasets.pop_data_options(image_size, settings) | source_options.to_keywords()
    loader = DataLoader(data, data_options, stored, split, uses_folds=fold_count is not None)
    candidates = create_candidates(specs, distribute_settings(specs, settings), loader, stored)
    excluded_indices = [] if fold_count else find_excluded_indices(candidates, stored)
    selection.exclude_images(candidates[0].dataset.test, excluded_indices, candidates[0].dataset.name)

    corruption_shapes = _choose_corruption_shapes(candidates, stored)
    stored_conditions = [each for each in map(Condition.parse, stored.get("conditions", ())) if each.kind != Kind.SHIFT]
    if stored and is_default(corruptions) and not severities:
        corruptions = None  # only the stored ones
    requested = resolve_corruptions(corruptions, severities or None, max(corruption_shapes.values(), key=math.prod))
    requested = [CLEAN, *requested, *shift_sources, *attack_conditions]
    protocol = Protocol(
        directory,
        seed_count=max(seed_count, stored.get("seeds", 0)),
        fold_count=fold_count,
        conditions=list(dict.fromkeys(stored_conditions + requested)),
        excluded_indices=excluded_indices,
        attack_image_count=validate_integer("attack_images", attack_images),
        stores_images=images,
    )

    # Every model is built once now, so that an invalid setting of the last is rejected before the first trains.
    seen_hashes = _list_training_hashes(candidates, loader.uses_folds) if shift_sources else []
    all_runs, shifted_sets = [], [_load_shifts(shift_sources, each, seen_hashes, source_options) for each in candidates]
    for candidate, model_shifted_sets in zip(candidates, shifted_sets, strict=True):
        corruption_data = _load_corruption_data(candidate, corruption_shapes[candidate.name], protocol, loader)
        all_runs.append(ModelRuns(candidate, protocol, model_shifted_sets, corruption_data))
    check_extensible(stored, all_runs)
    datasets.suggest_pretrained([candidate.spec for candidate in candidates], candidates[0].dataset)

    uses_registry = any(spec.config.family not in catalog.FAMILIES and spec.network is None for spec in specs)
    uses_registry |= any(condition.suite == CUSTOM_SUITE for condition in protocol.conditions)
    is_incremental = bool(stored) and (protocol.seed_count != seeds or len(protocol.conditions) != len(requested))
    commands = {}
    path_formatters: dict[str, Callable[[str], str]] = {"command": str, "portable_command": _format_portable_path}
    for key, format_path in path_formatters.items():
        earlier = stored[key].splitlines() if is_incremental else []
        command = format_command(models, data, directory, keywords, uses_registry, format_path)
        commands[key] = "\n".join(dict.fromkeys([*earlier, command]))
    record = create_record(all_runs, shifted_sets[0], corruption_shapes=corruption_shapes, **commands)
    record |= {key: stored.get(key, []) for key in ("unchecked_models", "outdated_models")}
    record["warnings"] = list_provenance_warnings(record["unchecked_models"], candidates, loader)
    for warning in record["warnings"]:
        logger.warning(warning)
    with directories.lock_directory(record_path, {}, **record) as current:
        return _run_comparison(all_runs, extend_record(current, record, directory))


def _run_comparison(all_runs: Sequence[ModelRuns], record: Record) -> pd.DataFrame:
    """Train and score what the locked output directory lacks, write its tables and report, and return the results."""
    baseline, protocol = all_runs[0], all_runs[0].protocol
    directory, record_path = protocol.directory, protocol.directory / directories.COMPARISON_FILE
    directories.write_record(record_path, record)
    runtime.announce_device()
    for runs in all_runs:
        runs.run_missing(baseline)
    results = write_result_tables(all_runs, [*map(Condition.parse, record["conditions"])], directory)
    directories.write_record(record_path, mark_finished(record))
    if protocol.stores_images:
        example_images.write_samples(directory, (fold.evaluator for fold in baseline.folds))
        test = pooled(baseline.candidate.dataset) if protocol.fold_count else baseline.folds[0].dataset.test
        example_images.write_disagreements(directory, test)
    write_comparison(directory, protocol.stores_images)
    return results


def _format_portable_path(path: str) -> str:
    """Return `path` without its directories, in a form that does not name a built-in data set instead."""
    name = strip_directories(path)
    return name if name == path else disambiguate_file_name(name)


def _choose_corruption_shapes(candidates: Sequence[Candidate], stored: Record) -> dict[str, Shape]:
    """Return the shape at which each model's images are corrupted: the stored one, or else the largest input shape."""
    stored_shapes = {name: tuple(shape) for name, shape in stored.get("corruption_shapes", {}).items()}
    shapes = [*stored_shapes.values()] or [candidate.dataset.image_shape for candidate in candidates]
    height, width = max((shape[:2] for shape in shapes), key=lambda size: (math.prod(size), size))
    common_shape = height, width, max(shape[2] for shape in shapes)
    return {candidate.name: stored_shapes.get(candidate.name, common_shape) for candidate in candidates}


def _load_corruption_data(candidate: Candidate, shape: Shape, protocol: Protocol, loader: DataLoader) -> Dataset:
    """Return the candidate's scored images at `shape`, or its own data set if no corruption needs another shape."""
    dataset = candidate.dataset
    if shape == dataset.image_shape or not any(each.kind == Kind.CORRUPTION for each in protocol.conditions):
        return dataset
    overrides = {"size": shape[:2], "channels": shape[2], "everything": "test" not in dataset.cut}
    return loader.load_scored_splits(candidate.spec, dataset.preparation.options(), **overrides)


def _list_training_hashes(candidates: Sequence[Candidate], uses_folds: bool) -> list[np.ndarray]:
    """Return the hashes of the images that any candidate is trained or validated on. Folds train on every split."""
    split_names = ("train", "val", "test") if uses_folds else ("train", "val")
    splits = [getattr(each.dataset, name) for each in candidates for name in split_names]
    return [each.spec.provenance.hashes for each in candidates] + [split.contents for split in splits]


def _load_shifts(
    sources: Mapping[Condition, Any],
    candidate: Candidate,
    seen_hashes: Sequence[np.ndarray],
    source_options: SourceOptions,
) -> dict[Condition, Split]:
    """Load the shifted sets for `candidate`, without the images whose hash is in `seen_hashes`."""
    dataset, options = candidate.dataset, candidate.dataset.preparation.options()
    if source_options.group is False:
        options["group"] = False
    splits, class_names = selection.load_shifts(sources, options, dataset.class_names, seen_hashes, source_options)
    labels = {int(label) for split in splits.values() for label in np.unique(split.labels)}
    if extra_classes := [class_names[label] for label in sorted(labels) if label >= len(dataset.class_names)]:
        raise BiozooError(f"a shifted set has the class {format_names(extra_classes)}, which {dataset.name} lacks")
    return splits
