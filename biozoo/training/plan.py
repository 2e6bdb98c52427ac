"""From a `ModelSpec` and the user's settings to a `TrainingPlan`, for `train`, `compare`, `tune` and `HyperModel`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np

from biozoo._util.log import logger
from biozoo.data import Dataset
from biozoo.errors import BiozooError, make_unknown_name_error
from biozoo.evaluation import matching
from biozoo.layers.parts import get_part
from biozoo.layers.retina import calibrate_retinas
from biozoo.models import graph
from biozoo.models.attach import get_attached_parts, list_part_layers
from biozoo.training import convolution, losses, robust, transfer
from biozoo.zoo import model_signature
from biozoo.zoo.config import FROM_SCRATCH, METADATA_KEYS, TRANSFER, Config, Recipe
from biozoo.zoo.initialization import find_changed_weight, is_provably_untrained, reinitialize_weights
from biozoo.zoo.metadata import get_metadata, set_metadata
from biozoo.zoo.pixel_range import accepts_raw_pixels, make_pixel_range_error
from biozoo.zoo.spec import ModelSpec, resolve_model


@dataclass(frozen=True, eq=False)
class TrainingPlan:
    """What to train, and how. One plan serves every seed and fold. `create_plan` makes one.

    Attributes:
        spec: The model, sized for the data.
        loss: The loss that replaces cross-entropy, if any.
        shared_directory: The comparison or search whose runs share a pretrained convolution.
        replaces_head: Whether the trained head is for other classes than the data's.
        in_place: Whether the caller's object is trained, and not a copy.
        reinitializes: Whether that object's weights are drawn anew, since the caller passed `pretrained=False`.
        may_be_pretrained: Whether that object keeps weights of which nothing shows that they are untrained.
        optimizer: A compiled optimizer, a fresh copy of which replaces the recipe's.
    """

    spec: ModelSpec
    loss: Any = None
    shared_directory: Path | None = None
    replaces_head: bool = False
    in_place: bool = False
    reinitializes: bool = False
    may_be_pretrained: bool = False
    optimizer: keras.Optimizer | None = None

    @property
    def recipe(self) -> Recipe:
        """The training settings."""
        return self.spec.config.recipe

    @property
    def config(self) -> Config | None:
        """The config that the trained model records. An object keeps the one that it was built from, if any."""
        if not self.spec.is_object:
            return self.spec.config
        config = self.spec.metadata.config
        return config and config.model_copy(update={"recipe": self.recipe})

    @cached_property
    def trains_head_only(self) -> bool:
        """Whether nothing before the head changes, so that the epochs can run on cached features."""
        spec = self.spec
        has_trainable_parts = spec.trains_parts or (spec.network is not None and _has_trainable_parts(spec.network))
        changes_features = self.recipe.fine_tune or self.recipe.augments or spec.config.architecture.get("lateral")
        return self.recipe.transfers and not (changes_features or has_trainable_parts)

    @cached_property
    def linear_head(self) -> transfer.LinearHead | None:
        """The fitter of the new head, which holds the features for all seeds and folds. None without transfer."""
        if not self.recipe.transfers:
            return None
        if self.spec.replaces_input:  # Its random weights change the features with each seed.
            return transfer.LinearHead(is_reusable=False)
        # A part behind a closed gate changes no feature, so other runs of the plain network have cached them.
        ungated = [each for each in self.spec.config.parts if get_part(each.part).gate is None]
        if ungated == self.spec.config.parts:
            return transfer.LinearHead(
                is_reusable=True, build_model=None if self.trains_head_only else self.build_model
            )
        plain_spec = self.spec.with_config(self.spec.config.model_copy(update={"parts": ungated}))
        return transfer.LinearHead(is_reusable=True, build_model=replace(self, spec=plain_spec).build_model)

    def with_calibration(self, dataset: Dataset) -> "TrainingPlan":
        """Return the plan that calibrates a retina on the training images of `dataset`, which differ by fold."""
        if not self.recipe.calibrate_retina or (self.recipe.transfers and not self.spec.has_retina):
            return self  # It keeps the features that it holds.
        return replace(self, spec=self.spec.with_calibration(dataset.train.images))

    def with_learning_rate(self, learning_rate: float) -> "TrainingPlan":
        """Return the plan with another learning rate. It shares this plan's features and fitted head."""
        plan = replace(self, spec=self.spec.override(learning_rate=learning_rate))
        vars(plan)["linear_head"] = self.linear_head  # The storage of the cached property.
        return plan

    def build_model(self) -> keras.Model:
        """Return the model to train, with its head and `trainable` flags. It is new unless `in_place` is set."""
        spec = self.spec
        model = spec.network if self.in_place else spec.build()
        metadata = spec.metadata if self.in_place else get_metadata(model)
        if self.reinitializes:
            reinitialize_weights(model)
        elif self.may_be_pretrained:
            metadata = metadata.as_pretrained()
        if self.in_place and spec.calibration_images is not None:
            calibrate_retinas(model, spec.calibration_images)
        if self.recipe.transfers or self.replaces_head:
            model = graph.replace_head(model, spec.config.classes or model_signature.count_classes(model))
            metadata = metadata.without_head()
        if self.recipe.transfers:
            transfer.prepare_transfer(model, self.recipe, trains_statistics=spec.replaces_input)
            if self.trains_head_only and any(layer.trainable_weights for layer in list_part_layers(model)):
                raise BiozooError(
                    f"{spec.name}: a part without a gate would keep random weights; set a gate or fine_tune"
                )
        elif self.recipe.convolution_from:
            metadata = metadata.replace(provenance=convolution.copy_from_run(self.recipe.convolution_from, model))
        set_metadata(model, metadata)
        return model


