"""The association field attached to a pretrained network, on photographs. docs/studies/lateral.md has the method.

    python -m training.lateral_photos --data trashnet

`trashnet` is TrashNet with its authors' splits.
"""

from pathlib import Path

import pandas as pd

import biozoo
from training import study

NETWORK = "hf://timm/mobilenetv3_small_100.lamb_in1k"


def measure_model(name: str, data: str, out: Path) -> pd.DataFrame:
    """Return the balanced accuracies of the network, with the layer and with its control, a row per model and seed."""
    models = [NETWORK, f"{NETWORK}+association_field"]
    options = {"controls": True, "corruptions": "imagenet-c", "severities": [3], "group": False}
    results = biozoo.compare(models, data, out / name, **options)
    return results.pivot_table("balanced_accuracy", ["model", "seed"], "corruption", sort=False).reset_index()


if __name__ == "__main__":
    study.run_study("lateral", __doc__, ["field_on_photos"], measure_model)
