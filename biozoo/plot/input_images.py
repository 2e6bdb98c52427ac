"""Reading the single image that a figure shows."""

import os

import numpy as np
from PIL import Image

from biozoo._util.types import Shape, StrPath
from biozoo.data import Preparation, load_test
from biozoo.data import images as image_files
from biozoo.errors import BiozooError

MAX_SIZE = 512  # pixels per side


def open_image(image: np.ndarray | StrPath | None, preparation: Preparation | None = None) -> Image.Image:
    """Return `image`, a file or a uint8 array, at its original size. None gives one of the bundled digits."""
    if isinstance(image, str | os.PathLike):
        return (
            image_files.read_pillow_image(image, preparation) if preparation else image_files.read_pillow_image(image)
        )
    pixels = np.asarray(load_test("digits", size=None, channels=None).test.images[:1][0] if image is None else image)
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,)) or not pixels.size:
        raise BiozooError(f"image must be a file, or uint8 (H, W) or (H, W, 1 or 3), not {pixels.dtype} {pixels.shape}")
    return image_files.convert_to_pillow(np.atleast_3d(pixels))


def compute_reduced_shape(image: Image.Image, max_side: int) -> Shape:
    """Return the (height, width, channels) of `image`, scaled down if needed until no side exceeds `max_side`."""
    scale = min(1.0, max_side / max(image.size))
    return max(1, round(image.height * scale)), max(1, round(image.width * scale)), len(image.getbands())