def list_setting_keys(spec: ModelSpec) -> set[str]:
    """Return the keys that `apply_settings` accepts for `spec`, and that have an effect on it."""
    keys = spec.config.settings.keys() - {"file", "digest"}
    if not convolution.needs_convolution(spec.metadata.config):
        keys.remove("convolution_from")
    if spec.is_object:
        keys.remove("mixed_precision")
    return keys


def apply_settings(
    spec: ModelSpec, settings: Mapping[str, Any], pinned_settings: Mapping[str, Any] | None = None
) -> ModelSpec:
    """Return `spec` with the user's settings, and with the defaults that depend on its starting weights.

    Args:
        spec: The resolved model.
        settings: Keys of the recipe or the architecture, and `METADATA_KEYS`.
        pinned_settings: The defaults of a stored job that is being resumed.

    Returns:
        A spec whose `is_trained` is not None.
    """
    for key in sorted(settings.keys() & {"input_shape", "classes"}):
        raise BiozooError(f"{key} comes from the data; to resize the images, pass image_size (--image-size)")
    overrides = {**(pinned_settings or {}), **settings}
    spec = resolve_model(spec, **{key: overrides.pop(key, None) for key in METADATA_KEYS})
    spec = _resolve_pretrained(spec, overrides)
    recipe = spec.config.recipe.model_dump()
    if spec.network is not None and not spec.is_trained and recipe["transfer"]:  # A saved model's default.
        spec = spec.override(**{key: FROM_SCRATCH[key] for key in recipe if recipe[key] == TRANSFER[key]})
    elif spec.is_trained and spec.trains_parts:  # Training the body too would be mistaken for the part's gain.
        spec = spec.override(transfer=True)
    with suppress(BiozooError):  # A loss that cannot be loaded matters only once the model trains.
        if _read_custom_loss(spec) is not None:  # It may weight rare classes itself.
            spec = spec.override(class_weights=None)
    spec = spec.override(**overrides)
    if "learning_rate" not in overrides:
        spec = robust.adapt_learning_rate(spec)
    if spec.config.recipe.transfers and not spec.is_trained:
        raise BiozooError(f"{spec.name}: has no trained body to transfer or fine-tune; pass weights (--weights)")
    if spec.config.recipe.transfers and spec.replaces_input and not spec.config.recipe.fine_tune:
        if "fine_tune" in settings:
            raise BiozooError(f"{spec.name}: its part replaces the input, so the body must train; set fine_tune=all")
        return spec.override(fine_tune=1.0)
    return spec


def create_plan(
    spec: ModelSpec, dataset: Dataset | None, shared_directory: Path | None = None, loss: Any = None
) -> TrainingPlan:
    """Return the plan that trains new models built from `spec`.

    Args:
        spec: The result of `apply_settings`.
        dataset: The data, which sets the input shape and the classes. With None they are the config's.
        shared_directory: The comparison or search that the runs belong to.
        loss: Any Keras loss. By default the one that the model was compiled with, or else cross-entropy.
    """
    if spec.config.recipe.convolution_from and not convolution.needs_convolution(spec.metadata.config):
        raise BiozooError(f"{spec.name}: convolution_from is for the frozen tiny networks")
    if spec.is_trained and spec.network is not None:
        _check_pixel_range(spec, dataset)
    plan = TrainingPlan(spec, loss or _read_custom_loss(spec), shared_directory)
    if dataset is None:
        return plan
    has_other_names = spec.metadata.class_names not in (None, dataset.class_names)
    sized_spec = spec.override(input_shape=dataset.image_shape, classes=len(dataset.class_names))
    return replace(plan, spec=sized_spec, replaces_head=bool(spec.is_trained) and has_other_names)


