"""L∞ adversarial attacks: FGSM or PGD, then a transfer and a black-box attack that gradient masking cannot stop.

Pixels are float32 from 0 to 255 throughout. Keras is imported only once a model is attacked. See docs/attacks.md.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from biozoo._util import progress
from biozoo._util.types import Tensor
from biozoo.data import Images
from biozoo.errors import BiozooError, validate_integer

DEFAULT_STEPS, MAX_STEPS = 10, 1000
PATH_LENGTH = 2.5  # the sum of PGD's step sizes in radii: enough to cross the ball from any start (Madry et al. 2018)
SMALL_IMAGE_QUERIES, LARGE_IMAGE_QUERIES = 500, 100  # the Square attack's budget for each image
MAX_SMALL_IMAGE_PIXELS = 64 * 64
INITIAL_SQUARE_FRACTION = 0.8  # of the image's area, as in Croce and Hein 2020
HALVING_SCHEDULE = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)  # fractions of the budget that halve the area
# Gradient masking is reported if only later stages break this fraction of the broken images, and this many.
MIN_MASKED_FRACTION, MIN_MASKED_COUNT = 0.1, 3
CHUNK_VALUES = 10_000_000  # pixel values attacked together, so that the last robust images still fill a batch

Gradient = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
Search = Callable[[np.ndarray, np.ndarray], np.ndarray]  # images and targets -> adversarial images

_PATTERN = re.compile(r"(fgsm|pgd):(\d*\.?\d+(?:e-\d+)?)(/255)?(?::(\d{1,9}))?")


class Classifier(Protocol):
    """The interface of `Predictor` that an attack uses."""

    batch_size: int

    def __call__(self, images: Images, /) -> np.ndarray:
        """Return the probabilities (N, outputs)."""

    def compute_logits(self, pixels: Tensor, /) -> Tensor:
        """Return differentiable logits (N, outputs), taken before any final softmax."""


@dataclass(frozen=True)
class Attack:
    """The parameters of a gradient-based attack."""

    method: str  # "fgsm" or "pgd"
    radius: float  # the maximum change of a pixel, in grey levels of 0 to 255
    steps: int

    @property
    def name(self) -> str:
        """The shortest text that `parse_attack` reads as this attack."""
        size = min(f"{self.radius:.12g}/255", f"{self.radius / 255:.12g}", key=len)
        return f"{self.method}:{size}" + (
            f":{self.steps}" if self.method == "pgd" and self.steps != DEFAULT_STEPS else ""
        )


def parse_attack(text: str) -> Attack:
    """Parse an attack such as `fgsm:2/255`, `pgd:0.03` or, with its number of steps, `pgd:4/255:20`."""
    match = _PATTERN.fullmatch(str(text).strip().lower())
    if not match:
        raise BiozooError(f"attack {text!r:.60}: write fgsm:SIZE, pgd:SIZE or pgd:SIZE:STEPS, as in pgd:1/255")
    method, size, is_in_grey_levels, steps = match.groups()
    radius = round(float(size) * (1 if is_in_grey_levels else 255), 9)
    if not is_in_grey_levels and 1 <= float(size) < 255:
        raise BiozooError(
            f"attack {text!r}: the size is ambiguous; write {size}/255 for grey levels, or a fraction under 1"
        )
    if not 0 < radius < 255:
        raise BiozooError(f"attack {text!r:.60}: the size must be above 0 and under 255/255")
    if method == "pgd":
        return Attack(
            method, radius, validate_integer(f"attack {text!r}: the steps", int(steps or DEFAULT_STEPS), high=MAX_STEPS)
        )
    if steps:
        raise BiozooError(f"attack {text!r}: fgsm takes a single step; use pgd for more")
    return Attack(method, radius, 1)


def run_attack(
    model: Classifier,
    attack: Attack,
    images: Images,
    targets: np.ndarray,
    seed: int,
    source: Classifier | None = None,
) -> tuple[np.ndarray, dict[str, Any]]:
    """Attack `model` in stages, each on the images that it still classifies correctly.

    Args:
        targets: the correct output index for each image.
        source: another model for the same images, whose adversarial images are tried too. Its classes may differ.

    Returns:
        The probabilities (N, outputs) on the most adversarial version found of each image, and notes: `stages`, the
        accuracy before the attack and after each stage; `queries`, the Square attack's budget; and `masked`, whether
        the gradient-based stage was clearly weaker than the later ones.
    """
    from biozoo.evaluation.attacks_gradient import make_gradient_function

    rng, targets = np.random.default_rng(seed), np.asarray(targets)
    queries = SMALL_IMAGE_QUERIES if math.prod(images.shape[1:3]) <= MAX_SMALL_IMAGE_PIXELS else LARGE_IMAGE_QUERIES
    gradient = make_gradient_function(model.compute_logits, model.batch_size)
    stages: dict[str, Search] = {attack.method: partial(run_gradient_attack, gradient, attack, rng)}
    if source is not None and source is not model:
        stages["transfer"] = partial(
            _run_transfer_attack, source, make_gradient_function(source.compute_logits, source.batch_size), attack, rng
        )
    stages["square"] = partial(run_square_attack, model, attack.radius, queries, rng)

    worst = np.array(model(images))
    robust_indices = {"clean": np.flatnonzero(_is_correct(worst, targets))}
    chunk_size = model.batch_size * max(1, CHUNK_VALUES // (model.batch_size * math.prod(images.shape[1:])))
    for stage, search in stages.items():
        remaining = np.flatnonzero(_is_correct(worst, targets))
        starts = range(0, len(remaining), chunk_size)
        for start in progress.create_bar(starts, label=f"{attack.name}: {stage}", unit="chunk"):
            rows = remaining[start : start + chunk_size]
            probabilities = model(search(images[rows].astype("float32"), targets[rows]))
            is_worse = _compute_margins(probabilities, targets[rows]) < _compute_margins(worst[rows], targets[rows])
            worst[rows[is_worse]] = probabilities[is_worse]
        robust_indices[stage] = np.flatnonzero(_is_correct(worst, targets))

    counts = {stage: len(indices) for stage, indices in robust_indices.items()}
    broken_count, missed_count = counts["clean"] - counts["square"], counts[attack.method] - counts["square"]
    return worst, {
        "stages": {stage: count / len(targets) for stage, count in counts.items()},
        "queries": queries,
        "masked": missed_count >= max(MIN_MASKED_COUNT, MIN_MASKED_FRACTION * broken_count),
    }


def run_gradient_attack(
    gradient: Gradient,
    attack: Attack,
    rng: np.random.Generator,
    images: np.ndarray,
    targets: np.ndarray,
    stop_early: bool = True,
) -> np.ndarray:
    """Return `images` after signed gradient steps: one for FGSM (Goodfellow et al. 2015), several for PGD.

    PGD starts at a random point. With `stop_early`, an image is not changed further once it is misclassified.
    """
    low, high = np.maximum(images - attack.radius, 0), np.minimum(images + attack.radius, 255)
    current, step = images.copy(), attack.radius
    if attack.method == "pgd":
        current = np.clip(images + attack.radius * (2 * rng.random(images.shape, "float32") - 1), low, high)
        step *= PATH_LENGTH / attack.steps
    rows = np.arange(len(images))
    for _ in range(attack.steps):
        logits, gradients = gradient(current[rows], targets[rows])
        if stop_early:
            is_robust = _is_correct(logits, targets[rows])
            rows, gradients = rows[is_robust], gradients[is_robust]
        if not len(rows):
            break
        current[rows] = np.clip(current[rows] + step * np.sign(np.nan_to_num(gradients)), low[rows], high[rows])
    return current


def _run_transfer_attack(
    source: Classifier, gradient: Gradient, attack: Attack, rng: np.random.Generator, images: np.ndarray, _: np.ndarray
) -> np.ndarray:
    """Return `images` attacked against the predictions of `source`, so that its classes need not match the labels."""
    return run_gradient_attack(gradient, attack, rng, images, source(images).argmax(1), stop_early=False)


def run_square_attack(
    model: Classifier, radius: float, queries: int, rng: np.random.Generator, images: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Return `images` after the Square attack, a gradient-free random search (Andriushchenko et al. 2020).

    It starts with vertical stripes. Each query sets one square to ±`radius` per channel, kept if the margin shrinks.
    """
    count, height, width, channels = images.shape
    extremes = np.array([-radius, radius], "float32")
    current = np.clip(images + rng.choice(extremes, (count, 1, width, channels)), 0, 255)
    margins = _compute_margins(model(current), targets)
    for query in range(1, queries):
        rows = np.flatnonzero(margins >= 0)
        if not len(rows):
            break
        area_fraction = INITIAL_SQUARE_FRACTION / 2 ** np.searchsorted(HALVING_SCHEDULE, query / queries)
        side = np.clip(round(math.sqrt(area_fraction * height * width)), 1, min(height, width))
        top, left = rng.integers(height - side + 1), rng.integers(width - side + 1)
        square = np.s_[top : top + side, left : left + side]
        clean, trial = images[rows, *square], current[rows]
        change = rng.choice(extremes, (len(rows), 1, 1, channels))
        unchanged = (np.clip(clean + change, 0, 255) == trial[:, *square]).all((1, 2, 3))
        change[unchanged] *= -1  # or the query would be wasted
        trial[:, *square] = np.clip(clean + change, 0, 255)
        trial_margins = _compute_margins(model(trial), targets[rows])
        accepted = trial_margins <= margins[rows]  # accepting ties crosses the plateaus of a quantized model
        current[rows[accepted], *square], margins[rows[accepted]] = trial[accepted, *square], trial_margins[accepted]
    return current


def _is_correct(scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return whether each row of `scores` is highest at its target and has no NaN."""
    return (scores.argmax(1) == targets) & ~np.isnan(scores).any(1)


def _compute_margins(probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the target's log-probability minus the highest other one: negative for a misclassified image."""
    logs = np.log(np.maximum(probabilities, np.finfo(float).tiny, dtype=float))
    is_target = np.arange(logs.shape[1]) == targets[:, None]
    return np.nan_to_num(logs[is_target] - np.where(is_target, -np.inf, logs).max(1), nan=-np.inf)
