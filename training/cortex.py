"""cortex_net: its ablation on validation images, then it and a plain CNN on the test images.

    python -m training.cortex --data mnist

The data is all of MNIST: the TFDS name, or an .npz file. docs/studies/cortex.md has the method.
"""

from pathlib import Path

import pandas as pd

from biozoo import data as datasets
from biozoo.zoo import catalog
from training import study
from training.plan import ABLATION_SEED_COUNT, ABLATIONS, CORTEX_SEED_COUNTS


def load_validation_splits(data: str) -> dict[str, tuple]:
    """Return the training split, and the two halves of the validation split as the val and test splits."""
    mnist = datasets.load(data, group=False)
    half = len(mnist.val) // 2
    rows = {
        "train": (mnist.train, slice(None)),
        "val": (mnist.val, slice(half)),
        "test": (mnist.val, slice(half, None)),
    }
    return {name: (split.images[part], split.labels[part]) for name, (split, part) in rows.items()}


def measure_model(name: str, data: str, out: Path) -> pd.DataFrame:
    """Return the results of one ablation or final model, a row per seed. Zoo models also get shipped weights."""
    if name in ABLATIONS:
        options = {"corruptions": "standard", **ABLATIONS[name][1]}
        return study.compare_seeds(
            "cortex_net", load_validation_splits(data), out / name, ABLATION_SEED_COUNT, **options
        )
    table = study.compare_seeds(name, data, out / name, CORTEX_SEED_COUNTS[name])
    if catalog.is_zoo_name(name):
        study.save_shipped_weights(name, out / name, table)
    return table


if __name__ == "__main__":
    study.run_study("cortex", __doc__, [*ABLATIONS, *CORTEX_SEED_COUNTS], measure_model)
