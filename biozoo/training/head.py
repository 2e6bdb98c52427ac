"""Fitting a linear classifier on features: multinomial logistic regression along a path of L2 penalties."""

import math

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import minimize
from scipy.special import log_softmax

from biozoo._util.log import logger
from biozoo.data import Split

PENALTIES = np.logspace(3, -2, 11)  # scikit-learn's `alpha`, from the strongest.
ABSENT_CLASS_LOGIT = -30.0  # For a class without training images.
MAX_ITERATIONS = 100  # Of L-BFGS for one penalty. Stopping early only regularizes.
RELATIVE_TOLERANCE = 1e-4  # The decrease of the objective in one iteration below which L-BFGS stops.


def fit_head(train: Split, val: Split, class_weights: np.ndarray, name: str) -> list[np.ndarray]:
    """Fit a logistic regression, with the penalty that minimizes the validation loss.

    Args:
        train: Training features (N, D) in place of images, with their labels.
        val: Validation features and labels.
        class_weights: The weight (classes,) of each class in the loss.
        name: The model's name, for the log.

    Returns:
        The kernel (D, classes) and the bias (classes,) of a softmax layer, in float32.
    """
    regression = LogisticRegression(train.images[:], train.labels, class_weights)
    val_features = val.images[:]
    best_loss, best_penalty, best_weights = math.inf, 0.0, []
    for penalty in PENALTIES:
        kernel, bias = regression.fit(penalty)
        losses = -log_softmax(val_features @ kernel + bias, axis=1)[np.arange(len(val)), val.labels]
        loss = np.mean(losses * class_weights[val.labels])
        if loss >= best_loss:  # Along the path the loss falls, and then rises.
            break
        best_loss, best_penalty, best_weights = loss, penalty, [kernel, bias]
    logger.info(
        f"{name}: fitted a linear head on {len(kernel):,} features (alpha = {best_penalty:.3g}, chosen on validation)"
    )
    return best_weights


class LogisticRegression:
    """Minimizes the weighted sum of cross-entropies plus `penalty` / 2 times the kernel's squared norm.

    The features are centered, divided by their mean standard deviation, and rotated to their principal axes. The
    rotation leaves the penalty unchanged and makes the Hessian nearly diagonal, so preconditioned L-BFGS needs few
    iterations. Each `fit` starts from the previous solution.

    Args:
        features: (N, D).
        labels: (N,), indices into `class_weights`.
        class_weights: The weight (classes,) of each class in the loss.
    """

    def __init__(self, features: np.ndarray, labels: np.ndarray, class_weights: np.ndarray) -> None:
        self._class_count = len(class_weights)
        self._present_classes, self._labels = np.unique(labels, return_inverse=True)
        self._total_weight = class_weights[labels].sum()
        self._sample_weights = (class_weights[labels] / self._total_weight).astype("float32")
        self._mean = features.mean(0, dtype="float64").astype("float32")
        centered = np.subtract(features, self._mean, dtype="float32")
        covariance = centered.T @ centered / len(centered)
        scale = max(float(np.sqrt(covariance.diagonal()).mean()), 1e-12)
        variances, axes = eigh(covariance / scale**2, driver="evd")
        rank = min(centered.shape)  # The other axes have no variance, and the penalty keeps their weights at zero.
        self._projection = axes[:, -rank:] / scale
        self._variances = np.append(variances[-rank:].clip(0), 1)  # The last coordinate is the bias's constant 1.
        self._inputs = np.ones((rank + 1, len(centered)), "float32")
        np.matmul(self._projection.T, centered.T, out=self._inputs[:rank])
        self._coefficients = np.zeros((len(self._present_classes), rank + 1))

    def fit(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the kernel (D, classes) and bias (classes,) for `penalty`, on the original features."""
        class_count, input_count = self._coefficients.shape
        # With two classes the penalty is on the difference of their kernels, as in binary logistic regression.
        penalties = (
            np.append(np.full(input_count - 1, penalty * (2 if class_count == 2 else 1)), 0) / self._total_weight
        )
        probabilities = np.exp(self._compute_log_probabilities(self._coefficients))
        curvature = float(np.mean((probabilities * (1 - probabilities)) @ self._sample_weights))
        step_sizes = (max(curvature, 1e-6) * self._variances + penalties) ** -0.5

        def compute_objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            coefficients = scaled.reshape(class_count, input_count) * step_sizes
            loss, gradient = self._compute_loss_and_gradient(coefficients)
            objective = loss + np.sum(penalties * coefficients**2) / 2
            return objective, ((gradient + penalties * coefficients) * step_sizes).ravel()

        options = {"maxiter": MAX_ITERATIONS, "ftol": RELATIVE_TOLERANCE / 10, "gtol": RELATIVE_TOLERANCE}
        start = (self._coefficients / step_sizes).ravel()
        solution = minimize(compute_objective, start, jac=True, method="L-BFGS-B", options=options).x
        self._coefficients = solution.reshape(class_count, input_count) * step_sizes
        return self._get_layer_weights()

    def _compute_log_probabilities(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the log-probabilities (present classes, N) of the training images."""
        return log_softmax(coefficients.astype("float32") @ self._inputs, axis=0)

    def _compute_loss_and_gradient(self, coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the weighted mean cross-entropy, and its gradient with respect to `coefficients`."""
        log_probabilities = self._compute_log_probabilities(coefficients)
        true_entries = self._labels, np.arange(len(self._labels))
        loss = -float(log_probabilities[true_entries].astype("float64") @ self._sample_weights)
        errors = np.exp(log_probabilities)
        errors[true_entries] -= 1
        return loss, (errors * self._sample_weights) @ self._inputs.T

    def _get_layer_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the current solution as the kernel and bias of a Dense layer on the original features."""
        kernel = np.zeros((len(self._mean), self._class_count), "float32")
        bias = np.full(self._class_count, ABSENT_CLASS_LOGIT, "float32")
        kernel[:, self._present_classes] = self._projection @ self._coefficients[:, :-1].T.astype("float32")
        bias[self._present_classes] = self._coefficients[:, -1] - self._mean @ kernel[:, self._present_classes]
        return kernel, bias
