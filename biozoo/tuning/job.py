"""One search: resolving its model and data, locking its directory, and running it locally or as chief or worker."""

import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import keras
import pandas as pd

from biozoo._util import disk_cache, runtime
from biozoo._util.types import StrPath
from biozoo.errors import BiozooError
from biozoo.evaluation import metrics
from biozoo.evaluation.condition import Corruptions, resolve_corruptions
from biozoo.evaluation.evaluator import Evaluator
from biozoo.inference.outputs import returns_logits
from biozoo.runs import directories
from biozoo.runs.migrations import Record
from biozoo.training import datasets
from biozoo.training.checkpoint import CHECKPOINT
from biozoo.training.plan import apply_settings, create_plan
from biozoo.tuning import distributed, oracles, space
from biozoo.tuning.registrations import Registrations
from biozoo.tuning.results import RESERVED_COLUMNS, ResultWriter
from biozoo.tuning.trials import IMAGES_DIRECTORY, RUN_DIRECTORY, TrialRunner, strip_images
from biozoo.tuning.workers import WorkerPool, choose_worker_count
from biozoo.zoo.config import Config
from biozoo.zoo.fingerprint import hash_objects
from biozoo.zoo.metadata import get_metadata
from biozoo.zoo.spec import ModelSpec, resolve_model


class SearchOptions(NamedTuple):
    """The validated keyword arguments of `tune`."""

    tuner: str
    trial_count: int | None
    corruptions: Corruptions
    severities: Sequence[int] | None
    seed: int
    image_size: datasets.ImageSize
    weights: StrPath | None
    prune: bool


