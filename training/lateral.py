"""cortex_lateral, its four controls, and each of the layer's two effects alone.

    python -m training.lateral --data mnist

The data is all of MNIST: the TFDS name, or an .npz file. docs/studies/lateral.md has the method.
"""

from pathlib import Path

import pandas as pd

from training import study

MODEL = "cortex_lateral"
Variants = dict[str, tuple[str, dict[str, object]]]  # label, and overrides of the model's keys
CONTROLS: Variants = {
    "field_none": ("no lateral layer", {"field": "none"}),
    "field_shuffled": ("the learned kernel, shuffled", {"field": "shuffled"}),
    "field_collinear": ("a fixed kernel for collinear cells", {"field": "collinear"}),
    "field_gradient": ("the kernel trained by gradient", {"field": "gradient"}),
}
ABLATIONS: Variants = {
    "field_gain": ("the gain alone", {"field_burst_rate": 0.0}),
    "field_bursts": ("the bursts alone", {"field_modulation": 0.0}),
}
VARIANTS = CONTROLS | ABLATIONS
SEED_COUNT = 5


def measure_model(name: str, data: str, out: Path) -> pd.DataFrame:
    """Return the results of `MODEL` or of one variant, a row per seed. `MODEL` also gets shipped weights."""
    keys = {} if name == MODEL else VARIANTS[name][1]
    table = study.compare_seeds(MODEL, data, out / name, SEED_COUNT, **keys)
    if name == MODEL:
        study.save_shipped_weights(name, out / name, table)
    return table


if __name__ == "__main__":
    study.run_study("lateral", __doc__, [MODEL, *VARIANTS], measure_model)
