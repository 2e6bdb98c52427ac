"""Lehmann's laterally connected layer: its state, and the order of the steps in `hebbian`."""

from typing import Annotated, Any, Literal

import keras
import numpy as np
from keras import ops
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from biozoo._util.keras_internals import flatten_layers
from biozoo._util.schema import Fraction, Schema, translate_validation_errors
from biozoo._util.types import Tensor
from biozoo.errors import BiozooError
from biozoo.layers import hebbian, noise
from biozoo.layers.image_norm import standardize_maps
from biozoo.layers.replicas import sum_over_replicas

THESIS_EPOCH_STEPS = 5000  # steps: 50,000 images at batch 10
MOMENTUM = 0.99  # of the moving averages
MIN_OUTPUT_MEAN = 1e-12  # an output whose mean is nearer to zero is left unscaled
MAX_KERNEL_SIZE = 2**28  # entries: 1 GiB
MAX_CELLS = 4096  # of all maps together: each image weighs every pair of them


class Options(Schema):
    """The valid values of the LCL's arguments."""

    cells: PositiveInt
    distance: NonNegativeInt
    learning_rate: Fraction
    noise: NonNegativeFloat
    noise_steps: PositiveInt | None
    scaling: Literal["image", "mean"] | None
    rule: Literal["code", "text"]
    seed: Annotated[int, Field(ge=0, lt=2**31)] | None
    balance: NonNegativeFloat
    alternate_steps: PositiveInt | None


