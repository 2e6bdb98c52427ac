"""`explain`: class activation maps for any form of model, on arrays or image files."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from biozoo._util.types import Size, StrPath
from biozoo.data import Preparation
from biozoo.data.images import crop_and_resize, read_image
from biozoo.errors import BiozooError, make_unknown_name_error
from biozoo.inference.explanation import compute_heat_maps, resize_heat_map
from biozoo.serving.formats import find_export
from biozoo.serving.keras_models import ServedModel, open_served_model
from biozoo.serving.prediction import list_image_files
from biozoo.zoo.spec import ModelLike

ImagesLike = np.ndarray | StrPath | Iterable[StrPath]


def explain(
    model: ModelLike, images: ImagesLike, class_name: str | None = None, layer: str | None = None, **options: Any
) -> np.ndarray:
    """Compute a class activation map for each image: where the evidence for its predicted class lies.

    Args:
        model: A convolutional network or a vision transformer: a run, a model file, a Keras classifier, or a zoo name
            with `weights`. An untrained one is accepted, as a control. An export has no gradients.
        images: Pixels of 0 to 255, as (N, H, W, C) or (N, H, W); or image files, and directories to search.
        class_name: The class to explain, in place of each image's predicted class.
        layer: The name of the one layer to map. By default the last feature maps at three resolutions are averaged.
        **options: `weights`, `class_names`, `pixel_range`, `outputs`, `crop`, `bit_depth` and `background`, as in
            `predict`.

    Returns:
        float32 (N, H, W), from 0 to 1 at each image's peak. For an array the maps have the array's size, and are 0 in
        any border that the model crops. For files they have the model's input size.

    Examples:
        >>> heat_maps = biozoo.explain("runs/photos", dataset.test.images[:8])
        >>> heat_maps.shape
        (8, 224, 224)
    """
    served = open_explained_model(model, **options)
    preparation = served.metadata.preparation
    pixels, original_size = prepare_images(images, preparation)
    heat_maps = compute_heat_maps(served.predictor, pixels, get_class_index(served, class_name), layer)
    if original_size == preparation.shape[:2]:
        return heat_maps
    return np.stack([_restore_size(heat_map, original_size, preparation.crop) for heat_map in heat_maps])


def open_explained_model(model: ModelLike, **options: Any) -> ServedModel:
    """Resolve `model` with the `options` of `explain`, or raise `BiozooError` for an export."""
    if isinstance(model, str | os.PathLike) and find_export(Path(model)):
        raise BiozooError(f"{model}: is an export, which has no gradients; pass the run that it was exported from")
    return open_served_model(model, allow_untrained=True, **options)


def get_class_index(served: ServedModel, class_name: str | None) -> int | None:
    """Return the index of the output called `class_name`, or None if that is None."""
    if class_name is None:
        return None
    if str(class_name) not in served.metadata.class_names:
        raise make_unknown_name_error("class", class_name, served.metadata.class_names)
    return served.metadata.class_names.index(str(class_name))


def prepare_images(
    images: ImagesLike, preparation: Preparation, max_count: int | None = None
) -> tuple[np.ndarray, Size]:
    """Return the first `max_count` of `images` as the model's uint8 input, and the size that their maps should have."""
    items: Any = [images] if isinstance(images, str | os.PathLike) else images
    items = items if hasattr(items, "shape") else list(items)
    if isinstance(items, list) and all(isinstance(item, str | os.PathLike) for item in items):
        files = list_image_files(items)[:max_count]
        return np.stack([read_image(file, preparation) for file in files]), preparation.shape[:2]
    pixels = _validate_pixels(items[:])[:max_count]
    return np.stack([crop_and_resize(image, preparation) for image in pixels]), (pixels.shape[1], pixels.shape[2])


def _validate_pixels(images: Any) -> np.ndarray:
    """Return `images` as uint8 (N, H, W, 1 or 3), or raise `BiozooError` if they are not a batch of 0 to 255."""
    if isinstance(images, list) and len({np.shape(image) for image in images}) > 1:
        raise BiozooError("images must all have one shape; pass files, or one array at a time")
    pixels = np.asarray(images)
    shape = pixels.shape
    if pixels.ndim == 3:  # A last axis of 1 or 3 is the channels of a single image.
        pixels = pixels[None] if shape[2] in (1, 3) else pixels[..., None]
    if pixels.ndim != 4 or pixels.shape[3] not in (1, 3) or not pixels.size or pixels.dtype.kind not in "uif":
        raise BiozooError(f"images must be files, or numbers of shape (N, H, W, 1 or 3); got {pixels.dtype} {shape}")
    low, high = pixels.min(), pixels.max()
    if not 0 <= low <= high <= 255 or (pixels.dtype.kind == "f" and 0 < high <= 1):
        raise BiozooError(f"images must have pixels of 0 to 255; got values from {low:g} to {high:g}")
    return pixels if pixels.dtype == np.uint8 else np.round(pixels).astype(np.uint8)


def _restore_size(heat_map: np.ndarray, size: Size, crop: float | None) -> np.ndarray:
    """Resize `heat_map` to the region that `crop` keeps of an image of `size`, and pad the rest with zeros."""
    region = np.array(size)
    if crop is not None:
        scale = crop * np.min(region / heat_map.shape)
        region = np.clip(np.round(scale * np.array(heat_map.shape)).astype(int), 1, size)
    resized = resize_heat_map(heat_map, (int(region[0]), int(region[1])))
    margins = size - region
    return np.pad(resized / (resized.max() or 1), [(margin // 2, margin - margin // 2) for margin in margins])
