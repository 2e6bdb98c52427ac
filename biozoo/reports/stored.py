"""Reading a comparison's output directory: its runs, and which images each classified correctly."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from biozoo.errors import BiozooError
from biozoo.evaluation.condition import CLEAN, Condition
from biozoo.evaluation.predictions import Predictions, read_predictions
from biozoo.runs import directories
from biozoo.runs.directories import UNCHANGED


@dataclass(frozen=True, eq=False, kw_only=True)
class Outcomes:
    """Every run's correctness on the same images, in one condition or averaged over several."""

    label: str
    conditions: tuple[Condition, ...]
    images: np.ndarray  # (N,), as in `Predictions`, like the next two
    labels: np.ndarray
    groups: np.ndarray
    correct: dict[str, np.ndarray]  # by model, (runs, N): the fraction of the conditions with a correct prediction
    stand_in: bool = False
    notes: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # of an attack: by model, each run's

    @property
    def condition(self) -> Condition:
        """The first condition. All have the same kind and suite."""
        return self.conditions[0]

    @property
    def severities(self) -> tuple[int, ...]:
        """The severities of one corruption, in ascending order; empty for anything else."""
        is_one_corruption = len({condition.name for condition in self.conditions}) == 1
        return tuple(sorted(each.severity for each in self.conditions if each.severity and is_one_corruption))


def average_outcomes(parts: Sequence[Outcomes], label: str) -> Outcomes:
    """Return each image's mean over the `parts` that contain it, so that its corrupted versions are one sample."""
    all_images = np.concatenate([part.images for part in parts])
    images, first_indices, counts = np.unique(all_images, return_index=True, return_counts=True)
    totals = {model: np.zeros((len(runs), len(images))) for model, runs in parts[0].correct.items()}
    for part in parts:
        columns = np.searchsorted(images, part.images)
        for model, total in totals.items():
            total[:, columns] += part.correct[model]
    return replace(
        parts[0],
        label=label,
        conditions=tuple(condition for part in parts for condition in part.conditions),
        images=images,
        labels=np.concatenate([part.labels for part in parts])[first_indices],
        groups=np.concatenate([part.groups for part in parts])[first_indices],
        correct={model: total / counts for model, total in totals.items()},
        stand_in=len({part.label for part in parts}) == 1 and parts[0].stand_in,
    )


class StoredComparison:
    """The files of a comparison.

    Attributes:
        record: comparison.json.
        runs: runs.csv.
        seeds: the seeds of each model's runs.
        baseline: the first model. The others are the `candidates`.
        trained_models: those that the comparison trained, and did not only score.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.record: dict[str, Any] = directories.read_record(directory / directories.COMPARISON_FILE)
        self.data: dict[str, Any] = self.record["data"]
        self.runs = _read_runs(directory / "runs.csv")
        self.seeds: dict[str, list[int]] = self.runs.groupby("model").seed.agg(list).to_dict()
        self.models: list[str] = [model for model in self.record["models"] if model in self.seeds]
        self.baseline, *self.candidates = self.models
        self.origins: dict[str, str] = self.record["origins"]
        self.trained_models = [model for model in self.models if self.origins[model] != UNCHANGED]
        self.controls: dict[str, str | None] = self.record["controls"]

    def get_run_directories(self, model: str) -> list[Path]:
        """Return the directory of each of the model's seeds."""
        return [directories.get_run_directory(self.directory, model, seed) for seed in self.seeds[model]]

    def get_class_name(self, class_index: int) -> str:
        """Return the name of a class, or a placeholder for `NO_CLASS`."""
        return self.data["class_names"][class_index] if class_index >= 0 else "none of the classes"

    @cached_property
    def clean_predictions(self) -> dict[str, list[Predictions]]:
        """Each run's predictions on the clean images, by model."""
        return self._read_predictions(CLEAN)

    def read_outcomes(self, condition: Condition) -> Outcomes:
        """Read every run's predictions for `condition`, and check that all were scored on the same images."""
        predictions = self._read_predictions(condition)
        first = predictions[self.baseline][0]
        for model, runs in predictions.items():
            if not all(np.array_equal(run.images, first.images) for run in runs):
                raise BiozooError(
                    f"{self.directory}: {model} and {self.baseline} were scored on different images in {condition.key}"
                )
        return Outcomes(
            label=condition.name,
            conditions=(condition,),
            images=first.images,
            labels=first.labels,
            groups=first.groups,
            correct={model: np.stack([run.is_correct for run in runs]) for model, runs in predictions.items()},
            stand_in=first.stand_in,
            notes={model: [run.notes for run in runs] for model, runs in predictions.items()},
        )

    def _read_predictions(self, condition: Condition) -> dict[str, list[Predictions]]:
        """Return each run's predictions for `condition` by model: from the record if it holds them, else from files."""
        if inline := self.record["predictions"].get(condition.key):
            return {model: [Predictions.from_arrays(condition, run) for run in inline[model]] for model in self.models}
        return {
            model: [read_predictions(directory, condition) for directory in self.get_run_directories(model)]
            for model in self.models
        }


def _read_runs(path: Path) -> pd.DataFrame:
    """Read runs.csv, keeping model names such as `1`, `NA` and `None` as strings."""
    try:
        table = pd.read_csv(path, dtype={"model": str}, keep_default_na=False, na_values=[""])
        return table.astype({"model": str, "seed": int})
    except (FileNotFoundError, ValueError, KeyError):
        raise BiozooError(f"{path}: missing or damaged; run the comparison again to finish it") from None
