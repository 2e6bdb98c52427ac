"""Detecting segmentation masks that are stored among a class's photographs."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from biozoo.data.decoding import read_raw_image
from biozoo.data.image_files import LabeledFile
from biozoo.errors import BiozooError

_MASK_WORD = r"(masks?|seg|segmentations?|gt|ground[-_ ]?truth|labels?|annotations?)"
_MASK_AFFIX = re.compile(rf"^{_MASK_WORD}[-_ .]+|[-_ .]+{_MASK_WORD}([-_ ]?\d+)?$")
_MASK_DIRECTORY = re.compile(rf"(.*[-_ ])?{_MASK_WORD}")
_MAX_MASK_VALUES = 32
_SAMPLE_SIZE = 9


def check_no_masks(directory: Path, files: Iterable[LabeledFile]) -> None:
    """Raise BiozooError if some `files` under `directory` are masks of others of the same stem.

    A mask is recognized by its name, as x_mask.png and masks/x.png are, or by having few distinct values beside an
    image that has many, as x.png may beside x.jpg, or cat_masks/x.png beside cat/x.png.
    """
    files_by_stem = defaultdict(list)
    for file in files:
        files_by_stem[_MASK_AFFIX.sub("", file.path.stem.lower())].append(file)
    candidates = []
    for same_stem_files in files_by_stem.values():
        if len(same_stem_files) > 1:
            candidates += _pair_files(directory, same_stem_files)
    sample = candidates[:: len(candidates) // _SAMPLE_SIZE + 1]
    pairs = [pair for candidate in sample if (pair := _find_mask_by_values(*candidate))]
    if 2 * len(pairs) > len(sample):
        raise _make_mask_error(directory, *pairs[0])


def _pair_files(directory: Path, same_stem_files: list[LabeledFile]) -> list[tuple[Path, Path]]:
    """Return the pairs of `same_stem_files` whose values may reveal a mask. Raise if a name within a class does."""
    paths_by_class = defaultdict(list)
    for path, label, _ in same_stem_files:
        paths_by_class[label].append(path)
    pairs = []
    for paths in paths_by_class.values():
        if len(paths) > 1:
            masks = list(filter(_has_mask_name, paths))
            if 0 < len(masks) < len(paths):
                raise _make_mask_error(directory, masks[0], next(path for path in paths if path not in masks))
            pairs.append((paths[0], paths[-1]))
    # The name of a class is not evidence enough: with_mask/ may hold faces.
    mask_classes = [label for label in paths_by_class if _MASK_DIRECTORY.fullmatch(label.lower())]
    other_classes = [label for label in paths_by_class if label not in mask_classes]
    if mask_classes and other_classes:
        pairs.append((paths_by_class[mask_classes[0]][0], paths_by_class[other_classes[0]][0]))
    return pairs


def _has_mask_name(path: Path) -> bool:
    """Return whether the stem or the directory of `path` is named as a mask's."""
    return bool(_MASK_AFFIX.search(path.stem.lower()) or _MASK_DIRECTORY.fullmatch(path.parent.name.lower()))


def _find_mask_by_values(first: Path, second: Path) -> tuple[Path, Path] | None:
    """Return the two paths as (mask, photograph) if exactly one has few distinct values, and otherwise None."""
    has_few_values = [len(np.unique(read_raw_image(path)[..., 0])) <= _MAX_MASK_VALUES for path in (first, second)]
    if has_few_values[0] == has_few_values[1]:
        return None
    return (first, second) if has_few_values[0] else (second, first)


def _make_mask_error(directory: Path, mask: Path, photograph: Path) -> BiozooError:
    """Return the error that names `mask`, and suggests an --include pattern that would skip it."""
    if mask.suffix != photograph.suffix:
        pattern = f"*{photograph.suffix}"
    elif affix := _MASK_AFFIX.search(mask.stem.lower()):
        pattern = f"!*{affix[0]}*"
    else:
        pattern = f"!{mask.parent.name}/*"
    return BiozooError(
        f"{directory}: {mask.relative_to(directory)} looks like a mask of {photograph.relative_to(directory)}; select "
        f"the photographs with --include {pattern!r}, or all files with --include '*'"
    )
