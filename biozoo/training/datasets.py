"""Loading the data that a model trains on, and selecting the images that it validates on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from biozoo._util.log import logger
from biozoo.data import Dataset, SourceOptions, load
from biozoo.errors import BiozooError, validate_integer
from biozoo.runs.provenance import Provenance, find_matching_indices
from biozoo.zoo import construction, model_signature
from biozoo.zoo.spec import ModelSpec

ImageSize = int | tuple[int, int] | None

MIN_IMAGES_PER_CLASS_FROM_SCRATCH = 1000  # With fewer photographs, a pretrained network is far more accurate.
MIN_VALIDATION_FRACTION = 0.1  # Of a validation split that must remain after exclusions, or another is drawn.
VALIDATION_GROUP_STRIDE = 5  # That other split takes every fifth unseen training group.


def pop_data_options(image_size: ImageSize, keywords: dict[str, Any]) -> dict[str, Any]:
    """Remove the image and source options from `keywords`, and return them as keywords of `biozoo.data.load`."""
    options = model_signature.pop_image_options(keywords) | SourceOptions.pop_from(keywords).to_keywords()
    if image_size is not None:
        if np.size(image_size) not in (1, 2):
            raise BiozooError(f"image_size must be one side, or (height, width); got {image_size!r}")
        options["size"] = tuple(validate_integer("image_size", side) for side in np.resize(image_size, 2).tolist())
    return options


def get_default_options(spec: ModelSpec) -> dict[str, Any]:
    """Return the keywords of `biozoo.data.load` with which `spec` trains by default.

    Trained weights keep their preparation. Other models take the data's size, up to their config's `input_shape`.
    """
    if spec.metadata.preparation and not spec.provenance.last_dataset:
        # ImageNet's crop suits centred objects, and could remove the subject of other photographs.
        return spec.image_options | {"crop": None, "background": None}
    if spec.metadata.preparation or spec.network is not None:
        return spec.image_options
    return {"max_size": spec.image_options["size"]}


def load_dataset(data: Any, spec: ModelSpec, options: Mapping[str, Any]) -> Dataset:
    """Load `data` with `options`, after checking that `spec` fits in memory at the size that they request."""
    if options.get("size") and spec.config.input_shape:
        construction.check_size(spec.config.override(input_shape=(*options["size"], spec.config.input_shape[2])))
    return load(data, **options)


def suggest_pretrained(specs: Sequence[ModelSpec], dataset: Dataset) -> None:
    """Log a suggestion if only zoo models are trained from scratch, on a small set of photographs."""
    has_photographs = dataset.image_shape[2] == 3 or min(dataset.image_shape[:2]) > 48
    is_small = len(dataset.train) < MIN_IMAGES_PER_CLASS_FROM_SCRATCH * len(dataset.class_names)
    if has_photographs and is_small and not any(spec.is_trained or spec.is_object for spec in specs):
        logger.info(
            f"{len(dataset.train):,} images are few to train from scratch: a pretrained model such as photo_small "
            "usually does far better"
        )


def exclude_seen_validation_images(dataset: Dataset, provenance: Provenance, model_name: str) -> Dataset:
    """Return `dataset` without the validation groups that contain an image which the weights are or were trained on.

    If too few validation images remain, unseen training groups become the validation split.
    """
    train, val = dataset.train, dataset.val
    seen_indices = find_matching_indices(val, [provenance.training_hashes, train.contents, train.digests])
    if not len(seen_indices):
        return dataset
    is_seen = np.isin(val.groups, val.groups[seen_indices])
    summary = f"{model_name}: {is_seen.sum():,} of the {len(val):,} validation images were used for training"
    if np.mean(~is_seen) >= MIN_VALIDATION_FRACTION:
        logger.info(f"{summary}, and are excluded")
        return replace(dataset, val=val.select(np.flatnonzero(~is_seen)))
    seen_groups = train.groups[find_matching_indices(train, [provenance.training_hashes])]
    unseen_groups = np.setdiff1d(train.groups, seen_groups)
    is_held_out = np.isin(train.groups, unseen_groups[::VALIDATION_GROUP_STRIDE])
    if not is_held_out.any():
        logger.warning(f"{summary}, and no unseen training image can replace them: validation scores are optimistic")
        return dataset
    logger.info(f"{summary}; validating on {is_held_out.sum():,} unseen training images instead")
    return replace(
        dataset, train=train.select(np.flatnonzero(~is_held_out)), val=train.select(np.flatnonzero(is_held_out))
    )
