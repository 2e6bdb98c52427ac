"""`biozoo.train`: resolve the model, load the data, plan, and train."""

from pathlib import Path
from typing import Any

import keras

from biozoo._util import disk_cache
from biozoo._util.types import StrPath
from biozoo.data import SourceOptions
from biozoo.errors import BiozooError
from biozoo.evaluation import selection
from biozoo.runs import directories
from biozoo.training import datasets, optimizers
from biozoo.training.cluster import Cluster
from biozoo.training.loop import Callbacks
from biozoo.training.plan import apply_settings, create_object_plan, create_plan
from biozoo.training.trainer import Trainer
from biozoo.zoo.config import METADATA_KEYS
from biozoo.zoo.spec import ModelLike, resolve_model

_LEARNING_RATE_CALLBACKS = keras.callbacks.ReduceLROnPlateau, keras.callbacks.LearningRateScheduler


def train(
    model: ModelLike,
    data: Any = "digits",
    out: StrPath | None = None,
    *,
    seed: int = 0,
    image_size: datasets.ImageSize = None,
    weights: StrPath | None = None,
    distribute: Any = False,
    loss: Any = None,
    callbacks: Callbacks = (),
    **settings: Any,
) -> keras.Model:
    """Train a model. See docs/training.md.

    Args:
        model: Any name of a model, or a Keras classifier. An object is trained in place, unless it is trained already
            and gets a new head: then a copy is trained.
        data: Any form of data in docs/data.md.
        out: The run directory. Repeating a call resumes it. None writes no files.
        seed: The seed of the initial weights, shuffling, augmentation, dropout and the LCL's noise.
        image_size: One side, or (height, width). By default a trained model's own, else the data's up to the model's.
        weights: The starting weights of a zoo model, as in `get`.
        distribute: A `tf.distribute.Strategy`, or True for the workers of `TF_CONFIG` or else all local GPUs.
        loss: Any Keras loss. By default the one that the model was compiled with, or else cross-entropy.
        callbacks: Keras callbacks, which are called at the start and end of training and of each epoch.
        **settings: Keys of the recipe, such as `epochs` and `fine_tune`, and of a named model's architecture; options
            of `biozoo.data.load`, such as `crop` and `group`; and for an external model `pretrained`, `pixel_range`,
            `outputs` and `class_names`.

    Returns:
        The model with the weights of its best epoch on the validation split.

    Examples:
        >>> model = biozoo.train("photo_small", "photos/", out="runs/photos", fine_tune=0.3, group="patient")
    """
    disk_cache.start_job()
    cluster, directory = Cluster(distribute), None if out is None else Path(out)
    record = directories.read_existing_record(directory / directories.RUN_FILE) if directory else {}
    pinned_options = dict(record.get("pinned_data_options", {}))
    source_options = SourceOptions.pop_from(pinned_options).override(SourceOptions.pop_from(settings))
    image_options = pinned_options | datasets.pop_data_options(image_size, settings)
    uses_own_optimizer = (
        getattr(model, "optimizer", None) is not None and not settings.keys() & optimizers.OPTIMIZER_KEYS
    )
    has_rate_callback = any(isinstance(callback, _LEARNING_RATE_CALLBACKS) for callback in callbacks)
    if has_rate_callback and not uses_own_optimizer and settings.setdefault("schedule", "constant") != "constant":
        raise BiozooError("a callback that sets the learning rate needs schedule=constant")
    if loss is not None:  # It may weight rare classes itself.
        settings.setdefault("class_weights", None)
    settings = record.get("pinned_settings", {}) | settings

    spec = resolve_model(model, weights, **{key: settings.pop(key, None) for key in METADATA_KEYS})
    if not spec.is_object:  # An object's recipe depends on the data's classes.
        spec = apply_settings(spec, settings)
    if selection.is_training_data(spec.provenance, data):
        source_options = selection.add_recorded_source_options(source_options, [spec], data)
    data_options = datasets.get_default_options(spec) | image_options | source_options.to_keywords()
    dataset = datasets.load_dataset(data, spec, data_options)
    if spec.is_object:
        plan = create_object_plan(spec, dataset, settings, loss, uses_own_optimizer)
    else:
        plan = create_plan(spec, dataset, loss=loss)
    datasets.suggest_pretrained([spec], dataset)
    result = Trainer(plan, dataset, cluster).fit(seed, directory, callbacks)
    result.raise_if_diverged()
    return result.model
