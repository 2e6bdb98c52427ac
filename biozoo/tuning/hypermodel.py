"""`HyperModel`: a model and its search space for KerasTuner's stock tuners, which train it with stock `fit`."""

import os
from typing import Any

import keras
import keras_tuner
import numpy as np

from biozoo._util.types import StrPath
from biozoo.data import Dataset, Split
from biozoo.errors import BiozooError
from biozoo.inference.features import FeatureExtractor
from biozoo.inference.outputs import returns_logits
from biozoo.layers.lcl import list_lcl_layers
from biozoo.layers.retina import Retina, calibrate_retinas
from biozoo.models import graph
from biozoo.training import convolution, datasets, lcl_schedule, optimizers, robust
from biozoo.training.engine import assign_values, copy_values
from biozoo.training.head import fit_head
from biozoo.training.losses import compute_class_weights
from biozoo.training.plan import TrainingPlan, apply_settings, create_plan
from biozoo.tuning import fit_inputs, space
from biozoo.tuning.fit_inputs import SearchError
from biozoo.zoo.config import Config, Recipe
from biozoo.zoo.metadata import get_metadata
from biozoo.zoo.spec import resolve_model

PLACEHOLDER_STEPS_PER_EPOCH = 10**6  # keeps a schedule at its initial rate until `fit` knows the length of an epoch


