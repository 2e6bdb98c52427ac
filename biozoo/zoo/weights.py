"""The sources of trained weights for a zoo model. A new one is a subclass of `Source`, and a line in `SOURCES`."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np

from biozoo.data import Preparation
from biozoo.errors import BiozooError, summarize_error
from biozoo.models import attach, hub_files
from biozoo.models.blocks import HEAD_NAME
from biozoo.models.lcl_keys import get_lcl_arguments
from biozoo.runs import directories
from biozoo.runs.provenance import UNTRAINED, Provenance
from biozoo.zoo import WEIGHTS_DIRECTORY, imagenet, model_files
from biozoo.zoo.config import HUB, TRANSFER, TRANSFER_SEARCH, Config
from biozoo.zoo.metadata import IMAGENET_CLASSES, ModelMetadata

Build = Callable[[Config], keras.Model]

IMAGENET_PROVENANCE = Provenance(status="known", datasets=("imagenet",))


class Source(ABC):
    """A kind of value of the `weights` argument."""

    def adapt(self, config: Config) -> Config:
        """Return `config` with the defaults that the weights were trained under."""
        return config

    @abstractmethod
    def get_metadata(self, config: Config) -> ModelMetadata:
        """Return the classes, preparation and provenance of the weights, without building a model."""

    @abstractmethod
    def load(self, config: Config, build: Build) -> keras.Model:
        """Return `build(config)` with these weights. A head for another number of classes stays random."""


class ImageNetSource(Source):
    """timm's ImageNet weights, for the resnet family."""

    def adapt(self, config: Config) -> Config:
        if config.family != "resnet":
            raise BiozooError(f"{config.name} has no imagenet weights: the resnet models do")
        # No weights fit the stem of an OOCS ResNet, so all of it must train.
        recipe = {} if config.architecture["oocs"] else TRANSFER
        if recipe:
            config = Config.model_validate(config.model_dump() | {"search": config.search | TRANSFER_SEARCH})
        return config.override(normalisation="imagenet", classes=1000, input_shape=(224, 224, 3), **recipe)

    def get_metadata(self, config: Config) -> ModelMetadata:
        preparation = Preparation(shape=(224, 224, 3), **imagenet.RESIZING)
        return ModelMetadata(class_names=IMAGENET_CLASSES, preparation=preparation, provenance=IMAGENET_PROVENANCE)

    def load(self, config: Config, build: Build) -> keras.Model:
        is_frozen = config.architecture["frozen"]
        return _build_with_gated_lcls(config, build, lambda model: imagenet.load_weights(model, is_frozen))


class MnistSource(Source):
    """The MNIST weights that ship in the package."""

    def adapt(self, config: Config) -> Config:
        """Return `config` with the weights named `mnist:MODEL`, since a YAML file or a part renames the model."""
        return config if ":" in str(config.weights) else config.model_copy(update={"weights": f"mnist:{config.name}"})

    def get_metadata(self, config: Config) -> ModelMetadata:
        return ModelMetadata(
            class_names=tuple("0123456789"),
            preparation=Preparation(shape=(28, 28, 1)),
            provenance=Provenance(datasets=("mnist",)),  # Unknown: users' files often hold MNIST's training images.
        )

    def load(self, config: Config, build: Build) -> keras.Model:
        name = str(config.weights).partition(":")[2] or config.name
        files = {file.stem: file for file in sorted(WEIGHTS_DIRECTORY.glob("*.npz"))}
        if name not in files:
            raise BiozooError(f"{name} has no mnist weights: these do: {', '.join(files)}")
        with np.load(files[name]) as arrays:
            return assign_named_weights(build(config), dict(arrays), f"{config.name}: the mnist weights")


class RunSource(Source):
    """A run of the same architecture, or its `model.keras`."""

    def adapt(self, config: Config) -> Config:
        """Return `config` with the run's keys, or for another model of the family with its normalisation."""
        run_config = self.get_metadata(config).config
        if run_config is None or run_config.family != config.family:
            raise BiozooError(f"{config.weights}: not weights of a {config.name}; name it as the model itself")
        if run_config.parts:
            raise BiozooError(f"{config.weights}: has parts attached; name it as the model itself")
        keys = run_config.architecture.keys() - {"frozen"} if run_config.name == config.name else {"normalisation"}
        architecture = {key: run_config.architecture[key] for key in keys if key in config.architecture}
        return config.override(input_shape=run_config.input_shape, classes=run_config.classes, **architecture)

    def get_metadata(self, config: Config) -> ModelMetadata:
        return model_files.read_metadata(directories.find_model_file(Path(str(config.weights)))).as_pretrained()

    def load(self, config: Config, build: Build) -> keras.Model:
        arrays = {
            key: weight.numpy() for key, weight in get_named_weights(model_files.load(str(config.weights))).items()
        }
        subject = f"{config.weights}: not weights of this {config.name}: they"
        if config.family == "resnet" and not any(key.endswith("_lcl/kernel") for key in arrays):
            return _build_with_gated_lcls(config, build, lambda model: assign_named_weights(model, arrays, subject))
        return assign_named_weights(build(config), arrays, subject)


