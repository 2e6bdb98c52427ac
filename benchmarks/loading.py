"""How the time and memory of a directory's first load grow from 2,000 to 20,000 JPEGs of 192 px."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import format_verdict, print_row

# The load, and one epoch of batches. It does not import TensorFlow, whose 700 MB would hide the growth in memory.
PROGRAM = """
import resource, sys, time
import numpy as np
from biozoo import data
start = time.perf_counter()
train = data.load(sys.argv[1]).train
for rows in np.array_split(np.random.default_rng(0).permutation(len(train)), len(train) // 32):
    train.images[rows]
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def create_random_image(rng: np.random.Generator, side: int) -> Image.Image:
    """Return a smooth random RGB image of `side` by `side` pixels."""
    return Image.fromarray(rng.integers(0, 256, (12, 12, 3), "uint8")).resize((side, side))


def measure_first_load(root: Path, image_count: int) -> list[float]:
    """Write `image_count` JPEGs under `root`, and return the seconds and peak megabytes of loading them."""
    rng = np.random.default_rng(image_count)
    directory = root / str(image_count)
    for index in range(image_count):
        (directory / str(index % 10)).mkdir(parents=True, exist_ok=True)
        create_random_image(rng, 192).save(directory / str(index % 10) / f"{index}.jpg")
    environment = os.environ | {"BIOZOO_CACHE": str(root / "cache")}
    return list(
        map(float, subprocess.check_output([sys.executable, "-c", PROGRAM, directory], env=environment).split())
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        small_costs = measure_first_load(Path(temporary_directory), 2000)
        large_costs = measure_first_load(Path(temporary_directory), 20_000)
    names = "loading 20,000 JPEGs", "loading 20,000 JPEGs, peak memory"
    for work, unit, large, small, target in zip(names, ("s", "MB"), large_costs, small_costs, (11, 1.3), strict=True):
        ratio = large / small
        print_row(
            work,
            f"{large:.1f} {unit}",
            "2,000 JPEGs",
            f"{small:.1f} {unit}",
            f"{ratio:.2f}",
            format_verdict(ratio, target),
        )
