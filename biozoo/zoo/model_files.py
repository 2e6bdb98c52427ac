"""Saving and loading a model together with its metadata."""

import inspect
import json
import os
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

import h5py
import keras

import biozoo.layers  # noqa: F401  (registers the layers)
from biozoo._util import runtime
from biozoo._util.files import write_atomically
from biozoo._util.schema import translate_validation_errors
from biozoo._util.types import StrPath
from biozoo.errors import BiozooError, summarize_error
from biozoo.runs import directories
from biozoo.runs.migrations import FORMAT, migrate_record
from biozoo.runs.provenance import disambiguate_file_name
from biozoo.zoo.fingerprint import is_framework_object, list_custom_objects
from biozoo.zoo.metadata import ModelMetadata, get_current_metadata, set_metadata

_METADATA_ENTRY = "biozoo.json"  # Inside the .keras archive, so that a copied file keeps its class names.
_PATH_KEYS = {"file", "weights", "convolution_from", "datasets", "last_dataset"}

_saved_definitions: dict[str, Any] = {}  # The custom classes and functions that this process has saved, by name.


def save(model: keras.Model, path: StrPath) -> None:
    """Write a new `.keras` file. Unlike Keras's own `save`, it keeps the class names and the preparation of images.

    Args:
        model: Any Keras model.
        path: A path that ends in `.keras` and does not exist.

    Examples:
        >>> biozoo.save(biozoo.attach("runs/first", "oocs"), "with_oocs.keras")
    """
    if Path(path).suffix != ".keras":
        raise BiozooError(f"{path}: must end in .keras")
    if os.path.lexists(path):
        raise BiozooError(f"{path}: exists, and is not overwritten")
    check_savable(model)
    write_model(model, Path(path))


def load(path: StrPath) -> keras.Model:
    """Load a model, without running any code from its file.

    Args:
        path: A run directory, a search directory for its best trial, or a `.keras` or `.h5` file.

    Returns:
        The uncompiled model, with its `ModelMetadata` as `model.metadata`.

    Examples:
        >>> biozoo.load("runs/first").metadata.class_names[:3]
        ('0', '1', '2')
    """
    file = directories.find_model_file(Path(path))
    runtime.has_gpu()  # Must precede the first variable.
    with _translate_loading_errors(file):
        model = keras.saving.load_model(file.absolute(), _get_custom_objects(), compile=False, safe_mode=True)
    set_metadata(model, read_metadata(file))
    return model


def check_savable(model: keras.Model) -> None:
    """Raise BiozooError if `model` could not be saved, or could not be loaded without running code from the file."""
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Keras warns of each lambda.
            config = keras.saving.serialize_keras_object(model)
    except (NotImplementedError, TypeError) as error:
        cause = _summarize_root_cause(error)
        raise BiozooError(f"{model.name}: cannot be saved; does a custom class lack get_config? {cause}") from None
    config.pop("compile_config", None)  # `load` ignores it.
    if any(isinstance(value, str) and value == "__lambda__" for value in keras.tree.flatten(config)):
        raise BiozooError(
            f"{model.name}: a Lambda layer or an activation holds a Python lambda, which could not be loaded without "
            "running code from the file; use Rescaling, keras.ops, or a named function or layer"
        )


def write_model(model: keras.Model, path: Path) -> None:
    """Write `model` and its metadata to `path` atomically. Paths in the metadata are reduced to their last part."""
    metadata = get_current_metadata(model)
    fields = _strip_paths(metadata.model_dump(mode="json"))
    if metadata.provenance.data_options.get("group") is False:  # The only source option that can name no private file.
        fields["provenance"]["data_options"] = {"group": False}
    definitions = [value if inspect.isroutine(value) else type(value) for value in list_custom_objects(model)]
    _saved_definitions.update({value.__name__: value for value in definitions if not is_framework_object(value)})
    with write_atomically(path) as temporary_path:
        model.save(temporary_path)
        with zipfile.ZipFile(temporary_path, "a") as archive:
            archive.writestr(_METADATA_ENTRY, json.dumps({"format": FORMAT} | fields))


def load_weights(model: keras.Model, file: Path) -> None:
    """Load the weights and metadata of `file` into a `model` of the same architecture."""
    with _translate_loading_errors(file):
        model.load_weights(file)
    set_metadata(model, read_metadata(file))


