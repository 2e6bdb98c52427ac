"""The parts of an LCL's schedule that depend on training: the duration of its noise, and its alternating phases."""

import keras
from keras import ops
from keras.optimizers import schedules

from biozoo._util.types import Tensor
from biozoo.layers.lcl import LCL, get_pause_indicator, list_lcl_layers

type Rate = schedules.LearningRateSchedule | keras.Variable | float


def set_default_noise_steps(model: keras.Model, steps: int) -> None:
    """Set `noise_steps` to `steps`, the length of an epoch, in each LCL of `model` that has none."""
    for layer in list_lcl_layers(model):
        layer.noise_steps = layer.noise_steps or steps


def find_alternating_layer(model: keras.Model) -> LCL | None:
    """Return the first trainable LCL of `model` that has `alternate_steps`, or None."""
    return next((layer for layer in list_lcl_layers(model) if layer.alternate_steps and layer.trainable), None)


def apply_alternation(rate: Rate, model: keras.Model) -> Rate:
    """Return `rate`, multiplied by zero while an alternating LCL of `model` learns (Lehmann 2022, section 5.3.2)."""
    layer = find_alternating_layer(model)
    return rate if layer is None else _AlternatingSchedule(rate, layer)


class _AlternatingSchedule(schedules.LearningRateSchedule):
    """`rate` in the phases in which `layer` does not learn, and zero in the others."""

    def __init__(self, rate: Rate, layer: LCL) -> None:
        self.rate = rate
        self.period = layer.alternate_steps
        self.initial_step = int(ops.convert_to_numpy(layer.step))

    def __call__(self, step: Tensor) -> Tensor:
        rate = self.rate(step) if callable(self.rate) else ops.convert_to_tensor(self.rate)
        return rate * get_pause_indicator(step + self.initial_step, self.period)
