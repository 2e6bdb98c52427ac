"""Creating a Keras optimizer from a recipe."""

from collections.abc import Callable

import keras
from keras.optimizers import schedules

from biozoo._util.keras_internals import flatten_layers
from biozoo.models.attach import list_part_layers
from biozoo.training import lcl_schedule
from biozoo.zoo.config import Recipe

OPTIMIZER_KEYS = {"optimizer", "learning_rate", "momentum", "weight_decay", "schedule", "decay_epochs", "warmup"}
PART_RATE_MULTIPLIER = 30  # A part's weights start at zero, so they need a higher rate than the pretrained network.


def create_optimizer(recipe: Recipe, model: keras.Model, steps_per_epoch: int) -> keras.Optimizer:
    """Return an unbuilt optimizer for `model`, with the recipe's learning rate schedule."""

    def create_at_multiplier(multiplier: float) -> keras.Optimizer:
        return _create_base_optimizer(multiplier * recipe.learning_rate, recipe, model, steps_per_epoch)

    return _combine_optimizers(create_at_multiplier, recipe, model)


class AdjustableOptimizer:
    """The optimizer of `create_optimizer` with its base rates in variables, so that a new rate needs no compilation."""

    def __init__(self, recipe: Recipe, model: keras.Model, steps_per_epoch: int) -> None:
        self._rate_variables: dict[float, keras.Variable] = {}  # by multiplier
        self.has_schedule = recipe.schedule != "constant" or lcl_schedule.find_alternating_layer(model) is not None

        def create_at_multiplier(multiplier: float) -> keras.Optimizer:
            rate = multiplier * recipe.learning_rate
            variable = keras.Variable(rate, dtype="float32", trainable=False) if self.has_schedule else None
            optimizer = _create_base_optimizer(rate if variable is None else variable, recipe, model, steps_per_epoch)
            self._rate_variables[multiplier] = optimizer.learning_rate if variable is None else variable
            return optimizer

        self.optimizer = _combine_optimizers(create_at_multiplier, recipe, model)

    def set_learning_rate(self, learning_rate: float) -> None:
        """Set the base rate that the schedule starts from."""
        for multiplier, variable in self._rate_variables.items():
            variable.assign(multiplier * learning_rate)


def _combine_optimizers(
    create_at_multiplier: Callable[[float], keras.Optimizer], recipe: Recipe, model: keras.Model
) -> keras.Optimizer:
    """Return `create_at_multiplier(1)`, combined with a faster one for attached parts and with float16 loss scaling."""
    optimizer = create_at_multiplier(1)
    part_weight_ids = {id(weight) for layer in list_part_layers(model) for weight in layer.trainable_weights}
    if recipe.transfers and part_weight_ids:
        body_optimizer, part_optimizer = optimizer, create_at_multiplier(PART_RATE_MULTIPLIER)
        optimizer = keras.optimizers.MultiOptimizer(
            lambda weight: part_optimizer if id(weight) in part_weight_ids else body_optimizer
        )
    if any(layer.compute_dtype == "float16" for layer in flatten_layers(model)):  # small gradients would underflow
        return keras.optimizers.LossScaleOptimizer(optimizer)
    return optimizer


def _create_base_optimizer(
    base_rate: float | keras.Variable, recipe: Recipe, model: keras.Model, steps_per_epoch: int
) -> keras.Optimizer:
    """Return the recipe's SGD or Adam, with its schedule applied to `base_rate`."""
    rate: lcl_schedule.Rate = base_rate
    if recipe.schedule == "step":
        rate = schedules.ExponentialDecay(base_rate, recipe.decay_epochs * steps_per_epoch, 0.1, staircase=True)
    elif recipe.schedule == "cosine":
        step_count = recipe.epochs * steps_per_epoch
        if warmup_steps := int(recipe.warmup * step_count):
            decay_steps = step_count - warmup_steps
            rate = schedules.CosineDecay(0.0, decay_steps, warmup_target=base_rate, warmup_steps=warmup_steps)
        else:
            rate = schedules.CosineDecay(base_rate, step_count)
    rate = lcl_schedule.apply_alternation(rate, model)
    options = {"learning_rate": rate, "weight_decay": recipe.weight_decay or None}
    if recipe.optimizer == "sgd":
        return keras.optimizers.SGD(momentum=recipe.momentum, nesterov=True, **options)
    return keras.optimizers.Adam(**options)
