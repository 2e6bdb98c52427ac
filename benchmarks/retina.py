"""The time of resnet18 with and without the retina, as `evaluate` and `predict` run them. Any image costs the same."""

from functools import partial

import numpy as np

import biozoo
from benchmarks.timing import print_comparison, time_interleaved
from biozoo.inference.compiler import CompiledModel

IMAGE_SHAPE, IMAGE_COUNT = (224, 224, 3), 64

if __name__ == "__main__":
    pixels = np.random.default_rng(0).integers(0, 256, (IMAGE_COUNT, *IMAGE_SHAPE), "uint8")
    plain = biozoo.get("resnet34", IMAGE_SHAPE, 1000, blocks=[2, 2, 2, 2])  # resnet18, with no download
    models = {"plain": plain, "both": biozoo.attach(plain, "retina")}
    functions = {
        name: partial(CompiledModel(model, IMAGE_SHAPE, frozen=True), pixels) for name, model in models.items()
    }
    times = time_interleaved(functions, rounds=15, units=IMAGE_COUNT)
    print_comparison(
        "resnet18 behind the retina, per image at 224 px", times["both"], "resnet18", times["plain"], 3 / 2
    )
