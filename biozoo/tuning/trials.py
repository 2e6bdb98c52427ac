"""One trial: training its config as `biozoo.train` would, and scoring it on the validation images."""

import gc
import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tensorboard.summary  # noqa: F401  (imported before the fork, and not again in every worker)
from filelock import FileLock

from biozoo._util import runtime
from biozoo._util.log import logger
from biozoo.data import Dataset, Split, Store, storage, write_store
from biozoo.errors import BiozooError, summarize_error
from biozoo.evaluation.condition import Condition
from biozoo.evaluation.image_sets import iterate_chunks
from biozoo.runs import directories
from biozoo.runs.migrations import FORMAT
from biozoo.training import robust
from biozoo.training.checkpoint import CHECKPOINT
from biozoo.training.plan import create_plan
from biozoo.training.trainer import Trainer
from biozoo.tuning import pruning, space
from biozoo.tuning.oracles import PROJECT_NAME
from biozoo.tuning.pruning import LOCK_FILE, RESULT_FILE
from biozoo.tuning.registrations import Registrations
from biozoo.tuning.scoring import TrialScore, TrialScorer
from biozoo.zoo.config import Config
from biozoo.zoo.metadata import Outputs
from biozoo.zoo.spec import ModelSpec, resolve_model

IMAGES_DIRECTORY = ".images"  # in the search's directory, until the search ends
RUN_DIRECTORY = "run"  # in a trial's directory
CHECKPOINT_INTERVAL_SECONDS = 30  # A checkpoint can take longer to write than an epoch takes to repeat.
MAX_CACHED_WEIGHTS = 20_000_000  # in the models of the other trainers that a worker keeps compiled


