"""Orientation, spatial-frequency, size and phase tuning, measured with gratings as in single-unit recordings."""

import math
from collections.abc import Iterable
from itertools import batched, product
from typing import Any

import numpy as np
import pandas as pd

from biozoo._util.types import Shape, Tensor
from biozoo.errors import BiozooError, format_names, validate_integer, validate_number
from biozoo.probe.recording import Recorder, get_batch_size, get_preparation, load_network
from biozoo.probe.stimuli import Grating, draw_grating, draw_noise_band
from biozoo.probe.tuning_curves import TuningCurves
from biozoo.zoo.spec import ModelLike

ORIENTATIONS = np.linspace(0, 180, 16, endpoint=False)
MODULATION_PHASES = np.linspace(0, 360, 16, endpoint=False)
# The root mean square of a rectified sinusoid over these four phases does not depend on the unit's preferred phase.
QUADRATURE_PHASES = (0, 90, 180, 270)
MAX_FREQUENCY = 0.45  # cycles per pixel, just below the Nyquist frequency
FREQUENCIES_PER_OCTAVE = 3
DIAMETER_COUNT = 10
MIN_DIAMETER = 2
MIN_IMAGE_SIDE = 8
DEFAULT_IMAGE_SIDE = 64
MAX_IMAGE_SIDE = 1024
BAND_COUNT = 32
NOISE_SAMPLE_COUNT = 4
CENTRE_DEVIATION_COUNT = 3  # the diameter of the small aperture, in standard deviations of the receptive field
# A response below this fraction of the layer's largest activation is rounding error.
RESPONSE_TOLERANCE = 1e-5
MID_GREY = 127.5


def measure_tuning(model: ModelLike, layer: str, **options: Any) -> pd.DataFrame:
    """Measure how each channel of a layer responds to sinusoidal gratings.

    Args:
        model: a model in any form. It may be untrained.
        layer: the name of one of its layers, which may be inside a nested model.
        options: those of `measure_tuning_curves`.

    Returns:
        A row per `channel`, with `peak_response`, `preferred_orientation` (degrees anticlockwise; 0 is horizontal
        bars), `orientation_selectivity` (1 − circular variance), `preferred_frequency` (cycles per pixel),
        `preferred_size` (diameter in pixels), `surround_suppression` (0 to 1), `modulation_ratio` (F1/F0) and
        `cell_type` ("simple", "complex", or "unresponsive", whose statistics are NaN).

    Examples:
        >>> model = keras.Sequential([keras.Input((32, 32, 1)), GaborBank(orientations=4, name="v1")])
        >>> measure_tuning(model, "v1").preferred_orientation.round().tolist()
        [0.0, 45.0, 90.0, 135.0]
    """
    return measure_tuning_curves(model, layer, **options).summarize()


def measure_tuning_curves(
    model: ModelLike, layer: str, *, contrast: float = 1.0, image_size: int | None = None, **model_options: Any
) -> TuningCurves:
    """Record the tuning curves of the central unit of each channel of a layer.

    A response is the activation minus that to a blank grey image, rectified like a firing rate. Except in the phase
    curves, it is the root mean square over the grating's phase.

    Args:
        model: a model in any form. It may be untrained.
        layer: the name of one of its layers, which may be inside a nested model.
        contrast: the gratings' Michelson contrast, up to 1.
        image_size: the stimuli's side in pixels, for a model that takes any size. The default is 64.
        model_options: `weights`, and `pixel_range` for an external model that does not take pixels of 0 to 255.

    Returns:
        The curves, which `biozoo.plot.tuning` draws.

    Examples:
        >>> curves = measure_tuning_curves("tiny_cnn", "conv", weights="mnist")
        >>> curves.orientation.shape
        (10, 16)
    """
    validate_number("contrast", contrast, 0.001, 1)
    side = DEFAULT_IMAGE_SIDE if image_size is None else validate_integer("image_size", image_size, 1, MAX_IMAGE_SIDE)
    network, model_name = load_network(model, **model_options)
    shape = get_preparation(network, (side, side, 3)).shape
    if image_size is not None and shape[:2] != (image_size, image_size):
        raise BiozooError(f"image_size={image_size}: model {model_name!r} takes only {shape[0]}×{shape[1]} pixels")
    if min(shape[:2]) < MIN_IMAGE_SIDE:
        raise BiozooError(f"gratings need {MIN_IMAGE_SIDE} pixels per side; the input is {shape[0]}×{shape[1]}")
    units = CentralUnits(Recorder(network, [layer], select_central_units), shape, contrast)

    lowest_frequency = 1 / min(shape[:2])
    frequency_count = math.ceil(FREQUENCIES_PER_OCTAVE * math.log2(MAX_FREQUENCY / lowest_frequency)) + 1
    frequencies = np.geomspace(lowest_frequency, MAX_FREQUENCY, frequency_count)
    diameters = np.geomspace(MIN_DIAMETER, min(shape[:2]), DIAMETER_COUNT)
    # Full-field gratings alone would miss the optimum of a unit whose surround suppresses them.
    apertures = [np.inf, units.centre_diameter]
    grid = units.measure_amplitudes(ORIENTATIONS, frequencies, apertures)
    channel_count = grid.shape[-1]
    is_responsive = grid.max(axis=(0, 1, 2)) > RESPONSE_TOLERANCE * max(grid.max(), np.abs(units.baseline).max())
    optima = grid.reshape(-1, channel_count).argmax(axis=0)

    stimulus_values = {"orientation": ORIENTATIONS, "frequency": frequencies, "size": diameters}
    curves = {
        name: pd.DataFrame(np.nan, range(channel_count), values)
        for name, values in (stimulus_values | {"phase": MODULATION_PHASES}).items()
    }
    for optimum in np.unique(optima[is_responsive]):  # Channels with the same optimum share their stimuli.
        channels = np.flatnonzero(is_responsive & (optima == optimum))
        orientation_index, frequency_index, aperture_index = np.unravel_index(optimum, grid.shape[:3])
        orientation, frequency = ORIENTATIONS[orientation_index], frequencies[frequency_index]
        aperture = apertures[aperture_index]
        phase_gratings = [Grating(orientation, frequency, phase, aperture) for phase in MODULATION_PHASES]
        responses = {
            "orientation": grid[:, frequency_index, aperture_index],
            "frequency": grid[orientation_index, :, aperture_index],
            "size": units.measure_amplitudes([orientation], [frequency], diameters)[0, 0],
            "phase": units.measure_responses(phase_gratings),
        }
        for name, values in responses.items():
            curves[name].iloc[channels] = values[:, channels].T
    return TuningCurves(model_name, layer, **curves)


