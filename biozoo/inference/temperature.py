"""Temperature scaling (Guo et al. 2017): one number that makes a classifier's confidence match its accuracy."""

import numpy as np
from keras import ops
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from biozoo._util.types import Tensor

MIN_PROBABILITY = 1e-30  # keeps logarithms finite
TEMPERATURE_RANGE = (0.1, 10.0)
_SUM_TOLERANCE = 0.02  # the rounding error of a sum of 16-bit probabilities


def apply_temperature(probabilities: Tensor, temperature: float) -> Tensor:
    """Return `softmax(log(probabilities) / temperature)`, (N, classes). The order of the classes is unchanged."""
    if temperature == 1:
        return probabilities
    return ops.softmax(ops.log(ops.maximum(probabilities, MIN_PROBABILITY)) * (1 / temperature))


def fit_temperature(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Return the temperature that minimizes the cross-entropy of `probabilities` (N, classes) on `labels` (N,).

    The targets are smoothed as in Platt scaling: N correct predictions justify a confidence of (N + 1) / (N + 2), not
    of 1. Independent sigmoids, whose rows do not sum to 1, get the temperature 1.
    """
    if not np.allclose(probabilities.sum(axis=1), 1, atol=_SUM_TOLERANCE):
        return 1.0
    logits = np.log(np.maximum(probabilities, MIN_PROBABILITY), dtype="float64")
    rows = np.arange(len(labels))
    runner_up = np.where(np.arange(logits.shape[1]) == labels[:, None], -np.inf, logits).argmax(axis=1)
    smoothing = 1 / (len(labels) + 2)

    def compute_loss(log_temperature: float) -> float:
        """Return the mean cross-entropy, with `smoothing` of each target on the likeliest incorrect class."""
        scaled = log_softmax(logits / np.exp(log_temperature), axis=1)
        return -np.mean((1 - smoothing) * scaled[rows, labels] + smoothing * scaled[rows, runner_up])

    return float(np.exp(minimize_scalar(compute_loss, bounds=np.log(TEMPERATURE_RANGE), method="bounded").x))
