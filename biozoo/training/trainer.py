"""`Trainer`: one plan on one data set, for any number of seeds."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
from filelock import FileLock

from biozoo._util import runtime
from biozoo._util.log import logger
from biozoo.data import Dataset, Split
from biozoo.errors import BiozooError, validate_integer
from biozoo.inference.calibration import calibrate_model
from biozoo.inference.features import FeatureExtractor, HeadPredictor
from biozoo.inference.predictor import Predictor
from biozoo.models import graph, memory_limits
from biozoo.models.blocks import HEAD_NAME
from biozoo.runs import directories
from biozoo.runs.directories import RUN_FILE, TRAINING
from biozoo.runs.migrations import Record
from biozoo.training import batches, convolution, datasets, lcl_schedule, records, robust
from biozoo.training.checkpoint import CHECKPOINT
from biozoo.training.cluster import Cluster
from biozoo.training.engine import Engine, assign_values, copy_values
from biozoo.training.loop import VALIDATION_METRICS, Callbacks, EpochLoop, FitOptions
from biozoo.training.losses import Loss, compute_class_weights
from biozoo.training.plan import TrainingPlan, create_plan
from biozoo.training.records import TrainingResult
from biozoo.zoo import model_files, model_signature
from biozoo.zoo.fingerprint import hash_custom_code, hash_objects
from biozoo.zoo.metadata import get_metadata, set_metadata
from biozoo.zoo.spec import resolve_model

MAX_CACHED_VALUES = 200_000_000  # 800 MB of feature maps from a model's frozen layers.
# The parts of a config that do not affect training, or that the identity holds in another form.
_NOT_IN_IDENTITY: dict[str, Any] = dict.fromkeys(("description", "control", "weights", "search", "published"), True)
_NOT_IN_IDENTITY["architecture"] = {"pretrained"}


class Trainer:
    """Trains a plan. Seeds after the first reuse its compiled functions.

    Args:
        plan: What to train.
        dataset: The data. The attribute `dataset` lacks the validation images that the weights were trained on.
        cluster: The replicas that train together, by default one device.

    Attributes:
        model: The model of the latest seed.
        predictor: Runs `model` with its current weights.

    Examples:
        >>> plan = create_plan(apply_settings(resolve_model("tiny_cnn"), {"epochs": 1}), dataset)
        >>> Trainer(plan, dataset).fit(seed=0).best_epoch
        1
    """

    model: keras.Model
    predictor: Predictor

    def __init__(self, plan: TrainingPlan, dataset: Dataset, cluster: Cluster | None = None) -> None:
        self.plan, self.cluster = plan.with_calibration(dataset), cluster or Cluster()
        self.dataset = dataset
        self._full_dataset = dataset
        self._structure: tuple | None = None
        self._engine: Engine | None = None
        self._convolution_source: keras.Model | None = None

    def fit(
        self, seed: int, output_directory: Path | None = None, callbacks: Callbacks = (), **options: Any
    ) -> TrainingResult:
        """Train one seed, resume it, or load it if `output_directory` holds it finished.

        Args:
            seed: The seed of the initial weights, shuffling, augmentation and noise.
            output_directory: The run directory. None writes no files.
            callbacks: Keras callbacks.
            **options: The other attributes of `FitOptions`.

        Returns:
            The result. A diverged run is returned too, and `raise_if_diverged` reports it.
        """
        fit_options, directory = FitOptions(callbacks, **options), output_directory
        self._build(seed)
        if directory:
            model_files.check_savable(self.model)
        label = f"{self.model.name}, seed {seed}"
        identity = self._get_identity(seed, callbacks, directory)
        with records.open_run(directory, identity, self._full_dataset, self.cluster) as record:
            if directory and record["status"] != TRAINING:
                logger.info(f"{label}: {directory} holds this run, finished")
                result = records.read_result(directory, record, self.model)
            else:
                result = self._train(seed, directory, label, fit_options)
                if directory and self.cluster.is_chief:
                    final_weights = self.plan.spec.identify(self.model)["weights"] if self.plan.in_place else None
                    records.write_result(directory, record | {"final_weights": final_weights}, result)
            if directory and self.cluster.is_chief and not fit_options.keep_checkpoint:
                (directory / CHECKPOINT).unlink(missing_ok=True)
        return result

    def initialize(self, seed: int) -> None:
        """Give `model` the weights from which this seed's first epoch starts, such as a fitted head."""
        self._build(seed)
        self._initialize_weights(None)

    def set_learning_rate(self, learning_rate: float) -> None:
        """Change the plan's learning rate for later calls of `fit`, keeping the compiled steps and the features."""
        self.plan = self.plan.with_learning_rate(learning_rate)

    def create_predictor(self) -> Predictor:
        """Return the fastest predictor for `model` as it is now."""
        shape, head = self.dataset.image_shape, self.plan.linear_head
        if head and self.plan.trains_head_only:
            return HeadPredictor(self.model, shape, head.get_extractor(self.model, self.dataset))
        return self.predictor if self.predictor.uses_xla else Predictor(self.model, shape, frozen=True)

    @property
    def engine(self) -> Engine:
        """The compiled training step. It is created on first use, since loading a finished run needs none."""
        if self._engine is None:
            plan = self.plan
            predictor, splits = self._select_trained_part()
            with self.cluster.scope():
                optimizer = plan.optimizer and type(plan.optimizer).from_config(self._get_optimizer_config())
            self._engine = Engine(predictor, optimizer, self._loss, plan.recipe, splits, self.cluster)
        return self._engine

    def _select_trained_part(self) -> tuple[Predictor, tuple[Split, Split]]:
        """Return what the gradient steps run through, with its training and validation inputs.

        Without augmentation, the frozen layers at the start of a pretrained model run once per image.
        """
        plan, model, train, val = self.plan, self.model, self.dataset.train, self.dataset.val
        if plan.linear_head and plan.trains_head_only:
            train, val = plan.linear_head.extract_features(model, self.dataset)
            features = keras.Input(train.images.shape[1:])
            head = keras.Model(features, model.get_layer(HEAD_NAME)(features), name=model.name)
            return Predictor(head, features.shape[1:], len(val)), (train, val)
        has_fixed_inputs = plan.recipe.transfers and not (plan.recipe.augments or plan.spec.replaces_input)
        if has_fixed_inputs and (halves := graph.split_frozen(model, MAX_CACHED_VALUES / (len(train) + len(val)))):
            extractor = FeatureExtractor(halves[0], self.dataset.image_shape)
            train, val = (Split(extractor.extract_split(split), split.labels) for split in (train, val))
            return Predictor(halves[1], train.images.shape[1:]), (train, val)
        return self.predictor, (train, robust.extend_validation_split(val, plan.recipe))

    def _build(self, seed: int) -> None:
        """Give `model` the seed's initial weights. It writes no file, so invalid settings leave no directory."""
        seed = validate_integer("seed", seed, 0)
        if self._structure is None or not self.plan.trains_head_only:
            with runtime.use_seed(seed), self.cluster.scope():
                self._adopt_model(self.plan.build_model())
        self.model.metadata = self._initial_metadata
        if self._engine:
            self._engine.restart(self.plan.recipe)

    def _adopt_model(self, model: keras.Model) -> None:
        """Make `model` the one to train, or copy its weights if the compiled model has the same structure."""
        if not model.built:
            model(np.zeros((1, *self.dataset.image_shape), "float32"))
        self._initial_metadata = get_metadata(model).without_calibration()
        if self._structure is None:
            provenance = self._initial_metadata.provenance
            self.dataset = datasets.exclude_seen_validation_images(self._full_dataset, provenance, model.name)
            self._steps_per_epoch = batches.count_steps_per_epoch(self.dataset.train, self.plan.recipe)
        lcl_schedule.set_default_noise_steps(model, self._steps_per_epoch)
        self._fingerprint = self.plan.spec.identify(model)
        structure = graph.compute_graph_hash(model), hash_custom_code(model)
        if structure == self._structure:
            assign_values(self.model.variables, copy_values(model.variables))
            return
        self.model, self._structure, self._engine = model, structure, None
        self.predictor = Predictor(model, self.dataset.image_shape)
        output_count = model_signature.count_outputs(model, self.dataset.image_shape)
        self._check_trainable(output_count)
        train, recipe = self.dataset.train, self.plan.recipe
        self._class_weights = compute_class_weights(recipe.class_weights, train.labels, self.dataset.class_names)
        self._loss = Loss(output_count, self.predictor.returns_logits, self.plan.loss, self._class_weights)

    def _check_trainable(self, output_count: int) -> None:
        """Raise BiozooError unless `model` fits the classes, the replicas and the memory limit."""
        model, dataset, replica_count = self.model, self.dataset, self.cluster.replicas
        if self.predictor.class_count != len(dataset.class_names):
            raise BiozooError(
                f"{model.name}: has {output_count} outputs, but {dataset.name} has {len(dataset.class_names)} classes; "
                "pretrained=True gives a trained model a new head"
            )
        if not model.trainable_variables:
            raise BiozooError(f"{model.name}: has no trainable weights")
        batch_size = batches.get_batch_size(dataset.train, self.plan.recipe)
        if batch_size < replica_count:
            raise BiozooError(f"batch_size must be at least {replica_count}, the number of replicas")
        if not self.plan.trains_head_only:
            memory_limits.validate_activation_count(model, batch_size // replica_count)

    def _train(self, seed: int, directory: Path | None, label: str, options: FitOptions) -> TrainingResult:
        """Initialize the weights, run the epochs, and record the result in the model's metadata."""
        runtime.announce_device(self.cluster.replicas)
        with self._restore_after_interruption(directory):
            self._initialize_weights(directory)
            with self._expose_optimizer(options.callbacks):
                loop = EpochLoop(self.engine, seed, directory, label, options)
                state, divergence = loop.run(self.model, validates_first=self.plan.recipe.transfers)
        metadata = self._initial_metadata.replace(
            config=self.plan.config,
            class_names=self.dataset.class_names,
            preparation=self.dataset.preparation,
            provenance=self._initial_metadata.provenance.add_dataset(self.dataset),
        )
        if options.should_calibrate is None or options.should_calibrate():
            metadata = calibrate_model(self.create_predictor(), self.dataset.train, self.dataset.val, metadata)
        set_metadata(self.model, metadata)
        metrics = {name: (state.best_metrics or {}).get(name) for name in VALIDATION_METRICS}
        return TrainingResult(self.model, pd.DataFrame(state.history), state.best_epoch, metrics, divergence)

    def _initialize_weights(self, directory: Path | None) -> None:
        """Fit the new head of a pretrained model, or train the convolution of a frozen tiny network."""
        config = self.plan.config
        if self.plan.linear_head:
            self.plan.linear_head.fit(self.model, self.dataset, self._class_weights)
        elif convolution.needs_convolution(config) and self._initial_metadata.provenance.is_untrained:
            if self._convolution_source is None:
                self._convolution_source = self._train_convolution_source(directory)
            convolution.copy_convolution(self._convolution_source, self.model, convolution.SOURCE_MODEL)

    def _train_convolution_source(self, directory: Path | None) -> keras.Model:
        """Return a tiny_cnn with the same convolution, trained on the same data."""
        config, dataset, shared_directory = self.plan.config, self.dataset, self.plan.shared_directory
        assert config is not None
        spec = resolve_model(convolution.SOURCE_MODEL).override(**convolution.get_source_settings(config))
        trainer = Trainer(create_plan(spec, dataset), dataset, self.cluster)
        if shared_directory is None:
            result = trainer.fit(convolution.SOURCE_SEED, directory and directory / convolution.DIRECTORY_NAME)
        else:
            with FileLock(shared_directory / convolution.DIRECTORY_NAME / ".lock"):  # Other trials wait for this one.
                run_directory = convolution.get_shared_run_directory(shared_directory, config, dataset.fingerprint)
                result = trainer.fit(convolution.SOURCE_SEED, run_directory)
        result.raise_if_diverged()
        return result.model

    def _get_identity(self, seed: int, callbacks: Callbacks, directory: Path | None) -> Record:
        """Return everything that must be unchanged for the run in `directory` to be resumed or loaded."""
        plan, config = self.plan, self.plan.config
        schedules = [value for value in getattr(plan.optimizer, "__dict__", {}).values() if _is_schedule(value)]
        identity = {
            "config": config and config.model_dump(exclude=_NOT_IN_IDENTITY),
            "recipe": None if config else plan.recipe.model_dump(),
            "optimizer": self._get_optimizer_config(),
            "loss": self._loss.format_probe_values(),
            "objective": hash_objects([plan.loss, *schedules]),
            "callbacks": hash_objects(callbacks),
            "seed": int(seed),
            "weights": plan.spec.config.weights,
            "data_fingerprint": self._full_dataset.fingerprint,
            "graph": self._fingerprint["graph"],
            "code": self._fingerprint["code"],
            "pretrained": plan.spec.is_trained,
            "initial_weights": self._fingerprint["weights"],
        }
        record = directories.read_existing_record(directory / RUN_FILE) if directory and plan.in_place else {}
        if record and record.get("final_weights") == identity["initial_weights"]:  # The model is this run's result.
            return identity | {key: record[key] for key in ("pretrained", "initial_weights")}
        if record and record["status"] == TRAINING and not plan.spec.is_trained:  # A restarted script draws anew.
            return identity | {"initial_weights": record["initial_weights"]}
        return identity

    def _get_optimizer_config(self) -> dict[str, Any] | None:
        """Return the config of the plan's compiled optimizer, without its generated name."""
        return self.plan.optimizer and self.plan.optimizer.get_config() | {"name": None}

    @contextmanager
    def _restore_after_interruption(self, directory: Path | None) -> Iterator[None]:
        """Give the caller's model its initial weights back if the block fails, so that the same call can resume."""
        initial_values = copy_values(self.model.variables) if self.plan.in_place and directory else None
        try:
            yield
        except BaseException:
            if initial_values is not None:
                assign_values(self.model.variables, initial_values)
            raise

    @contextmanager
    def _expose_optimizer(self, callbacks: Callbacks) -> Iterator[None]:
        """Set `model.optimizer` to the engine's inside the block, as Keras's callbacks expect."""
        if not callbacks:
            yield
            return
        previous_optimizer = getattr(self.model, "optimizer", None)
        self.model.optimizer = self.engine.optimizer
        try:
            yield
        finally:
            self.model.optimizer = previous_optimizer


def _is_schedule(value: Any) -> bool:
    """Return whether `value` is a learning rate schedule."""
    return isinstance(value, keras.optimizers.schedules.LearningRateSchedule)
