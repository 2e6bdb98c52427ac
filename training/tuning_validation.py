"""Apply the tuning probe to layers whose tuning is known, and write training/results/tuning_validation.csv.

python -m training.tuning_validation
"""

import keras
import numpy as np
import pandas as pd

from biozoo.layers import GaborBank, SimpleCell
from biozoo.probe import measure_tuning
from training.plan import RESULTS

IMAGE_SHAPE = (48, 48, 1)
WAVELENGTHS = (3, 4.5, 8, 12)
ORIENTATION_COUNT = 7  # Only the first of seven orientations coincides with one that the probe presents.


def measure_errors(label: str, layer: GaborBank | SimpleCell) -> dict[str, object]:
    """Return the largest errors of the probe's estimates for `layer`, and the range of its modulation ratios."""
    table = measure_tuning(keras.Sequential([keras.Input(IMAGE_SHAPE), layer]), layer.name)
    expected_orientations = table.channel % layer.orientations * 180 / layer.orientations
    return {
        "layer": label,
        "channels": len(table),
        "orientation_error": ((table.preferred_orientation - expected_orientations + 90) % 180 - 90).abs().max(),
        "frequency_error": (table.preferred_frequency * getattr(layer, "wavelength", np.nan) - 1).abs().max(),
        "min_modulation_ratio": table.modulation_ratio.min(),
        "max_modulation_ratio": table.modulation_ratio.max(),
    }


def main() -> None:
    """Measure `SimpleCell`, and the simple and complex cells of `GaborBank` at each wavelength."""
    layers = {"SimpleCell()": SimpleCell()} | {
        f'GaborBank({wavelength}, cells="{cells}")': GaborBank(wavelength, ORIENTATION_COUNT, cells)
        for cells in ("simple", "complex")
        for wavelength in WAVELENGTHS
    }
    table = pd.DataFrame(measure_errors(label, layer) for label, layer in layers.items()).round(3)
    table.to_csv(RESULTS / "tuning_validation.csv", index=False)
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
