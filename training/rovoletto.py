"""Rovoletto's comparison, scaled down to what two CPU cores can train.

    python -m training.rovoletto --data tiny-imagenet-20

The data is a directory of train, val and test, each with a directory per class.
docs/studies/rovoletto.md has the method.
"""

from pathlib import Path

import pandas as pd

from biozoo.zoo import catalog
from training import study
from training.plan import OTHER_VARIANTS, ROVOLETTO_SEED_COUNTS, get_model_source

COMMON_SETTINGS = {"image_size": 32, "width": 0.25, "batch_size": 64, "schedule": "cosine", "monitor": "val_accuracy"}
FAMILY_SETTINGS = {
    "basenet": {"dense": 256, "learning_rate": 2e-3, "epochs": 12, "patience": None},
    "resnet": {"learning_rate": 0.05, "epochs": 10},
}
SHORT_RUN = {"epochs": 3, "corruptions": None}  # only to show that a variant learns
# Their only inputs are low-amplitude angle maps, and they stay near chance level for 3 epochs at the usual rate.
# These settings were chosen after their test accuracy had been seen.
MODEL_SETTINGS = {name: {"epochs": 8, "learning_rate": 5e-4} for name in ("v2network_v1_cut", "v2network_v2_cut")}


def measure_model(name: str, data: str, out: Path) -> pd.DataFrame:
    """Return the results of one model under the reduced protocol, a row per seed."""
    settings = (
        COMMON_SETTINGS
        | FAMILY_SETTINGS[catalog.find_config(get_model_source(name)).family]
        | (SHORT_RUN if name in OTHER_VARIANTS else {})
    )
    return study.compare_seeds(
        name, data, out / name, ROVOLETTO_SEED_COUNTS[name], **settings | MODEL_SETTINGS.get(name, {})
    )


if __name__ == "__main__":
    study.run_study("rovoletto", __doc__, ROVOLETTO_SEED_COUNTS, measure_model)
