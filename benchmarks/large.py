"""oocsn at its published size, and an epoch from a directory of JPEGs."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import stock
from benchmarks.timing import print_comparison, print_row, time_interleaved
from benchmarks.tiny import create_epoch_runner
from biozoo import data

STEPS = 2


def benchmark_oocsn() -> None:
    rng = np.random.default_rng(0)
    images, labels = rng.integers(0, 256, (32 * STEPS + 64, 192, 192, 3), "uint8"), np.arange(32 * STEPS + 64) % 32
    train = images[64:], labels[64:]
    dataset = data.load({"train": train, "val": (images[:32], labels[:32]), "test": (images[32:64], labels[32:64])})
    work = {"stock": partial(stock.time_batches, stock.build_basenet(32).fit, train[0].astype("float32"), train[1])}
    work["float32"] = create_epoch_runner("oocsn", dataset)
    if has_bfloat16():
        work["bfloat16"] = create_epoch_runner("oocsn", dataset, mixed_precision="bfloat16")
    times = time_interleaved(work, rounds=3, units=STEPS)
    print_comparison(
        "oocsn, training step at 192 px and batch 32", times["float32"], "stock basenet", times["stock"], 1
    )
    if "bfloat16" in times:
        print_comparison("oocsn, training step in bfloat16", times["bfloat16"], "stock basenet", times["stock"], 0.6)
    else:
        print_row("oocsn, training step in bfloat16", "", "", "", "", "≤ 0.6: not run, as this CPU has no bfloat16")


def has_bfloat16() -> bool:
    cpu = Path("/proc/cpuinfo")
    return cpu.exists() and "bf16" in cpu.read_text()


def benchmark_streaming(root: Path) -> None:
    """Enough photographs that they stay on disk, and a model so light that reading them could show."""
    rng = np.random.default_rng(0)
    for number in range(3000):
        (root / str(number % 2)).mkdir(exist_ok=True)
        pixels = rng.integers(0, 256, (12, 12, 3), "uint8")
        Image.fromarray(pixels).resize((192, 192)).save(root / str(number % 2) / f"{number}.jpg")
    streamed = data.load(root)
    assert isinstance(streamed.train.images, data.Store)
    in_memory = replace(streamed, train=data.Split(streamed.train.images[:], streamed.train.labels))
    settings = {"batch_size": 32, "filters": 2, "dense": 8, "kernel_size": 1}
    work = {
        "directory": create_epoch_runner("tiny_cnn", streamed, **settings),
        "arrays": create_epoch_runner("tiny_cnn", in_memory, **settings),
    }
    times = time_interleaved(work, rounds=3)
    print_comparison(
        "an epoch from 3,000 JPEGs at 192 px", times["directory"], "arrays in memory", times["arrays"], 1.1
    )


if __name__ == "__main__":
    benchmark_oocsn()
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark_streaming(Path(temporary_directory))