class FileSource(Source):
    """A file from Keras's own `save_weights` or `save`, which records nothing about the images."""

    def adapt(self, config: Config) -> Config:
        return config.override(normalisation=None) if "normalisation" in config.architecture else config

    def get_metadata(self, config: Config) -> ModelMetadata:
        return ModelMetadata(provenance=Provenance(datasets=(str(config.weights),)))

    def load(self, config: Config, build: Build) -> keras.Model:
        file = config.weights
        if config.architecture.get("normalisation", "") is None:
            raise BiozooError(f"{file}: does not record its preprocessing; set normalisation=unit or imagenet")
        model = build(config)
        try:
            with warnings.catch_warnings():  # Keras warns about its own bookkeeping before it reports a mismatch.
                warnings.filterwarnings("ignore", "Skipping nested container at '_operations_by_depth")
                model.load_weights(file)
        except (ValueError, OSError) as error:
            raise BiozooError(f"{file}: not weights of this {config.name}: {summarize_error(error)}") from None
        return model


SOURCES: dict[str, Source] = {
    "imagenet": ImageNetSource(),
    "mnist": MnistSource(),
}


def get_source(weights: str) -> Source:
    """Return the source for a value of `weights`. A name in `SOURCES` takes precedence over a file of that name."""
    if (name := weights.partition(":")[0]) in SOURCES:
        return SOURCES[name]
    path = Path(weights)
    if not path.exists():
        raise BiozooError(f"weights={weights!r}: no such file, and none of {', '.join(SOURCES)}")
    is_model = path.is_dir() or path.suffix == ".keras"
    has_config = is_model and model_files.read_metadata(directories.find_model_file(path)).config
    return RunSource() if has_config else FileSource()


def get_initial_metadata(config: Config) -> ModelMetadata:
    """Return the metadata of the weights that a zoo, hub or registered model starts from."""
    if config.family != HUB:
        return (
            get_source(config.weights).get_metadata(config) if config.weights else ModelMetadata(provenance=UNTRAINED)
        )
    checkpoint = hub_files.read_checkpoint(config.architecture["repository"], config.architecture.get("revision"))
    preparation = Preparation(
        shape=(*checkpoint.input_shape[:2], 3), crop=checkpoint.crop, interpolation=checkpoint.interpolation
    )
    if checkpoint.has_imagenet_head:
        return ModelMetadata(class_names=IMAGENET_CLASSES, preparation=preparation, provenance=IMAGENET_PROVENANCE)
    # A checkpoint without a head is a public pretraining. One with another head may be fine-tuned on the user's images.
    provenance = Provenance(status="unknown" if checkpoint.classes else "known", datasets=(checkpoint.repository,))
    return ModelMetadata(class_names=checkpoint.class_names, preparation=preparation, provenance=provenance)


def get_named_weights(model: keras.Model) -> dict[str, keras.Variable]:
    """Return the weights of `model` by `layer/weight`, which is how the shipped files key them."""
    return {f"{layer.name}/{weight.name}": weight for layer in model.layers for weight in layer.weights}


def assign_named_weights(model: keras.Model, arrays: dict[str, np.ndarray], subject: str) -> keras.Model:
    """Assign `arrays` to the `get_named_weights` of `model`, except to a head of another size, and return `model`.

    `subject` names the arrays at the start of the error message.
    """
    weights, bias_key = get_named_weights(model), f"{HEAD_NAME}/bias"
    has_new_head = bias_key in weights.keys() & arrays and arrays[bias_key].shape != tuple(weights[bias_key].shape)
    for key, weight in weights.items():
        if has_new_head and key.startswith(f"{HEAD_NAME}/"):
            continue
        if key not in arrays or arrays[key].shape != tuple(weight.shape):
            raise BiozooError(f"{subject} do not fit {key} at this input shape and keys")
        weight.assign(arrays[key])
    return model


def _build_with_gated_lcls(config: Config, build: Build, assign: Callable[[keras.Model], object]) -> keras.Model:
    """Return a ResNet whose weights were trained without its LCLs, which are attached behind closed gates."""
    model = build(config.override(lateral=[]))
    assign(model)
    for stage in config.architecture["lateral"]:
        last_block = stage if stage == "stem" else f"{stage}_{config.architecture['blocks'][int(stage[-1]) - 1] - 1}"
        model = attach.attach(model, "lcl", last_block, **get_lcl_arguments(config.architecture))
    return model
