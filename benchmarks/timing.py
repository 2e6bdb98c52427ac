"""Interleaved timing, and the rows that a benchmark prints.

Give each row a name of its own: docs/speed.md picks its leading rows by name, and shows every column but the target.
"""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

PARTS = (
    *("tiny", "command", "lateral", "large", "fixed", "cortex", "corruptions"),
    *("loading", "grouping", "rewrites", "search", "search_memory", "start"),
)
PHOTO_PARTS = {  # and their arguments
    "photo_job": "{peer} {data}/trashnet",
    "backbones": "{peer}",
    "photo_corruptions": "{peer}",
    "int8": "{data}/photos-design/test {data}/photos-test",
    "retina": "",
    "robust": "{peer} {data}/trashnet",
}
RESULTS = Path(__file__).parent / "results"


class Row(NamedTuple):
    work: str
    cost: str = ""  # time or memory
    baseline: str = ""
    baseline_cost: str = ""
    ratio: str = ""
    target: str = ""
    first_call: str = ""


HEADER = Row("Work", "Cost", "Baseline", "Its cost", "Ratio", "Target", "First call")


@dataclass
class Timing:
    first: float  # seconds of the first call, which compiles
    rounds: list[float]  # seconds per unit of work in each later round


@dataclass
class Measured:
    """The return value of a function that measures its own duration."""

    seconds: float


def time_interleaved(work: Mapping[str, Callable[[], object]], rounds: int = 5, units: int = 1) -> dict[str, Timing]:
    """Call each function once to warm it up, then in round-robin order, so that load changes affect all equally."""
    timings = {name: Timing(time_call(call), []) for name, call in work.items()}
    for _ in range(rounds):
        for name, call in work.items():
            timings[name].rounds.append(time_call(call) / units)
    return timings


def time_call(call: Callable[[], object]) -> float:
    """Return the duration of `call` in seconds: its own `Measured` result, or else the wall-clock time."""
    start = time.perf_counter()
    result = call()
    return result.seconds if isinstance(result, Measured) else time.perf_counter() - start


def compute_ratios(timing: Timing, base: Timing) -> list[float]:
    """Return the ratio of `timing` to `base` in each round."""
    return [time_taken / baseline_time for time_taken, baseline_time in zip(timing.rounds, base.rounds, strict=True)]


def compute_median_ratio(timing: Timing, base: Timing) -> float:
    return statistics.median(compute_ratios(timing, base))


def print_comparison(work: str, timing: Timing, baseline: str, base: Timing, target: float | None = None) -> None:
    """Print the median ratio with its range over the rounds, and whether it is within `target`."""
    each, ratio = compute_ratios(timing, base), compute_median_ratio(timing, base)
    spread = f"{ratio:.2f} ({min(each):.2f}–{max(each):.2f})"
    firsts = f"{timing.first:.1f} s, {base.first:.1f} s"
    print_row(
        work, format_duration(timing), baseline, format_duration(base), spread, format_verdict(ratio, target), firsts
    )


def print_row(*cells: str) -> None:
    """Print the cells of a `Row` as Markdown."""
    print("| " + " | ".join(Row(*cells)) + " |", flush=True)


def read_results(part: str) -> list[Row]:
    """Return the rows that `python -m benchmarks PART` last stored; empty if it has not run."""
    path = RESULTS / f"{part}.md"
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return [Row(*(cell.strip() for cell in line.split("|")[1:-1])) for line in lines]


def format_verdict(value: float, target: float | None, unit: str = "") -> str:
    """Return the cell that states whether `value` is at most `target`."""
    return "" if target is None else f"≤ {target:g}{unit}: {'met' if value <= target else '**missed**'}"


def format_duration(timing: Timing) -> str:
    """Return the median time with a suitable unit, such as `1.2 ms`."""
    median = statistics.median(timing.rounds)
    scale, unit = (1, "s") if median >= 1 else (1e3, "ms") if median >= 1e-3 else (1e6, "µs")
    return f"{median * scale:.3g} {unit}"
