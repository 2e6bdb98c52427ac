"""A run's result, and the `run.json` that records it."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from biozoo import __version__
from biozoo._util import runtime
from biozoo.data import Dataset
from biozoo.errors import BiozooError
from biozoo.runs import directories
from biozoo.runs.directories import HISTORY_FILE, MODEL_FILE, RUN_FILE, TRAINING
from biozoo.runs.migrations import Record
from biozoo.training.cluster import Cluster
from biozoo.training.loop import VALIDATION_METRICS
from biozoo.zoo import model_files
from biozoo.zoo.metadata import get_metadata


class DivergenceError(BiozooError):
    """The loss stopped being finite. The run is kept, with the weights of its best epoch."""


@dataclass(frozen=True)
class TrainingResult:
    """The result of `Trainer.fit`.

    Attributes:
        model: The model, with the weights of `best_epoch`. The trainer reuses it for its next seed.
        history: One row per epoch, as in history.csv.
        best_epoch: The epoch that was kept. 0 means the weights before the first epoch, such as a fitted head.
        metrics: The `VALIDATION_METRICS` of that epoch. They are None if the first epoch diverged.
        divergence: Why the run stopped, if its loss stopped being finite.
    """

    model: keras.Model
    history: pd.DataFrame
    best_epoch: int
    metrics: dict[str, Any]
    divergence: str | None

    def raise_if_diverged(self) -> None:
        """Raise DivergenceError if the run diverged."""
        if self.divergence:
            kept = f"The weights of epoch {self.best_epoch} are kept"
            raise DivergenceError(f"{self.model.name}: {self.divergence}. {kept}")


@contextmanager
def open_run(directory: Path | None, identity: Record, dataset: Dataset, cluster: Cluster) -> Iterator[Record]:
    """Yield the record of the run with `identity`. The chief locks `directory`, and the other workers only read it."""
    digest = hashlib.sha256(json.dumps(identity, default=str).encode()).hexdigest()
    if np.ptp(cluster.gather([int(digest[:12], 16)])):
        raise BiozooError("the workers were started with different settings or data")
    if directory and cluster.is_chief:
        libraries = {name: import_module(name).__version__ for name in ("keras", keras.backend.backend(), "numpy")}
        with directories.lock_directory(
            directory / RUN_FILE,
            identity,
            data=dataset.name,
            class_names=dataset.class_names,
            images=dataset.preparation.options(),
            source_options=dataset.source_options.resolve_paths().to_record(),
            versions={"biozoo": __version__, **libraries},
            pinned_settings={},
            pinned_data_options={},
            status=TRAINING,
        ) as record:
            yield record
    elif directory and (directory / RUN_FILE).exists():
        yield directories.read_matching_record(directory / RUN_FILE, identity)
    else:
        yield {"status": TRAINING}


def read_history(directory: Path) -> pd.DataFrame:
    """Return the history.csv of a run that has ended."""
    try:
        history = pd.read_csv(directory / HISTORY_FILE)
    except (FileNotFoundError, ValueError):
        history = pd.DataFrame()
    if history.empty or "seconds" not in history:
        raise directories.make_damaged_file_error(directory / HISTORY_FILE)
    return history


def read_result(directory: Path, record: Record, model: keras.Model) -> TrainingResult:
    """Load the weights and metadata of a run that has ended into `model`, and return that run's result."""
    file, history = directories.find_model_file(directory), read_history(directory)
    model_files.load_weights(model, file)
    metrics = {name: record[name] for name in VALIDATION_METRICS}
    return TrainingResult(model, history, record["best_epoch"], metrics, record["divergence"])


def write_result(directory: Path, record: Record, result: TrainingResult) -> None:
    """Write the model, and then the record: a run counts as ended only once its model is complete."""
    get_metadata(result.model).provenance.write_hashes(directory)
    model_files.write_model(result.model, directory / MODEL_FILE)
    ending = {
        "status": "diverged" if result.divergence else "finished",
        "divergence": result.divergence,
        "best_epoch": result.best_epoch,
        **result.metrics,
        "device": runtime.get_device_name(),
    }
    directories.write_record(directory / RUN_FILE, record | ending)
