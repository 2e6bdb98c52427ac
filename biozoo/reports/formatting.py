"""Formatting of numbers, lists and paths, shared by the HTML report, the tables and the terminal."""

import math
from collections.abc import Iterable
from pathlib import PureWindowsPath

import numpy as np

from biozoo import statistics


def join_words(words: Iterable[str]) -> str:
    """Return `words` as in "a, b and c"."""
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def format_count(count: int, noun: str) -> str:
    """Return `count` with its noun, as in "1 image" or "1,200 images"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_signed(points: float) -> str:
    """Return `points` with its sign and one decimal, or two if one would round it to zero."""
    return "0.0" if abs(points) < 0.005 else f"{points:+.{2 if abs(points) < 0.05 else 1}f}"


def format_interval(difference: statistics.Difference) -> str:
    """Return the confidence interval of a difference, as in "-1.2 to +3.4"."""
    return f"{format_signed(difference.low)} to {format_signed(difference.high)}"


def format_p_value(p: float) -> str:
    """Return `p` with two decimals, or three below 0.1."""
    return "<0.001" if p < 0.001 else f"{p:.{3 if p < 0.1 else 2}f}"


def format_deviation(scores: np.ndarray) -> str:
    """Return the standard deviation over the seeds as in "± 0.4", or an empty string if it rounds to zero."""
    deviation = statistics.compute_standard_deviation(scores)
    return f"± {format_signed(deviation).lstrip('+')}" if deviation >= 0.005 else ""


def format_scores(scores: np.ndarray) -> str:
    """Return the mean of `scores`, followed by any standard deviation."""
    return f"{scores.mean():.1f} {format_deviation(scores)}".strip()


def format_optional(value: float, template: str) -> str:
    """Return `template` formatted with `value`, or a dash for NaN."""
    return "–" if math.isnan(value) else template.format(value)


def strip_directories(path: str) -> str:
    """Return the last component of a POSIX or Windows path, so that a report does not disclose where files are."""
    return path if path.startswith("hf://") else PureWindowsPath(path).name or path
