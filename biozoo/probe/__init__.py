"""Measurements from visual neuroscience and psychophysics, for any model. See docs/probes.md."""

from biozoo.probe.activations import extract_activations
from biozoo.probe.shape_bias import ShapeBias, measure_shape_bias
from biozoo.probe.tuning import measure_tuning, measure_tuning_curves
from biozoo.probe.tuning_curves import TuningCurves

__all__ = [
    "ShapeBias",
    "TuningCurves",
    "extract_activations",
    "measure_shape_bias",
    "measure_tuning",
    "measure_tuning_curves",
]
