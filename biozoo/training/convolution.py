"""Lehmann's frozen networks, which take their convolution from a trained tiny_cnn, the source model."""

from pathlib import Path

import keras

from biozoo.errors import BiozooError
from biozoo.runs import directories
from biozoo.runs.provenance import Provenance
from biozoo.zoo import model_files
from biozoo.zoo.config import Config
from biozoo.zoo.metadata import get_metadata

SOURCE_MODEL = "tiny_cnn"
SOURCE_SEED = 0  # One source model serves every seed, as in Lehmann's study.
DIRECTORY_NAME = "convolution"  # Of the source model's run, inside the run, comparison or search that needs it.
_SHARED_KEYS = ("filters", "kernel_size", "activation", "epochs", "batch_size")


def needs_convolution(config: Config | None) -> bool:
    """Return whether `config` describes a tiny network with a frozen convolution."""
    return config is not None and config.family == "tiny" and bool(config.architecture.get("frozen"))


def get_source_settings(config: Config) -> dict[str, object]:
    """Return the settings that give the source model the same convolution and training length as `config`."""
    return {key: config.settings[key] for key in _SHARED_KEYS if key in config.settings}


def get_shared_run_directory(shared_directory: Path, config: Config, data_fingerprint: str) -> Path:
    """Return the source model's run directory inside a comparison or search. Each fold's data has its own."""
    directory = shared_directory / DIRECTORY_NAME / "-".join(map(str, get_source_settings(config).values()))
    record = directories.read_existing_record(directory / directories.RUN_FILE)
    if record and record["data_fingerprint"] != data_fingerprint:
        return directory.with_name(f"{directory.name}-{data_fingerprint}")
    return directory


def copy_from_run(run: str, model: keras.Model) -> Provenance:
    """Copy the convolution of the model in `run` into `model`, and return that model's provenance."""
    source_model = model_files.load(run)
    copy_convolution(source_model, model, run)
    return get_metadata(source_model).provenance


def copy_convolution(source_model: keras.Model, model: keras.Model, source_name: str) -> None:
    """Copy the weights of the layer `conv` from `source_model` to `model`. `source_name` is for the error message."""
    source = next((layer for layer in source_model.layers if layer.name == "conv"), None)
    target = model.get_layer("conv")
    if source is None or [w.shape for w in source.weights] != [w.shape for w in target.weights]:
        raise BiozooError(f"{source_name}: has no layer `conv` of shape {tuple(target.kernel.shape)} for {model.name}")
    target.set_weights(source.get_weights())
