"""A comparison's `comparison.json`: its contents, and what a later call may add to it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from biozoo import corruptions
from biozoo._util import disk_cache
from biozoo.comparison.candidates import Candidate, DataLoader
from biozoo.comparison.model_runs import ModelRuns
from biozoo.corruptions.registry import CUSTOM_SUITE
from biozoo.data import Split
from biozoo.errors import BiozooError, format_names
from biozoo.evaluation import metrics, selection
from biozoo.evaluation.condition import SEVERITIES, Condition, Kind
from biozoo.reports.formatting import strip_directories
from biozoo.runs import directories
from biozoo.runs.directories import UNCHANGED
from biozoo.runs.migrations import FORMAT, Record
from biozoo.zoo.config import SAVED

# Mappings by the name of a model, shifted set or corruption. An entry must never change, and is never removed.
_IMMUTABLE_KEYS = ("settings", "model_fingerprints", "origins", "fingerprints", "shifts", "own_corruptions")
_RETAINED_KEYS = (*_IMMUTABLE_KEYS, "images", "corruption_shapes", "pinned_settings")


def find_excluded_indices(candidates: Sequence[Candidate], stored: Record) -> list[int]:
    """Return the indices of the test images that any model is trained on. All exclude them, so their scores pair."""
    test_count, indices = len(candidates[0].dataset.test), set(stored.get("left_out", ()))
    if stored and stored["data"]["test"] > test_count and stored["data"]["name"] == candidates[0].dataset.name:
        raise BiozooError(
            f"this comparison scored {stored['data']['test']:,} images, but these models have a test split of "
            f"{test_count:,}; pass a new output directory"
        )
    for candidate in candidates:
        if candidate.name in stored.get("origins", {}):
            continue
        dataset = candidate.dataset
        hashes = [array for split in (dataset.train, dataset.val) for array in (split.contents, split.digests)]
        seen = set(selection.find_seen_indices(dataset.test, [candidate.spec.provenance.hashes, *hashes]).tolist())
        if stored and (new := seen - indices):
            raise BiozooError(
                f"{candidate.name}: trains on {len(new):,} of this comparison's test images; pass a new directory"
            )
        indices |= seen
    return sorted(indices)


def create_record(models: Sequence[ModelRuns], shifted_sets: Mapping[Condition, Split], **fields: Any) -> Record:
    """Return the record of a comparison of these models, with further `fields`."""
    protocol, candidates = models[0].protocol, {runs.candidate.name: runs.candidate for runs in models}
    configs = {name: candidate.spec.config for name, candidate in candidates.items()}
    baseline_data = models[0].candidate.dataset
    scored = [
        each for each in protocol.conditions if any(each in fold.evaluator.image_sets for fold in models[0].folds)
    ]
    return {
        "models": list(candidates),
        "settings": {name: candidate.settings for name, candidate in candidates.items()},
        "model_fingerprints": {runs.candidate.name: runs.fingerprint for runs in models},
        "origins": {name: candidate.origin for name, candidate in candidates.items()},
        "fingerprints": {name: candidate.dataset.fingerprint for name, candidate in candidates.items()},
        "images": {name: candidate.dataset.preparation.options() for name, candidate in candidates.items()},
        "descriptions": {
            name: strip_directories(config.description) if config.family == SAVED else config.description
            for name, config in configs.items()
        },
        "controls": {
            name: config.control if config.control in candidates else None
            for name, config in configs.items()
            if config.control
        },
        "robust_models": [name for name, candidate in candidates.items() if _has_robust_training(candidate)],
        "seeds": protocol.seed_count,
        "folds": protocol.fold_count,
        "conditions": [condition.key for condition in scored],
        "shifts": {
            shift.name: disk_cache.compute_key(split.contents, split.labels) for shift, split in shifted_sets.items()
        },
        "own_corruptions": _hash_custom_corruptions(protocol.conditions, baseline_data.test.images[:4]),
        "attack_images": protocol.attack_image_count,
        "left_out": list(protocol.excluded_indices),
        "source_options": baseline_data.source_options.to_record(),
        "data_fingerprint": baseline_data.fingerprint,
        "data": _describe_data(models),
        "finished": {"models": [], "shifts": []},
        "pinned_settings": {},
        "predictions": {},  # by condition, those that have no files
        "caveats": [],
        **fields,
    }


def extend_record(stored: Record, requested: Record, directory: Path) -> Record:
    """Return `requested` with the entries of `stored` that it lacks. Raises BiozooError if the two conflict."""
    for kind, names in stored["finished"].items():
        if missing := [name for name in names if name not in requested[kind]]:
            raise BiozooError(
                f"{directory}: also holds {format_names(missing)}; pass all its {kind} again, or a new output directory"
            )
    for key in _IMMUTABLE_KEYS:
        names = [name for name in stored[key] if name in requested[key]]
        directories.check_same_settings(
            directory, *({name: record[key][name] for name in names} for record in (stored, requested))
        )
    has_attacks = any(Condition.parse(key).kind == Kind.ATTACK for key in stored["conditions"])
    for key in ("folds", "attack_images") if has_attacks else ("folds",):
        directories.check_same_settings(directory, {key: stored[key]}, {key: requested[key]})
    retained = {key: stored[key] | requested[key] for key in _RETAINED_KEYS}
    return {"format": FORMAT} | requested | retained | {"finished": stored["finished"]}


def check_extensible(stored: Record, models: Sequence[ModelRuns]) -> None:
    """Raise BiozooError if predictions are missing from a comparison with a model that can no longer be rebuilt."""
    if (names := stored.get("outdated_models")) and not all(runs.has_all_predictions() for runs in models):
        raise BiozooError(
            f"{models[0].protocol.directory}: scored {format_names(names)} with an earlier release's retina, so it "
            "cannot get more seeds, models or conditions; pass a new output directory"
        )


def list_provenance_warnings(names: Sequence[str], candidates: Sequence[Candidate], loader: DataLoader) -> list[str]:
    """Return a warning for each of the stored models `names` that a new comparison would refuse to score."""
    warnings = []
    for candidate in candidates:
        if candidate.name in names:
            try:
                selection.check_provenance(candidate.spec, candidate.dataset, loader.split, loader.uses_folds)
            except BiozooError as error:
                warnings.append(f"These scores may include training images, and so be too high. {error}.")
    return warnings


def mark_finished(record: Record) -> Record:
    """Return `record` with its models and shifts marked as finished, so that a later call must pass them again."""
    shifts = [each.name for each in map(Condition.parse, record["conditions"]) if each.kind == Kind.SHIFT]
    return record | {"finished": {"models": record["models"], "shifts": shifts}}


def _has_robust_training(candidate: Candidate) -> bool:
    """Return True if the model trains on random degradations, or starts from a run that did."""
    configs = candidate.spec.config, candidate.spec.metadata.config
    return any(config and config.recipe.robust for config in configs)


def _hash_custom_corruptions(conditions: Sequence[Condition], images: np.ndarray) -> dict[str, str]:
    """Return for each custom corruption among `conditions` a hash of its outputs on `images` at every severity."""
    return {
        name: disk_cache.compute_key(*(corruptions.as_scored(images, name, severity, 0) for severity in SEVERITIES))
        for name in dict.fromkeys(condition.name for condition in conditions if condition.suite == CUSTOM_SUITE)
    }


def _describe_data(models: Sequence[ModelRuns]) -> dict[str, Any]:
    """Return the summary of the data that the report shows."""
    runs = next((runs for runs in models if runs.candidate.origin != UNCHANGED), models[0])
    dataset, first_fold = runs.candidate.dataset, runs.folds[0].dataset
    labels = np.concatenate([fold.dataset.test.labels for fold in runs.folds])
    uses_folds = runs.protocol.fold_count is not None
    return {
        "name": dataset.name,
        "image_shape": models[0].candidate.dataset.image_shape,
        "classes": len(dataset.class_names),
        "class_names": dataset.class_names,
        "untested_classes": [] if uses_folds else selection.find_untested_classes(dataset, labels),
        "imagenet": all(
            each.candidate.origin == UNCHANGED and each.candidate.spec.metadata.has_imagenet_classes for each in models
        ),
        "chance": metrics.compute_chance_level(labels, "accuracy"),
        "train": len(first_fold.train),
        "val": len(first_fold.val),
        "test": len(labels),
        "left_out": len(runs.protocol.excluded_indices),
        "pooled": uses_folds and set(dataset.cut) != {"val", "test"},
        "grouping": dataset.grouping.model_dump(),
    }