@dataclass
class TrialRunner:
    """Runs trials. Each worker process gets a copy, in which the data and the compiled trainers are cached.

    Attributes:
        config: the model with its default settings, and the search space.
        outputs: the output type that the user gave, if any.
        registrations: the custom code that a worker must register.
        dataset: the result of `strip_images`. A worker reads the pixels from `IMAGES_DIRECTORY`.
        directory: the search's directory.
        seed: of every trial's training.
        conditions: the corruptions that a trial is scored under. With none it is scored on the clean images.
        metric: "accuracy" or "balanced_accuracy".
        has_default_trial: whether trial 0 has the default settings.
        prune: whether to stop unpromising trials early.
        resumes_promoted_trials: whether a trial that Hyperband promotes continues from its previous round.
    """

    config: Config
    outputs: Outputs | None
    registrations: Registrations
    dataset: Dataset
    directory: Path
    seed: int
    conditions: Sequence[Condition]
    metric: str
    has_default_trial: bool = True
    prune: bool = True
    resumes_promoted_trials: bool = True
    _trainers: dict[str, Trainer] = field(default_factory=dict)

    def get_trial_config(self, trial_id: str, values: Mapping[str, Any]) -> Config:
        """Return the config of a trial with these hyperparameter `values`."""
        if self.has_default_trial and int(trial_id) == 0:
            return self.config
        settings = space.decode_values(self.config, values)
        if "tuner/epochs" in values and not self.resumes_promoted_trials:
            settings["epochs"] = values["tuner/epochs"]
        return self.config.override(**settings)

    def get_trial_directory(self, trial_id: str) -> Path:
        """Return the directory that KerasTuner uses for the trial."""
        return self.directory / PROJECT_NAME / f"trial_{trial_id}"

    def write_images(self, dataset: Dataset) -> None:
        """Write the training and validation images of `dataset` for the workers. Test images are not written."""
        (self.directory / IMAGES_DIRECTORY).mkdir(exist_ok=True)
        for name in ("train", "val"):
            if not (path := self.directory / IMAGES_DIRECTORY / f"{name}.npy").exists():
                images = getattr(dataset, name).images
                write_store(path, images.shape, iterate_chunks(images))

    def run_trial(self, trial_id: str, values: dict[str, Any]) -> None:
        """Run a trial and write its result, which records any failure but an `OSError` such as a full disk."""
        directory = self.get_trial_directory(trial_id)
        with FileLock(directory / LOCK_FILE):  # the worker of a killed search may not have exited yet
            if (directory / RESULT_FILE).exists():
                return
            start_time = time.perf_counter()
            try:
                with _prefix_log_records(f"trial {int(trial_id)}: "):
                    result = self._train_and_score(trial_id, values)
            except OSError:
                raise
            except Exception as error:  # reported in the log, trials.csv and the report
                prefix = "" if isinstance(error, BiozooError) else f"{type(error).__name__}: "
                result = {"status": "failed", "cause": prefix + summarize_error(error)}
                self._trainers.clear()
            self.write_result(trial_id, **result, seconds=round(time.perf_counter() - start_time, 2))
        if "tuner/trial_id" in values:
            (self.get_trial_directory(values["tuner/trial_id"]) / RUN_DIRECTORY / CHECKPOINT).unlink(missing_ok=True)

    def write_result(self, trial_id: str, **result: Any) -> None:
        """Write the trial's result file, which marks it as ended."""
        directories.write_record(self.get_trial_directory(trial_id) / RESULT_FILE, {"format": FORMAT, **result})

    def read_result(self, trial_id: str) -> dict[str, Any]:
        """Return the result of a trial that has ended: its `status`, and its `score` and metrics or a `cause`."""
        return directories.read_record(self.get_trial_directory(trial_id) / RESULT_FILE)

    def cache_features(self) -> None:
        """Compute the features of a pretrained body, which all workers then read from the disk cache."""
        self._get_trainer(self.config).initialize(self.seed)

    def _train_and_score(self, trial_id: str, values: dict[str, Any]) -> dict[str, Any]:
        """Train a trial until it ends or is stopped, and return the fields of its result."""
        directory = self.get_trial_directory(trial_id)
        trainer = self._get_trainer(self.get_trial_config(trial_id, values))
        earlier_ids = [str(index).zfill(len(trial_id)) for index in range(int(trial_id))]
        pruner = pruning.MedianPruner(directory, list(map(self.get_trial_directory, earlier_ids)))
        epoch_count = trainer.plan.recipe.epochs
        epoch_limit, rungs = values.get("tuner/epochs", epoch_count), pruning.list_rungs(epoch_count)

        def should_stop(history: list[dict[str, float]]) -> bool:
            if self.prune and len(history) in rungs:
                return pruner.should_stop(len(history), self._score_epoch(trainer, history[-1]))
            return len(history) >= epoch_limit

        @cache
        def compute_score() -> TrialScore:
            # A frozen predictor is compiled anew, which pays only on cached features or on many corrupted images.
            is_frozen = self.conditions or trainer.plan.trains_head_only
            predictor = trainer.create_predictor() if is_frozen else trainer.predictor
            return self._create_scorer(trainer).compute_score(predictor)

        parent_id = values.get("tuner/trial_id") if self.resumes_promoted_trials else None
        result = trainer.fit(
            self.seed,
            directory / RUN_DIRECTORY,
            should_stop=should_stop,
            resume_from=parent_id and self.get_trial_directory(parent_id) / RUN_DIRECTORY,
            keep_checkpoint=epoch_limit < epoch_count,
            checkpoint_interval=CHECKPOINT_INTERVAL_SECONDS,
            should_calibrate=lambda: self._can_be_best(trial_id, compute_score().value),
        )
        result.raise_if_diverged()
        score = compute_score()
        score.write(directory)
        return {
            "status": "stopped" if pruner.has_stopped else "finished",
            "score": score.value,
            "val_accuracy": result.metrics["val_accuracy"],
            "val_loss": result.metrics["val_loss"],
            "best_epoch": result.best_epoch,
            "trained_epochs": len(result.history),
        }

    def _can_be_best(self, trial_id: str, score: float) -> bool:
        """Return True unless a trial that has ended has a higher score, or an equal one and a lower index."""
        other_ids = [
            path.parent.name.removeprefix("trial_") for path in self.directory.glob(f"{PROJECT_NAME}/*/{RESULT_FILE}")
        ]
        return all(
            (self.read_result(each).get("score", -1), -int(each)) < (score, -int(trial_id)) for each in other_ids
        )

    def _score_epoch(self, trainer: Trainer, epoch_metrics: dict[str, float]) -> float:
        """Return the score of the trainer's current weights, from `epoch_metrics` if those are on the same images."""
        if self.conditions or trainer.plan.recipe.robust != self.config.recipe.robust:
            return self._create_scorer(trainer).compute_score(trainer.predictor).value
        return epoch_metrics[f"val_{self.metric}"]

    def _create_scorer(self, trainer: Trainer) -> TrialScorer:
        """Return the scorer on the trainer's validation split, with degraded copies if the search is `robust`."""
        split = trainer.dataset.val
        if self.config.recipe.robust and not self.conditions:
            split = robust.extend_validation_split(split, self.config.recipe).replace(groups=np.tile(split.groups, 2))
        return TrialScorer(split, self.conditions, self.metric)

    def _get_trainer(self, config: Config) -> Trainer:
        """Return a trainer for `config`. One whose config differs only in the learning rate is reused, compiled."""
        key = config.override(learning_rate=1).model_dump_json()
        trainer = self._trainers.pop(key, None)
        self._evict_trainers()
        if trainer is None:
            plan = create_plan(self._spec.with_config(config), self._full_dataset, self.directory)
            trainer = Trainer(plan, self._full_dataset)
        else:
            trainer.set_learning_rate(config.recipe.learning_rate)
        self._trainers[key] = trainer
        return trainer

    def _evict_trainers(self) -> None:
        """Drop the least recently used trainers until at most `MAX_CACHED_WEIGHTS` weights remain."""
        evicted = False
        while sum(trainer.model.count_params() for trainer in self._trainers.values()) > MAX_CACHED_WEIGHTS:
            del self._trainers[next(iter(self._trainers))]
            evicted = True
        if evicted:
            gc.collect()  # Keras models have reference cycles.

    @cached_property
    def _spec(self) -> ModelSpec:
        """The model, resolved in a worker once the caller's custom code is registered there."""
        self.registrations.install()
        runtime.device_is_announced = True
        return resolve_model(self.config, outputs=self.outputs)

    @cached_property
    def _full_dataset(self) -> Dataset:
        """`dataset` with the pixels of its training and validation splits."""
        return replace(self.dataset, train=self._read_split("train"), val=self._read_split("val"))

    def _read_split(self, name: str) -> Split:
        """Return the split called `name` with its images, in memory if they fit."""
        images = Store.open(self.directory / IMAGES_DIRECTORY / f"{name}.npy")
        fits_in_memory = math.prod(images.shape) <= storage.MEMORY_LIMIT
        return getattr(self.dataset, name).replace(images=images[:] if fits_in_memory else images)


@contextmanager
def _prefix_log_records(prefix: str) -> Iterator[None]:
    """Start each of biozoo's log messages with `prefix`, as concurrent trials share one terminal."""

    def add_prefix(record: logging.LogRecord) -> bool:
        record.msg = f"{prefix}{record.msg}"
        return True

    logger.addFilter(add_prefix)
    try:
        yield
    finally:
        logger.removeFilter(add_prefix)


def strip_images(dataset: Dataset) -> Dataset:
    """Return `dataset` with no pixels and no test split. The other splits keep their labels, groups and hashes."""
    no_images = dataset.train.images[:0]
    train, val = (
        split.replace(images=no_images, digests=split.digests, contents=split.contents)
        for split in (dataset.train, dataset.val)
    )
    return replace(dataset, train=train, val=val, test=Split(no_images, dataset.train.labels[:0]), exclusions=())
