"""The latency that the temperature and the novelty outputs add to an export, at batch 1.

    python -m benchmarks.novelty RUN

RUN is a trained run, such as `biozoo train photo_small --data trashnet --out RUN` writes.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import biozoo
from benchmarks.timing import print_comparison, time_interleaved
from biozoo.serving.formats import FORMATS
from biozoo.serving.prediction import open_classifier

ROUND_COUNT = 300  # of one request each, so that a change in the machine's load affects both exports alike
MAX_RATIO = 1.05


def main() -> None:
    """Export the run with and without its calibration in each format, and print the ratio of their latencies."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--formats", nargs="+", default=list(FORMATS), choices=FORMATS)
    args = parser.parse_args()
    models = {"calibrated": biozoo.load(args.run), "plain": biozoo.load(args.run)}
    models["plain"].metadata = models["plain"].metadata.without_calibration()
    image = np.random.default_rng(0).integers(0, 256, (1, *models["plain"].metadata.preparation.shape), np.uint8)
    for format in args.formats:
        with tempfile.TemporaryDirectory() as directory:
            classifiers = {
                key: open_classifier(biozoo.export(model, directory, format)) for key, model in models.items()
            }
            times = time_interleaved({key: partial(each.run, image) for key, each in classifiers.items()}, ROUND_COUNT)
        name = f"{models['plain'].name} as {format} with novelty, an image at batch 1"
        print_comparison(name, times["calibrated"], "probabilities only", times["plain"], MAX_RATIO)


if __name__ == "__main__":
    main()
