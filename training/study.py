"""The studies' shared command line, result files and export of the best seed's weights.

A model that has its CSV in training/results/STUDY is skipped, an interrupted one resumes, and a second copy of the
command takes the models that the first is not working on.
"""

import argparse
import json
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

import biozoo
from biozoo._util.files import write_text
from biozoo.errors import make_unknown_name_error
from biozoo.runs.directories import get_run_directory
from biozoo.zoo import catalog
from biozoo.zoo import weights as pretrained
from training.plan import RESULTS, STANDARD_CORRUPTIONS, get_model_source

RUN_COLUMNS = ["seed", "status", "epochs", "best_epoch", "val_loss", "val_accuracy", "parameters", "seconds"]
DEFAULT_OPTIONS = {"corruptions": "all", "group": False}  # The published protocols use whole splits.

# From a model's name, the data, and the directory of the study's runs, to the model's CSV.
Measure = Callable[[str, str, Path], pd.DataFrame]


def run_study(study: str, description: str | None, models: Collection[str], measure: Measure) -> None:
    """Run `measure` for each model named on the command line that has no CSV in training/results/`study`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(models), help="default: all of them")
    parser.add_argument("--data", required=True, help="as `biozoo compare` takes it")
    parser.add_argument("--out", default=f"runs/{study}", type=Path)
    args = parser.parse_args()
    for name in sorted(set(args.models) - set(models)):
        parser.error(str(make_unknown_name_error("model of this study", name, models)))
    for directory in (args.out, RESULTS / study):
        directory.mkdir(parents=True, exist_ok=True)
    for name in args.models:
        path = RESULTS / study / f"{name}.csv"
        with suppress(Timeout), FileLock(args.out / f"{name}.lock", blocking=False):
            if path.exists():
                print(f"{name}: done. Delete {path} to repeat it")
            else:
                write_text(path, measure(name, args.data, args.out).round(5).to_csv(index=False, lineterminator="\n"))


def compare_seeds(name: str, data: Any, directory: Path, seeds: int, **options: Any) -> pd.DataFrame:
    """Train and score `seeds` seeds of a model. Return a row per seed, with `RUN_COLUMNS` and the accuracies."""
    scores = biozoo.compare([get_model_source(name)], data, directory, seeds=seeds, **DEFAULT_OPTIONS | options)
    return pd.read_csv(directory / "runs.csv")[RUN_COLUMNS].merge(pivot_by_seed(scores), on="seed")


def pivot_by_seed(scores: pd.DataFrame) -> pd.DataFrame:
    """Return `scores` with a row per seed and a column of accuracies per corruption."""
    return scores.pivot_table("accuracy", "seed", "corruption", sort=False).reset_index()


def save_shipped_weights(name: str, directory: Path, table: pd.DataFrame) -> None:
    """Make the seed with the lowest validation loss the model's `weights="mnist"`."""
    if json.loads((directory / "comparison.json").read_bytes())["data"]["train"] != 50_000:
        sys.exit(f"{name}: the shipped weights must come from all of MNIST; check --data")
    best = table.loc[table.val_loss.idxmin()]
    weights = pretrained.get_named_weights(biozoo.load(get_run_directory(directory, name, best.seed)))
    np.savez_compressed(
        catalog.WEIGHTS_DIRECTORY / f"{name}.npz", **{key: value.numpy() for key, value in weights.items()}
    )
    record = {
        "recipe": f"as above, on 50,000 images; seed {best.seed}, the best of {len(table)} by validation loss",
        "epoch": int(best.best_epoch),
        "test_accuracy": round(best["identity"], 4),
        "standard_corruptions": round(best[STANDARD_CORRUPTIONS].mean(), 4),
    }
    write_text(catalog.WEIGHTS_DIRECTORY / f"{name}.json", json.dumps(record, indent=2) + "\n")
