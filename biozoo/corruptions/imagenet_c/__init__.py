"""The 19 corruptions of ImageNet-C, Tiny ImageNet-C and CIFAR-10-C (Hendrycks and Dietterich, 2019), and mCE."""

from collections.abc import Mapping
from statistics import fmean

import numpy as np

from biozoo.corruptions import effects
from biozoo.corruptions.definition import Suite, collect_corruptions
from biozoo.corruptions.imagenet_c import blur, digital, extra, noise, weather
from biozoo.corruptions.imagenet_c.sizes import CIFAR_SIDE, NAME

__all__ = ["NAME", "SUITE", "mce"]

RELEASE_QUALITY = 85
ALEXNET_CLEAN_ERROR = 0.435

_CORRUPTIONS = collect_corruptions(noise, blur, weather, digital, extra)
_STANDARD = {
    name: corruption.alexnet_error
    for name, corruption in _CORRUPTIONS.items()
    if corruption.standard and corruption.alexnet_error
}


def _compress_like_release(images: np.ndarray) -> np.ndarray:
    """Apply the JPEG compression of ImageNet-C's and Tiny ImageNet-C's files. CIFAR-10-C's are lossless."""
    return effects.round_trip_jpeg(images, RELEASE_QUALITY) if min(images.shape[1:3]) > CIFAR_SIDE else images


SUITE = Suite(
    "ImageNet-C",
    _CORRUPTIONS,
    groups={corruption.group: corruption.group.title() for corruption in _CORRUPTIONS.values()},
    sets={NAME: list(_STANDARD), f"{NAME}/all": list(_CORRUPTIONS)},
    postprocess=_compress_like_release,
)


def mce(errors: Mapping[str, float], clean_error: float) -> tuple[float, float] | None:
    """Compute the mean corruption error (mCE) and the relative mCE, in percent of AlexNet's.

    Args:
        errors: top-1 errors from 0 to 1 by full corruption name, each the mean over the five severities.
        clean_error: the top-1 error on the clean images.

    Returns:
        (mCE, relative mCE), or None if `errors` lacks any of ImageNet-C's 15 corruptions.

    Examples:
        >>> errors = {name: find(name).alexnet_error for name in list_corruptions("imagenet-c")}
        >>> mce(errors, clean_error=0.435)
        (100.0, 100.0)
    """
    if any(name not in errors for name in _STANDARD):
        return None
    absolute = [errors[name] / alexnet for name, alexnet in _STANDARD.items()]
    relative = [(errors[name] - clean_error) / (alexnet - ALEXNET_CLEAN_ERROR) for name, alexnet in _STANDARD.items()]
    return 100 * fmean(absolute), 100 * fmean(relative)