class HyperModel(keras_tuner.HyperModel):
    """A model with the search space of its config, for RandomSearch, BayesianOptimization or Hyperband.

    Args:
        name: Any name of a model.
        input_shape: (height, width, channels). By default the model's own.
        classes: The number of classes. By default the model's own.
        weights: The starting weights of a zoo model, as in `get`.
        **overrides: Keys of the model's config, each of which is fixed and leaves the search space. Options of the
            data, such as `group`, apply if `search` is given a path.

    Examples:
        >>> tuner = keras_tuner.RandomSearch(biozoo.HyperModel("tiny_cnn", dense=50), "val_accuracy", max_trials=5)
        >>> tuner.search(images, labels, validation_split=0.1)
    """

    def __init__(
        self,
        name: StrPath | Config,
        input_shape: tuple[int, int, int] | None = None,
        classes: int | None = None,
        weights: StrPath | None = None,
        **overrides: Any,
    ) -> None:
        self._data_options = datasets.pop_data_options(None, overrides)
        sizes = {key: value for key, value in (("input_shape", input_shape), ("classes", classes)) if value is not None}
        spec = apply_settings(resolve_model(name, weights), overrides).override(**sizes)
        self._spec = space.remove_fixed_keys(spec, overrides)
        self._has_one_hot_labels = False
        self._datasets: dict[StrPath, Dataset] = {}
        self.config = self._spec.config
        _build_model(create_plan(self._spec, None))  # Invalid settings are refused before any trial.
        super().__init__(name=self.config.name)

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        """Return the compiled model for the values of `hp`. It takes pixels of 0 to 255."""
        plan = self._create_plan(hp)
        model = _build_model(plan)
        self._compile(model, plan, optimizers.create_optimizer(plan.recipe, model, PLACEHOLDER_STEPS_PER_EPOCH))
        return model

    def fit(
        self, hp: keras_tuner.HyperParameters, model: keras.Model, x: Any = None, y: Any = None, **options: Any
    ) -> keras.callbacks.History:
        """Run stock `fit` with the recipe's augmentation and schedule, and its other settings unless they are given.

        Args:
            hp: The trial's hyperparameters.
            model: The result of `build`.
            x: Images of 0 to 255 or a batched data set, as for `keras.Model.fit`; or a path or a `Dataset`, whose
                training and validation splits are used.
            y: Integer or one-hot labels, if `x` is an array.
            **options: Other arguments of `keras.Model.fit`.

        Returns:
            The history of `fit`.
        """
        plan = self._create_plan(hp)
        recipe = plan.recipe
        x, y = self._resolve_data(x, y, options)
        self._validate_data(model, x, y, options.get("validation_data"))
        if y is not None:
            options.setdefault("batch_size", recipe.batch_size)
            if recipe.calibrate_retina and any(
                isinstance(layer, Retina) for layer in graph.list_layers_in_order(model)
            ):
                calibrate_retinas(model, fit_inputs.to_uint8_images(x))
            _set_class_weights(recipe, y, max(model.output_shape[1], 2), options)
            if recipe.transfers and not options.get("initial_epoch"):  # Hyperband's later rounds load their head
                _fit_linear_head(model, x, y, options)
        epochs = options.setdefault("epochs", recipe.epochs)
        step_count = fit_inputs.count_steps(x, y, options)
        lcl_schedule.set_default_noise_steps(model, step_count)
        # Hyperband's `epochs` ends one round of a longer run, which the schedule must span.
        schedule_epochs = max(epochs, recipe.epochs) if "tuner/epochs" in hp.values else epochs
        self._recompile(model, plan, recipe.model_copy(update={"epochs": schedule_epochs}), step_count)
        if recipe.robust:
            _extend_validation_data(recipe, options)
        if recipe.augments:
            options.setdefault("validation_batch_size", options.get("batch_size"))
            x, y = fit_inputs.generate_augmented_batches(x, y, recipe, options), None
            options["steps_per_epoch"] = step_count
        callbacks = [*(options.pop("callbacks", None) or []), *_create_stopping_callbacks(recipe, options)]
        return model.fit(x, y, callbacks=callbacks, **options)

    def _create_plan(self, hp: keras_tuner.HyperParameters) -> TrainingPlan:
        """Declare the search space in `hp`, and return the training plan for its values."""
        settings = space.decode_values(self.config, space.declare_space(self.config, hp).values)
        return create_plan(self._spec.override(**settings), None)

    def _resolve_data(self, x: Any, y: Any, options: dict[str, Any]) -> tuple[Any, Any]:
        """Return the training data, loaded if `x` is a path. Its validation part moves to `options`."""
        if isinstance(x, str | os.PathLike):
            if x not in self._datasets:
                data_options = datasets.get_default_options(self._spec) | self._spec.image_options | self._data_options
                try:
                    self._datasets[x] = datasets.load_dataset(x, self._spec, data_options | {"max_size": None})
                except BiozooError as error:
                    raise SearchError(str(error)) from None
            x = self._datasets[x]
        elif self._data_options:
            raise SearchError(f"{', '.join(self._data_options)}: applies only if `search` is given a path")
        if isinstance(x, Dataset):
            options.setdefault("validation_data", (x.val.images[:], x.val.labels))
            return x.train.images[:], x.train.labels
        if y is not None and options.get("validation_split") and options.get("validation_data") is None:
            count = int(len(y) * (1 - options.pop("validation_split")))
            arrays = [x, y] if options.get("sample_weight") is None else [x, y, options["sample_weight"]]
            options["validation_data"] = tuple(array[count:] for array in arrays)
            options.update(zip(["sample_weight"], (array[:count] for array in arrays[2:]), strict=False))
            return x[:count], y[:count]
        return x, y

    def _validate_data(self, model: keras.Model, x: Any, y: Any, validation_data: Any) -> None:
        """Validate the training and validation data, and note whether the labels are one-hot."""
        sources = [(x, y)]
        if validation_data is not None:
            sources.append(tuple(validation_data[:2]) if _is_arrays(validation_data) else (validation_data, None))
        for batch in filter(None, (fit_inputs.peek_batch(*source) for source in sources)):
            fit_inputs.validate_batch(model, *batch)
            self._has_one_hot_labels = fit_inputs.is_one_hot(batch[1])

    def _compile(self, model: keras.Model, plan: TrainingPlan, optimizer: keras.Optimizer) -> None:
        """Compile with one step per call and no XLA on a CPU: with both, stock `fit` has hung on a second model."""
        optimizer.build(model.trainable_variables)  # so that Hyperband's next round loads the optimizer's state too
        from_logits = returns_logits(model, model.input_shape[1:], get_metadata(model))
        loss: keras.Loss = keras.losses.SparseCategoricalCrossentropy(from_logits)
        accuracy: Any = "accuracy"
        if model.output_shape[1] == 1:
            loss = keras.losses.BinaryCrossentropy(from_logits)
            accuracy = keras.metrics.BinaryAccuracy("accuracy", threshold=0 if from_logits else 0.5)
        elif self._has_one_hot_labels:
            loss = keras.losses.CategoricalCrossentropy(from_logits)
        model.compile(optimizer, plan.loss or loss, metrics=[accuracy])

    def _recompile(self, model: keras.Model, plan: TrainingPlan, recipe: Recipe, steps_per_epoch: int) -> None:
        """Compile for the label format and with the schedule of `recipe`, keeping the optimizer's state."""
        if recipe.schedule == "constant":
            if self._has_one_hot_labels:
                self._compile(model, plan, model.optimizer)
            return
        previous_optimizer, counters = model.optimizer, [layer.step for layer in list_lcl_layers(model)]
        counts = copy_values(counters)
        # An alternating LCL's phase is counted from the start of the run, which may be an earlier round of Hyperband.
        assign_values(counters, [count - previous_optimizer.iterations.numpy() for count in counts])
        optimizer = optimizers.create_optimizer(recipe, model, steps_per_epoch)
        assign_values(counters, counts)
        self._compile(model, plan, optimizer)
        assign_values(optimizer.variables, copy_values(previous_optimizer.variables))