def create_object_plan(
    spec: ModelSpec, dataset: Dataset, settings: Mapping[str, Any], loss: Any = None, own_optimizer: bool = True
) -> TrainingPlan:
    """Return the plan for the caller's `keras.Model`: it trains in place unless it is trained and gets a new head.

    The model keeps the recipe in its metadata. With `own_optimizer` it also keeps its compiled optimizer.
    """
    known_keys = list_setting_keys(spec) | {"convolution_from"}
    for key in sorted(settings.keys() - known_keys):
        raise make_unknown_name_error("recipe key of a built model", key, known_keys)
    network, config = spec.network, spec.metadata.config
    assert network is not None, "the spec must be of an object"
    model_signature.validate_input_shape(network, dataset.image_shape)
    if not network.built:
        network(np.zeros((1, *dataset.image_shape), "float32"))
    recipe = config.recipe.model_dump() if config else FROM_SCRATCH
    has_other_classes = _has_other_classes(spec, dataset)
    needs_transfer = has_other_classes or get_attached_parts(network) or settings.get("fine_tune")
    reinitializes = spec.config.architecture["pretrained"] is False
    may_be_pretrained = spec.is_trained is None and not is_provably_untrained(network)
    spec = _resolve_pretrained(spec, settings if needs_transfer else {"transfer": False, **settings})
    if spec.is_trained and needs_transfer and not recipe["transfer"]:
        recipe = TRANSFER
    spec = apply_settings(spec.override(**recipe), settings)
    plan = create_plan(spec, dataset, loss=loss)
    return replace(
        plan,
        in_place=not (spec.is_trained and (plan.recipe.transfers or has_other_classes)),
        reinitializes=reinitializes,
        may_be_pretrained=may_be_pretrained and not spec.is_trained,
        optimizer=getattr(spec.source_model, "optimizer", None) if own_optimizer else None,
    )


def _resolve_pretrained(spec: ModelSpec, settings: Mapping[str, Any]) -> ModelSpec:
    """Return `spec` with `pretrained` set, if it is an external model with no record of training.

    Asking for transfer declares it pretrained. Otherwise it is untrained, unless that would discard training.
    """
    if spec.is_trained is not None:
        return spec
    if settings.get("transfer") or settings.get("fine_tune") or spec.config.recipe.fine_tune:
        return spec.override(pretrained=True)
    changed_weight = find_changed_weight(spec.network)
    if changed_weight is None:
        if not spec.is_object:
            logger.info(f"{spec.name}: records no training, so it trains from scratch; --pretrained keeps its weights")
        return spec.override(pretrained=False)
    if "transfer" in settings:  # All of it trains, from the weights that it has.
        return spec.override(pretrained=True)
    raise BiozooError(
        f"{spec.name}: records no training, but {changed_weight} is not at its initial value; pass --pretrained "
        "(pretrained=True) for a new head on its frozen body, or --no-pretrained to train it from scratch"
    )


def _has_other_classes(spec: ModelSpec, dataset: Dataset) -> bool:
    """Return whether the head of `spec.network` is absent, or differs from the data in class count or names."""
    if spec.metadata.class_names:
        return spec.metadata.class_names != dataset.class_names
    has_head = model_signature.has_class_scores(spec.network)
    return not has_head or model_signature.count_classes(spec.network, dataset.image_shape) != len(dataset.class_names)


def _has_trainable_parts(model: keras.Model) -> bool:
    """Return whether an attached part inside `model` has weights to train."""
    return any(get_part(name).trains for name in get_attached_parts(model))


def _read_custom_loss(spec: ModelSpec) -> Any:
    """Return the loss that the source was compiled with, or None for plain cross-entropy."""
    return losses.select_custom_loss(spec.read_compiled_loss(), spec.network)


def _check_pixel_range(spec: ModelSpec, dataset: Dataset | None) -> None:
    """Raise BiozooError if a trained external model may expect another pixel range. Only its own classes can tell."""
    if accepts_raw_pixels(spec.network, dataset.image_shape if dataset else None):
        return
    if dataset is None or _has_other_classes(spec, dataset):
        raise make_pixel_range_error(spec.network)
    matching.check_pixel_range(spec.network, spec.metadata, dataset.val, np.arange(len(dataset.class_names)))
