"""From per-seed results to the cells of a Markdown table."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from biozoo import statistics
from biozoo.corruptions import find
from training.plan import compute_accuracies


class Claim(NamedTuple):
    """The claim that `candidate` scores higher than `baseline` on `images`, or at most `margin` points lower."""

    text: str
    candidate: str
    baseline: str
    images: str
    margin: float = 0
    leading: bool = False  # whether docs/studies/results.md opens with it


CLAIM_HEADER = ("Claim", "Measured as", "Points (95% interval)", "Verdict")


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table."""
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def format_accuracy(name: str, images: str) -> str:
    """Return the mean and standard deviation over seeds of the model's accuracy on the set `images`."""
    return format_mean_and_deviation(compute_accuracies(name, images))


def format_mean_and_deviation(sample: pd.Series) -> str:
    """Return `sample` as its mean ± its standard deviation."""
    return f"{sample.mean():.1f} ± {sample.std():.1f}"


def format_corruption_name(name: str) -> str:
    """Return the corruption's name without its suite, marked if biozoo only approximates it."""
    bare_name = name.rpartition("/")[2]
    return f"{bare_name} (approximation)" if find(name).stand_in else bare_name


def format_interval(mean: float, low: float, high: float) -> str:
    """Return a signed difference followed by its confidence interval."""
    return f"{mean:+.1f} ({low:+.1f} to {high:+.1f})"


def format_difference(name: str, reference: str, images: str) -> str:
    """Return the accuracy of `name` minus that of `reference` on the set `images`, with Welch's interval."""
    return format_interval(
        *statistics.welch(compute_accuracies(name, images), compute_accuracies(reference, images))[:3]
    )


def format_verdict(difference: float, p_value: float) -> str:
    """Return whether a claim that `difference` is positive holds, given its corrected `p_value`."""
    if p_value >= statistics.ALPHA:
        return "not significant"
    return "**holds**" if difference > 0 else "**does not hold**"


def create_claim_rows(claims: Sequence[Claim], leading: bool) -> list[list[str]]:
    """Return a table row for each claim whose `leading` flag equals `leading`. Holm's correction counts all."""
    tests = [
        statistics.welch(compute_accuracies(c.candidate, c.images) + c.margin, compute_accuracies(c.baseline, c.images))
        for c in claims
    ]
    return [
        [
            claim.text,
            f"`{claim.candidate}` − `{claim.baseline}`, {claim.images}"
            + (f", above −{claim.margin}" if claim.margin else ""),
            format_difference(claim.candidate, claim.baseline, claim.images),
            format_verdict(test.mean, p),
        ]
        for claim, test, p in zip(claims, tests, statistics.holm([test.p for test in tests]), strict=True)
        if claim.leading == leading
    ]


def format_verdicts(claims: Sequence[Claim]) -> str:
    """Return the table of the `claims` that are not leading."""
    return format_table(CLAIM_HEADER, create_claim_rows(claims, leading=False))
