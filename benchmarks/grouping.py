"""The processor time and memory that grouping near duplicates adds to loading 10,000 and 100,000 JPEGs of 128 px.

One image in twenty is a crop of the one before it. The last row loads arrays instead, which need no decoding.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.loading import create_random_image
from benchmarks.timing import format_verdict, print_row
from biozoo import data
from biozoo.data import image_stats, loading

SIDE = 128
CROP_INTERVAL = 20


def write_images(directory: Path, indices: range) -> None:
    """Write a random JPEG for each of `indices`, in ten classes. Every CROP_INTERVAL-th is a crop of the previous."""
    rng = np.random.default_rng(indices.start)
    for index in indices:
        if index % CROP_INTERVAL != 1:
            image = create_random_image(rng, SIDE)
        else:
            image = image.resize((SIDE, SIDE), box=(2, 4, SIDE - 4, SIDE - 2))
        class_directory = directory / str(index // CROP_INTERVAL % 10)
        class_directory.mkdir(parents=True, exist_ok=True)
        image.save(class_directory / f"{index}.jpg")


def record_durations(module: Any, name: str, durations: list[float]) -> None:
    """Wrap the function `name` of `module`, so that each call appends its thread's processor time to `durations`."""
    function: Callable[..., Any] = getattr(module, name)

    def timed_function(*arguments: Any) -> Any:
        start = time.thread_time()
        result = function(*arguments)
        durations.append(time.thread_time() - start)
        return result

    setattr(module, name, timed_function)


def print_load_costs(source: str) -> None:
    """Load `source`, and print the seconds of grouping and of the rest, the peak megabytes and the near duplicates."""
    durations: list[float] = []
    record_durations(image_stats, "create_thumbnail", durations)
    record_durations(loading, "create_inventory", durations)
    start = time.process_time()
    grouping = data.load(source).grouping
    other_seconds = time.process_time() - start - sum(durations)
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(sum(durations), other_seconds, peak_megabytes, grouping.near_duplicate_count)


def measure_load(source: Path) -> list[float]:
    """Return the values of `print_load_costs(source)` from a new process with an empty cache and one BLAS thread."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"BIOZOO_CACHE": cache, "OPENBLAS_NUM_THREADS": "1"}
        output = subprocess.check_output([sys.executable, "-m", "benchmarks.grouping", source], env=environment)
    return list(map(float, output.split()))


def print_ratio(work: str, seconds: float, baseline: str, baseline_seconds: float, target: float) -> None:
    """Print the row that compares `seconds` with `baseline_seconds`."""
    ratio = seconds / baseline_seconds
    print_row(
        work, f"{seconds:.1f} s", baseline, f"{baseline_seconds:.1f} s", f"{ratio:.2f}", format_verdict(ratio, target)
    )


def run_benchmark(root: Path) -> None:
    """Write the data sets under `root`, and print the benchmark's rows."""
    write_images(root / "images", range(10_000))
    small_seconds, *_ = measure_load(root / "images")
    write_images(root / "images", range(10_000, 100_000))
    seconds, other_seconds, megabytes, found_count = measure_load(root / "images")
    print_ratio("grouping 100,000 JPEGs", seconds, "the rest of loading", other_seconds, 0.3)
    print_ratio("grouping 100,000 JPEGs, growth", seconds, "10,000 JPEGs", small_seconds, 15)
    print_row(
        "loading and grouping 100,000 JPEGs, peak memory",
        f"{megabytes:.0f} MB",
        "",
        "",
        "",
        format_verdict(megabytes, 1000),
    )
    print_row("grouping 100,000 JPEGs, crops found", f"{found_count / 2:,.0f} of {100_000 // CROP_INTERVAL:,}")
    images = np.random.default_rng(0).integers(0, 256, (100_000, 32, 32), "uint8")
    np.savez(root / "arrays.npz", images, np.arange(len(images)) % 10)
    seconds, other_seconds, *_ = measure_load(root / "arrays.npz")
    print_ratio("grouping 100,000 arrays of 32 px", seconds, "the rest of loading", other_seconds, 0.3)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print_load_costs(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as temporary_directory:
            run_benchmark(Path(temporary_directory))
