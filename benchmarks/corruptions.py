"""MNIST-C's 31 corruptions, against drawing one normal number per pixel."""

from functools import partial

import numpy as np
from PIL import Image
from skimage.data import astronaut

import biozoo
from benchmarks.timing import Timing, print_comparison, time_interleaved
from biozoo import data

BASELINE = "NumPy's `normal` per pixel"


def sum_timings(timings: list[Timing]) -> Timing:
    return Timing(sum(each.first for each in timings), np.sum([each.rounds for each in timings], axis=0).tolist())


def benchmark_against_noise(name: str, images: np.ndarray, factor: float) -> None:
    work = {each: partial(biozoo.corrupt, images, each) for each in biozoo.list_corruptions()}
    times = time_interleaved(
        work | {"normal": partial(np.random.default_rng().normal, size=images.shape[:3])}, rounds=3
    )
    normal = times.pop("normal")
    slowest = max(times, key=lambda each: np.median(times[each].rounds))
    print_comparison(f"31 corruptions of {name}", sum_timings(list(times.values())), BASELINE, normal, 60 * factor)
    print_comparison(f"the slowest on {name}, {slowest}", times[slowest], BASELINE, normal, 8 * factor)


if __name__ == "__main__":
    benchmark_against_noise("10,000 digits", np.resize(data.load("digits").train.images, (10_000, 28, 28, 1)), 1)
    photograph = np.asarray(Image.fromarray(astronaut()).resize((192, 192)))
    benchmark_against_noise("100 photographs of 192 px", np.stack([photograph] * 100), 3)
