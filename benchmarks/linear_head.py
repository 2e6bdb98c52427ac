"""Time the fit of a linear head, beside scikit-learn's solver on the same path of penalties.

    python -m benchmarks.linear_head

The features are synthetic: rectified, with a decaying spectrum and overlapping classes, like a pretrained network's.
"""

import argparse
import math
import time
import warnings

import numpy as np
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from biozoo.data import Split
from biozoo.training.head import PENALTIES, fit_head

FEATURE_COUNT = 1280
SIZES = ((1768, 6), (25_000, 10), (25_000, 100))  # Training images and classes. The first is TrashNet's.


def generate_splits(image_count: int, class_count: int) -> tuple[Split, Split]:
    """Return training features of `image_count` images, and validation features of a fifth as many."""
    rng = np.random.default_rng(0)
    labels = rng.integers(class_count, size=image_count * 6 // 5)
    centers = rng.standard_normal((class_count, 256), "float32") * 0.22
    latents = (centers[labels] + rng.standard_normal((len(labels), 256), "float32")) / np.arange(1, 257) ** 0.6
    mixed = latents.astype("float32") @ rng.standard_normal((256, FEATURE_COUNT), "float32")
    split = Split(np.maximum(mixed + 0.3 * rng.standard_normal(mixed.shape, "float32"), 0), labels)
    return split.select(slice(image_count)), split.select(slice(image_count, None))


def compute_loss(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the mean cross-entropy of `logits` (N, classes)."""
    return float(-log_softmax(logits, axis=1)[np.arange(len(labels)), labels].mean())


def fit_with_biozoo(train: Split, val: Split) -> float:
    """Fit biozoo's head, and return its validation loss."""
    kernel, bias = fit_head(train, val, np.ones(train.labels.max() + 1), "benchmark")
    return compute_loss(val.images @ kernel + bias, val.labels)


def fit_with_scikit_learn(train: Split, val: Split) -> float:
    """Follow the same path with warm-started L-BFGS, and return the least validation loss."""
    mean, scale = train.images.mean(0), train.images.std(0).mean()
    features, val_features = (train.images - mean) / scale, (val.images - mean) / scale
    regression, best_loss = LogisticRegression(warm_start=True, max_iter=200), math.inf
    for penalty in PENALTIES:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            regression.set_params(alpha=penalty).fit(features, train.labels)
        if (loss := compute_loss(regression.decision_function(val_features), val.labels)) >= best_loss:
            break
        best_loss = loss
    return best_loss


def main() -> None:
    """Print a CSV row per size and solver."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, default=len(SIZES), help="run only the first N sizes")
    parser.add_argument("--no-peer", action="store_true", help="skip scikit-learn")
    args = parser.parse_args()
    solvers = {"biozoo": fit_with_biozoo} | ({} if args.no_peer else {"scikit-learn": fit_with_scikit_learn})
    print("images,classes,solver,seconds,cpu_seconds,val_loss")
    for image_count, class_count in SIZES[: args.sizes]:
        splits = generate_splits(image_count, class_count)
        for name, fit in solvers.items():
            start, cpu_start = time.perf_counter(), time.process_time()
            loss = fit(*splits)
            seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
            print(f"{image_count},{class_count},{name},{seconds:.2f},{cpu_seconds:.2f},{loss:.4f}", flush=True)


if __name__ == "__main__":
    main()