def select_central_units(activations: Tensor) -> Tensor:
    """Return (batch, channels): the centre of feature maps, the central patch token, or a whole vector."""
    shape = activations.shape
    if len(shape) == 3:  # A vision transformer's class tokens precede a square grid of patches.
        side = math.isqrt(shape[1])
        return activations[:, shape[1] - side**2 + side // 2 * (side + 1)]
    return activations[:, *(size // 2 for size in shape[1:-1])]


class CentralUnits:
    """Presents stimuli to the units that `recorder` selects from one layer, centred on their receptive field."""

    def __init__(self, recorder: Recorder, shape: Shape, contrast: float) -> None:
        self.recorder = recorder
        self.shape = shape
        self.contrast = contrast
        (self.baseline,) = self.record_activations([np.zeros(shape[:2], "float32")])
        (row, row_deviation), (column, column_deviation) = map(self.locate_receptive_field, (0, 1))
        self.centre = (row, column)
        self.centre_diameter = max(CENTRE_DEVIATION_COUNT * (row_deviation + column_deviation) / 2, MIN_DIAMETER)

    def record_activations(self, stimuli: Iterable[np.ndarray]) -> np.ndarray:
        """Return the activations (stimuli, channels) for stimuli (height, width) in [-1, 1]."""
        batches: list[np.ndarray] = []
        for batch in batched(stimuli, get_batch_size(self.shape)):
            pixels = MID_GREY * (1 + self.contrast * np.stack(batch))
            outputs = self.recorder.record(np.repeat(pixels[..., None], self.shape[2], axis=-1))
            if len(outputs) != 1:
                raise BiozooError(f"layer must match one layer's output, but matches {format_names(outputs)}")
            batches += outputs.values()
        activations = np.concatenate(batches)
        if not np.isfinite(activations).all():
            raise BiozooError("layer: its activations are not finite, so it has no tuning")
        return activations

    def locate_receptive_field(self, axis: int) -> tuple[float, float]:
        """Return the mean and standard deviation of the units' sensitivity over rows (`axis` 0) or columns (1).

        Strides and padding move the central unit's receptive field away from the centre of the image.
        """
        size = self.shape[:2]
        bands = np.array_split(np.arange(size[axis]), min(BAND_COUNT, size[axis]))
        stimuli = (draw_noise_band(size, axis, band, seed) for band in bands for seed in range(NOISE_SAMPLE_COUNT))
        energies = np.square(self.record_activations(stimuli) - self.baseline).reshape(len(bands), -1).sum(axis=1)
        positions, weights = np.array([band.mean() for band in bands]), energies if energies.any() else None
        mean = float(np.average(positions, weights=weights))
        return mean, math.sqrt(np.average((positions - mean) ** 2, weights=weights))

    def measure_responses(self, gratings: Iterable[Grating]) -> np.ndarray:
        """Return the rectified, baseline-subtracted responses (gratings, channels)."""
        stimuli = (draw_grating(grating, self.shape[:2], self.centre) for grating in gratings)
        return np.maximum(self.record_activations(stimuli) - self.baseline, 0)

    def measure_amplitudes(self, orientations: Any, frequencies: Any, diameters: Any) -> np.ndarray:
        """Return the root mean square response over phase, as (orientations, frequencies, diameters, channels)."""
        parameters = (orientations, frequencies, QUADRATURE_PHASES, diameters)
        responses = self.measure_responses(Grating(*values) for values in product(*parameters))
        return np.sqrt(np.mean(responses.reshape(*map(len, parameters), -1) ** 2, axis=2))
