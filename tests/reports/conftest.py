import json

import numpy as np
import pandas as pd
import pytest

from biozoo import corruptions
from biozoo.evaluation import metrics
from biozoo.evaluation.condition import CLEAN, Condition, Kind
from biozoo.evaluation.predictions import Predictions
from biozoo.runs.directories import get_run_directory
from biozoo.runs.migrations import FORMAT

HEADER = "epoch,loss,accuracy,val_loss,val_accuracy,val_balanced_accuracy,seconds\n"
HISTORY, DIVERGED = HEADER + "1,2,0.5,1.5,0.6,0.6,1\n2,0.01,0.9,0.4,0.8,0.8,1\n", HEADER + "1,inf,0.1,,0.1,0.1,1\n"
RUN_COLUMNS = ["model", "seed", "status", "best_epoch", "val_accuracy", "epochs", "seconds", "parameters", "latency_ms"]


@pytest.fixture
def write_comparison_files(tmp_path):
    """Return a function that writes the output directory of a comparison with the given scores.

    Its arguments:
        clean: by model, a score for each seed. A score is an accuracy, reached on the first images, or an array of
            whether each image is classified correctly.
        corrupted: the same under every corruption. By default severity s lowers the clean score by s points.
        keys: of the corruptions' conditions.
        others: maps the key of a shift or an attack to its labels, its scores, and its notes by model.
        diverged: (model, seed) pairs.
        run_columns: by model, values for runs.csv.
        **fields: those of comparison.json to replace, or to update if they are dicts.
    """

    def write(
        clean,
        corrupted=None,
        keys=("fog:5", "frost:5", "rotate:2"),
        *,
        labels=None,
        groups=None,
        others=None,
        diverged=(),
        run_columns=None,
        shape=(8, 8, 1),
        **fields,
    ):
        labels = np.arange(1000) % 10 if labels is None else np.asarray(labels)
        others = others or {}
        record = make_record(clean, labels, shape, fields) | {"conditions": [CLEAN.key, *keys, *others]}
        directory, results, runs = tmp_path / "out <b>&", [], []
        for model, scores in clean.items():
            for seed, score in enumerate(scores):
                all_predictions = [make_predictions(CLEAN, labels, score, groups)]
                for condition in map(Condition.parse, keys):
                    corrupted_score = corrupted[model][seed] if corrupted else score - condition.severity / 100
                    all_predictions.append(make_predictions(condition, labels, corrupted_score, groups))
                for key, (other_labels, other_scores, notes) in others.items():
                    arguments = Condition.parse(key), other_labels, other_scores[model][seed], None, notes.get(model)
                    all_predictions.append(make_predictions(*arguments))
                run_directory, row = get_run_directory(directory, model, seed), {"model": model, "seed": seed}
                run_directory.mkdir(parents=True)
                results.append(metrics.tabulate_metrics(all_predictions).assign(**row))
                for predictions in all_predictions if record["format"] > 1 else ():
                    predictions.write(run_directory)
                row |= {"status": "as it is", "parameters": 1234, "latency_ms": 0.75}
                if record["origins"][model] != "as it is":
                    row |= write_history(run_directory, record["folds"], (model, seed) in diverged, seed)
                runs.append(dict.fromkeys(RUN_COLUMNS) | row | (run_columns or {}).get(model, {}))
        pd.concat(results).to_csv(directory / "results.csv", index=False)
        pd.DataFrame(runs).to_csv(directory / "runs.csv", index=False)
        rng = np.random.default_rng(0)
        samples = {key.removesuffix("/5"): rng.integers(0, 256, (6, *shape), "uint8") for key in (CLEAN.key, *keys)}
        np.savez(directory / "samples.npz", **samples)
        (directory / "comparison.json").write_text(json.dumps(record))
        return directory

    return write


def make_predictions(condition, labels, score, groups, notes=None):
    indices = np.arange(len(labels))
    is_correct = np.asarray(score, bool) if np.ndim(score) else indices < round(score * len(labels))
    predicted, confidence = np.where(is_correct, labels, (labels + 1) % (labels.max() + 1)), np.full(len(labels), 0.95)
    arrays = indices, labels, predicted, confidence, indices if groups is None else groups, indices.astype(str)
    rows = np.s_[(condition.severity + len(condition.name)) % 5 :: 5] if condition.is_subset else np.s_[:]
    stand_in = condition.kind == Kind.CORRUPTION and corruptions.find(condition.full_name).stand_in
    return Predictions(condition, *(array[rows] for array in arrays), stand_in=stand_in, notes=notes or {})


def write_history(run_directory, fold_count, has_diverged, seed):
    """Write the history of a run or of its folds, and return its columns of runs.csv."""
    for directory in [run_directory / f"fold-{fold}" for fold in range(fold_count)] if fold_count else [run_directory]:
        directory.mkdir(exist_ok=True)
        (directory / "history.csv").write_text(DIVERGED if has_diverged else HISTORY)
    status = {"status": "diverged", "best_epoch": 0} if has_diverged else {"status": "finished", "best_epoch": 2}
    return status | {"epochs": 2, "seconds": 9.0 + seed}


def make_record(models, labels, shape, fields):
    counts = np.bincount(labels)
    data = {
        "name": "digits",
        "image_shape": shape,
        "classes": len(counts),
        "class_names": [f"class {index}" for index in range(len(counts))],
        "untested_classes": [],
        "chance": counts.max() / len(labels),
        "train": 3500,
        "val": 500,
        "test": len(labels),
        "imagenet": False,
        "left_out": 0,
        "pooled": False,
        "grouping": {},
    }
    record = {
        "format": FORMAT,
        "models": list(models),
        "seeds": max(map(len, models.values())),
        "settings": {model: {"epochs": 2, "dense": index} for index, model in enumerate(models)},
        "data": data,
        "data_fingerprint": "0123",
        "descriptions": dict.fromkeys(models, ""),
        "controls": {},
        "robust_models": [],
        "origins": dict.fromkeys(models, "trained"),
        "folds": None,
        "predictions": {},
        "caveats": [],
        "warnings": [],
        "portable_command": "biozoo compare",
    }
    return record | {key: record[key] | value if isinstance(value, dict) else value for key, value in fields.items()}
