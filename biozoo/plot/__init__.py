"""Figures of layers, corruptions, runs and probes. See docs/plots.md.

Each function returns a matplotlib `Figure` that is not registered with pyplot, so it needs no display and no closing.
Keras is imported only when a model is needed.
"""

from biozoo.plot.corrupted_images import corruptions
from biozoo.plot.degradations import degradations
from biozoo.plot.explanation import explain
from biozoo.plot.history import curves
from biozoo.plot.lateral import lcl
from biozoo.plot.layer_contents import kernels, maps
from biozoo.plot.mistakes import confusion
from biozoo.plot.probes import shape_bias, tuning
from biozoo.plot.retina import retina

__all__ = [
    "confusion",
    "corruptions",
    "curves",
    "degradations",
    "explain",
    "kernels",
    "lcl",
    "maps",
    "retina",
    "shape_bias",
    "tuning",
]
