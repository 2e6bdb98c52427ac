"""Lateral connections that predict each cell's activity from its neighbours', trained by a local rule.

Shapes: B images; C maps of H×W; k×k offsets, with k = 2·distance + 1. A kernel is (k, k, C sources, C targets).
"""

from typing import Annotated, Any, Literal

import keras
import numpy as np
from keras import ops
from pydantic import Field

from biozoo._util.schema import Fraction, Schema, translate_validation_errors
from biozoo._util.types import Tensor
from biozoo.errors import BiozooError
from biozoo.layers import noise
from biozoo.layers.divisive_norm import EPSILON
from biozoo.layers.replicas import sum_over_replicas
from biozoo.layers.spontaneous import SpontaneousActivity

Connections = Literal["learned", "shuffled", "collinear", "gradient"]

MAX_UPDATE_IMAGES = 16  # of a replica's batch. Every pixel is a sample, so more would only cost time.
MOMENTUM = 0.9
WEIGHT_DECAY = 0.1  # of the weights, for maps with a mean square of 1
HALVING_STEPS = 200  # the rate is halved by then, and falls as 1/steps, so that the kernel converges
PROPAGATION_STEPS = 2  # the first leaves a hole where the burst began, and the second fills it
GAIN_EPSILON = (
    1e-3  # of the image's root mean square. It keeps the gain smooth where a cell and its support are both zero.
)
MAX_KERNEL_SIZE = 2**26  # entries: 256 MiB


class Options(Schema):
    """The valid values of the layer's arguments."""

    distance: Annotated[int, Field(ge=2, le=16)]
    learning_rate: Fraction
    modulation: Fraction
    burst_rate: Annotated[float, Field(ge=0, le=0.5)]
    burst_strength: Annotated[float, Field(ge=0, le=100)]
    connections: Connections


@keras.saving.register_keras_serializable(package="biozoo")
class AssociationField(noise.SeededNoiseLayer):
    """Scales each response by the support from its neighbours. Takes and returns (batch, rows, columns, maps).

    A cell of activity a = |x| has the support s = max(kernel ∗ a, 0), and the gain 2s/(a + s). When `training` and
    `trainable` are both true, the delta rule moves s towards a; the network's loss does not reach the kernel. In
    training, random bursts also propagate through the kernel, as structured noise for the following layers.

    Args:
        distance: the maximum offset of a connection, in pixels. A cell has no connection from its 3×3 neighbourhood.
        learning_rate: the initial rate of the local rule. It is stable up to 1 for any input.
        modulation: the fraction of a response that the gain applies to. At 0 the layer only adds bursts.
        burst_rate, burst_strength: as in `SpontaneousActivity`. At a rate of 0 the layer only applies the gain.
        connections: `"learned"`, or a control. `"shuffled"` learns identically, but applies each cell's weights in a
            fixed random order. `"collinear"` is fixed, and assumes that the maps are a `GaborBank`'s orientations.
            `"gradient"` is trained by the optimizer.

    Examples:
        >>> AssociationField(distance=2)(keras.Input((16, 16, 8))).shape
        (None, 16, 16, 8)
    """

    def __init__(
        self,
        distance: int = 3,
        learning_rate: float = 1.0,
        modulation: float = 0.9,
        burst_rate: float = 0.001,
        burst_strength: float = 16.0,
        connections: str = "learned",
        **kwargs: Any,
    ) -> None:
        arguments = locals()
        super().__init__(**kwargs)
        with translate_validation_errors("AssociationField"):
            options = Options(**{key: arguments[key] for key in Options.model_fields})
        for key, value in options:
            setattr(self, key, value)
        self.input_spec = keras.InputSpec(ndim=4)
        self.spontaneous = SpontaneousActivity(burst_rate, burst_strength, dtype="float32", name="spontaneous")
        self.uses_local_rule = connections in ("learned", "shuffled")  # by the local rule
        self.synchronized = self.uses_local_rule  # Keras's flag for summing over replicas, which XLA cannot compile

    def build(self, input_shape: tuple) -> None:
        maps, size = input_shape[-1], 2 * self.distance + 1
        if maps is None:
            raise BiozooError(f"AssociationField: needs a fixed number of maps, got {tuple(input_shape[1:])}")
        if (size * maps) ** 2 > MAX_KERNEL_SIZE:
            raise BiozooError(f"AssociationField: its kernel would exceed {MAX_KERNEL_SIZE:,} entries: lower distance")
        initial_kernel = make_connection_mask(self.distance) * np.ones((maps, maps))
        if self.connections == "collinear":
            initial_kernel *= make_collinear_weights(self.distance, maps)
        initial_kernel /= initial_kernel.sum(axis=(0, 1, 2))
        self.kernel = self.add_weight(
            name="kernel",
            shape=initial_kernel.shape,
            initializer=lambda shape, dtype: ops.convert_to_tensor(initial_kernel, dtype),
            dtype="float32",
            trainable=self.connections == "gradient",
            autocast=False,
        )
        if self.uses_local_rule:
            self.velocity = self.add_state("velocity", np.zeros_like(initial_kernel))
            self.updates = self.add_state("updates", 0, "int")
        if self.connections == "shuffled":
            self.order = self.add_state("order", _sample_permutation(initial_kernel > 0, noise.sample_seed()), "int")
        self.spontaneous.build(input_shape)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        maps = ops.cast(inputs, "float32")
        activity, kernel = ops.abs(maps), self.get_effective_kernel()
        if training and self.trainable and self.uses_local_rule:
            self._update_kernel(ops.stop_gradient(activity[:MAX_UPDATE_IMAGES]))
        if training and self.burst_rate:
            bursts = ops.stop_gradient(propagate_bursts(self.spontaneous(activity, training=True) - activity, kernel))
            activity = ops.sqrt(ops.square(activity) + ops.square(bursts) + EPSILON)  # Energies add.
            maps = ops.where(maps < 0, -activity, activity)
        support = ops.relu(compute_lateral_input(activity, kernel))
        gain = 2 * support / (activity + support + GAIN_EPSILON * _compute_rms(activity))
        return ops.cast(maps * (1 - self.modulation + self.modulation * gain), self.compute_dtype)

    def get_effective_kernel(self) -> Tensor:
        """Return the kernel that `call` applies: masked, or permuted for the shuffled control.

        Returns:
            (k, k, C, C). Entry `[y, x, source, target]` weights the pixel at the offset (y − distance, x − distance).
        """
        if self.connections == "shuffled":
            return ops.take(ops.reshape(self.kernel, (-1,)), ops.cast(self.order, "int32"))
        return self.kernel * make_connection_mask(self.distance)

    def _update_kernel(self, activity: Tensor) -> None:
        """Take one step of the delta rule, source × (target − lateral input), identically on every replica."""
        mask, kernel = make_connection_mask(self.distance), ops.convert_to_tensor(self.kernel)
        activity = activity / _compute_rms(activity)
        change = sum_over_replicas(
            compute_coactivity(activity, activity - compute_lateral_input(activity, kernel), self.distance)
        )
        pixel_count = sum_over_replicas(ops.cast(ops.size(activity[..., 0]), "float32"))
        # The sources' summed power is at most their number, so dividing by that keeps any step stable.
        source_count = float(mask.sum() * kernel.shape[2])
        change = (change / ops.maximum(pixel_count, 1.0) - WEIGHT_DECAY * kernel) * mask / source_count
        velocity = MOMENTUM * self.velocity + change
        rate = self.learning_rate / (1 + ops.cast(self.updates, "float32") / HALVING_STEPS)
        self.kernel.assign(kernel + rate * velocity)
        self.velocity.assign(velocity)
        self.updates.assign(self.updates + 1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **{key: getattr(self, key) for key in Options.model_fields}}


