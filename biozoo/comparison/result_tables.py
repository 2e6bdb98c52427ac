"""A comparison's CSV files, computed from the stored predictions and records of its runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from biozoo.comparison.model_runs import SCORES_FILE, ModelRuns
from biozoo.evaluation import metrics
from biozoo.evaluation.condition import Condition, Kind
from biozoo.evaluation.predictions import (
    Predictions,
    concatenate_predictions,
    read_predictions,
    tabulate_predictions,
    write_csv,
)
from biozoo.reports.findings import GATE_PREFIX
from biozoo.runs import directories
from biozoo.runs.directories import UNCHANGED
from biozoo.training.records import read_history

_TRAINING_COLUMNS = ("status", "best_epoch", "val_loss", "val_accuracy", "epochs", "seconds")


def write_result_tables(models: Sequence[ModelRuns], conditions: Sequence[Condition], directory: Path) -> pd.DataFrame:
    """Write results.csv, runs.csv and predictions.csv to `directory`, and return the first as a table."""
    metric_tables, prediction_tables, summaries = {}, {}, []
    for runs in models:
        for seed in range(runs.seed_count):
            key = runs.candidate.name, seed
            predictions = [_merge_folds(runs, seed, condition) for condition in conditions]
            metric_tables[key] = metrics.tabulate_metrics(predictions)
            unmodified = [each for each in predictions if each.condition.kind in (Kind.CLEAN, Kind.SHIFT)]
            prediction_tables[key] = tabulate_predictions(unmodified, runs.candidate.dataset.class_names)
            summaries.append({"model": runs.candidate.name, "seed": seed} | _summarise_seed(runs, seed))
    results = _concatenate_runs(metric_tables)
    write_csv(directory / "runs.csv", pd.DataFrame(summaries))
    write_csv(directory / "results.csv", results)
    write_csv(directory / "predictions.csv", _concatenate_runs(prediction_tables).drop(columns=["suite", "severity"]))
    return results


def _concatenate_runs(tables: dict[tuple[str, int], pd.DataFrame]) -> pd.DataFrame:
    """Return the tables one below another, with their keys as the first columns, `model` and `seed`."""
    return pd.concat(tables, names=["model", "seed", None]).reset_index(["model", "seed"]).reset_index(drop=True)


def _merge_folds(runs: ModelRuns, seed: int, condition: Condition) -> Predictions:
    """Return a seed's predictions. Those of its folds are concatenated, and written to the seed's directory."""
    folds = [fold for fold in runs.folds if condition in fold.evaluator.image_sets]
    predictions = concatenate_predictions(
        [read_predictions(runs.get_directory(seed, fold), condition) for fold in folds]
    )
    if runs.protocol.fold_count:
        predictions.write(runs.get_directory(seed))
    return predictions


def _summarise_seed(runs: ModelRuns, seed: int) -> dict[str, Any]:
    """Return a seed's row of runs.csv, with the means over its folds."""
    run_directories = [runs.get_directory(seed, fold) for fold in runs.folds]
    scores = [directories.read_record(directory / SCORES_FILE) for directory in run_directories]
    gates = pd.DataFrame([each.get("gates", {}) for each in scores]).mean().add_prefix(GATE_PREFIX)
    costs = {name: scores[0][name] for name in ("parameters", "latency_ms")} | gates.to_dict()
    if runs.candidate.origin == UNCHANGED:
        return dict.fromkeys(_TRAINING_COLUMNS) | {"status": UNCHANGED} | costs
    rows = []
    for directory in run_directories:
        history, record = read_history(directory), directories.read_record(directory / directories.RUN_FILE)
        rows.append(record | {"epochs": len(history), "seconds": history.seconds.sum()})
    table = pd.DataFrame(rows, columns=_TRAINING_COLUMNS)
    means = table.drop(columns="status").astype(float).mean().to_dict()
    means |= {name: round(means[name]) for name in ("best_epoch", "epochs")}
    return {"status": "diverged" if (table.status == "diverged").any() else "finished"} | means | costs
