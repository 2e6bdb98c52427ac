"""A front end for any trained network, which corrects noise, blur and haze."""

import json
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import keras
import numpy as np
from keras import ops

from biozoo._util.keras_internals import flatten_layers
from biozoo._util.log import logger
from biozoo._util.types import Tensor
from biozoo.errors import BiozooError, make_unknown_name_error, validate_number
from biozoo.layers.retina_circuit import MECHANISMS, Circuit
from biozoo.layers.retina_light import ONSET_LEVEL, POOL_SIZE, adapt_to_light, compute_adaptation_strength
from biozoo.layers.retina_statistics import CleanStatistics, fit_clean_statistics

CONSTANTS_FILE = resources.files("biozoo.layers") / "retina_constants.json"
STATISTICS_FILE = resources.files("biozoo.layers") / "retina_photographs.npz"
SIDES = (32, 64, 128, 224)  # the image sizes in `STATISTICS_FILE`
MIN_SIDE = SIDES[0]
MIN_CALIBRATION_IMAGES, MAX_CALIBRATION_IMAGES = 20, 256
MIN_DEVIATION_RATIO = 0.5  # to the photographs' deviations. Homogeneous images would otherwise trigger every mechanism.
DARK_QUANTILE = 0.02  # the fraction of calibration images that light adaptation may still change