def _build_model(plan: TrainingPlan) -> keras.Model:
    """Return the plan's model, or raise `SearchError` if stock `fit` cannot train it."""
    if convolution.needs_convolution(plan.config) and not (plan.recipe.convolution_from or plan.spec.is_trained):
        raise SearchError(
            f"{plan.spec.name}: its frozen convolution would stay random; give convolution_from, the run of a trained "
            "tiny_cnn, or use biozoo.tune, which trains one"
        )
    model = plan.build_model()
    model.metadata = get_metadata(model).replace(config=plan.config)
    return model


def _is_arrays(validation_data: Any) -> bool:
    """Return True if `validation_data` is (images, labels) or (images, labels, sample weights)."""
    return isinstance(validation_data, tuple | list)


def _create_stopping_callbacks(recipe: Recipe, options: dict[str, Any]) -> list[keras.callbacks.Callback]:
    """Return the callbacks that stop `fit` at a NaN loss and, with validation data, by the recipe's `patience`."""
    callbacks: list[keras.callbacks.Callback] = [keras.callbacks.TerminateOnNaN()]
    if recipe.patience and options.get("validation_data") is not None:
        monitor = recipe.monitor.replace("balanced_", "")  # Stock `fit` does not measure balanced accuracy.
        callbacks.append(keras.callbacks.EarlyStopping(monitor, patience=recipe.patience))
    return callbacks


def _set_class_weights(recipe: Recipe, labels: Any, class_count: int, options: dict[str, Any]) -> None:
    """Set `options["class_weight"]` from the recipe, unless the caller gave class or sample weights."""
    class_names = [str(index) for index in range(class_count)]
    weights = compute_class_weights(recipe.class_weights, fit_inputs.to_class_indices(labels), class_names)
    if weights is not None and "sample_weight" not in options:
        options.setdefault("class_weight", dict(enumerate(weights)))


def _extend_validation_data(recipe: Recipe, options: dict[str, Any]) -> None:
    """Append a degraded copy of each image to `options["validation_data"]`, if that holds arrays."""
    if _is_arrays(options.get("validation_data")):
        images, *columns = options["validation_data"]
        split = robust.extend_validation_split(
            Split(fit_inputs.to_uint8_images(images), np.arange(len(images))), recipe
        )
        extended_images = split.images[:].reshape(-1, *images.shape[1:])
        options["validation_data"] = (extended_images, *(np.asarray(column)[split.labels] for column in columns))


def _fit_linear_head(model: keras.Model, x: Any, y: Any, options: dict[str, Any]) -> None:
    """Fit the model's head on cached features, as `biozoo.train` does, if the validation data holds arrays."""
    if not _is_arrays(options.get("validation_data")):
        return
    body_and_head = graph.split_head(model)
    assert body_and_head, "a plan that transfers ends in a Dense layer"
    pairs = (x, y), options["validation_data"][:2]
    splits = [
        Split(fit_inputs.to_uint8_images(images), fit_inputs.to_class_indices(labels)) for images, labels in pairs
    ]
    _, height, width, channels = splits[0].images.shape
    extractor = FeatureExtractor(body_and_head[0], (height, width, channels))
    train, val = (Split(extractor.extract_split(split), split.labels) for split in splits)
    weights = [(options.get("class_weight") or {}).get(index, 1.0) for index in range(model.output_shape[1])]
    body_and_head[1].set_weights(fit_head(train, val, np.array(weights), model.name))