def read_metadata(file: Path) -> ModelMetadata:
    """Return the metadata in a model file, with the image hashes of the run directory that contains it."""
    if file.suffix != ".keras" or not zipfile.Path(file, _METADATA_ENTRY).exists():
        return ModelMetadata().as_pretrained() if _has_optimizer_steps(file) else ModelMetadata()
    try:
        fields = dict(json.loads(zipfile.Path(file, _METADATA_ENTRY).read_bytes()))
    except (ValueError, TypeError, zipfile.BadZipFile):
        raise BiozooError(f"{file}: its {_METADATA_ENTRY} is damaged") from None
    fields = migrate_record(fields, "metadata", file)
    del fields["format"]
    with translate_validation_errors(str(file)):
        metadata = ModelMetadata.model_validate(fields)
    run_directory = file.parent if file.name == directories.MODEL_FILE else None
    return metadata.replace(provenance=metadata.provenance.read_hashes(run_directory))


def read_compiled_loss(file: Path) -> Any:
    """Return the loss that the model in `file` was compiled with, which `load` omits, or None."""
    with _translate_loading_errors(file):
        if file.suffix == ".keras":
            compile_config = json.loads(zipfile.Path(file, "config.json").read_bytes()).get("compile_config")
        else:
            with h5py.File(file) as archive:
                compile_config = json.loads(archive.attrs.get("training_config", "null"))
        return keras.saving.deserialize_keras_object((compile_config or {}).get("loss"), safe_mode=True)


def _has_optimizer_steps(file: Path) -> bool:
    """Return whether Keras saved an optimizer with the model, and that optimizer has taken a step."""
    with _translate_loading_errors(file):
        if file.suffix != ".keras":
            with h5py.File(file) as archive:
                names = archive["optimizer_weights"].attrs["weight_names"] if "optimizer_weights" in archive else []
                return len(names) > 0 and archive["optimizer_weights"][names[0]][()] > 0
        entry = zipfile.Path(file, "model.weights.h5")
        if not entry.exists():
            return False
        with entry.open("rb") as stream, h5py.File(stream) as archive:
            return "optimizer/vars/0" in archive and archive["optimizer/vars/0"][()] > 0


def _get_custom_objects() -> dict[str, Any]:
    """Return the classes and functions that a file may name without a package, as it does unregistered ones."""
    registered = {name.rpartition(">")[2]: value for name, value in keras.saving.get_custom_objects().items()}
    return {name: value for name, value in registered.items() if not is_framework_object(value)} | _saved_definitions


def _strip_paths(value: Any, key: str = "") -> Any:
    """Return the JSON `value` of metadata with each file path reduced to its last component."""
    if isinstance(value, dict):
        if value.get("family") == "saved":  # Its description is the path that named the source model.
            value = value | {"description": ""}
        return {name: _strip_paths(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_strip_paths(item, key) for item in value]
    is_path = key in _PATH_KEYS and isinstance(value, str) and any(separator in value for separator in "/\\")
    # PureWindowsPath splits at both separators.
    return disambiguate_file_name(PureWindowsPath(value).name) if is_path else value


@contextmanager
def _translate_loading_errors(file: Path) -> Iterator[None]:
    """Convert the errors of reading the model `file` to a one-line BiozooError."""
    try:
        with warnings.catch_warnings():
            # Keras 3.15 looks for a bookkeeping group without weights, which 3.16 does not write.
            warnings.filterwarnings("ignore", "Skipping nested container at '.*_operations_by_depth")
            yield
    except (ValueError, TypeError, KeyError, OSError, zipfile.BadZipFile) as error:
        cause = _summarize_root_cause(error)
        if cause.startswith(("Could not locate", "Could not deserialize", "Could not interpret", "Unknown ")):
            cause += (
                "; decorate it with @keras.saving.register_keras_serializable() and import its module first, "
                "on the command line with --import MODULE"
            )
        raise BiozooError(f"{file}: cannot be loaded: {cause}") from error


def _summarize_root_cause(error: BaseException) -> str:
    """Return the first sentence of the innermost error. Keras wraps it once per level, with the whole config."""
    while error.__context__ is not None and not isinstance(error.__context__, ImportError):
        error = error.__context__
    return summarize_error(error).split(". ")[0]
