"""A contact sheet of one image under each corruption and severity."""

import os
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from biozoo._util.types import StrPath
from biozoo.corruptions import as_scored, find, get_default_set, select
from biozoo.corruptions.batches import MIN_SIDE
from biozoo.data import images as image_files
from biozoo.errors import BiozooError, validate_integer
from biozoo.plot.contact_sheet import Strip, draw_contact_sheet
from biozoo.plot.input_images import MAX_SIZE, compute_reduced_shape, open_image


def corruptions(
    image: np.ndarray | StrPath | None = None, which: str | Sequence[str] | None = None, size: int = 128, seed: int = 0
) -> Figure:
    """Draw an image under each corruption at severities 1 to 5, as `evaluate` scores it.

    Args:
        image: a file, or uint8 (H, W) or (H, W, C). The default is a bundled digit.
        which: a set such as `"imagenet-c"` or `"all"`, or names. The default is the image's default suite.
        size: a larger image is first reduced until its longer side has this many pixels.
        seed: of the random corruptions.

    Returns:
        A figure with a row per corruption.

    Examples:
        >>> corruptions(which="fog,snow").savefig("weather.png")
    """
    validate_integer("size", size, 1, MAX_SIZE)
    original = open_image(image)
    pixels = image_files.prepare_pillow_image(original, compute_reduced_shape(original, size))
    sides = "×".join(map(str, pixels.shape[:2]))
    if min(pixels.shape[:2]) < MIN_SIDE:
        name = image if isinstance(image, str | os.PathLike) else "the image"
        raise BiozooError(f"{name}: is {sides} at size {size}; corruptions need {MIN_SIDE} pixels on each side")
    names = select(get_default_set(pixels.shape) if which is None else which, pixels.shape)
    strips = [Strip("clean", sides, [pixels])]
    strips += sorted((_create_strip(pixels, name, seed) for name in names), key=lambda strip: len(strip.tiles))
    caption = "Severities 1 to 5 from left to right."
    if any(strip.framed is not None for strip in strips):
        caption += " The benchmark's severity is framed."
    return draw_contact_sheet(
        "Corruptions by severity", caption, strips, tile=0.85, columns=min(1 + len(strips) // 8, 3)
    )


def _create_strip(pixels: np.ndarray, name: str, seed: int) -> Strip:
    """Return the image `pixels` at each severity of the corruption `name`."""
    corruption = find(name)
    note = f"{corruption.group}, approximation" if corruption.stand_in else corruption.group
    if not corruption.graded:
        return Strip(corruption.name, f"{note}, one severity", as_scored(pixels[None], name, None, seed))
    tiles = [as_scored(pixels[None], name, severity, seed)[0] for severity in range(1, 6)]
    return Strip(corruption.name, note, tiles, corruption.severity - 1 if corruption.severity else None)
