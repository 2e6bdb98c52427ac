"""Robust training on TrashNet, start-up included, beside a PyTorch script with the same degradations.

    python -m benchmarks.robust PEER_PYTHON TRASHNET

Each side trains once, which takes minutes, and is then scored under ImageNet-C outside the timing. The script runs its
6 epochs, and biozoo `EPOCHS`. The times compare only if biozoo's accuracy is no lower: raise `EPOCHS` until it is.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import biozoo
from benchmarks.photo_job import MOBILENET, run_biozoo, to_timing
from benchmarks.timing import Timing, format_verdict, print_comparison, print_row, time_call
from biozoo.corruptions import degrade
from biozoo.models import hub_files

ROOT = Path(__file__).parents[1]
EPOCHS = 4


def run_peer_script(python: str, *arguments: object) -> str:
    """Run benchmarks/peer/robust.py with the repository importable, and return its output."""
    command = [python, "-P", ROOT / "benchmarks/peer/robust.py", *arguments]
    return subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, text=True)


def measure_degradation_seconds(data: Path) -> float:
    """Return the CPU time of degrading the training images `EPOCHS` times."""
    images = biozoo.data.load(data, size=(224, 224)).train.images[:]
    start = time.process_time()
    for batch_index, batch in enumerate(np.array_split(images, len(images) // 32)):
        degrade(batch, batch_index)
    return EPOCHS * (time.process_time() - start)


def main(python: str, data: Path, directory: Path) -> None:
    """Print the rows: training time, the accuracy that it reaches, and the fraction spent on degradations."""
    hub_files.download_file(MOBILENET, hub_files.WEIGHTS)
    weights = directory / "weights.pt"
    peer_seconds = time_call(lambda: run_peer_script(python, "train", data, weights))
    cost = run_biozoo(directory, "train", "photo_robust", "--data", data, "--epochs", EPOCHS, "--out", "run")
    name, baseline = f"`photo_robust` on TrashNet, {EPOCHS} epochs", "a PyTorch script, 6 epochs"
    print_comparison(name, to_timing(cost), baseline, Timing(peer_seconds, [peer_seconds]), 0.5)

    results = biozoo.evaluate(directory / "run", data, "imagenet-c")
    accuracy = results[results.corruption != "identity"].groupby("corruption").balanced_accuracy.mean().mean()
    peer_accuracy = float(run_peer_script(python, "score", data, weights))
    print_row(f"{name}, balanced accuracy under ImageNet-C", f"{accuracy:.1%}", baseline, f"{peer_accuracy:.1%}")

    degradation_seconds = measure_degradation_seconds(data)
    fraction = degradation_seconds / cost.seconds
    cells = f"{degradation_seconds:.3g} s", "the whole run", f"{cost.seconds:.3g} s", f"{fraction:.2f}"
    print_row(f"{name}, CPU time of the degradations", *cells, format_verdict(fraction, 0.2))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(sys.argv[1], Path(sys.argv[2]).resolve(), Path(temporary_directory))
