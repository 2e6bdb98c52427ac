"""Labeled images from any source, as three splits of uint8 pixels. See docs/data.md."""

from biozoo.data.dataset import Dataset, Split
from biozoo.data.grouping import Exclusion, Grouping
from biozoo.data.loading import load, load_test
from biozoo.data.preparation import Preparation
from biozoo.data.preparation_options import PreparationOptions
from biozoo.data.releases import Release, released
from biozoo.data.source_options import SourceOptions
from biozoo.data.splits import folds, pooled
from biozoo.data.storage import Images, Store, write_store

__all__ = [
    "Dataset",
    "Exclusion",
    "Grouping",
    "Images",
    "Preparation",
    "PreparationOptions",
    "Release",
    "SourceOptions",
    "Split",
    "Store",
    "folds",
    "load",
    "load_test",
    "pooled",
    "released",
    "write_store",
]
