"""Resolving a data set's `Preparation`: options that the caller leaves unset are chosen from the images."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from biozoo._util.log import logger
from biozoo._util.schema import translate_validation_errors
from biozoo._util.types import Size
from biozoo.data import intensity
from biozoo.data.decoding import MAX_PIXELS
from biozoo.data.image_stats import StatsTable
from biozoo.data.preparation import Preparation
from biozoo.data.raw import RawSplit
from biozoo.errors import BiozooError

# Up to this fraction of a split's images may lose their content, with a notice. More are refused.
MAX_DEGRADED_FRACTION = 0.05


@dataclass
class PreparationOptions:
    """The preparation keywords of `biozoo.data.load`, as one value. Except for `crop`, None leaves one to the data."""

    size: Size | None = None
    max_size: Size | None = None
    channels: int | None = None
    crop: float | None = None
    interpolation: str = "bilinear"
    bit_depth: int | None = None
    background: str | None = None

    def __post_init__(self) -> None:
        if self.channels not in (None, 1, 3):
            raise BiozooError(f"channels must be 1 or 3, not {self.channels!r}")
        self.size = _validate_size("size", self.size)
        self.max_size = _validate_size("max_size", self.max_size)

    @classmethod
    def from_preparation(cls, preparation: Preparation) -> "PreparationOptions":
        """Return the options that reproduce `preparation`."""
        return cls(**preparation.options())

    def estimate_preparation(self, source_name: str, sizes: Iterable[Size], has_color: Iterable[bool]) -> Preparation:
        """Return the preparation that suits ordinary 8-bit images. The iterables are consumed only as far as needed."""
        size = self.size or self._find_common_size(sizes) or self.max_size
        if size is None:
            raise BiozooError(f"{source_name}: the images differ in size; choose one (image_size, or --image-size)")
        shape = (*size, int(self.channels or (3 if any(has_color) else 1)))
        fields = {"crop": self.crop, "interpolation": self.interpolation, "bit_depth": self.bit_depth}
        with translate_validation_errors(source_name):
            return Preparation.model_validate({"shape": shape, "background": self.background or "white", **fields})

    def _find_common_size(self, sizes: Iterable[Size]) -> Size | None:
        """Return the size that all images share if it fits in `max_size`, and otherwise None."""
        remaining_sizes = iter(sizes)
        first = next(remaining_sizes, (1, 1))  # If no image is readable, decoding is about to report them all.
        if self.max_size and (first[0] > self.max_size[0] or first[1] > self.max_size[1]):
            return None
        return first if all(size == first for size in remaining_sizes) else None


def _validate_size(option: str, size: Any) -> Size | None:
    """Return `size` as a pair of positive integers, or None if it is None."""
    if size is None:
        return None
    is_pair = isinstance(size, tuple | list) and len(size) == 2
    if not (is_pair and all(isinstance(side, int | np.integer) and side > 0 for side in size)):
        raise BiozooError(f"{option} must be (height, width), both positive integers, not {size!r}")
    if math.prod(size) > MAX_PIXELS:
        raise BiozooError(f"{option} {size[0]}x{size[1]} is more than the limit of {MAX_PIXELS:,} pixels")
    return int(size[0]), int(size[1])


def resolve_preparation(
    source_name: str,
    raw_splits: Mapping[str, RawSplit],
    stats_by_split: Mapping[str, StatsTable],
    options: PreparationOptions,
    estimate: Preparation,
    *,
    held_out_rows: np.ndarray,
    for_training: bool,
) -> tuple[Preparation, Preparation]:
    """Return the preparation to record, and the one to apply.

    The training images alone decide the bit depth and the background. The two results differ if only other images have
    16 bits: those need a bit depth too, but a model must not record it.

    Args:
        source_name: The source's name in messages.
        raw_splits: All splits of the source.
        stats_by_split: The statistics of the splits that will be prepared.
        options: The caller's options.
        estimate: The result of `options.estimate_preparation`.
        held_out_rows: The rows of the source's training split that will be test images.
        for_training: Whether a model will be trained on the data, and not just scored.
    """
    all_stats = _concatenate_stats(stats_by_split.values())
    other_splits = (
        split for name, split in raw_splits.items() if name not in stats_by_split and split.may_have_color()
    )
    has_color = options.channels is None and (
        all_stats.has_color.any() or any(split.measure_images(estimate).stats.has_color.any() for split in other_splits)
    )
    shape = (*estimate.shape[:2], int(options.channels or (3 if has_color else 1)))

    bit_depth, background = estimate.bit_depth, estimate.background
    needs_bit_depth = bit_depth is None and (for_training or all_stats.is_16_bit.any())
    needs_background = options.background is None and all_stats.has_alpha.any()
    training_stats = all_stats
    if "train" in raw_splits and (needs_bit_depth or needs_background or _is_nearly_black(all_stats, bit_depth)):
        training_stats = np.delete(raw_splits["train"].measure_images(estimate).stats, held_out_rows).view(np.recarray)
    if needs_bit_depth:
        bit_depth = intensity.choose_bit_depth(source_name, training_stats)
    if needs_background:
        use_training_stats = for_training or training_stats.has_alpha.any()
        background = intensity.choose_background(training_stats if use_training_stats else all_stats)
    recorded = applied = estimate.model_copy(update={"shape": shape, "bit_depth": bit_depth, "background": background})
    if bit_depth is None and all_stats.is_16_bit.any():
        applied = recorded.model_copy(update={"bit_depth": intensity.choose_bit_depth(source_name, all_stats)})

    _check_value_range(source_name, _concatenate_stats([all_stats, training_stats]), applied.bit_depth)
    for split_name, stats in stats_by_split.items():
        _check_degraded_images(source_name, raw_splits[split_name], stats, applied)
    return recorded if for_training else applied, applied


def _concatenate_stats(tables: Iterable[StatsTable]) -> StatsTable:
    """Return the rows of all `tables` as one table."""
    return np.concatenate(list(tables)).view(np.recarray)


def _is_nearly_black(stats: StatsTable, bit_depth: int | None) -> bool:
    """Return whether there are 16-bit images, and all of them would be nearly black at `bit_depth`."""
    return 0 < stats.peak[stats.is_16_bit].max(initial=0) < intensity.NEARLY_BLACK_FRACTION * 2 ** (bit_depth or 16)


def _check_value_range(source_name: str, stats: StatsTable, bit_depth: int | None) -> None:
    """Raise if the 16-bit images, taken together, would keep only a few of the 256 levels at `bit_depth`."""
    if bit_depth is None or not stats.is_16_bit.any():
        return
    minimum, peak = stats.minimum[stats.is_16_bit].min(), stats.peak[stats.is_16_bit].max()
    if _is_nearly_black(stats, bit_depth):
        raise BiozooError(
            f"{source_name}: the images would be nearly black at {bit_depth} bits, since their values reach only "
            f"{peak:,}; pass --bit-depth {intensity.get_required_bit_depth(peak)}"
        )
    if 0 < peak - minimum < intensity.NEARLY_BLACK_FRACTION * 2**bit_depth / 2:
        raise BiozooError(
            f"{source_name}: the images would be nearly blank at {bit_depth} bits, since their values range only from "
            f"{minimum:,} to {peak:,}; subtract that offset from them"
        )


def _check_degraded_images(source_name: str, split: RawSplit, stats: StatsTable, preparation: Preparation) -> None:
    """Log the images that `preparation` clips, blanks or darkens. Raise if it clips or blanks too many."""

    def report_images(mask: np.ndarray, problem: str, advice: str, max_fraction: float) -> None:
        """Log the images in `mask`, or raise if they exceed `max_fraction` of the split."""
        if mask.any():
            example = split.describe_image(int(mask.argmax()))
            message = f"{source_name}: {mask.sum():,} of {len(stats):,} images {problem}, such as {example}; {advice}"
            if mask.mean() > max_fraction:
                raise BiozooError(message)
            logger.info(message)

    bit_depth, background = preparation.bit_depth, preparation.background
    other_background: intensity.Background = "black" if background == "white" else "white"
    suits_other_background = not intensity.is_blank(stats, other_background).any()
    report_images(
        intensity.is_clipped(stats, bit_depth),
        f"would be clipped to white at {bit_depth} bits",
        f"pass --bit-depth {intensity.get_required_bit_depth(stats.peak.max())}",
        MAX_DEGRADED_FRACTION,
    )
    report_images(
        intensity.is_blank(stats, background),
        f"would be left blank on {background} by their transparency",
        f"pass --background {other_background}" if suits_other_background else "give them a background",
        MAX_DEGRADED_FRACTION,
    )
    report_images(
        stats.is_16_bit & (stats.peak < intensity.DARK_FRACTION * 2 ** (bit_depth or 16)),
        f"use under a quarter of the range of {bit_depth} bits",
        "if they have fewer, pass --bit-depth",
        max_fraction=1,
    )
