"""Does an LCL that has learned a few patterns restore a partly erased one better than an untrained LCL?

    python -m training.recall

A pattern is a stack of 8 maps in which three, chosen at random, show the same smooth random shape and the others are
dark: features that occur together. The layer sees 4 patterns. It is then shown each with one of its three maps erased
("a map"), or with half of its pixels erased in every map ("pixels"). The score is the correlation between its output
and the whole pattern.
"""

import itertools

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

from biozoo.layers import LCL
from training.plan import RESULTS

PATTERN_COUNT, MAP_COUNT, MAP_SIZE, STEP_COUNT, SEED_COUNT = 4, 8, 14, 60, 8


def compute_mean_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the mean Pearson correlation between corresponding items of `first` and `second`."""
    return float(np.mean([np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(first, second, strict=True)]))


def run_trial(seed: int, rule: str) -> list[dict]:
    """Train an LCL on random patterns, and return its recall before and after, a row per kind of erasure."""
    rng = np.random.default_rng(seed)
    shapes = gaussian_filter(rng.normal(size=(PATTERN_COUNT, MAP_SIZE, MAP_SIZE, 1)), (0, 1.5, 1.5, 0)) > 0
    ranks = rng.permuted(np.tile(np.arange(MAP_COUNT), (PATTERN_COUNT, 1)), axis=1)[:, None, None, :]
    patterns = (shapes * (ranks < 3)).astype("float32")
    erased = {"a map": patterns * (ranks > 0), "pixels": patterns * (rng.random(shapes.shape) < 0.5)}
    layer = LCL(cells=3, distance=1, learning_rate=0.11, noise=0.031, noise_steps=STEP_COUNT, rule=rule, seed=seed)
    untrained = {kind: compute_mean_correlation(np.asarray(layer(probe)), patterns) for kind, probe in erased.items()}
    for _ in range(STEP_COUNT):
        layer(patterns, training=True)
    return [
        {"rule": rule, "erased": kind, "seed": seed, "input": compute_mean_correlation(probe, patterns)}
        | {"untrained": untrained[kind], "trained": compute_mean_correlation(np.asarray(layer(probe)), patterns)}
        for kind, probe in erased.items()
    ]


if __name__ == "__main__":
    rows = [
        row for rule, seed in itertools.product(("code", "text"), range(SEED_COUNT)) for row in run_trial(seed, rule)
    ]
    table = pd.DataFrame(rows).round(4)
    table.to_csv(RESULTS / "recall.csv", index=False)
    print(table.drop(columns="seed").groupby(["rule", "erased"]).agg(["mean", "std"]).round(2))