@keras.saving.register_keras_serializable(package="biozoo")
class LCL(noise.SeededNoiseLayer):
    """Mixes feature maps through lateral connections that learn by a Hebbian rule in the forward pass.

    Takes and returns (batch, height, width, maps). `kernel[y, x, p, q]`, of shape (k, k, nF, nF) with k = 2d + 1,
    leads from source cell q to target cell p. It changes only when `training` and `trainable` are both true, and
    never by a gradient.

    Args:
        cells: n, the cells of each map. They let one map take part in several patterns.
        distance: d, the maximum offset of a connection, in pixels.
        learning_rate: α, the Hebbian rate. At 0 the kernel keeps its random initial values.
        noise: η, the noise on the selection of cells in training.
        noise_steps: the noise is constant for half of these, then decays to zero. None is 5,000 steps, or one epoch
            under `biozoo.train`.
        scaling: `"image"` standardises each image; `"mean"`, the thesis's, matches the output's mean to the
            input's, and can be unstable; None leaves the output as it is.
        rule: `"code"` is what produced the thesis's results, `"text"` what it describes.
        seed: of the initial kernel and the noise.
        balance: the penalty on a source cell's score for its recent selection rate.
        alternate_steps: update for this many steps, pause for as many, and so on. `biozoo.train` then applies
            gradients only during the pauses.

    Examples:
        >>> LCL(cells=3, distance=1)(keras.Input((14, 14, 8))).shape
        (None, 14, 14, 8)
    """

    def __init__(
        self,
        cells: int = 5,
        distance: int = 0,
        learning_rate: float = 0.0012,
        noise: float = 0.05,
        noise_steps: int | None = None,
        scaling: str | None = "image",
        rule: str = "code",
        seed: int | None = None,
        balance: float = 0.0,
        alternate_steps: int | None = None,
        **kwargs: Any,
    ) -> None:
        arguments = locals()
        super().__init__(**kwargs)
        with translate_validation_errors("LCL"):
            options = Options(**{key: arguments[key] for key in Options.model_fields})
        for key, value in options:
            setattr(self, key, value)
        self.input_spec = keras.InputSpec(ndim=4)

    def build(self, input_shape: tuple) -> None:
        if None in input_shape[1:]:
            raise BiozooError(f"LCL: needs a fixed height, width and number of maps, got {tuple(input_shape[1:])}")
        size, width = 2 * self.distance + 1, self.cells * input_shape[-1]
        if width > MAX_CELLS:
            raise BiozooError(f"LCL: cells × maps is {width:,}, above the limit of {MAX_CELLS:,}: lower cells")
        self.working_values = 4 * width**2  # an image's impacts, and the copies that the selection makes
        if (size * width) ** 2 > MAX_KERNEL_SIZE:
            raise BiozooError(
                f"LCL: its kernel would exceed {MAX_KERNEL_SIZE:,} entries: lower cells, distance or maps"
            )
        seed = noise.sample_seed() if self.seed is None else self.seed
        kernel = np.random.default_rng(seed).uniform(0, 0.02, (size, size, width, width))
        self.kernel = self.add_state("kernel", kernel * hebbian.make_connection_mask(self.cells, input_shape[-1]))
        self.add_noise_state(seed)
        if self.scaling == "mean":
            self.moving_means = self.add_state("moving_means", np.zeros(2))  # of the input, and of the raw output
        if self.balance:
            self.usage = self.add_state("usage", np.full(width, 1 / self.cells))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        is_learning = bool(training) and self.trainable
        maps = ops.cast(inputs, "float32")
        row_patches = hebbian.RowPatches.from_maps(maps, self.distance)
        detached = row_patches.detach_gradient()
        selected = self._select_connections(
            detached, self._get_noise_scale() if is_learning and self.noise else None, self.step
        )
        kernel = (
            self._update_state(ops.stop_gradient(maps), detached, selected)
            if is_learning
            else ops.convert_to_tensor(self.kernel)
        )
        outputs = ops.reshape(hebbian.apply_connections(kernel, row_patches, selected), (-1, *maps.shape[1:]))
        return ops.cast(self._scale_outputs(maps, outputs, is_learning), self.compute_dtype)

    def select_connections(self, inputs: Tensor, noise: float = 0.0, draw: int = 0) -> hebbian.Connections:
        """Return the connections that steps 1 to 5 select, without changing the layer's state.

        Args:
            inputs: (batch, height, width, maps).
            noise: η, the scale of the noise on the impacts.
            draw: the step whose noise sample is used.
        """
        row_patches = hebbian.RowPatches.from_maps(ops.cast(inputs, "float32"), self.distance)
        return self._select_connections(row_patches, noise or None, draw)

    def _get_noise_scale(self) -> Tensor:
        """Return η at the current step: constant for half of `noise_steps`, then decaying linearly to zero."""
        progress = ops.cast(self.step, "float32") / (self.noise_steps or THESIS_EPOCH_STEPS)
        return self.noise * ops.clip(2 - 2 * progress, 0.0, 1.0)

    def _select_connections(
        self, row_patches: hebbian.RowPatches, noise_scale: Tensor | None, draw: Tensor
    ) -> hebbian.Connections:
        """Steps 1 to 5: select each image's connections, with noise unless `noise_scale` is None."""
        maps = self.kernel.shape[-1] // self.cells
        impacts = hebbian.normalize_impacts(
            hebbian.compute_impacts(self.kernel, row_patches, weights_by_source=self.rule == "text")
        )
        if noise_scale is not None:
            impacts = self._add_noise(impacts, noise_scale, draw)
        penalty = self.balance * maps * self.usage if self.balance else 0.0  # a score sums over F targets
        return hebbian.select_connections(impacts * hebbian.make_connection_mask(self.cells, maps), self.cells, penalty)

    def _add_noise(self, impacts: Tensor, noise_scale: Tensor, draw: Tensor) -> Tensor:
        """Step 3: add noise to `impacts`. Its (nF)² samples per image are costly, so none is drawn at a scale of 0."""
        sample = noise.sample_uniform if self.rule == "text" else noise.sample_normal
        shape, key = (ops.shape(impacts)[0], *impacts.shape[1:]), noise.derive_key(self.noise_seed, draw)
        return ops.cond(
            ops.greater(noise_scale, 0), lambda: impacts + noise_scale * sample(shape, key), lambda: impacts
        )

    def _update_state(self, maps: Tensor, row_patches: hebbian.RowPatches, selected: hebbian.Connections) -> Tensor:
        """Step 6: update the kernel, usage and step, identically on every replica. Return the new kernel."""
        kernel = ops.convert_to_tensor(self.kernel)
        if self.learning_rate:
            pixels, offsets = maps.shape[1] * maps.shape[2], (2 * self.distance + 1) ** 2
            gain = 1 / pixels if self.rule == "text" else offsets / pixels**2
            rate = self.learning_rate * (1 - get_pause_indicator(self.step, self.alternate_steps))
            kernel = hebbian.update_kernel(kernel, maps, row_patches, selected, rate, gain)
            self.kernel.assign(kernel)
        if self.balance:
            selection_counts = sum_over_replicas(
                ops.sum(ops.one_hot(selected.sources, self.cells, axis=1, dtype="float32"), axis=0)
            )
            selection_rates = ops.reshape(selection_counts / ops.maximum(ops.sum(selection_counts, axis=0), 1.0), (-1,))
            self.usage.assign(MOMENTUM * self.usage + (1 - MOMENTUM) * selection_rates)
        self.step.assign(self.step + 1)
        return kernel

    def _scale_outputs(self, maps: Tensor, outputs: Tensor, is_learning: bool) -> Tensor:
        """Step 8: scale `outputs` as `scaling` says. The `"mean"` mode updates its moving averages in training."""
        if self.scaling != "mean":
            return standardize_maps(outputs) if self.scaling else outputs
        means = ops.convert_to_tensor(self.moving_means)
        if is_learning:
            count = ops.cast(ops.size(maps), "float32")
            totals = sum_over_replicas(ops.stack([ops.sum(maps), ops.sum(outputs), count]))
            means = totals[:2] / ops.maximum(totals[2], 1.0)
            self.moving_means.assign(MOMENTUM * self.moving_means + (1 - MOMENTUM) * ops.stop_gradient(means))
        means = ops.where(ops.abs(means[1]) > MIN_OUTPUT_MEAN, means, 1.0)
        return outputs * (means[0] / means[1])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **{key: getattr(self, key) for key in Options.model_fields}}


def get_pause_indicator(step: Tensor, alternate_steps: int | None) -> Tensor:
    """Return 1.0 if an LCL with `alternate_steps` pauses its Hebbian updates at `step`, else 0.0."""
    return 0.0 if alternate_steps is None else ops.cast(step // alternate_steps % 2, "float32")


def list_lcl_layers(model: keras.Model) -> list[LCL]:
    """Return the LCLs of `model`, including those of nested models."""
    return [layer for layer in flatten_layers(model) if isinstance(layer, LCL)]
