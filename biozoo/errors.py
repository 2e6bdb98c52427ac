"""The exception for invalid input, and shared validation helpers."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

MAX_CHOICES = 12
MAX_CAUSE_LENGTH = 200  # characters


class BiozooError(ValueError):
    """Invalid input. The message is one line that names the file or option, and the cause."""


def make_unknown_name_error(kind: str, name: object, known: Iterable[str]) -> BiozooError:
    """Return the error for a `name` that is not in `known`. It suggests the closest matches, or else lists choices."""
    names = sorted(known)
    matches = get_close_matches(str(name).lower(), names, n=3)
    hint = f"did you mean {' or '.join(matches)}?" if matches else f"choose from {', '.join(names[:MAX_CHOICES])}"
    hint += f" and {len(names) - MAX_CHOICES:,} more" if not matches and len(names) > MAX_CHOICES else ""
    return BiozooError(f"unknown {kind} {name!r}: {hint}")


def validate_integer(name: str, value: Any, low: int = 1, high: int = 2**31 - 1) -> int:
    """Return `value` as an `int`, or raise `BiozooError` unless it is an integer in [`low`, `high`]."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise BiozooError(f"{name} must be an integer from {low} to {high}, not {value!r}")
    return int(value)


def validate_number(name: str, value: Any, low: float, high: float) -> float:
    """Return `value` as a `float`, or raise `BiozooError` unless it is a real number in [`low`, `high`]."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise BiozooError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")
    return float(value)


def summarize_error(error: BaseException) -> str:
    """Return the first paragraph of an exception's message as one line of at most `MAX_CAUSE_LENGTH` characters."""
    text = getattr(error, "strerror", None) or str(error)
    return " ".join(text.strip().split("\n\n")[0].split())[:MAX_CAUSE_LENGTH] or type(error).__name__


def format_names(names: Iterable[object], max_count: int = 5) -> str:
    """Return the first `max_count` names, quoted and comma-separated, followed by the number omitted."""
    names = list(names)
    shown = ", ".join(map(repr, names[:max_count]))
    return shown if len(names) <= max_count else f"{shown} and {len(names) - max_count:,} more"