def compute_lateral_input(activity: Tensor, kernel: Tensor) -> Tensor:
    """Return the weighted sum of each cell's sources, (B, H, W, C), with zero padding."""
    return ops.conv(activity, kernel, padding="same", data_format="channels_last")


def compute_coactivity(sources: Tensor, targets: Tensor, distance: int) -> Tensor:
    """Return source × target for each connection, summed over images and pixels: (k, k, C, C)."""
    # One convolution, whose channels are the images. A zero image is appended, as a replica's batch can be empty.
    sources = ops.pad(sources, [(0, 1), (distance, distance), (distance, distance), (0, 0)])
    targets = ops.pad(targets, [(0, 1), (0, 0), (0, 0), (0, 0)])
    sources, targets = ops.transpose(sources, (3, 1, 2, 0)), ops.transpose(targets, (1, 2, 0, 3))
    return ops.transpose(ops.conv(sources, targets, data_format="channels_last"), (1, 2, 0, 3))


def propagate_bursts(bursts: Tensor, kernel: Tensor) -> Tensor:
    """Propagate `bursts` (B, H, W, C) through `kernel`, and rescale each image to its original energy."""
    evoked = bursts
    for _ in range(PROPAGATION_STEPS):
        evoked = ops.relu(compute_lateral_input(evoked, kernel))
    return evoked * (_compute_rms(bursts) / _compute_rms(evoked))


def make_connection_mask(distance: int) -> np.ndarray:
    """Return (k, k, 1, 1) with 1 at connected offsets. The central 3×3 overlap the cell's own input, and are 0."""
    mask = np.ones((2 * distance + 1, 2 * distance + 1, 1, 1), "float32")
    mask[distance - 1 : distance + 2, distance - 1 : distance + 2] = 0
    return mask


def make_collinear_weights(distance: int, orientations: int) -> np.ndarray:
    """Return (k, k, C, C): Gaussians of a source's distance from the target's line, and of the angle between them."""
    rows, columns = np.mgrid[-distance : distance + 1, -distance : distance + 1][..., None, None]
    angles = np.arange(orientations) * np.pi / orientations  # anticlockwise, while rows count downwards
    across = rows * np.cos(angles) + columns * np.sin(angles)
    angle_difference = np.arcsin(np.sin(angles[:, None] - angles))
    return np.exp(-0.5 * (across / 0.7) ** 2 - 0.5 * (angle_difference / (np.pi / 8)) ** 2)


def _sample_permutation(connected: np.ndarray, seed: int) -> np.ndarray:
    """Return (k, k, C, C): for each connection, the flat index of a random one with the same target."""
    order, rng = np.arange(connected.size).reshape(connected.shape), np.random.default_rng(seed)
    sources = connected[..., 0]
    order[sources] = rng.permuted(order[sources], axis=0)
    return order


def _compute_rms(maps: Tensor) -> Tensor:
    """Return each image's root mean square, (B, 1, 1, 1)."""
    return ops.sqrt(ops.mean(ops.square(maps), axis=(1, 2, 3), keepdims=True) + EPSILON)