@keras.saving.register_keras_serializable(package="biozoo")
class Retina(keras.layers.Layer):
    """Corrects noise, blur, haze and other degradations in each image, and optionally adapts to dim light.

    Takes and returns images (batch, height, width, 1 or 3) of 0 to 255, from 32 pixels a side. It has no trainable
    weights. It takes everyday photographs to be clean, until `calibrate` shows it other images.

    Args:
        without: the mechanisms to disable, of `MECHANISMS`.
        constants: values that replace fitted constants, by name. A saved layer stores them all.
        light_adaptation: whether dark images are brightened first. It helps in low light, but also alters clean
            images with a dark background.

    Examples:
        >>> Retina()(keras.Input((224, 224, 3))).shape
        (None, 224, 224, 3)
    """

    def __init__(
        self,
        without: Sequence[str] = (),
        constants: Mapping[str, float] | None = None,
        light_adaptation: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.without = (without,) if isinstance(without, str) else tuple(without)
        for name in self.without:
            if name not in MECHANISMS:
                raise make_unknown_name_error("mechanism", name, MECHANISMS)
        fitted = json.loads(CONSTANTS_FILE.read_text(encoding="utf-8"))
        for name, value in (constants or {}).items():
            if name not in fitted:
                raise make_unknown_name_error("constant", name, fitted)
            validate_number(name, value, -20, 20)
            fitted[name] = float(value)
        self.constants = fitted
        self.light_adaptation = light_adaptation
        self.input_spec = keras.InputSpec(ndim=4)

    def build(self, input_shape: tuple) -> None:
        _validate_shape(input_shape)
        values = _read_photograph_statistics(input_shape)._asdict()
        if self.light_adaptation:
            values["onset_level"] = np.array(ONSET_LEVEL, "float32")
        for name, value in values.items():
            initializer = keras.initializers.Constant(value)
            self.add_weight(value.shape, initializer, "float32", trainable=False, autocast=False, name=name)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        _validate_shape(input_shape)
        return input_shape

    def call(self, inputs: Tensor) -> Tensor:
        return ops.cast(self._create_circuit(inputs)[0].render_images(), self.compute_dtype)

    @property
    def needs_calibration(self) -> bool:
        """Whether the layer still has the statistics of photographs that it was built with."""
        with STATISTICS_FILE.open("rb") as file, np.load(file) as arrays:
            return not self.built or any(np.array_equal(row, self.weights[0]) for row in arrays["typical"])

    def calibrate(self, images: Any) -> "Retina":
        """Leave images like `images` unchanged from now on, and correct only those that differ from them.

        Args:
            images: at least 20 clean images (N, H, W) or (N, H, W, C) of 0 to 255, at the size that the layer will
                get. An evenly spaced sample of at most 256 is used.

        Returns:
            The layer itself. The calibration is in its weights, so it is saved and exported.

        Examples:
            >>> retina = Retina().calibrate(training_images)
        """
        images = _sample_calibration_images(images)
        _validate_shape(images.shape)
        if not self.built:
            self.build(images.shape)
        fitted = fit_clean_statistics(images)
        min_deviation = MIN_DEVIATION_RATIO * _read_photograph_statistics(images.shape).deviation
        weights = list(fitted._replace(deviation=np.maximum(fitted.deviation, min_deviation)))
        if self.light_adaptation:
            darkest_level = np.quantile(images.mean(axis=(1, 2, 3)) / 255, DARK_QUANTILE)
            weights.append(np.array(np.clip(darkest_level, 1 / 255, ONSET_LEVEL), "float32"))
        self.set_weights(weights)
        return self

    def measure_strengths(self, images: np.ndarray) -> dict[str, np.ndarray]:
        """Return how strongly light adaptation and each mechanism act on each image.

        Args:
            images: (N, H, W, 1 or 3) of 0 to 255.

        Returns:
            For `"light"` and each of `MECHANISMS`, an array (N,) from 0. Where all are 0, the image is unchanged.

        Examples:
            >>> Retina().measure_strengths(np.full((1, 64, 64, 3), 10))["light"]
            array([1.], dtype=float32)
        """
        _validate_shape(images.shape)
        if not self.built:
            self.build(images.shape)
        circuit, adaptation_strength = self._create_circuit(images)
        strengths = {"light": adaptation_strength, **circuit.drives._asdict()}
        return {name: np.asarray(strength).ravel() for name, strength in strengths.items()}

    def get_config(self) -> dict[str, Any]:
        arguments: dict[str, Any] = {"without": self.without, "constants": dict(self.constants)}
        # Without the stage the config is that of release 0.2, so the graph hashes of stored models do not change.
        return super().get_config() | arguments | ({"light_adaptation": True} if self.light_adaptation else {})

    def _create_circuit(self, images: Tensor) -> tuple[Circuit, Tensor]:
        """Return the circuit for `images` after light adaptation, and that stage's strength (batch, 1, 1, 1)."""
        pixels, weights = ops.cast(images, "float32"), list(map(ops.convert_to_tensor, self.weights))
        adaptation_strength = ops.zeros_like(pixels[:, :1, :1, :1])
        if self.light_adaptation:
            _, height, width, _ = ops.shape(pixels)
            padding = [(0, 0), (0, -height % POOL_SIZE), (0, -width % POOL_SIZE), (0, 0)]
            padded = ops.pad(ops.clip(pixels * (1 / 255), 0, 1), padding, mode="reflect")
            adaptation_strength = compute_adaptation_strength(
                ops.mean(padded, axis=(1, 2, 3), keepdims=True), weights.pop()
            )
            pixels = 255 * adapt_to_light(padded, adaptation_strength)[:, :height, :width]
        return Circuit(pixels, self.constants, CleanStatistics(*weights), self.without), adaptation_strength


def calibrate_retinas(model: keras.Model, images: Any) -> int:
    """Calibrate each `Retina` of `model` that needs it, in place.

    Args:
        model: any model. Layers that are calibrated already are left as they are.
        images: clean training images (N, H, W, C) of 0 to 255. A lazy array is read only where it is sampled.

    Returns:
        The number of layers calibrated, which is 0 with fewer than 20 images.

    Examples:
        >>> calibrate_retinas(biozoo.attach(model, "retina"), dataset.train.images)
        1
    """
    retinas = [layer for layer in flatten_layers(model) if isinstance(layer, Retina) and layer.needs_calibration]
    if retinas and len(images) < MIN_CALIBRATION_IMAGES:
        logger.warning(f"retina: not calibrated, as {len(images)} images are fewer than {MIN_CALIBRATION_IMAGES}")
        return 0
    for retina in retinas:
        retina.calibrate(images)
    return len(retinas)


def _read_photograph_statistics(shape: tuple) -> CleanStatistics:
    """Return the statistics of photographs at the size of `SIDES` nearest to `shape`, or the largest if unknown."""
    area = (shape[1] or SIDES[-1]) * (shape[2] or SIDES[-1])
    nearest = np.abs(np.log(np.square(SIDES) / area)).argmin()
    with STATISTICS_FILE.open("rb") as file, np.load(file) as arrays:
        return CleanStatistics(**{name: sizes[nearest] for name, sizes in arrays.items()})


def _sample_calibration_images(images: Any) -> np.ndarray:
    """Return an evenly spaced sample (N, H, W, C) of `images`, or raise BiozooError if they cannot calibrate."""
    if ops.is_tensor(images) or not hasattr(images, "shape"):  # A lazy array stays lazy.
        images = np.asarray(images)
    if len(images.shape) not in (3, 4):
        raise BiozooError(f"retina: calibrates on pixels of shape (N, H, W, C), not of shape {tuple(images.shape)}")
    if len(images) < MIN_CALIBRATION_IMAGES:
        raise BiozooError(
            f"retina: needs at least {MIN_CALIBRATION_IMAGES} clean images to calibrate, not {len(images)}"
        )

    sample = np.asarray(images[np.unique(np.linspace(0, len(images) - 1, MAX_CALIBRATION_IMAGES).astype(int))])
    if sample.dtype.kind not in "uif":
        raise BiozooError(f"retina: calibrates on numeric pixels, not on {sample.dtype}")
    if not (sample.min() >= 0 and 1 < sample.max() <= 255):
        raise BiozooError(f"retina: calibrates on pixels of 0 to 255, not {sample.min():g} to {sample.max():g}")
    return sample[..., None] if sample.ndim == 3 else sample


def _validate_shape(shape: tuple) -> None:
    """Raise BiozooError unless `shape` is that of grey or RGB images of at least `MIN_SIDE` pixels a side."""
    _, height, width, channels = shape
    if channels not in (1, 3):
        raise BiozooError(f"retina: takes grey or RGB images with their channels last, not {channels} channels")
    if any(side is not None and side < MIN_SIDE for side in (height, width)):
        raise BiozooError(
            f"retina: needs images of at least {MIN_SIDE} pixels a side, not {height}×{width}; see --image-size"
        )
