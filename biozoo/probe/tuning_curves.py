"""The tuning curves of a layer's units, and the statistics that summarize them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

SIMPLE_CELL_THRESHOLD = 1.0  # on F1/F0 (Skottun et al. 1991)
MIN_RELATIVE_RESPONSE = 0.01  # keeps the logarithm of a zero response finite
SUMMATION_FRACTION = 0.95  # of the peak response, which defines `preferred_size` (Cavanaugh et al. 2002)


@dataclass(frozen=True)
class TuningCurves:
    """The responses of one unit per channel to gratings. Each curve holds the other parameters at the unit's optimum.

    Each table has a row per channel, which is NaN if the unit responds to no grating, and a column per stimulus value.

    Attributes:
        model_name: the model that was measured.
        layer_name: the layer that was measured.
        orientation: responses by degrees anticlockwise from horizontal bars.
        frequency: responses by cycles per input pixel.
        size: responses by the grating's diameter in input pixels.
        phase: responses by degrees of phase, over one cycle.
    """

    model_name: str
    layer_name: str
    orientation: pd.DataFrame
    frequency: pd.DataFrame
    size: pd.DataFrame
    phase: pd.DataFrame

    def summarize(self) -> pd.DataFrame:
        """Return a row of statistics per channel, as described in `measure_tuning`."""
        modulation_ratio = 2 * compute_first_harmonic(self.phase, period=360)
        cell_type = np.where(modulation_ratio > SIMPLE_CELL_THRESHOLD, "simple", "complex")
        statistics = {
            "peak_response": self.orientation.max(axis=1),
            "preferred_orientation": self.orientation.apply(find_preferred_orientation, axis=1),
            "orientation_selectivity": compute_first_harmonic(self.orientation, period=180),
            "preferred_frequency": self.frequency.apply(find_preferred_frequency, axis=1),
            "preferred_size": self.size.apply(find_preferred_size, axis=1),
            "surround_suppression": 1 - self.size.iloc[:, -1] / self.size.max(axis=1),
            "modulation_ratio": modulation_ratio,
            "cell_type": np.where(modulation_ratio.isna(), "unresponsive", cell_type),
        }
        return pd.DataFrame(statistics).rename_axis("channel").reset_index()


def compute_first_harmonic(curves: pd.DataFrame, period: float) -> pd.Series:
    """Return |Σ r·exp(2πi·x / period)| / Σ r for each row of responses r, where x are the column labels."""
    phasors = np.exp(2j * np.pi * curves.columns.to_numpy(float) / period)
    return np.abs(curves.to_numpy() @ phasors) / curves.sum(axis=1, skipna=False)


def interpolate_peak(before: float, peak: float, after: float) -> float:
    """Return the centre of the Gaussian through three evenly spaced responses, in steps from the middle one."""
    before, peak, after = np.log(np.maximum([before, peak, after], MIN_RELATIVE_RESPONSE * peak))
    curvature = before - 2 * peak + after
    return (before - after) / (2 * curvature) if curvature else 0.0


def find_preferred_orientation(curve: pd.Series) -> float:
    """Return the interpolated peak of an orientation tuning curve, in degrees in [0, 180)."""
    responses = curve.to_numpy()
    peak = responses.argmax()
    offset = interpolate_peak(*responses.take([peak - 1, peak, peak + 1], mode="wrap"))
    return np.round((peak + offset) * 180 / len(curve), 1) % 180


def find_preferred_frequency(curve: pd.Series) -> float:
    """Return the peak of a frequency tuning curve, interpolated on the logarithmic axis unless it is at an end."""
    if curve.isna().any():
        return np.nan
    responses, frequencies = curve.to_numpy(), curve.index.to_numpy(float)
    peak = responses.argmax()
    offset = interpolate_peak(*responses[peak - 1 : peak + 2]) if 0 < peak < len(curve) - 1 else 0
    return frequencies[peak] * (frequencies[1] / frequencies[0]) ** offset


def find_preferred_size(curve: pd.Series) -> float:
    """Return the smallest diameter, interpolated, at which the response reaches `SUMMATION_FRACTION` of its peak."""
    if not curve.max() > 0:
        return np.nan
    responses, threshold = curve.to_numpy(), SUMMATION_FRACTION * curve.max()
    first = int(np.argmax(responses >= threshold))
    bracket = slice(max(first - 1, 0), first + 1)
    return float(np.interp(threshold, responses[bracket], curve.index.to_numpy(float)[bracket]))
