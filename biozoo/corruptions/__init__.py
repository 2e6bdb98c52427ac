"""Seeded corruptions of batches of images: benchmark suites for scoring, and random degradations for training.

See docs/corruptions.md.
"""

from biozoo.corruptions.batches import as_scored, corrupt
from biozoo.corruptions.definition import Corruption
from biozoo.corruptions.degradations import degrade
from biozoo.corruptions.imagenet_c import mce
from biozoo.corruptions.mnist_c import CORRUPTIONS, GROUPS
from biozoo.corruptions.registry import (
    find,
    get_default_set,
    group_title,
    list_corruptions,
    register_corruption,
    select,
)

__all__ = [
    "CORRUPTIONS",
    "GROUPS",
    "Corruption",
    "as_scored",
    "corrupt",
    "degrade",
    "find",
    "get_default_set",
    "group_title",
    "list_corruptions",
    "mce",
    "register_corruption",
    "select",
]
