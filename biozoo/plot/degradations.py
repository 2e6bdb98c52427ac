"""A contact sheet of the random degradations that `robust=True` trains on."""

from collections.abc import Iterable

import numpy as np
from matplotlib.figure import Figure

from biozoo._util.types import StrPath
from biozoo.corruptions.batches import create_generator
from biozoo.corruptions.degradations import apply_families, degrade, get_probabilities
from biozoo.data import images as image_files
from biozoo.errors import validate_integer
from biozoo.plot.contact_sheet import Strip, draw_contact_sheet
from biozoo.plot.input_images import MAX_SIZE, compute_reduced_shape, open_image

SAMPLES_PER_STRIP = 6
MIXTURE_STRIP_COUNT = 3


def degradations(
    image: np.ndarray | StrPath | None = None, skip: str | Iterable[str] | None = None, size: int = 224, seed: int = 0
) -> Figure:
    """Plot an image as a robust model sees it in training, and under each degradation family alone.

    Args:
        image: a file, or uint8 (H, W) or (H, W, C); by default a digit.
        skip: the families to leave out, as in the recipe key `skip_degradations`.
        size: a larger image is first downsampled until its longer side has this many pixels.
        seed: of the random samples.

    Returns:
        A figure with rows of training samples, then a row for each family.

    Examples:
        >>> figure = degradations("photo.jpg", skip="blur")
    """
    size, probabilities = validate_integer("size", size, 1, MAX_SIZE), get_probabilities(skip)
    source = open_image(image)
    pixels = image_files.prepare_pillow_image(source, compute_reduced_shape(source, size))
    copies = pixels[None].repeat(SAMPLES_PER_STRIP, axis=0)
    mixtures = np.split(degrade(copies.repeat(MIXTURE_STRIP_COUNT, axis=0), seed, skip), MIXTURE_STRIP_COUNT)
    strips = [Strip("clean", f"{pixels.shape[0]}×{pixels.shape[1]}", [pixels])]
    strips += [Strip("in training", "the families combined at random", samples) for samples in mixtures]
    for name, probability in probabilities.items():
        samples = apply_families(copies, create_generator(name, seed), {name: 1})
        strips.append(Strip(name, f"applied to {probability:.0%} of the images", samples))
    caption = "If a family hides the label, name it in skip_degradations."
    return draw_contact_sheet("Random degradations", caption, strips, tile=0.95, columns=2)
