"""Compare OOCSN with Basenet, its controls and four other networks on 100 ImageNet classes.

    KERAS_BACKEND=jax python -m training.imagenet100.run --data mini-imagenet-64.npz

The .npz file holds x_train, y_train, x_val, y_val, x_test and y_test, with WordNet IDs as labels. A pilot selects the
learning rate on the validation split. Each run is stored when it ends, and stored runs are skipped, so the command
resumes after an interruption. docs/studies/rovoletto.md describes the method.
"""

import argparse
import json
import multiprocessing
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict
from itertools import batched
from pathlib import Path
from threading import Lock

import numpy as np
import pandas as pd

from biozoo import statistics
from training.imagenet100.protocol import CLAIM_MODELS, EXTRA_MODELS, MAIN_MODELS, PILOT_SEED, Protocol, Run, RunResult
from training.imagenet100.records import (
    RESULTS_DIRECTORY,
    encode_correctness,
    read_correctness,
    read_records,
    read_runs,
)

# While one process prepares a run on the CPU, the other keeps the GPU busy.
CONCURRENT_RUN_COUNT = 2


def train_in_worker(run: Run, protocol: Protocol, data_path: Path) -> RunResult:
    """Train `run` with this process's cached trainer."""
    from training.imagenet100.trainer import get_trainer  # The parent process must not initialize JAX.

    return get_trainer(run.model, protocol, data_path).train(run)


class Study:
    """Runs trainings in one worker process per model, and appends their results to `results_directory`."""

    def __init__(self, arguments: argparse.Namespace, exit_stack: ExitStack) -> None:
        self.protocol = Protocol(**arguments.protocol)
        self.data_path = arguments.data
        self.results_directory = arguments.results
        self.weights_directory = arguments.weights
        self.deadline = time.monotonic() + arguments.time_limit
        self.lock = Lock()
        context = multiprocessing.get_context("spawn")
        self.workers = {name: exit_stack.enter_context(context.Pool(1)) for name in arguments.models}
        for name, worker in self.workers.items():  # One discarded epoch compiles all models in parallel.
            worker.apply_async(train_in_worker, (Run(name, PILOT_SEED, 0.0, 1), self.protocol, self.data_path))

    def train_missing(self, stage: str, runs: list[Run]) -> None:
        """Train the `runs` that `stage` has not stored, in order, until the deadline raises a timeout error."""
        stored = {
            Run(*(record[key] for key in Run.__annotations__)) for record in read_records(stage, self.results_directory)
        }
        with ThreadPoolExecutor(CONCURRENT_RUN_COUNT) as threads:
            list(threads.map(lambda run: self.train_and_store(stage, run), [run for run in runs if run not in stored]))

    def train_and_store(self, stage: str, run: Run) -> None:
        """Train `run` and append its record. The pilot's records have no test results."""
        pending = self.workers[run.model].apply_async(train_in_worker, (run, self.protocol, self.data_path))
        result = pending.get(timeout=max(self.deadline - time.monotonic(), 0))
        record = asdict(run) | {
            "parameters": result.parameter_count,
            "seconds": round(result.seconds, 1),
            "train_loss": round(result.train_loss, 4),
            "val_accuracy": result.val_accuracies[-1],
        }
        print(stage, record, flush=True)
        record["val_accuracies"] = result.val_accuracies
        with self.lock:
            if stage == "runs":
                record["test_accuracy"] = float(result.test_correct.mean())
                record["test_correct"] = encode_correctness(result.test_correct)
                self.save_weights_if_best(run, result)
            with (self.results_directory / f"{stage}.jsonl").open("a") as file:
                print(json.dumps(record), file=file)

    def save_weights_if_best(self, run: Run, result: RunResult) -> None:
        """Save the weights of a model in `CLAIM_MODELS` if no stored seed has as high a validation accuracy."""
        records = read_records("runs", self.results_directory)
        previous = [record["val_accuracy"] for record in records if record["model"] == run.model]
        if run.model in CLAIM_MODELS and result.val_accuracies[-1] > max(previous, default=-1):
            np.savez_compressed(self.weights_directory / f"{run.model}.npz", **result.weights)

    def select_learning_rate(self) -> float:
        """Run the pilot, and return the learning rate with the best mean validation accuracy over `CLAIM_MODELS`."""
        rates, epochs = self.protocol.learning_rates, self.protocol.pilot_epochs
        self.train_missing("pilot", [Run(name, PILOT_SEED, rate, epochs) for rate in rates for name in CLAIM_MODELS])
        pilot = pd.DataFrame(read_records("pilot", self.results_directory))
        return float(pilot.groupby("learning_rate").val_accuracy.mean().idxmax())


def print_summary(directory: Path) -> None:
    """Print each stored model's test accuracy, and its paired difference from basenet and from oocsn."""
    names = [name for name in MAIN_MODELS + EXTRA_MODELS if len(read_runs(name, directory))]
    scores = {name: read_correctness(name, directory) for name in names}
    for name, is_correct in scores.items():
        print(f"{name}: {is_correct.mean():.1%} over {len(is_correct)} seeds")
        for baseline in (other for other in CLAIM_MODELS if other in scores and other != name):
            mean, low, high = (100 * value for value in statistics.paired(is_correct, scores[baseline])[:3])
            print(f"    minus {baseline}: {mean:+.1f} points (95% interval {low:+.1f} to {high:+.1f})")


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MAIN_MODELS + EXTRA_MODELS, help="must include basenet and oocsn")
    parser.add_argument("--data", required=True, type=Path)
    parser.add_argument("--results", type=Path, default=RESULTS_DIRECTORY)
    parser.add_argument("--weights", type=Path, default=Path("runs/imagenet100"), help="directory for the best weights")
    parser.add_argument("--seeds", type=int, default=5, help="seed count of the four main models")
    parser.add_argument("--extra-seeds", type=int, default=3, help="seed count of the other models")
    parser.add_argument("--time-limit", type=float, default=1e6, help="in seconds; unfinished runs are discarded")
    parser.add_argument("--protocol", type=json.loads, default={}, help='overrides, such as {"width": 0.25}')
    return parser.parse_args()


def main() -> None:
    """Run the pilot, then the main models, then the extra models in pairs."""
    arguments = parse_arguments()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The workers share one GPU.
    for directory in (arguments.results, arguments.weights):
        directory.mkdir(parents=True, exist_ok=True)
    groups = [(MAIN_MODELS, arguments.seeds), *((pair, arguments.extra_seeds) for pair in batched(EXTRA_MODELS, 2))]
    with ExitStack() as exit_stack:
        study = Study(arguments, exit_stack)
        try:
            learning_rate = study.select_learning_rate()
            runs = [
                Run(name, seed, learning_rate, study.protocol.epochs)
                for names, seed_count in groups
                for seed in range(seed_count)
                for name in names
                if name in arguments.models
            ]
            study.train_missing("runs", runs)
        except multiprocessing.TimeoutError:
            print(f"Stopped after --time-limit={arguments.time_limit:g} seconds. Run the command again to resume.")
    print_summary(arguments.results)


if __name__ == "__main__":
    main()
