"""The types of a corruption and of a suite of corruptions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import ModuleType

import numpy as np

# (images, severity, rng) -> images. Both are uint8 of shape (N, H, W, C), and the severity is 1 to 5.
CorruptionFunction = Callable[[np.ndarray, int, np.random.Generator], np.ndarray]
Levels = Sequence[float | tuple[float, ...]]  # one or more parameters for each of the five severities


@dataclass(frozen=True)
class Corruption:
    """A corruption's metadata and implementation.

    Attributes:
        name: the key in stored results, such as `"imagenet-c/fog"`. MNIST-C's have no prefix: `"fog"`.
        suite: the name of its suite.
        group: its group within the suite.
        function: the implementation, `(images, severity, rng) -> images`.
        standard: whether it counts towards the benchmark's mean.
        stand_in: whether it only approximates the published corruption, so that scores are not comparable.
        graded: whether the severity affects the output.
        severity: the benchmark's fixed severity, or None if the benchmark uses all five.
        alexnet_error: AlexNet's error on the released ImageNet-C, averaged over the severities.
        stream_name: the name that seeds its random stream, if that is not `name`.
    """

    name: str
    suite: str
    group: str
    function: CorruptionFunction = field(repr=False)
    standard: bool = False
    stand_in: bool = False
    graded: bool = True
    severity: int | None = None
    alexnet_error: float | None = None
    stream_name: str | None = field(default=None, repr=False)

    @property
    def qualified_name(self) -> str:
        """`SUITE/NAME`, which selects this corruption for images of any size."""
        return f"{self.suite}/{self.name.removeprefix(f'{self.suite}/')}"


@dataclass(frozen=True)
class Suite:
    """A benchmark. To add one, put a module or package beside this file and an entry in `registry.SUITES`.

    Attributes:
        title: its name for display, such as `"ImageNet-C"`.
        corruptions: its corruptions, by name.
        groups: the title of each group.
        sets: the names that select several corruptions at once.
        postprocess: the lossy step with which the benchmark's released files were stored, if any.
    """

    title: str
    corruptions: dict[str, Corruption]
    groups: dict[str, str]
    sets: dict[str, list[str]]
    postprocess: Callable[[np.ndarray], np.ndarray] | None = None


def collect_corruptions(*modules: ModuleType) -> dict[str, Corruption]:
    """Return the corruptions that `modules` define, by name and in order of definition."""
    values = (value for module in modules for value in vars(module).values())
    return {value.name: value for value in values if isinstance(value, Corruption)}


def normalize_levels(levels: Levels) -> list[tuple[float, ...]]:
    """Return the parameters of each severity as a tuple."""
    return [level if isinstance(level, tuple) else (level,) for level in levels]
