"""`export`: convert a model, verify the result against Keras, and only then publish it."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from biozoo._util import quiet
from biozoo._util.log import logger
from biozoo._util.types import StrPath
from biozoo.errors import BiozooError, make_unknown_name_error, summarize_error
from biozoo.serving.classifier import ExportMetadata
from biozoo.serving.formats import CONVERSION_LOCK, FORMATS, Format, get_next_version, publish_version

if TYPE_CHECKING:
    from biozoo.serving.tracing import TracedModel
    from biozoo.zoo.spec import ModelLike

# The largest difference from Keras, relative for values above 1. Novelty is in standard deviations.
TOLERANCES = {"probabilities": 1e-4, "novelty": 0.05}


def export(
    model: "ModelLike",
    out: StrPath,
    format: str = "savedmodel",
    class_names: Sequence[str] | None = None,
    *,
    quantize: str | None = None,
    data: Any = None,
    acceptance_rate: float | None = None,
    **options: Any,
) -> Path:
    """Write a trained model as the next version in `out`, for TensorFlow Serving, ONNX Runtime or LiteRT.

    The export takes pixels of 0 to 255 and returns calibrated `probabilities`. If the model has novelty statistics, as
    every run does, it also returns `novelty` and `is_unknown`.

    Args:
        model: A run, a model file, a Keras classifier, or a zoo name with `weights`.
        out: A directory that is new, empty, or contains only versions in the same format.
        format: `"savedmodel"`, `"onnx"` or `"litert"`.
        class_names: The name of each output, in order. By default the model's, or else the output indices.
        quantize: `"int8"` shrinks an ONNX or LiteRT file to about a third, and logs the change in accuracy.
        data: Labelled images. They calibrate and validate `quantize`, by default a run's own. A model without novelty
            statistics fits them on these.
        acceptance_rate: The fraction of validation images for which `is_unknown` is false. By default 0.95.
        **options: `weights` of a zoo model; `pixel_range`, `outputs` and `pretrained` of an external model; `crop`,
            `bit_depth` and `background`, to override the model's preparation of images; `calibrate`, the data on
            which the retina of `MODEL+retina` is calibrated; and the source options of `data`, such as `group`.

    Returns:
        The new version directory: `out/1`, then `out/2`.

    Examples:
        >>> biozoo.export("runs/photos", "serve/photos", "onnx", quantize="int8")
        PosixPath('serve/photos/1')
    """
    if format not in FORMATS:
        raise make_unknown_name_error("format", format, FORMATS)
    export_format = FORMATS[format]
    _validate_quantize(quantize, export_format)
    export_format.require_packages(["tensorflow", export_format.runtime, *export_format.converters])
    get_next_version(Path(out), export_format)  # Refuses an invalid directory before the slow import of TensorFlow.

    with CONVERSION_LOCK, redirect_stdout(sys.stderr):
        _import_tensorflow_backend()
        from biozoo.serving import int8
        from biozoo.serving.keras_models import open_served_model
        from biozoo.serving.tracing import TracedModel, inline_functions

        with inline_functions():
            served = open_served_model(model, class_names=class_names, **options)
        dataset = served.load_dataset(data) if quantize else None
        served = served.with_novelty(data, acceptance_rate, dataset)
        if served.metadata.novelty is None:
            logger.info(f"{served.network.name}: has no novelty statistics, so no is_unknown output; see --data")
        samples = int8.select_samples(dataset, served) if dataset else None
        traced = TracedModel(served.network, served.model_metadata, served.metadata)

        def write_file(path: Path) -> None:
            _write_and_verify(traced, served.metadata, export_format, path)
            if samples:
                int8.quantize_export(traced, served.metadata, export_format, path, samples)

        return publish_version(Path(out), export_format, write_file)


def _import_tensorflow_backend() -> None:
    """Import Keras, and raise `BiozooError` unless its backend is TensorFlow."""
    quiet.import_keras()
    import keras

    if keras.backend.backend() != "tensorflow":
        raise BiozooError("export needs Keras's TensorFlow backend; set KERAS_BACKEND=tensorflow, which loads any run")


def _validate_quantize(quantize: str | None, format: Format) -> None:
    """Raise `BiozooError` unless `quantize` is None, or is "int8" and `format` supports it."""
    if quantize not in (None, "int8"):
        raise make_unknown_name_error("quantize", quantize, ["int8"])
    if quantize and not format.has_int8:
        raise BiozooError(f"the {format.name} format has no int8; choose onnx or litert with --format (format)")


def _write_and_verify(model: "TracedModel", metadata: ExportMetadata, format: Format, path: Path) -> None:
    """Write the float32 export to `path`, and raise `BiozooError` unless it matches Keras at two batch sizes."""
    try:
        format.module.write_model(model, metadata, path)
        classifier = format.load_classifier(path)
        results = [classifier.run(images) for images in (model.test_images[:1], model.test_images)]
    except OSError:
        raise
    except Exception as error:  # The converters raise many types, including a bare Exception.
        cause = summarize_error(error.__cause__ or error).removeprefix(f"{path}: ")
        raise BiozooError(f"{model.name}: cannot be exported as {format.name}: {cause}") from error
    for outputs in results:
        for name in filter(outputs.__contains__, TOLERANCES):
            expected = model.expected_outputs[name][: len(outputs[name])]
            difference = np.max(np.abs(outputs[name] - expected) / np.maximum(np.abs(expected), 1))
            if not difference <= TOLERANCES[name]:
                raise BiozooError(
                    f"{model.name}: its {format.name} export differs from Keras by {difference:.2g} in {name}, so it "
                    "is not published; try another format, and check that no layer is random or batch-dependent"
                )
