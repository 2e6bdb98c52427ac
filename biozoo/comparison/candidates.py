"""`Candidate`: a model of a comparison, with the decision whether it trains and the images that it takes."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from biozoo import statistics
from biozoo._util import disk_cache
from biozoo._util.log import logger
from biozoo.data import Dataset, load_test
from biozoo.errors import BiozooError
from biozoo.evaluation import matching, metrics, selection
from biozoo.inference.predictor import Predictor
from biozoo.models import graph
from biozoo.models.attach import list_part_layers
from biozoo.runs.directories import NEW_HEAD, TRAINED, UNCHANGED
from biozoo.runs.migrations import Record
from biozoo.training import datasets
from biozoo.training.plan import apply_settings
from biozoo.zoo import model_signature
from biozoo.zoo.config import SAVED
from biozoo.zoo.initialization import find_changed_weight
from biozoo.zoo.spec import ModelSpec

MIN_IMAGENET_ACCURACY = 0.05  # below this, numbered classes are not ImageNet's classes of those numbers


@dataclass(frozen=True)
class Candidate:
    """A model with its data. `origin` is `TRAINED`, `NEW_HEAD`, or `UNCHANGED` for one that is only scored."""

    spec: ModelSpec
    origin: str
    dataset: Dataset

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that must be unchanged for its stored results to remain valid."""
        config = self.spec.config
        settings = config.architecture if self.origin == UNCHANGED else config.settings
        # The digest identifies a file wherever it is, and `origin` reflects `pretrained`.
        settings = {key: value for key, value in settings.items() if key not in ("file", "pretrained")}
        parts = [f"{part} (control)" if part.control else str(part) for part in config.parts]
        return settings | {key: value for key, value in {"weights": config.weights, "parts": parts}.items() if value}


class DataLoader:
    """Loads a comparison's data for each model, and only once for models that prepare images alike.

    Args:
        data: the source.
        options: the user's keywords of `biozoo.data.load`.
        record: the stored comparison, whose models keep their preparation. Empty for a new one.
        split: the option of `compare`.
        uses_folds: whether every model needs the training images too.
    """

    def __init__(
        self, data: Any, options: Mapping[str, Any], record: Record, split: str | None, uses_folds: bool
    ) -> None:
        self.split, self.uses_folds = split, uses_folds
        self._data, self._options, self._stored_options = data, options, record.get("images", {})
        self._datasets: dict[str, Dataset] = {}

    def load_all_splits(self, spec: ModelSpec, defaults: Mapping[str, Any], **overrides: Any) -> Dataset:
        """Load the data with `defaults`, replaced by the stored options, the user's, and `overrides` in that order."""
        options = self._merge_options(spec, defaults, overrides)
        if (key := repr(sorted(options.items()))) not in self._datasets:
            self._datasets[key] = datasets.load_dataset(self._data, spec, options)
        return self._datasets[key]

    def load_scored_splits(self, spec: ModelSpec, defaults: Mapping[str, Any], **overrides: Any) -> Dataset:
        """Load only the test split, or with folds all splits. `overrides` may include `everything` of `load_test`."""
        if self.uses_folds:
            overrides.pop("everything", None)
            return self.load_all_splits(spec, defaults, **overrides)
        options = self._merge_options(spec, defaults, {"everything": False, "split": self.split or "test", **overrides})
        if (key := repr(sorted(options.items()))) not in self._datasets:
            self._datasets[key] = load_test(self._data, **options)
        return self._datasets[key]

    def calibrate_retina(self, spec: ModelSpec, dataset: Dataset) -> ModelSpec:
        """Return a model that is not trained, with any new retina calibrated on training images that are not scored."""
        if self.uses_folds:  # every image is scored
            return spec
        options = self._merge_options(spec, spec.image_options, {})
        return selection.calibrate_on_training_split(spec, self._data, options, dataset.test)

    def _merge_options(self, spec: ModelSpec, defaults: Mapping, overrides: Mapping) -> dict[str, Any]:
        """Return the keywords for loading the model's data."""
        return {**defaults, **self._stored_options.get(spec.name, {}), **self._options, **overrides}


def create_candidates(
    specs: Sequence[ModelSpec], model_settings: Sequence[Mapping[str, Any]], loader: DataLoader, record: Record
) -> list[Candidate]:
    """Decide for each model whether it trains, apply its settings, and load its data."""
    overridden = [spec.override(**settings) for spec, settings in zip(specs, model_settings, strict=True)]
    stored_origins, scored_specs, trained_specs = record.get("origins", {}), {}, {}
    for spec, final_spec, settings in zip(specs, overridden, model_settings, strict=True):
        variant = _find_variant_with_part(final_spec, overridden)
        if variant and stored_origins.get(spec.name) == UNCHANGED:
            raise BiozooError(
                f"{spec.name}: this comparison scored it without training, but beside {variant.name} it needs a new "
                "head too; pass a new output directory"
            )
        if not variant and _predicts_these_classes(final_spec, loader):
            logger.info(f"{spec.name}: has an output for each class, and is scored without training")
            scored_specs[spec.name] = final_spec
            continue
        # A new head alone could explain a part's gain, so the model without the part gets one too.
        settings = {"transfer": True, **settings} if variant else settings
        trained_specs[spec.name] = apply_settings(spec, settings, record.get("pinned_settings", {}).get(spec.name))

    if trained_specs and loader.split == "all" and not loader.uses_folds:
        raise BiozooError(f"{min(trained_specs)}: needs training images, but split='all' scores them all; add --folds")
    candidates = {}
    for spec in _equalize_fine_tuning(list(trained_specs.values())):
        if spec.config.recipe.transfers:
            logger.info(f"{spec.name}: gets a new head for these classes")
        dataset = loader.load_all_splits(spec, datasets.get_default_options(spec))
        candidates[spec.name] = Candidate(spec, NEW_HEAD if spec.config.recipe.transfers else TRAINED, dataset)
    everything = not trained_specs and _scores_every_image(list(scored_specs.values()), loader, record)
    for spec in scored_specs.values():
        dataset = loader.load_scored_splits(spec, spec.image_options, everything=everything)
        spec = loader.calibrate_retina(spec, dataset)
        candidates[spec.name] = Candidate(spec, UNCHANGED, dataset)
    for candidate in candidates.values():
        if candidate.name not in stored_origins:
            selection.check_provenance(candidate.spec, candidate.dataset, loader.split, loader.uses_folds)
    return [candidates[spec.name] for spec in specs]


