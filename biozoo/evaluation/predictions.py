"""`Predictions`: a model's predicted class for each image. Every table, test and plot of results derives from them."""

import json
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from biozoo._util.files import escape_csv_cell, write_atomically, write_text
from biozoo.errors import BiozooError
from biozoo.evaluation.condition import Condition
from biozoo.runs.migrations.comparison import migrate_predictions

NO_CLASS = -1  # the prediction for outputs that are not finite, or that select a class which the data lacks
_ARRAY_FIELDS = ("images", "labels", "predicted", "confidence", "groups", "names")


@dataclass(frozen=True, eq=False)
class Predictions:
    """One model's predictions in one condition. The arrays are (N,), and class indices are those of the data."""

    condition: Condition
    images: np.ndarray  # each image's index in the test split, or in the shifted set
    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray  # the probability of the predicted class
    groups: np.ndarray  # as in `Split.groups`
    names: np.ndarray  # as in `Split.names`
    auroc: float = np.nan  # computed while scoring, since the probabilities of the other classes are not kept
    stand_in: bool = False  # whether the corruption only approximates the published one
    notes: dict[str, Any] = field(default_factory=dict)  # of an attack: see `attacks.run_attack`

    @property
    def is_correct(self) -> np.ndarray:
        return self.predicted == self.labels

    @classmethod
    def from_arrays(cls, condition: Condition, arrays: dict[str, Any]) -> "Predictions":
        """Create predictions from the arrays of a stored file."""
        scalars = json.loads(str(arrays["about"]))
        return cls(
            condition,
            **{name: arrays[name] for name in _ARRAY_FIELDS},
            **{name: scalars[name] for name in ("auroc", "stand_in", "notes")},
        )

    def write(self, run_directory: Path) -> None:
        """Write the predictions to their file in `run_directory`."""
        condition, path = self.condition, get_predictions_path(run_directory, self.condition)
        scalars = {"corruption": condition.full_name, "severity": condition.severity, "group": condition.category}
        scalars |= {"auroc": self.auroc, "stand_in": self.stand_in, "notes": self.notes}
        arrays = {name: getattr(self, name) for name in _ARRAY_FIELDS}
        arrays["names"] = np.array(self.names.tolist(), str)
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            np.savez_compressed(temporary_path, about=json.dumps(scalars), **arrays)


def read_predictions(run_directory: Path, condition: Condition) -> Predictions:
    """Read the predictions that `run_directory` holds for `condition`."""
    path = get_predictions_path(run_directory, condition)
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            return Predictions.from_arrays(condition, migrate_predictions(dict(arrays)))
    except (FileNotFoundError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        raise BiozooError(f"{path}: missing or damaged; delete it and run the comparison again") from None


def get_predictions_path(run_directory: Path, condition: Condition) -> Path:
    """Return the path of the file in which a run of a comparison stores its predictions for `condition`."""
    return run_directory / "predictions" / f"{quote(condition.key, safe='')}.npz"


def concatenate_predictions(parts: Sequence[Predictions]) -> Predictions:
    """Join predictions on disjoint images, such as those of several folds, sorted by image index.

    AUROC and the accuracies after each stage of an attack become means over the parts, weighted by their sizes.
    """
    order = np.argsort(np.concatenate([part.images for part in parts]))
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])[order] for name in _ARRAY_FIELDS
    }
    sizes, notes = [len(part.images) for part in parts], dict(parts[0].notes)
    if notes:
        stages = pd.DataFrame([part.notes["stages"] for part in parts])
        notes["stages"] = {stage: float(np.average(stages[stage], weights=sizes)) for stage in stages}
        notes["masked"] = any(part.notes["masked"] for part in parts)
    auroc = float(np.average([part.auroc for part in parts], weights=sizes))
    return replace(parts[0], **arrays, auroc=auroc, notes=notes)


def tabulate_predictions(all_predictions: Iterable[Predictions], class_names: Sequence[str]) -> pd.DataFrame:
    """Return a row for each image in each condition, with its file name, its label and the predicted class."""
    names = np.array([*class_names, ""])  # the last is that of `NO_CLASS`
    tables = (
        pd.DataFrame(
            {
                "corruption": predictions.condition.full_name,
                "suite": predictions.condition.suite,
                "severity": predictions.condition.severity,
                "file": predictions.names,
                "label": names[predictions.labels],
                "predicted": names[predictions.predicted],
                "confidence": predictions.confidence,
                "correct": predictions.is_correct,
            }
        )
        for predictions in all_predictions
    )
    return pd.concat(tables, ignore_index=True)


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write `table` atomically, with any text that a spreadsheet would run as a formula escaped."""
    escaped = {
        name: column.map(escape_csv_cell) for name, column in table.select_dtypes(exclude=["number", "bool"]).items()
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, table.assign(**escaped).to_csv(index=False, lineterminator="\n"))
