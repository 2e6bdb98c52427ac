"""A plot of an image before and after the retina."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from biozoo import data as datasets
from biozoo._util.types import StrPath
from biozoo.corruptions import as_scored, find, select
from biozoo.data import images as image_files
from biozoo.errors import BiozooError, validate_integer
from biozoo.plot.contact_sheet import Strip, draw_contact_sheet
from biozoo.plot.input_images import MAX_SIZE, open_image

MIN_SIDE = 32
MAX_ASPECT_RATIO = 8
MIN_STRENGTH = 0.25  # from which a mechanism is named


def retina(
    image: np.ndarray | StrPath,
    which: str | Sequence[str] | None = None,
    severity: int | None = None,
    size: int = 224,
    clean: Any = None,
) -> Figure:
    """Draw an image before and after the retina, naming the mechanisms that act on it.

    Args:
        image: a file, or uint8 (H, W) or (H, W, C).
        which: corruptions under which the image is also shown.
        severity: of those corruptions, from 1 to 5.
        size: a larger image is first resized so that its shorter side has this many pixels, as for a network.
        clean: any form of data, on whose training images the retina is calibrated.

    Returns:
        The figure, with a pair of images for the original and for each corruption.

    Examples:
        >>> retina("photo.jpg", which="imagenet-c/fog", severity=4).savefig("retina.png")
    """
    pixels = _read_pixels(image, size)[None]
    versions = {"original": pixels}
    for name in select(which):
        suffix = " (approximation)" if find(name).stand_in else ""
        versions[name.rpartition("/")[2] + suffix] = as_scored(pixels, name, severity)

    from biozoo.layers import Retina

    layer = Retina()
    if clean is not None:
        layer.calibrate(datasets.load(clean, size=pixels.shape[1:3], channels=pixels.shape[3]).train.images)
    strips = []
    for label, before in versions.items():
        after = np.rint(np.asarray(layer(before))).astype("uint8")
        mechanisms = [name for name, (value,) in layer.measure_strengths(before).items() if value > MIN_STRENGTH]
        strips.append(Strip(label, ", ".join(mechanisms) or "unchanged", [before[0], after[0]]))
    caption = (
        "In each pair the left image is the input and the right the output. The mechanisms that act on it are named."
    )
    tile_size = 3.2 if len(strips) == 1 else 1.9
    return draw_contact_sheet("The retina", caption, strips, tile=tile_size, columns=min(-(-len(strips) // 2), 3))


def _read_pixels(image: np.ndarray | StrPath, size: int) -> np.ndarray:
    """Return `image` as uint8 (H, W, C), resized so that its shorter side is at most `size`."""
    validate_integer("size", size, MIN_SIDE, MAX_SIZE)
    decoded = open_image(image)
    if min(decoded.size) < MIN_SIDE or max(decoded.size) > MAX_ASPECT_RATIO * min(decoded.size):
        name = image if isinstance(image, str | os.PathLike) else "the image"
        limits = f"{MIN_SIDE} pixels a side, and an aspect ratio of at most {MAX_ASPECT_RATIO}"
        raise BiozooError(f"{name}: is {decoded.height}×{decoded.width}; this plot needs {limits}")
    scale = min(1.0, size / min(decoded.size))
    return image_files.prepare_pillow_image(
        decoded, (round(decoded.height * scale), round(decoded.width * scale), len(decoded.getbands()))
    )
