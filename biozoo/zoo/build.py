"""`biozoo.get` and `biozoo.attach`."""

from typing import Any

import keras

from biozoo._util.schema import translate_validation_errors
from biozoo._util.types import Shape, StrPath
from biozoo.zoo import catalog, construction, model_signature
from biozoo.zoo.config import METADATA_KEYS, Attachment
from biozoo.zoo.metadata import get_current_metadata, set_metadata
from biozoo.zoo.pixel_range import PixelRange, parse_pixel_range
from biozoo.zoo.spec import ModelLike, resolve_model


def get(
    name: ModelLike,
    input_shape: Shape | None = None,
    classes: int | None = None,
    weights: StrPath | None = None,
    include_top: bool = True,
    **overrides: Any,
) -> keras.Model:
    """Build a model.

    Args:
        name: One of `list_models()`, a YAML file, `hf://OWNER/NAME`, a `.keras` file, a run or a search; each with
            any `+PART` or `+PART@LAYER`.
        input_shape: (height, width, channels), by default the model's own.
        classes: The number of outputs, by default the model's own. A trained model gets a new head for another.
        weights: For a zoo model: None for random weights, "mnist", "imagenet", a run, or a Keras
            weights file. `biozoo list` shows which each model has.
        include_top: False ends the model at its last feature maps.
        **overrides: Keys of the model's config, as `biozoo info` lists them.

    Returns:
        An uncompiled model that takes pixels of 0 to 255, channels last, and returns probabilities.

    Examples:
        >>> biozoo.get("tiny_cnn+oocs", input_shape=(32, 32, 3), classes=4, dense=64).output_shape
        (None, 4)
    """
    spec = resolve_model(name, weights, **{key: overrides.pop(key, None) for key in METADATA_KEYS})
    return spec.override(**overrides).build(input_shape, classes, top=include_top)


def attach(
    model: ModelLike, part: str, at: str | None = None, *, pixel_range: PixelRange | None = None, **options: Any
) -> keras.Model:
    """Add a part to a copy of a model. See docs/attaching.md.

    Args:
        model: A functional or Sequential Keras model, which is not changed, or any name of a model.
        part: Such as "oocs" or "lcl". `biozoo info MODEL` lists them.
        at: The layer after which the part is inserted, by default the part's own insertion point.
        pixel_range: The input range of a model that does not scale its pixels itself: (low, high), or "imagenet" or
            "caffe" as in keras.applications. The new model takes the same range.
        **options: `control=True` for the part's control; `identity=False` to start with its gate open, which is the
            default for an untrained zoo model; and arguments of the part's layer.

    Returns:
        A flat model with weights of its own.

    Examples:
        >>> model = biozoo.attach(biozoo.get("tiny_cnn", weights="mnist"), "lcl", at="conv", cells=3)
    """
    model = model if isinstance(model, keras.Model) else get(model)
    metadata = get_current_metadata(model)
    options.setdefault("identity", not metadata.provenance.is_untrained)
    if pixel_range is not None:
        options["pixel_range"] = parse_pixel_range(pixel_range, model_signature.get_input_shape(model)[2])
    with translate_validation_errors("attach"):
        attachment = Attachment(part=part, at=at, control=options.pop("control", False))
    attached = construction.attach_part(model, attachment, **options)
    config = metadata.config and catalog.add_part(metadata.config, attachment)
    set_metadata(attached, metadata.replace(config=config, novelty=None))
    return attached
