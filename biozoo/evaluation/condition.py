"""`Condition`: what is done to the test images before they are scored. It holds no images and knows no model."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from biozoo import corruptions as registry
from biozoo._util.types import Shape
from biozoo.corruptions.registry import CUSTOM_SUITE
from biozoo.errors import BiozooError, validate_integer
from biozoo.evaluation.attacks import parse_attack

Corruptions = str | Sequence[str] | None
DEFAULT = "default"  # selects the corruption suite that suits the image shape
SEVERITIES = (1, 2, 3, 4, 5)
MNIST_C = "mnist-c"  # its corruptions are stored without the suite's name
_SUBSET_SUFFIX = "/5"


class Kind(StrEnum):
    CLEAN = "clean"
    CORRUPTION = "corruption"
    SHIFT = "shift"
    ATTACK = "attack"


@dataclass(frozen=True)
class Condition:
    """One row of a results table: the clean images, a corruption at one severity, a shifted set or an attack.

    Attributes:
        name: of the corruption within its suite, of the shifted set, or of the attack, such as `pgd:1/255`.
        suite: of a corruption, such as `imagenet-c`, or `own` for a custom one. Otherwise empty.
        severity: 1 to 5 for a corruption, and otherwise 0.
        is_subset: whether only a fifth of the images get this severity, and the other fifths the other four.
    """

    kind: Kind
    name: str
    suite: str = ""
    severity: int = 0
    is_subset: bool = False

    @classmethod
    def from_corruption(cls, full_name: str, severity: int, is_subset: bool = False) -> "Condition":
        """Create the condition of a corruption from its name in the registry. A custom one need not be registered."""
        suite, _, name = full_name.rpartition("/")
        return cls(
            Kind.CORRUPTION,
            name,
            suite or (MNIST_C if name in registry.CORRUPTIONS else CUSTOM_SUITE),
            severity,
            is_subset,
        )

    @classmethod
    def parse(cls, key: str) -> "Condition":
        """Create the condition whose `key` is given."""
        prefix, _, suffix = key.partition(":")
        if prefix in (Kind.SHIFT, Kind.ATTACK):
            return cls(Kind(prefix), suffix)
        if prefix == CLEAN.name:
            return CLEAN
        return cls.from_corruption(prefix, int(suffix.removesuffix(_SUBSET_SUFFIX)), suffix.endswith(_SUBSET_SUFFIX))

    @property
    def key(self) -> str:
        """The string that identifies it in storage: `identity:0`, `fog:5`, `imagenet-c/fog:3/5` or `shift:night`."""
        if self.kind in (Kind.SHIFT, Kind.ATTACK):
            return f"{self.kind}:{self.name}"
        return f"{self.full_name}:{self.severity}{_SUBSET_SUFFIX if self.is_subset else ''}"

    @property
    def full_name(self) -> str:
        """The `corruption` column of a results table, which is a corruption's name in the registry."""
        return self.name if self.suite in ("", MNIST_C, CUSTOM_SUITE) else f"{self.suite}/{self.name}"

    @property
    def category(self) -> str:
        """The `group` column of a results table: a corruption's category within its suite, and otherwise the kind."""
        if self.kind != Kind.CORRUPTION:
            return self.kind.value
        return CUSTOM_SUITE if self.suite == CUSTOM_SUITE else registry.find(self.full_name).group


CLEAN = Condition(Kind.CLEAN, "identity")


def is_default(corruptions: Corruptions) -> bool:
    """Return True if `corruptions` is the string that selects the default suite."""
    return isinstance(corruptions, str) and corruptions == DEFAULT


def validate_severities(severities: int | Sequence[int] | None) -> list[int]:
    """Return one severity or several as a list of distinct integers from 1 to 5; empty for None."""
    if severities is None:
        return []
    return [validate_integer("severity", severity, 1, 5) for severity in dict.fromkeys(np.ravel(severities).tolist())]


def resolve_corruptions(corruptions: Corruptions, severities: Sequence[int] | None, shape: Shape) -> list[Condition]:
    """Return the conditions that the options `corruptions` and `severities` select for images of `shape` (H, W, C).

    A bare name refers to the default suite for `shape`. Without `severities`, a corruption has its benchmark's
    severity or else all five, each on a fifth of the images.
    """
    names = registry.select(registry.get_default_set(shape) if is_default(corruptions) else corruptions, shape)
    severities = validate_severities(severities)
    if severities and not names:
        raise BiozooError("severities was given, but corruptions selects no corruption to apply them to")
    conditions = []
    for corruption in map(registry.find, names):
        if severities and corruption.graded:
            conditions += [Condition.from_corruption(corruption.name, severity) for severity in severities]
        elif corruption.severity:
            conditions.append(Condition.from_corruption(corruption.name, corruption.severity))
        else:
            conditions += [Condition.from_corruption(corruption.name, each, is_subset=True) for each in SEVERITIES]
    return conditions


def resolve_attacks(attacks: str | Sequence[str] | None) -> list[Condition]:
    """Return the distinct conditions of one attack or several, each written as in `pgd:1/255`."""
    texts = [attacks] if isinstance(attacks, str) else attacks or ()
    return list(dict.fromkeys(Condition(Kind.ATTACK, parse_attack(text).name) for text in texts))
