"""Converting the values that an image stores to 8 opaque bits, by a bit depth and a background.

A *raw image* is an array (H, W, C) of uint8 or uint16, where C is 1, 3, or 4 with alpha. Files record neither the bits
in use nor a suitable background, so both are chosen from the statistics of a whole data set.
"""

from functools import reduce
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from biozoo.errors import BiozooError

Background = Literal["white", "black"]

# The brightest pixel of an image, and one more in this many, may be sensor defects.
PIXELS_PER_HOT_PIXEL = 10_000
# An image is clipped if more than one pixel in this many exceeds OVERSHOOT times the range.
PIXELS_PER_CLIPPED_PIXEL = 200
OVERSHOOT = 1.5
# An image is blank on a background if it has this many times the contrast on the other.
BLANK_CONTRAST = 8
# Fractions of the range. 14-bit values in 16 bits stay under the first, and 12-bit values under the second.
DARK_FRACTION = 1 / 4
NEARLY_BLACK_FRACTION = 1 / 16


class IntensityStats(NamedTuple):
    """Statistics of a raw image's values.

    Attributes:
        is_16_bit: Whether it is stored as uint16.
        minimum: The smallest value of a 16-bit image, and 0 for an 8-bit one.
        upper_quantile: The largest value, ignoring the few pixels that may be clipped.
        peak: The largest value, ignoring hot pixels.
        has_alpha: Whether it has an alpha channel.
        is_blank_on_white: Whether compositing on white removes its content.
        is_blank_on_black: Whether compositing on black does.
    """

    is_16_bit: bool
    minimum: int
    upper_quantile: int
    peak: int
    has_alpha: bool = False
    is_blank_on_white: bool = False
    is_blank_on_black: bool = False


def convert_to_8_bits(raw_image: np.ndarray, bit_depth: int | None, background: Background) -> np.ndarray:
    """Return `raw_image` as opaque uint8 (H, W, 1 or 3). If `bit_depth` is None, all stored bits are in use."""
    stored_bits = 8 * raw_image.itemsize
    used_bits = min(bit_depth or stored_bits, stored_bits)
    pixels = _rescale_to_8_bits(raw_image[..., :3], used_bits)
    if raw_image.shape[2] < 4:
        return pixels
    # PNG's alpha spans the stored range, but a program that writes 12-bit colors may write 12-bit alpha too.
    alpha = raw_image[..., 3:]
    alpha = _rescale_to_8_bits(alpha, used_bits if int(alpha.max()) < 2**used_bits else stored_bits)
    image = Image.fromarray(np.concatenate([pixels, alpha], axis=2))
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, background), image).convert("RGB"))


def convert_to_canonical(raw_image: np.ndarray, stats: IntensityStats) -> np.ndarray:
    """Return `raw_image` in 8 opaque bits, by rules that depend on no option and on no other image."""
    is_widened = stats.is_16_bit and not (raw_image % 257).any()  # 8-bit values that were saved in 16 bits
    bit_depth = 16 if is_widened else _get_used_bits(stats)
    return convert_to_8_bits(raw_image, bit_depth, "black" if stats.is_blank_on_white else "white")


def _rescale_to_8_bits(values: np.ndarray, bit_depth: int) -> np.ndarray:
    """Map `values` of `bit_depth` bits to uint8, clipping larger ones."""
    if bit_depth == 8 and values.dtype == np.uint8:
        return values
    values = np.minimum(values, 2**bit_depth - 1)
    if bit_depth >= 8:
        return (values >> (bit_depth - 8)).astype(np.uint8)
    return (values.astype(np.uint16) * 255 // (2**bit_depth - 1)).astype(np.uint8)


def compute_peak(raw_image: np.ndarray, pixels_per_outlier: int = PIXELS_PER_HOT_PIXEL) -> Any:
    """Return the largest value of (H, W, C), ignoring the brightest pixel and one more per `pixels_per_outlier`."""
    values = reduce(np.maximum, raw_image.transpose(2, 0, 1)).ravel()  # This is much faster than max(axis=2).
    index = max(0, len(values) - 2 - len(values) // pixels_per_outlier)
    return np.partition(values, index)[index].item()


def measure_intensities(raw_image: np.ndarray) -> IntensityStats:
    """Return the statistics of the values of `raw_image`, ignoring fully transparent pixels."""
    has_alpha = raw_image.shape[2] == 4
    visible = raw_image[..., :3] * (raw_image[..., 3:] > 0) if has_alpha else raw_image
    if raw_image.dtype == np.uint8:  # Partitioning every photograph's pixels would take longer than decoding it.
        peak = int(visible.max())
        stats = IntensityStats(False, 0, peak, peak)
    else:
        upper_quantile = compute_peak(visible, PIXELS_PER_CLIPPED_PIXEL)
        stats = IntensityStats(True, int(visible.min()), upper_quantile, compute_peak(visible))
    if not has_alpha:
        return stats
    contrast_on_white = int(np.ptp(convert_to_8_bits(raw_image, _get_used_bits(stats), "white")))
    contrast_on_black = int(np.ptp(convert_to_8_bits(raw_image, _get_used_bits(stats), "black")))
    is_hidden = bool(not raw_image[..., 3].any() and np.ptp(raw_image[..., :3]))
    return stats._replace(
        has_alpha=True,
        is_blank_on_white=is_hidden or contrast_on_white * BLANK_CONTRAST < contrast_on_black,
        is_blank_on_black=is_hidden or contrast_on_black * BLANK_CONTRAST < contrast_on_white,
    )


def _get_used_bits(stats: IntensityStats) -> int:
    """Return the bits that one image's peak requires, and at least 8."""
    return max(8, stats.peak.bit_length())


def is_clipped(stats: IntensityStats | np.recarray, bit_depth: int | None) -> Any:
    """Return whether `bit_depth` would clip the image of `stats` to white, or a mask for a table of statistics."""
    return stats.upper_quantile > OVERSHOOT * 2 ** (bit_depth or 16)


def is_blank(stats: IntensityStats | np.recarray, background: Background) -> Any:
    """Return whether the image of `stats` is blank on `background`, or a mask for a table of statistics."""
    return stats.is_blank_on_white if background == "white" else stats.is_blank_on_black


def get_required_bit_depth(peak: int) -> int:
    """Return the bit depth for values up to `peak`. A peak of 17 to 255 counts as an ordinary 8-bit image."""
    return int(peak).bit_length() if 0 < peak <= 16 or peak > 255 else 8


def choose_bit_depth(source_name: str, stats: np.recarray) -> int | None:
    """Return the bit depth that holds every image in the table `stats`, or None if all are ordinary 8-bit images."""
    bit_depth = get_required_bit_depth(stats.peak.max())
    if not stats.is_16_bit.any():
        return bit_depth if bit_depth < 8 else None
    typical_peak = np.quantile(stats.peak[stats.is_16_bit], 0.9)
    if bit_depth > 8 and typical_peak < NEARLY_BLACK_FRACTION * 2**bit_depth:
        raise BiozooError(
            f"{source_name}: a few images need {bit_depth} bits, at which the others would be nearly black; pass "
            f"--bit-depth {bit_depth}, or --bit-depth {get_required_bit_depth(typical_peak)} to clip those few"
        )
    return bit_depth


def choose_background(stats: np.recarray) -> Background:
    """Return the background on which the fewest images in the table `stats` are blank, preferring white."""
    return "black" if stats.is_blank_on_white.sum() > stats.is_blank_on_black.sum() else "white"
