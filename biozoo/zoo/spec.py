"""`ModelSpec`, the one description of a model, and `resolve_model`, which makes one from any form of model."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import keras

from biozoo._util import disk_cache
from biozoo._util.files import hash_file
from biozoo._util.keras_internals import flatten_layers
from biozoo._util.schema import Schema, translate_validation_errors
from biozoo._util.types import Shape, StrPath
from biozoo.data import Images
from biozoo.errors import BiozooError
from biozoo.layers.parts import Part, get_part
from biozoo.layers.retina import Retina, calibrate_retinas
from biozoo.models import graph
from biozoo.models.attach import list_untrained_parts
from biozoo.runs.provenance import UNTRAINED, Provenance
from biozoo.zoo import catalog, construction, fingerprint, model_files, model_signature
from biozoo.zoo.config import HUB, METADATA_KEYS, SAVED, Config
from biozoo.zoo.initialization import reinitialize_weights
from biozoo.zoo.metadata import ModelMetadata, Outputs, get_current_metadata, get_metadata, set_metadata
from biozoo.zoo.pixel_range import PixelRange, prepend_rescaling
from biozoo.zoo.weights import SOURCES, get_initial_metadata, get_source


class _Overrides(Schema):
    """Validates the user's statements about a model. `prepend_rescaling` validates `pixel_range`."""

    class_names: list[Any] | None = None
    pixel_range: Any = None
    outputs: Outputs | None = None
    pretrained: bool | None = None


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """A resolved model: its source, its parts and its recipe. `resolve_model` makes one.

    Attributes:
        config: The architecture, parts and recipe. For a file or an object, `architecture` holds `METADATA_KEYS`.
        source_metadata: What was recorded about the starting weights, before `config` overrides any of it.
        source_model: The loaded file or the caller's object. None for a zoo, hub or registered model.
        calibration_images: Clean images (N, H, W, C) on which `build` calibrates any uncalibrated retina.
    """

    config: Config
    source_metadata: ModelMetadata
    source_model: keras.Model | None = None
    calibration_images: Images | None = None

    @property
    def name(self) -> str:
        """The short label that names the model in directories and tables."""
        return self.config.name

    @property
    def is_object(self) -> bool:
        """Whether the source is the caller's `keras.Model`, which no other process can resolve from `config`."""
        return self.source_model is not None and self.config.architecture["file"] is None

    @property
    def provenance(self) -> Provenance:
        """What the starting weights were trained on."""
        return self.metadata.provenance

    @property
    def is_trained(self) -> bool | None:
        """Whether the starting weights are trained. None if neither a record nor `pretrained` says."""
        return False if self.provenance.is_untrained else bool(self.provenance.datasets) or None

    @cached_property
    def metadata(self) -> ModelMetadata:
        """The metadata of the starting weights, with the user's overrides."""
        config = self.config
        metadata = self.source_metadata.replace(weights_checksum=None)
        metadata = metadata.replace(novelty=None) if config.parts or self.calibration_images is not None else metadata
        if self.source_model is None:
            preparation = metadata.preparation and metadata.preparation.model_copy(update={"shape": config.input_shape})
            metadata = metadata if preparation == metadata.preparation else metadata.without_calibration()
            metadata = metadata.replace(config=config, preparation=preparation)
            return metadata if len(metadata.class_names or ()) == config.classes else metadata.without_head()
        return _apply_overrides(metadata, config.architecture, self.source_model)

    @cached_property
    def network(self) -> keras.Model | None:
        """`source_model` as a model of pixels from 0 to 255, without the parts. It shares the source's weights."""
        if self.source_model is None or self.config.architecture["pixel_range"] is None:
            return self.source_model
        if self.source_metadata.config or self.source_metadata.preparation:
            raise BiozooError(f"{self.name}: pixel_range is for external models; biozoo records this model's range")
        network = prepend_rescaling(self.source_model, self.config.architecture["pixel_range"])
        network.metadata = self.metadata
        return network

    @property
    def image_options(self) -> dict[str, Any]:
        """The keywords with which `biozoo.data.load` prepares images for the starting weights."""
        if self.metadata.preparation:
            size = {"size": self.config.input_shape[:2]} if self.config.input_shape else {}
            return self.metadata.preparation.options() | size
        shape = self.config.input_shape or model_signature.get_input_shape(self.network)
        return {"size": shape[:2] if all(shape[:2]) else None, "channels": shape[2]}

    @cached_property
    def new_parts(self) -> list[Part]:
        """The parts that the config names, and those inside `source_model` whose gate is still closed."""
        inner_names = list_untrained_parts(self.source_model) if self.source_model is not None else []
        return [get_part(name) for name in (*inner_names, *(attachment.part for attachment in self.config.parts))]

    @property
    def trains_parts(self) -> bool:
        """Whether a new part has weights to train."""
        return any(part.trains for part in self.new_parts)

    @property
    def replaces_input(self) -> bool:
        """Whether a new part replaces the image, so that the body must train too."""
        return any(part.replaces_input for part in self.new_parts)

    @property
    def has_retina(self) -> bool:
        """Whether the config names a retina as a part, or `source_model` contains one."""
        inner_layers = [] if self.source_model is None else flatten_layers(self.source_model)
        has_inner_retina = any(isinstance(layer, Retina) for layer in inner_layers)
        return has_inner_retina or any(attachment.part == "retina" for attachment in self.config.parts)

    def with_calibration(self, images: Images) -> Self:
        """Return a spec whose models have any uncalibrated retina calibrated on `images`, at the model's size."""
        return replace(self, calibration_images=images)

    def with_config(self, config: Config) -> Self:
        """Return a spec of the same source with another `config`."""
        return replace(self, config=config)

    def override(self, **changes: Any) -> Self:
        """Return a spec with other values for some keys, as in `Config.override`."""
        return self.with_config(self.config.override(**changes))

    def build(self, input_shape: Shape | None = None, classes: int | None = None, *, top: bool = True) -> keras.Model:
        """Return a new model with the starting weights and the parts. Untrained weights are drawn anew.

        Args:
            input_shape: (height, width, channels), by default the config's.
            classes: The number of outputs, by default the config's. A trained model gets a new head for another.
            top: False ends a zoo model at its last feature maps.
        """
        sizes = {key: value for key, value in (("input_shape", input_shape), ("classes", classes)) if value is not None}
        if sizes:
            return self.override(**sizes).build(top=top)
        if self.source_model is None:
            model = self._build_from_config(top)
        elif top:
            model = self._copy_network()
        else:
            raise BiozooError(f"{self.name}: include_top=False is for zoo models, not for a saved one")
        for attachment in self.config.parts:
            model = construction.attach_part(model, attachment, identity=not self.provenance.is_untrained)
        if self.calibration_images is not None:
            calibrate_retinas(model, self.calibration_images)
        model.name = self.name
        set_metadata(model, get_metadata(model))
        return model

    def load_classifier(self) -> keras.Model:
        """Return the model for inference only, since it may be the caller's object. Read `metadata` from the spec.

        Raises:
            BiozooError: If the model is recorded as untrained, or has no trained head.
        """
        if self.is_trained is False:
            hint = f"; write ./{self.name} for the directory of that name" if os.path.lexists(self.name) else ""
            raise BiozooError(f"{self.name}: this model is untrained; pass its weights (--weights) or a run{hint}")
        if self.config.family == HUB and self.metadata.class_names is None:
            raise BiozooError(f"{self.name}: has no trained head; `biozoo train` gives it one for your classes")
        return self._classifier

    def identify(self, model: keras.Model) -> dict[str, str | None]:
        """Return the fingerprint of a `model` built from this spec, as a run stores it.

        `graph` and `weights` are None where the config determines them, so that upgrading Keras invalidates no run.
        """
        if self._is_determined_by_config:
            return {"graph": None, "code": fingerprint.hash_custom_code(model), "weights": None}
        hashes = fingerprint.compute_fingerprint(model)
        trainable_flags = [weight.trainable for weight in model.weights]
        return hashes._asdict() | {"weights": disk_cache.compute_key(hashes.weights, trainable_flags)[:16]}

    def read_compiled_loss(self) -> Any:
        """Return the loss that the source was compiled with, or None. A run's file holds none that applies."""
        if self.is_object:
            return getattr(self.source_model, "loss", None)
        if self.source_model is None or self.source_metadata.preparation:
            return None
        return model_files.read_compiled_loss(Path(self.config.architecture["file"]))

    @property
    def _is_determined_by_config(self) -> bool:
        """Whether the config names only biozoo's own code, and files whose hashes it holds."""
        config = self.config
        return (
            config.family in catalog.FAMILIES
            and not self.is_object
            and (config.weights is None or config.weights.partition(":")[0] in SOURCES)
            and config.recipe.convolution_from is None
            and all(fingerprint.is_framework_object(get_part(each.part).layers) for each in config.parts)
            and keras.config.dtype_policy().name == "float32"
        )

    @cached_property
    def _classifier(self) -> keras.Model:
        """The model that `load_classifier` returns."""
        is_modified = self.config.parts or self.config.classes or self.calibration_images is not None
        return self.build() if self.network is None or is_modified else self.network

    def _build_from_config(self, top: bool) -> keras.Model:
        """Return the zoo, hub or registered model with its starting weights and metadata, and without parts."""
        config = self.config
        construction.check_size(config, top)
        if config.weights:
            model = get_source(config.weights).load(config, lambda each: construction.call_builder(each, top))
        elif config.family == "resnet" and config.architecture.get("frozen"):
            raise BiozooError(f"{self.name}: frozen=true would freeze a random body; pass --weights imagenet")
        else:
            model = construction.call_builder(config, top)
        model.metadata = self.metadata if top else self.metadata.without_head()
        return model

    def _copy_network(self) -> keras.Model:
        """Return a copy of `network` with its metadata, and with a new head if the config has other classes."""
        config, metadata = self.config, self.metadata
        model_signature.validate_input_shape(self.network, config.input_shape)
        model = graph.clone_model(self.network)
        if metadata.provenance.is_untrained:
            reinitialize_weights(model)
        if config.classes and not (
            model_signature.has_class_scores(model)
            and model_signature.count_classes(model, config.input_shape) == config.classes
        ):
            model, metadata = graph.replace_head(model, config.classes), metadata.without_head()
        for attachment in config.parts:
            metadata = metadata.replace(config=metadata.config and catalog.add_part(metadata.config, attachment))
        model.metadata = metadata
        return model


