"""The `calibrate=DATA` option of the commands that run a model without training it."""

from typing import Any

from biozoo.data import load
from biozoo.errors import BiozooError
from biozoo.layers.retina import calibrate_retinas
from biozoo.zoo.spec import ModelSpec


def apply_calibration(spec: ModelSpec, data: Any) -> ModelSpec:
    """Return `spec` with its retina calibrated on the training split of `data`, or `spec` itself if `data` is None.

    Raises:
        BiozooError: If there is no uncalibrated retina, or there are too few images.
    """
    if data is None:
        return spec
    if not spec.has_retina:
        raise BiozooError(f"{spec.name}: has no retina to calibrate (--calibrate); name it as MODEL+retina")
    images = load(data, **spec.image_options).train.images
    if not calibrate_retinas(spec.build(), images):
        raise BiozooError(
            f"{spec.name}: cannot calibrate (--calibrate): its retina is calibrated already, or {len(images)} training "
            "images are too few"
        )
    return spec.with_calibration(images)
