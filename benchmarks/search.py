"""`biozoo tune` against a stock KerasTuner script, with the same data, space, trials and epochs.

    python -m benchmarks.search [MODEL ...] [--photos DIRECTORY] [--seeds 3] [--minutes M]

Each side is a new process with an empty cache, so its start-up counts. Both keep each trial's epoch of best validation
accuracy. Every finished pair is appended to benchmarks/results/search.csv, and is not run again unless that is deleted.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.timing import RESULTS, format_verdict, print_row
from biozoo import data

RESULTS_FILE = RESULTS / "search.csv"
COLUMNS = ["model", "seed", "seconds", "score", "stock_seconds", "stock_score"]


class Case(NamedTuple):
    """The size of one model's search, and the target for its time relative to the stock script's."""

    trial_count: int
    epoch_count: int
    target_ratio: float
    image_size: int | None = None  # of the photographs; None for the bundled digits
    images_per_class: tuple[int, int] = (80, 25)  # for training and validation


CASES = {
    "tiny_cnn": Case(12, 6, 0.25),
    "photo_small": Case(8, 5, 0.25, image_size=128),
    "tiny_lateral_net": Case(12, 6, 0.25),
    "ooscn": Case(8, 6, 0.5, image_size=32),
}


def write_data(case: Case, photos: str | None, path: Path) -> None:
    """Write the splits that both sides read. Photographs are sampled to nearly equal class sizes."""
    dataset = data.load(photos, size=(case.image_size,) * 2) if case.image_size else data.load("digits")
    arrays = {}
    for name, limit in zip(("train", "val", "test"), (*case.images_per_class, 5), strict=True):
        split = getattr(dataset, name)
        indices = np.random.default_rng(0).permutation(len(split))
        if case.image_size:
            labels = pd.Series(split.labels[indices])
            indices = indices[labels.groupby(labels).cumcount() < min(limit, 1.4 * labels.value_counts().min())]
        arrays |= {f"x_{name}": split.images[indices], f"y_{name}": split.labels[indices]}
    np.savez(path, **arrays)


def time_command(arguments: list[object], cache_directory: Path) -> tuple[float, str]:
    """Run `python -m` with `arguments`, and return its wall-clock seconds and its standard output."""
    environment = {"TF_CPP_MIN_LOG_LEVEL": "3", **os.environ, "BIOZOO_CACHE": str(cache_directory)}
    start_time = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-m", *map(str, arguments)], env=environment, capture_output=True, text=True
    )
    if process.returncode:
        sys.exit(process.stderr)
    return time.perf_counter() - start_time, process.stdout


def run_pair(model: str, seed: int, photos: str | None) -> list[object]:
    """Run both searches for `model`, and return their row of `RESULTS_FILE`."""
    case = CASES[model]
    with tempfile.TemporaryDirectory() as directory:
        data_path, out, stock_out, cache = (Path(directory, name) for name in ("data.npz", "out", "stock", "cache"))
        write_data(case, photos, data_path)
        options = ["--data", data_path, "--out", out, "--trials", case.trial_count, "--epochs", case.epoch_count]
        options += ["--seed", seed, "--image-size", case.image_size or 28, "--set", "monitor=val_accuracy"]
        seconds, _ = time_command(["biozoo", "tune", model, *options], cache)
        arguments = [model, data_path, stock_out, case.trial_count, case.epoch_count, seed]
        stock_seconds, stdout = time_command(["benchmarks.stock_search", *arguments], cache)
        score = pd.read_csv(out / "trials.csv").score.max()
        return [model, seed, round(seconds, 1), score, round(stock_seconds, 1), round(float(stdout.split()[-1]), 4)]


def print_rows(results: pd.DataFrame) -> None:
    """Print each model's time ratio, and its best validation accuracy, with their ranges over the seeds."""
    for model, runs in results.groupby("model", sort=False):
        case, ratios = CASES[model], runs.seconds / runs.stock_seconds
        name = f"`biozoo tune {model}`, {case.trial_count} trials of {case.epoch_count} epochs"
        times = f"{runs.seconds.median():.0f} s", "stock KerasTuner", f"{runs.stock_seconds.median():.0f} s"
        spread = f"{ratios.median():.2f} ({ratios.min():.2f}–{ratios.max():.2f}, n = {len(runs)})"
        print_row(name, *times, spread, format_verdict(ratios.median(), case.target_ratio))
        gains = 100 * (runs.score - runs.stock_score)
        scores = f"{runs.score.mean():.1%}", "stock KerasTuner", f"{runs.stock_score.mean():.1%}"
        spread = f"{gains.mean():+.1f} points ({gains.min():+.1f} to {gains.max():+.1f})"
        print_row(
            f"`biozoo tune {model}`, best validation accuracy",
            *scores,
            spread,
            format_verdict(-gains.mean(), 0.3, " lower"),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", choices=CASES, metavar="MODEL", help=f"of {', '.join(CASES)}")
    parser.add_argument("--photos", help="a data set of photographs, without which only the tiny models run")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no further pair after this long")
    args = parser.parse_args()
    if not args.photos and any(CASES[model].image_size for model in args.models):
        parser.error("photo_small and ooscn need --photos")
    models = args.models or [model for model, case in CASES.items() if args.photos or not case.image_size]
    results = pd.read_csv(RESULTS_FILE) if RESULTS_FILE.exists() else pd.DataFrame(columns=COLUMNS)
    deadline = time.monotonic() + 60 * args.minutes
    for seed, model in ((seed, model) for seed in range(args.seeds) for model in models):
        if time.monotonic() < deadline and not ((results.model == model) & (results.seed == seed)).any():
            results.loc[len(results)] = run_pair(model, seed, args.photos)
            results.to_csv(RESULTS_FILE, index=False, lineterminator="\n")
    print_rows(results)