type ModelLike = keras.Model | StrPath | Config | ModelSpec


def resolve_model(
    model: ModelLike,
    weights: StrPath | None = None,
    *,
    class_names: Sequence[str] | None = None,
    pixel_range: PixelRange | None = None,
    outputs: Outputs | None = None,
    pretrained: bool | None = None,
) -> ModelSpec:
    """Resolve any form of model. Every command calls this once, and so all agree on what a name means.

    A zoo name takes precedence over a file of that name, which `./NAME` or a `Path` selects.

    Args:
        model: A zoo name, a YAML file, `hf://OWNER/NAME`, a model file, a run or a search, each with any `+PART`; or
            a `keras.Model`, a `Config` or a `ModelSpec`.
        weights: For a zoo model, as in `get`.
        class_names: The name of each output, in order.
        pixel_range: The input range of an external model: (low, high), "imagenet" or "caffe".
        outputs: "probabilities" or "logits", if the model's last operation does not determine it.
        pretrained: Whether an external model's weights are trained.

    Returns:
        The spec. A file has been loaded, and a zoo model has not been built yet.

    Examples:
        >>> resolve_model("tiny_cnn+oocs", weights="mnist").is_trained
        True
    """
    if isinstance(class_names, str | set | frozenset):
        raise BiozooError("class_names must be a list of names, in the order of the outputs")
    if isinstance(model, ModelSpec | keras.Model) and weights is not None:
        raise BiozooError("weights go with a model's name, not with a model that has its own")
    if isinstance(model, keras.Model):
        model = ModelSpec(catalog.make_saved_config(model.name, "a Keras model"), get_current_metadata(model), model)
    spec = model if isinstance(model, ModelSpec) else _resolve_config(catalog.find_config(model, weights))
    given = dict(zip(METADATA_KEYS, (class_names, pixel_range, outputs, pretrained), strict=True))
    given = {key: value for key, value in given.items() if value is not None}
    if not given:
        return spec
    if spec.source_model is not None:
        return spec.override(**given)
    for key in sorted(given.keys() & {"pixel_range", "pretrained"}):
        raise BiozooError(f"{spec.name}: {key} is for external models; a zoo model takes weights (--weights)")
    return replace(spec, source_metadata=_apply_overrides(spec.source_metadata, given, spec.config.classes))


