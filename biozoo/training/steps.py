"""Many training steps in one compiled call, on TensorFlow or JAX.

Keras's `fit` is not used: at batch 10 it spends most of a step on overhead, and it fails with several workers.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import keras
import numpy as np
from keras import ops

from biozoo._util.keras_internals import flatten_layers, is_xla_enabled
from biozoo._util.types import Tensor
from biozoo.inference.outputs import convert_to_probabilities
from biozoo.inference.rewrite import optimize_model
from biozoo.layers.lcl import LCL
from biozoo.training.losses import Loss
from biozoo.zoo.model_signature import cast_input

# Takes images (steps, B, H, W, C) and labels (steps, B); returns the sums over steps of the loss and the accuracy.
StepRunner = Callable[[np.ndarray, np.ndarray], np.ndarray]

SEED_STRIDE = 1_000_003  # from one replica's dropout seed to the next: users give their layers seeds such as 0, 1 and 2


def compile_steps(model: keras.Model, optimizer: keras.Optimizer, loss: Loss, strategy: Any = None) -> StepRunner:
    """Return a function that trains `model` on stacked batches. `optimizer` must be built for its variables."""
    if strategy is not None:
        return _compile_distributed_steps(model, optimizer, loss, strategy)
    variables = model.trainable_variables  # in the optimiser's order, which the rewritten model may not keep
    model, xla = optimize_model(model)
    if keras.backend.backend() == "jax":
        return _pad_steps(_compile_jax_steps(model, variables, optimizer, loss))
    return _pad_steps(_compile_tensorflow_steps(model, variables, optimizer, loss, xla))


def _compute_metrics(outputs: Tensor, labels: Tensor, penalties: list[Tensor], loss: Loss) -> Tensor:
    """Return a batch's mean loss, including the regularization `penalties`, and its accuracy."""
    total = loss(labels, outputs) + sum(ops.cast(penalty, "float32") for penalty in penalties)
    class_scores = convert_to_probabilities(outputs, loss.logits) if outputs.shape[1] == 1 else outputs
    is_correct = ops.argmax(class_scores, axis=1) == labels
    return ops.stack([total, ops.mean(ops.cast(is_correct, "float32"))])


