"""Trains one zoo model for many seeds with JAX, with the data set and the augmentation on the device.

An epoch is one compiled function, whose arguments include the learning rate and the schedule's length. A model is
therefore compiled once for the pilot and all seeds.
"""

import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import keras
import numpy as np

import biozoo
from training.imagenet100.protocol import Protocol, Run, RunResult

WEIGHT_DECAY = 0.2
LABEL_SMOOTHING = 0.1
WARMUP_FRACTION = 0.1
MAX_GRADIENT_NORM = 1.0
MAX_SHIFT_FRACTION = 1 / 8
ADAM_BETAS = (0.9, 0.99)
EPSILON = 1e-8

Arrays = list[jax.Array]


class TrainingState(NamedTuple):
    """Everything that a training step updates."""

    trainable: Arrays
    non_trainable: Arrays
    first_moments: Arrays
    second_moments: Arrays
    step: jax.Array


class ReshapeMaxPooling(keras.layers.Layer):
    """2×2 max pooling of an even-sized input as a reduction, which avoids XLA's select-and-scatter gradient."""

    def call(self, inputs: Any) -> Any:
        _, height, width, channels = inputs.shape
        return keras.ops.max(keras.ops.reshape(inputs, (-1, height // 2, 2, width // 2, 2, channels)), axis=(2, 4))


def replace_pooling(model: keras.Model) -> keras.Model:
    """Return a model that shares the weights of `model`, with `ReshapeMaxPooling` for its 2×2 max pooling."""

    def replace_layer(layer: keras.Layer) -> keras.Layer:
        if isinstance(layer, keras.layers.MaxPooling2D) and layer.pool_size == (2, 2):
            return ReshapeMaxPooling(name=layer.name)
        return layer

    return keras.models.clone_model(model, clone_function=replace_layer)


def augment_batch(images: jax.Array, indices: jax.Array, key: jax.Array) -> jax.Array:
    """Return `images[indices]`, each randomly shifted with reflected borders and randomly flipped horizontally."""
    size = images.shape[1]
    max_shift = int(size * MAX_SHIFT_FRACTION)
    shift_key, flip_key = jax.random.split(key)
    shifted = jnp.arange(size) + jax.random.randint(shift_key, (2, len(indices), 1), -max_shift, max_shift + 1)
    rows, columns = size - 1 - jnp.abs(size - 1 - jnp.abs(shifted))
    columns = jnp.where(jax.random.bernoulli(flip_key, shape=(len(indices), 1)), size - 1 - columns, columns)
    return images[indices[:, None, None], rows[:, :, None], columns[:, None, :]]


def compute_schedule_factor(progress: jax.Array) -> jax.Array:
    """Return the fraction of the peak learning rate at `progress` in [0, 1]: linear warm-up, then cosine decay."""
    decay_progress = (progress - WARMUP_FRACTION) / (1 - WARMUP_FRACTION)
    return jnp.where(decay_progress < 0, progress / WARMUP_FRACTION, (1 + jnp.cos(jnp.pi * decay_progress)) / 2)


def apply_adamw(state: TrainingState, gradients: Arrays, learning_rate: jax.Array) -> TrainingState:
    """Return `state` after one AdamW step with global-norm clipping. Only kernels are decayed."""
    beta1, beta2 = ADAM_BETAS
    step = state.step + 1
    norm = jnp.sqrt(sum(jnp.sum(gradient**2) for gradient in gradients))
    gradients = [gradient * MAX_GRADIENT_NORM / jnp.maximum(norm, MAX_GRADIENT_NORM) for gradient in gradients]
    first_moments = jax.tree.map(lambda old, new: beta1 * old + (1 - beta1) * new, state.first_moments, gradients)
    second_moments = jax.tree.map(lambda old, new: beta2 * old + (1 - beta2) * new**2, state.second_moments, gradients)

    def update_weight(weight: jax.Array, first_moment: jax.Array, second_moment: jax.Array) -> jax.Array:
        direction = first_moment / (1 - beta1**step) / (jnp.sqrt(second_moment / (1 - beta2**step)) + EPSILON)
        return weight - learning_rate * (direction + WEIGHT_DECAY * weight if weight.ndim > 1 else direction)

    trainable = jax.tree.map(update_weight, state.trainable, first_moments, second_moments)
    return TrainingState(trainable, state.non_trainable, first_moments, second_moments, step)


@dataclass
class DeviceTrainer:
    """Holds the data on the device and the compiled functions of the zoo model `model_name`."""

    model_name: str
    protocol: Protocol
    data_path: Path

    def __post_init__(self) -> None:
        if jax.default_backend() == "gpu":
            keras.config.set_dtype_policy("mixed_bfloat16")
        with np.load(self.data_path) as data:
            self.class_names = np.unique(data["y_train"])
            self.images = {split: jnp.asarray(data[f"x_{split}"]) for split in ("train", "val", "test")}
            self.labels = {split: np.searchsorted(self.class_names, data[f"y_{split}"]) for split in self.images}
        self.model = self.build_model(seed=0)
        self.train_epoch = jax.jit(self._train_epoch, donate_argnums=0)
        self.predict_classes = jax.jit(self._predict_classes)

    def build_model(self, seed: int) -> keras.Model:
        """Build the zoo model with the initial weights of `seed`."""
        keras.utils.set_random_seed(seed)
        shape, overrides = self.images["train"].shape[1:], self.protocol.get_overrides(self.model_name)
        with jax.default_device(jax.devices("cpu")[0]):  # On a GPU each initializer would be compiled.
            return replace_pooling(biozoo.get(self.model_name, shape, len(self.class_names), **overrides))

    def create_state(self, seed: int) -> TrainingState:
        """Return the state at step 0 for `seed`, on the default device."""
        model = self.build_model(seed)
        trainable = [variable.numpy() for variable in model.trainable_variables]
        non_trainable = [variable.numpy() for variable in model.non_trainable_variables]
        zeros = [np.zeros_like(weight) for weight in trainable]
        return jax.device_put(TrainingState(trainable, non_trainable, zeros, zeros, np.float32(0)))

    def train(self, run: Run) -> RunResult:
        """Train for `run.epochs` epochs, and return the last epoch's weights and predictions."""
        start_time = time.monotonic()
        state = self.create_state(run.seed)
        accuracies = []
        for key in jax.random.split(jax.random.key(run.seed), run.epochs):
            arguments = (self.images["train"], self.labels["train"], key, run.learning_rate, run.epochs)
            state, loss = self.train_epoch(state, *arguments)
            predictions = np.asarray(self.predict_classes(state, self.images["val"]))
            accuracies.append(float(np.mean(predictions == self.labels["val"])))
        values = dict(zip(map(id, self.model.trainable_variables), state.trainable, strict=True))
        values |= dict(zip(map(id, self.model.non_trainable_variables), state.non_trainable, strict=True))
        return RunResult(
            parameter_count=self.model.count_params(),
            train_loss=float(loss),
            val_accuracies=accuracies,
            test_correct=np.asarray(self.predict_classes(state, self.images["test"])) == self.labels["test"],
            weights={
                f"{layer.name}/{weight.name}": np.asarray(values[id(weight)]).astype("float16")
                for layer in self.model.layers
                for weight in layer.weights
            },
            seconds=time.monotonic() - start_time,
        )

    def _compute_loss(
        self, trainable: Arrays, non_trainable: Arrays, images: jax.Array, labels: jax.Array
    ) -> tuple[jax.Array, Arrays]:
        """Return the label-smoothed cross-entropy of a batch, and the updated non-trainable variables."""
        outputs, non_trainable = self.model.stateless_call(
            trainable, non_trainable, images.astype("float32"), training=True
        )
        class_count = outputs.shape[-1]
        targets = jax.nn.one_hot(labels, class_count) * (1 - LABEL_SMOOTHING) + LABEL_SMOOTHING / class_count
        return -jnp.mean(jnp.sum(targets * jnp.log(outputs + EPSILON**2), axis=-1)), non_trainable

    def _train_epoch(
        self, state: TrainingState, images: jax.Array, labels: jax.Array, key: jax.Array, peak_rate: float, epochs: int
    ) -> tuple[TrainingState, jax.Array]:
        """Return the state after one shuffled pass over `images`, and the mean loss."""
        batches = jax.random.permutation(key, len(images)).reshape(-1, self.protocol.batch_size)

        def train_step(state: TrainingState, indices: jax.Array) -> tuple[TrainingState, jax.Array]:
            batch = augment_batch(images, indices, jax.random.fold_in(key, state.step.astype("int32")))
            (loss, non_trainable), gradients = jax.value_and_grad(self._compute_loss, has_aux=True)(
                state.trainable, state.non_trainable, batch, labels[indices]
            )
            learning_rate = peak_rate * compute_schedule_factor((state.step + 0.5) / (epochs * len(batches)))
            return apply_adamw(state._replace(non_trainable=non_trainable), gradients, learning_rate), loss

        state, losses = jax.lax.scan(train_step, state, batches)
        return state, losses.mean()

    def _predict_classes(self, state: TrainingState, images: jax.Array) -> jax.Array:
        """Return the predicted class index of each image."""

        def predict_batch(batch: jax.Array) -> jax.Array:
            outputs, _ = self.model.stateless_call(state.trainable, state.non_trainable, batch.astype("float32"))
            return outputs.argmax(axis=-1)

        return jax.lax.map(predict_batch, images.reshape(-1, self.protocol.batch_size, *images.shape[1:])).ravel()


get_trainer = cache(DeviceTrainer)