def _scores_every_image(specs: list[ModelSpec], loader: DataLoader, record: Record) -> bool:
    """Return True if models that do not train are scored on more images than a generated test split holds.

    On their own training data the two are the same images, and the test split lets models that train join later.
    """
    if not selection.can_score_every_image(specs, loader.split):
        return False
    first = specs[0]
    images = loader.load_scored_splits(first, first.image_options, everything=True).test
    seen_indices = selection.find_seen_indices(images, [spec.provenance.hashes for spec in specs])
    count = record["data"]["test"] if record else len(images) - len(seen_indices)
    return count == len(images) or count > len(loader.load_scored_splits(first, first.image_options).test)


def _predicts_these_classes(spec: ModelSpec, loader: DataLoader) -> bool:
    """Return True if the model is trained, has an output for each test class, and no setting asks to train it."""
    recipe, metadata = spec.config.recipe, spec.metadata
    may_be_trained = find_changed_weight(spec.network) is not None if spec.is_trained is None else spec.is_trained
    has_head = not metadata.preparation or bool(metadata.class_names)
    if spec.network is not None:
        has_head = has_head and spec.network.built and model_signature.has_class_scores(spec.network)
    if not (may_be_trained and has_head) or recipe.fine_tune or recipe.augments or spec.trains_parts:
        return False
    # Only the classes matter here. With the options for training, a new head reuses the decoded images.
    dataset = loader.load_scored_splits(spec, datasets.get_default_options(spec), everything=True)
    output_count = spec.config.classes or model_signature.count_classes(spec.network, dataset.image_shape)
    try:
        output_indices = matching.match_classes(dataset.class_names, dataset.numbered, metadata, output_count)
        matching.check_classes_known(output_indices, dataset.test.labels, dataset.class_names, metadata)
    except matching.UnknownClassesError:
        return False
    is_matched_by_index = not metadata.class_names or (
        metadata.has_imagenet_classes and dataset.class_names[0].isdecimal()
    )
    return not (is_matched_by_index and _is_at_chance_on_training_images(spec, loader, output_indices))


def _is_at_chance_on_training_images(spec: ModelSpec, loader: DataLoader, output_indices: np.ndarray) -> bool:
    """Return True if balanced accuracy on a training sample is near chance: the outputs then mean other classes."""
    try:
        dataset = loader.load_all_splits(spec, spec.image_options)
    except BiozooError:  # the data has nothing to train on
        return False
    model, metadata, sample = spec.load_classifier(), spec.metadata, matching.draw_sample(dataset.train)
    predictor = Predictor(model, dataset.image_shape, metadata=metadata)
    # Another pixel range or class order would lower the accuracy too.
    matching.check_pixel_range(model, metadata, sample, output_indices)
    matching.check_class_order(predictor, metadata, sample, output_indices, dataset.class_names)
    accuracy = metrics.compute_balanced_mean(
        predictor(sample.images).argmax(1) == output_indices[sample.labels], sample.labels
    )
    if metadata.has_imagenet_classes:
        return accuracy < MIN_IMAGENET_ACCURACY
    return statistics.is_near_chance(accuracy, 1 / predictor.class_count)


def _find_variant_with_part(spec: ModelSpec, specs: Sequence[ModelSpec]) -> ModelSpec | None:
    """Return the one of `specs` that is the same trained network as `spec` plus a trainable part, if there is one."""
    variants = [other for other in specs if other.trains_parts and other.is_trained is not False]
    if not variants or spec.trains_parts or spec.is_trained is False:
        return None
    body = _identify_body(spec)
    return next((other for other in variants if _identify_body(other) == body), None)


def _identify_body(spec: ModelSpec) -> Hashable:
    """Return a value that is equal for one trained network, whatever its parts and however it was named."""
    config, model = spec.config, spec.source_model
    if model is not None:
        config = spec.metadata.config or config
        if spec.provenance.last_dataset or config.family == SAVED:  # no config gives its weights
            attached_layers = list_part_layers(model)
            layers = (layer for layer in graph.list_layers_in_order(model) if layer not in attached_layers)
            return frozenset(disk_cache.compute_key(weight) for layer in layers for weight in layer.get_weights())
    return config.model_dump_json(include={"family", "architecture", "weights"})


def _equalize_fine_tuning(specs: list[ModelSpec]) -> list[ModelSpec]:
    """Fine-tune every pretrained model as much as one whose part replaces the input, and so needs its body trained."""
    fraction = max((spec.config.recipe.fine_tune for spec in specs if spec.replaces_input), default=0)
    names = [spec.name for spec in specs if spec.config.recipe.transfers and spec.config.recipe.fine_tune < fraction]
    if names:
        logger.info(f"{', '.join(names)}: fine-tuned too, so that every model gets the same training")
    return [spec.override(fine_tune=fraction) if spec.name in names else spec for spec in specs]
