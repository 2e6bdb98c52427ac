"""Scores the seeds of cortex_net on digits corrupted by the benchmark's own generator, and by biozoo's.

    python -m training.mnist_c mnist-c-2000.npz runs/cortex

The file holds `labels`, and an array of images for `identity` and each corruption. The directory is the `--out` of
`training.cortex`.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import biozoo
from biozoo.inference.predictor import Predictor
from biozoo.runs.directories import get_run_directory
from training.plan import CORTEX_SEED_COUNTS, RESULTS

NAME = "cortex_net"


def main(data_path: str, study_directory: str) -> None:
    """Write each seed's accuracies on the file's corrupted images, and on biozoo's corruptions of its clean ones."""
    with np.load(data_path) as file:
        labels = file["labels"]
        reference_sets = {key: file[key].reshape(-1, 28, 28, 1) for key in file if key != "labels"}
    clean = reference_sets["identity"]
    biozoo_sets = {
        name: clean if name == "identity" else biozoo.corrupt(clean, name, seed=0) for name in reference_sets
    }
    seeds = range(CORTEX_SEED_COUNTS[NAME])
    models = [biozoo.load(get_run_directory(Path(study_directory) / NAME, NAME, seed)) for seed in seeds]
    predictors = [Predictor(model, (28, 28, 1)) for model in models]
    for suffix, image_sets in {"mnist_c": reference_sets, "2000": biozoo_sets}.items():
        rows = [
            {name: (predictor(images).argmax(1) == labels).mean() for name, images in image_sets.items()}
            for predictor in predictors
        ]
        pd.DataFrame(rows).to_csv(RESULTS / "cortex" / f"{NAME}_{suffix}.csv", index_label="seed")


if __name__ == "__main__":
    main(*sys.argv[1:])