class SearchJob:
    """Validates a search and loads its data, without writing any file. The arguments are those of `tune`."""

    def __init__(
        self, model: StrPath | Config, data: Any, directory: Path, options: SearchOptions, settings: dict[str, Any]
    ) -> None:
        disk_cache.start_job()
        self._options, self._role, self._record_path = (
            options,
            distributed.get_role(),
            directory / directories.SEARCH_FILE,
        )
        stored = directories.read_existing_record(self._record_path)
        self._data_options = stored.get("pinned_data_options", {}) | datasets.pop_data_options(
            options.image_size, settings
        )
        spec = _resolve_search_spec(model, options, settings, stored.get("pinned_settings", {}))
        # A misspelt corruption is refused before the data loads, and one that rejects the image size before any trial.
        resolve_corruptions(options.corruptions, options.severities, spec.config.input_shape or (1, 1, 1))
        self._dataset = dataset = datasets.load_dataset(
            data, spec, datasets.get_default_options(spec) | self._data_options
        )
        conditions = resolve_corruptions(options.corruptions, options.severities, dataset.image_shape)
        Evaluator(dataset.val, conditions)
        plan = create_plan(spec, dataset)
        with runtime.use_seed(options.seed):
            built_model = plan.build_model()
        returns_logits(built_model, dataset.image_shape, get_metadata(built_model))  # raises if it is unknown
        self._spec, config = plan.spec, plan.spec.config
        self._fingerprint = plan.spec.identify(built_model)
        self._default_worker_count = choose_worker_count(built_model, config.recipe.batch_size)
        # Hyperband stops trials by its own rule, and trials of different lengths have no common rungs.
        can_prune = options.tuner != "hyperband" and "epochs" not in config.search
        self._runner = TrialRunner(
            config,
            settings.get("outputs"),
            Registrations.collect(config, built_model, conditions),
            strip_images(dataset),
            directory.absolute(),
            options.seed,
            conditions,
            stored.get("metric", "balanced_accuracy" if metrics.is_imbalanced(dataset.val.labels) else "accuracy"),
            has_default_trial=stored.get("defaults", {}) is not None,
            prune=can_prune and stored.get("prune", options.prune),
            resumes_promoted_trials=stored.get("resumes_promoted_trials", True),
        )

    def run(self, worker_count: int | None) -> pd.DataFrame | None:
        """Run or resume the search with `worker_count` concurrent trials, and return `tune`'s result."""
        role, runner, options = self._role, self._runner, self._options
        worker_count = worker_count or min(
            self._default_worker_count, options.trial_count or self._default_worker_count
        )
        worker_names = [f"{role.name if role else 'local'}-{index}" for index in range(worker_count)]
        if role and not role.is_chief:
            distributed.run_remote_trials(role.address, runner, worker_names, self._is_over)
            return None
        description = self._describe_data()
        new_fields = {"pinned_settings": {}, "pinned_data_options": {}, "resumes_promoted_trials": True}
        with directories.lock_directory(
            self._record_path, self._get_identity(), **description, **new_fields, status="searching"
        ) as record:
            oracle = oracles.create_oracle(
                options.tuner, runner.config, options.trial_count, options.seed, record["defaults"]
            )
            oracle.open_project(runner.directory)
            writer = ResultWriter(runner, oracle, self._data_options)
            oracle.on_trial_end = writer.log_trial
            if record["status"] == "searching":
                self._run_trials(oracle, worker_names, record)
            self._remove_temporary_files()
            return writer.write_report(description | record)

    def _run_trials(self, oracle: oracles.Oracle, worker_names: list[str], record: Record) -> None:
        """Run the remaining trials here, or serve them to remote workers, and then mark the search as over."""
        datasets.suggest_pretrained([self._spec], self._dataset)
        self._runner.write_images(self._dataset)
        if self._role is None:
            WorkerPool(oracle, self._runner, worker_names).run_trials()
        with distributed.serve_trials(oracle, self._role.address) if self._role else nullcontext():
            directories.write_record(self._record_path, record | {"status": "over"})

    def _get_identity(self) -> Record:
        """Return everything that must be unchanged for the search to resume, or for a worker to join it."""
        config, options = self._runner.config, self._options
        excluded_keys = {*config.search, "pretrained"}
        return {
            "model": config.name,
            "family": config.family,
            "settings": {key: value for key, value in config.settings.items() if key not in excluded_keys},
            "search": space.serialize_space(config),
            "defaults": space.encode_defaults(config),
            "weights": config.weights,
            "pretrained": self._spec.is_trained,
            "fingerprint": self._fingerprint,
            "parts": [part.model_dump() for part in config.parts],
            "tuner": options.tuner,
            "trials": options.trial_count,
            "prune": options.prune,
            "seed": options.seed,
            "conditions": [condition.key for condition in self._runner.conditions],
            "corruption_code": hash_objects(self._runner.registrations.corruptions.values()),
            "data_fingerprint": self._dataset.fingerprint,
        }

    def _describe_data(self) -> Record:
        """Return the fields of the record that describe the data and the metric."""
        dataset, metric = self._dataset, self._runner.metric
        return {
            "data": dataset.name,
            "train_images": len(dataset.train),
            "val_images": len(dataset.val),
            "metric": metric,
            "chance": metrics.compute_chance_level(dataset.val.labels, metric),
            "images": dataset.preparation.options(),
            "source_options": dataset.source_options.to_record(),
        }

    def _is_over(self) -> bool:
        """Return True if the shared record marks the search as over. Raises if it has another identity."""
        path = self._record_path
        return path.exists() and directories.read_matching_record(path, self._get_identity())["status"] == "over"

    def _remove_temporary_files(self) -> None:
        """Remove the workers' copy of the images, and the checkpoints of trials that Hyperband did not promote."""
        shutil.rmtree(self._runner.directory / IMAGES_DIRECTORY, ignore_errors=True)
        for checkpoint in self._runner.directory.glob(f"{oracles.PROJECT_NAME}/*/{RUN_DIRECTORY}/{CHECKPOINT}"):
            checkpoint.unlink()


def _resolve_search_spec(
    model: StrPath | Config, options: SearchOptions, settings: dict[str, Any], pinned_settings: Record
) -> ModelSpec:
    """Return the spec of `model` with `settings` applied, and with only the keys that remain to be searched."""
    if isinstance(model, keras.Model):
        raise BiozooError(
            "tune takes a name or a file, as each trial builds its own model; save the model, or use biozoo.register"
        )
    spec = apply_settings(resolve_model(model, options.weights), settings, pinned_settings)
    spec = space.remove_fixed_keys(spec, settings)
    for key in sorted(spec.config.search.keys() & RESERVED_COLUMNS):
        raise BiozooError(f"{spec.name}: cannot search {key!r}, which names a column of {directories.TRIALS_FILE}")
    if options.tuner == "hyperband" and "epochs" in spec.config.search:
        raise BiozooError(f"{spec.name}: Hyperband sets each trial's epochs, so they cannot be searched too")
    return spec