def _pad_steps(run: Callable[[np.ndarray, np.ndarray, np.int32], Tensor]) -> StepRunner:
    """Wrap `run` so that it gets arrays padded to one length, and the number of steps. It then compiles once."""
    capacity = 0

    def run_padded(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        nonlocal capacity
        count = len(labels)
        capacity = max(capacity, count)
        if count < capacity:
            images, labels = (np.resize(array, (capacity, *array.shape[1:])) for array in (images, labels))
        return np.asarray(run(images, labels, np.int32(count)))

    return run_padded


def _compute_gradients(
    model: keras.Model,
    variables: list[keras.Variable],
    optimizer: keras.Optimizer,
    loss: Loss,
    batch: tuple[Tensor, Tensor],
    fraction: Tensor = 1.0,
) -> tuple[list[Tensor], Tensor]:
    """Return TensorFlow's gradients and the metrics for `batch`, which is this `fraction` of the global batch."""
    import tensorflow as tf

    with tf.GradientTape() as tape:
        outputs = model(cast_input(model, batch[0]), training=True)
        metrics = fraction * _compute_metrics(outputs, batch[1], model.losses, loss)
        scaled = optimizer.scale_loss(metrics[0])
    return tape.gradient(scaled, variables, unconnected_gradients="zero"), metrics


def _compile_tensorflow_steps(
    model: keras.Model, variables: list[keras.Variable], optimizer: keras.Optimizer, loss: Loss, xla: bool
) -> Callable[..., Tensor]:
    """Return a TensorFlow function of (images, labels, count) that runs `count` training steps in one loop."""
    import tensorflow as tf

    def apply_gradients(gradients: list[Tensor]) -> None:
        optimizer.apply(gradients, variables)

    # Even where XLA would slow the convolutions, it speeds the update: Adam over many weights is bound by memory.
    apply = (
        apply_gradients
        if xla or not is_xla_enabled()
        else tf.function(apply_gradients, jit_compile=True, autograph=False)
    )

    def run(images: Tensor, labels: Tensor, count: Tensor) -> Tensor:
        def run_step(index: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
            gradients, metrics = _compute_gradients(model, variables, optimizer, loss, (images[index], labels[index]))
            apply(gradients)
            return index + 1, total + metrics

        return tf.while_loop(lambda index, _: index < count, run_step, (0, tf.zeros(2)), parallel_iterations=1)[1]

    compiled = tf.function(run, jit_compile=xla, autograph=False)
    return lambda images, labels, count: compiled(images, labels, tf.constant(count))


def _compile_distributed_steps(model: keras.Model, optimizer: keras.Optimizer, loss: Loss, strategy: Any) -> StepRunner:
    """Return the training steps under `strategy`. Every worker holds each global batch, and each replica a slice.

    XLA cannot compile an all-reduce. So it compiles only the gradients, and only if no layer needs an all-reduce.
    """
    import tensorflow as tf

    variables = model.trainable_variables
    seeds = [variable for variable in model.variables if variable.name == "seed_generator_state"]
    with strategy.scope():
        optimized_model, xla = optimize_model(model)
    xla = xla and not any(map(_needs_all_reduce, flatten_layers(model)))
    compute_gradients = partial(_compute_gradients, optimized_model if xla else model, variables, optimizer, loss)

    def run_replica_step(images: Tensor, labels: Tensor) -> Tensor:
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        start, stop = ((replica + end) * labels.shape[0] // strategy.num_replicas_in_sync for end in (0, 1))
        fraction = tf.cast(stop - start, "float32") / labels.shape[0]
        compute = tf.function(compute_gradients, jit_compile=True, autograph=False) if xla else compute_gradients
        with _offset_seeds(seeds, replica * SEED_STRIDE):
            gradients, metrics = compute((images[start:stop], labels[start:stop]), fraction)
        optimizer.apply(gradients, variables)  # sums them over the replicas
        return metrics

    @tf.function(autograph=False)
    def run_step(images: Tensor, labels: Tensor) -> Tensor:
        return strategy.reduce("SUM", strategy.run(run_replica_step, (images, labels)), axis=None)

    return lambda images, labels: np.sum([run_step(*batch) for batch in zip(images, labels, strict=True)], axis=0)


def _needs_all_reduce(layer: keras.Layer) -> bool:
    """Return True if the layer sums values over all replicas in a training step."""
    return layer.trainable and (isinstance(layer, LCL) or getattr(layer, "synchronized", False))


@contextmanager
def _offset_seeds(seeds: list[keras.Variable], offset: Tensor) -> Iterator[None]:
    """Add `offset` to each generator's seed inside the block only, so that one checkpoint suits all replicas."""
    for state in seeds:
        state.assign_add(ops.cast(offset * np.array([1, 0]), state.dtype))
    yield
    for state in seeds:
        state.assign_sub(ops.cast(offset * np.array([1, 0]), state.dtype))


def _compile_jax_steps(
    model: keras.Model, variables: list[keras.Variable], optimizer: keras.Optimizer, loss: Loss
) -> Callable[..., Tensor]:
    """Return a JAX function of (images, labels, count) that runs `count` training steps and updates the variables."""
    import jax

    groups = variables, model.non_trainable_variables, optimizer.variables

    def compute_objective(
        trainable: list, non_trainable: list, moments: list, images: Tensor, labels: Tensor
    ) -> tuple[Tensor, tuple]:
        values = zip([v for group in groups for v in group], [*trainable, *non_trainable, *moments], strict=True)
        with keras.StatelessScope(list(values), collect_losses=True) as scope:
            outputs = model(cast_input(model, images), training=True)
            metrics = _compute_metrics(outputs, labels, model.losses, loss)
            scaled = optimizer.scale_loss(metrics[0])
        return scaled, (metrics, [scope.get_current_value(variable) for variable in groups[1]])

    def run_steps(state: tuple, images: Tensor, labels: Tensor, count: Tensor) -> tuple:
        def run_step(index: Tensor, carry: tuple) -> tuple:
            (trainable, non_trainable, moments), total = carry
            compute_gradients = jax.grad(compute_objective, has_aux=True)
            gradients, (metrics, non_trainable) = compute_gradients(
                trainable, non_trainable, moments, images[index], labels[index]
            )
            trainable, moments = optimizer.stateless_apply(moments, gradients, trainable)
            return (trainable, non_trainable, moments), total + metrics

        return jax.lax.fori_loop(0, count, run_step, (state, ops.zeros(2, "float32")))

    compiled = jax.jit(run_steps, donate_argnums=0)  # the new state takes the memory of the old
    owned_arrays: WeakValueDictionary[int, Tensor] = WeakValueDictionary()  # the last call's results, by their ids

    def get_donatable_value(variable: keras.Variable) -> Tensor:
        """Return the variable's value, copied unless this function produced it: a donated array is deleted."""
        return variable.value if id(variable.value) in owned_arrays else variable.value.copy()

    def run(images: np.ndarray, labels: np.ndarray, count: np.int32) -> Tensor:
        state, total = compiled(
            tuple([get_donatable_value(v) for v in group] for group in groups), images, labels, count
        )
        owned_arrays.clear()
        for group, values in zip(groups, state, strict=True):
            for variable, value in zip(group, values, strict=True):
                variable.assign(value)
                owned_arrays[id(value)] = value
        return total

    return run