def _resolve_config(config: Config) -> ModelSpec:
    """Return the spec of `config`, with its model file loaded if it names one."""
    if config.family != SAVED:
        return ModelSpec(config, get_initial_metadata(config))
    architecture = dict.fromkeys(("file", "digest", *METADATA_KEYS)) | config.architecture
    if architecture["file"] is None:
        raise BiozooError(f"{config.name}: its config names no model file; pass the model itself")
    model = model_files.load(architecture["file"])
    if hash_file(Path(architecture["file"])) != architecture["digest"]:
        raise BiozooError(f"{architecture['file']}: has changed since the config {config.name} was written")
    return ModelSpec(config.model_copy(update={"architecture": architecture}), get_metadata(model), model)


def _apply_overrides(metadata: ModelMetadata, keys: dict[str, Any], model: keras.Model | int | None) -> ModelMetadata:
    """Return `metadata` with the `METADATA_KEYS` in `keys` applied. `model` may be just its class count."""
    with translate_validation_errors("model"):
        overrides = _Overrides.model_validate({key: keys.get(key) for key in METADATA_KEYS})
    if overrides.pretrained:
        metadata = metadata.as_pretrained()
    elif overrides.pretrained is False:
        metadata = metadata.without_calibration().replace(provenance=UNTRAINED)
    if overrides.class_names is not None:
        names = tuple(map(str, overrides.class_names))
        class_count = model_signature.count_classes(model) if isinstance(model, keras.Model) else model
        if not len(names) == len(set(names)) == class_count:
            raise BiozooError(f"class_names: the model needs {class_count} different names, not {list(names)!r:.80}")
        metadata = metadata.replace(class_names=names)
    return metadata.replace(outputs=overrides.outputs or metadata.outputs)
