"""The retina's second stage: eight mechanisms that correct noise, blur and haze. docs/retina.md describes them.

Each mechanism has a drive: 0 while the image's statistics are in the range of clean images, and towards 1 as they
leave it in the direction that the mechanism corrects. A constant may be a number or (batch, 1, 1, 1).
"""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from biozoo._util.types import Tensor
from biozoo.layers import retina_filters as filters
from biozoo.layers.retina_filters import (
    CHANNELS,
    COLOUR,
    ENERGY_EPSILON,
    LEVEL_EPSILON,
    LUMINANCE,
    compute_global_pool,
)
from biozoo.layers.retina_statistics import CleanStatistics, ImageStatistics, OpponentPlanes, measure_statistics

Constants = Mapping[str, Any]

MAX_Z_SCORE = 8  # the limit to which z-scores are clipped
MAX_SUPPORT_Z_SCORE = 1.5  # the limit for statistics that only support a mechanism
MAX_LOG_GAIN = 2.5  # of a band
DRIVE_THRESHOLD = 0.1  # of a drive. Below it a mechanism is off, so most clean images pass exactly as they are.


class Drives(NamedTuple):
    """The activation of each mechanism, (batch, 1, 1, 1)."""

    contrast: Tensor  # even the strongest edges are faint
    veil: Tensor  # nothing is black
    noise: Tensor  # fine energy is everywhere, and has no orientation
    specks: Tensor  # that noise has outliers
    blur: Tensor  # fine energy is missing
    jitter: Tensor  # what is left of it does not follow the edges
    grid: Tensor  # it follows rows and columns. This drive is not clipped at 1.
    streaks: Tensor  # it is strong, and has one orientation throughout


MECHANISMS = Drives._fields


class Circuit:
    """The computation for one batch.

    Args:
        pixels: float32 (batch, rows, columns, 1 or 3) of 0 to 255.
        constants: the fitted constants by name.
        expected: the statistics of clean images.
        without: the names of disabled mechanisms.
    """

    def __init__(
        self, pixels: Tensor, constants: Constants, expected: CleanStatistics, without: Collection[str] = ()
    ) -> None:
        self.opponent = OpponentPlanes(pixels)
        self.constants, self.expected, self.without = constants, expected, without
        self.scene = measure_statistics(self.opponent)
        self.typical = ImageStatistics(*ops.unstack(expected.typical))

        z = self._compute_z_scores(self.scene)
        capped = ImageStatistics(*(ops.minimum(each, MAX_SUPPORT_Z_SCORE) for each in z))
        faint = self._compute_drive("contrast", contrast=z.contrast, slope=ops.minimum(z.slope, 0))
        veil = self._compute_drive("veil", black=z.black, floor=capped.floor) * (1 - faint)
        self.haze, self.log_gain = self._estimate_haze_and_gain(faint, veil)
        # The later mechanisms judge the image as it is after the gain.
        gained = {name: getattr(self.scene, name) + 2 * self.log_gain for name in ("detail", "floor")}
        after = self._compute_z_scores(self.scene._replace(**gained))
        noise = self._compute_drive(
            "noise", sparseness=z.sparseness, coherence=z.coherence, floor=after.floor, slope=z.slope
        )
        blur = self._compute_drive("blur", sharpness=z.sharpness, slope=z.slope, kurtosis=z.kurtosis)
        self.drives = Drives(
            contrast=faint,
            veil=veil,
            noise=noise,
            specks=noise * self._compute_drive("specks", kurtosis=z.kurtosis),
            blur=blur,
            jitter=blur * self._compute_drive("jitter", coherence=z.coherence, detail=after.detail),
            grid=self._compute_drive("grid", ops.softplus, cardinal=z.cardinal),
            streaks=self._compute_drive(
                "streaks", anisotropy=z.anisotropy, detail=capped.detail, black=z.black, contrast=capped.contrast
            ),
        )
        self.blur_strength = blur * ops.exp(
            constants["blur.strength"] + constants["blur.strength_by_detail"] * after.detail / MAX_Z_SCORE
        )

    def render_images(self) -> Tensor:
        """Return the corrected images, in the input's shape and range."""
        luminance, light = self._adapt_to_light()
        luminance, colour_changes = self._filter_bands(self._apply_morphological_filter(luminance))
        return self.opponent.to_pixels(luminance, self._compute_colours(colour_changes, light))

    def _compute_z_scores(self, scene: ImageStatistics) -> ImageStatistics:
        """Return each statistic as a clipped z-score under the clean distribution."""
        z = (ops.concatenate(list(scene), axis=-1) - self.expected.typical) / self.expected.deviation
        return ImageStatistics(*ops.split(ops.clip(z, -MAX_Z_SCORE, MAX_Z_SCORE), len(scene), axis=-1))

    def _compute_drive(self, name: str, curve: Any = ops.sigmoid, **z_scores: Tensor) -> Tensor:
        """Return the drive of the mechanism `name`: `curve` of a fitted linear function of `z_scores`, thresholded."""
        total = self.constants[f"{name}.drive"] + sum(
            self.constants[f"{name}.drive_by_{statistic}"] * z for statistic, z in z_scores.items()
        )
        return ops.relu(curve(total) - DRIVE_THRESHOLD) * ((name not in self.without) / (1 - DRIVE_THRESHOLD))

    def _compute_haze_drive(self, faint: Tensor) -> Tensor:
        """Return `faint`, scaled by the evidence of uneven haze: edges that are weak for the image's deviation."""
        excess = self.scene.spread - self.typical.spread - self.scene.contrast + self.typical.contrast
        return faint * self._compute_drive("haze", excess=excess)

    def _estimate_haze_and_gain(self, faint: Tensor, veil: Tensor) -> tuple[Tensor, Tensor]:
        """Return the coarse map of light to subtract, and the log gain of the remainder."""
        constants, coarse = self.constants, self.opponent.coarse
        haze = constants["haze.darkest"] * filters.apply_gaussian_filter(
            filters.apply_minimum_filter(self.opponent.dark_channel, 5), 2
        )
        haze += constants["haze.mean"] * filters.apply_gaussian_filter(coarse, 5)
        haze = self._compute_haze_drive(faint) * (haze - compute_global_pool(haze))
        flat = self.typical.spread - filters.compute_log_deviation(coarse - haze)
        weak = self.typical.contrast - self.scene.contrast
        gain = constants["contrast.gain_by_spread"] * flat + constants["contrast.gain_by_contrast"] * weak
        return haze, faint * gain + veil * constants["veil.gain_by_spread"] * ops.relu(flat)

    def _adapt_to_light(self) -> tuple[Tensor, Tensor]:
        """Return the luminance after gain control of its mean and contrast, and its new mean."""
        constants, drive, gain = self.constants, self.drives, ops.exp(self.log_gain)
        light = self.scene.light + drive.contrast * constants["contrast.light"] * (
            self.typical.light - self.scene.light
        )
        luminance = self.opponent.luminance * gain + filters.upsample_plane(
            light - (self.haze + self.scene.light) * gain
        )
        curve = drive.veil * constants["veil.curve"]
        return luminance * (luminance * curve + (1 - curve)), light

    def _apply_morphological_filter(self, plane: Tensor) -> Tensor:
        """Apply separate gains to small bright and dark structures, a median filter, and edge sharpening."""
        constants, drive = self.constants, self.drives
        low, high = filters.apply_minimum_filter(plane, 3), filters.apply_maximum_filter(plane, 3)
        wide_low, wide_high = filters.apply_minimum_filter(low, 5), filters.apply_maximum_filter(high, 5)
        without_on = filters.apply_maximum_filter(low, 3)
        without_wide_on, without_off = filters.apply_maximum_filter(wide_low, 7), filters.apply_minimum_filter(high, 3)
        on, off = (
            drive.veil * constants["veil.on"] + drive.jitter * constants["jitter.on"],
            drive.streaks * constants["streaks.off"],
        )
        wide_on, specks = drive.streaks * constants["streaks.wide_on"], drive.specks * constants["specks.median"]

        # Lateral inhibition steepens an edge: each side is drawn towards its own extreme.
        above, below = plane - wide_low, wide_high - plane
        steeper = above * below * (above - below) / (ops.square(above + below) + 100 * ENERGY_EPSILON)

        # The median of a pixel and its four neighbours.
        up, down, left, right = filters.get_neighbours(plane)
        one = ops.minimum(ops.maximum(up, down), ops.maximum(left, right))
        other = ops.maximum(ops.minimum(up, down), ops.minimum(left, right))
        median = ops.minimum(ops.maximum(plane, ops.minimum(one, other)), ops.maximum(one, other))
        return (
            (1 + on + off - specks) * plane
            + (wide_on - on) * without_on
            - wide_on * without_wide_on
            - off * without_off
            + specks * median
            + drive.blur * constants["blur.edges"] * steeper
        )

    def _filter_bands(self, luminance: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Apply a gain to each Fourier band. Return the new luminance, and the change to each coarse colour."""
        constants, drive = self.constants, self.drives
        colours = [plane * ops.exp(self.log_gain) for plane in self.opponent.coarse_colours]
        responses = [LUMINANCE.compute_responses(luminance), *map(COLOUR.compute_responses, colours)]
        energies = [filters.compute_energy(each) for each in responses]
        levels = ops.log(filters.compute_channel_energy(energies[0]))
        level = compute_global_pool(levels)
        sharpening = self._compute_sharpening(level - self.expected.spectrum)
        signal, *colour_signals = self._compute_wiener_gains(energies, levels - level, level, sharpening)

        log_gain = (
            sharpening
            + self._compute_suppression(level - self.expected.spectrum)
            + self._compute_local_gains(levels, level)
        )
        gain = signal * ops.matmul(ops.exp(ops.minimum(log_gain, 2 * MAX_LOG_GAIN)), CHANNELS.spread)
        colour_gain = ops.exp(drive.blur * constants["blur.colour"])
        changes = map(COLOUR.render_plane, responses[1:], [share * colour_gain - 1 for share in colour_signals])
        return luminance + LUMINANCE.render_plane(responses[0], gain - 1), list(changes)

    def _compute_colours(self, changes: list[Tensor], light: Tensor) -> list[Tensor]:
        """Return the two colour planes after the gain, with the coarse `changes` added."""
        constants, drive, gain = self.constants, self.drives, ops.exp(self.log_gain)
        # The mean colour keeps its ratio to the light, unless haze has diluted it.
        cast_gain = (
            (light + LEVEL_EPSILON)
            / (self.scene.light + LEVEL_EPSILON)
            * ops.exp(self.log_gain * self._compute_haze_drive(drive.contrast))
        )
        saturation = ops.exp(drive.veil * constants["veil.colour"] + drive.streaks * constants["streaks.colour"])
        colours = []
        for fine, coarse, change in zip(self.opponent.colours, self.opponent.coarse_colours, changes, strict=True):
            # In noise, colour that is finer than its filter bank is discarded.
            pooled = change + coarse * (gain * drive.noise) + compute_global_pool(coarse) * (cast_gain - gain)
            colours.append(fine * (gain * (1 - drive.noise) * saturation) + filters.upsample_plane(pooled * saturation))
        return colours

    def _expand_octave_constants(self, name: str, octaves: Collection[int]) -> Tensor:
        """Return a value per channel: the constant `NAME_OCTAVE` for the given `octaves`, and otherwise 0."""
        return sum(self.constants[f"{name}_{octave}"] * CHANNELS.octave[octave] for octave in octaves)

    def _compute_sharpening(self, excess: Tensor) -> Tensor:
        """Return a log gain per channel that raises those with less energy than in clean images."""
        constants, selectivity = self.constants, CHANNELS.subtract_octave_means(excess)
        deficit = ops.clip(ops.matmul(excess, CHANNELS.by_octave[:, :1]) - (excess - selectivity), 0, 3)
        gain = self._expand_octave_constants("blur.gain", range(4)) + deficit * self._expand_octave_constants(
            "blur.gain_by_lack", (1, 2)
        )
        gain += constants["blur.weak_orientations"] * ops.relu(-selectivity) + constants[
            "blur.strong_orientations"
        ] * ops.relu(selectivity)
        return ops.minimum(
            self.blur_strength * gain + self.drives.contrast * constants["contrast.detail"], MAX_LOG_GAIN
        )

    def _compute_suppression(self, excess: Tensor) -> Tensor:
        """Return a log gain per channel that lowers those with excess energy throughout the image."""
        constants, drive = self.constants, self.drives
        strong = drive.streaks * constants["streaks.strong_orientations"]
        fine = drive.grid * self._expand_octave_constants(
            "grid.gain", (2, 3)
        ) + drive.jitter * self._expand_octave_constants("jitter.gain", (2, 3))
        return strong * ops.relu(CHANNELS.subtract_octave_means(excess)) + fine

    def _compute_local_gains(self, levels: Tensor, level: Tensor) -> Tensor:
        """Return log gains per window, from its own orientation energies and those of its neighbourhood."""
        constants, drive = self.constants, self.drives
        competition = (drive.blur + drive.jitter + drive.streaks) * constants["local.competition"] * levels
        adaptation = drive.blur * constants["local.adaptation"] * filters.apply_gaussian_filter(levels - level, 3)
        return CHANNELS.subtract_octave_means(competition + adaptation)

    def _estimate_noise(self, level: Tensor) -> Tensor:
        """Return the estimated noise energy in each channel."""
        constants, drive = self.constants, self.drives
        # The coarse channels hold mostly scene even in their low-energy windows, so the fine ones set them a limit.
        limit = ops.matmul(level, CHANNELS.by_octave[:, 2:3]) + constants["noise.limit"]
        measured = ops.exp(self._expand_octave_constants("noise.level", range(4))) / (ops.exp(-level) + ops.exp(-limit))
        clutter = drive.jitter * ops.exp(constants["jitter.noise"]) + drive.veil * ops.exp(constants["veil.noise"])
        rounding = ops.exp(constants["local.rounding"] + 2 * self.log_gain) * (drive.contrast + drive.blur)
        return drive.noise * measured + clutter * ops.exp(level) + rounding

    def _compute_wiener_gains(
        self, energies: list[Tensor], local: Tensor, level: Tensor, sharpening: Tensor
    ) -> list[Tensor]:
        """Return the Wiener gain of each band and window, averaged over the posterior of the clean textures."""
        constants, drive = self.constants, self.drives
        noises = [ops.matmul(self._estimate_noise(level), CHANNELS.spread)]
        for colour in energies[1:]:
            noise_level = compute_global_pool(ops.log(colour + ENERGY_EPSILON))
            flatter = (noise_level + ops.mean(noise_level, -1, keepdims=True)) / 2
            noises.append(drive.noise * ops.exp(flatter + constants["noise.colour_level"]))
        blurred = [ops.exp(-2 * ops.matmul(sharpening, CHANNELS.spread)), *map(ops.ones_like, noises[1:])]
        scene = self.expected.textures * ops.concatenate(blurred, -1)[:, 0]
        total = scene + ops.concatenate(noises, -1)[:, 0]

        # Noise varies with the light, and the finest octave shows by how much.
        scale = ops.exp(drive.noise * constants["noise.local"] * ops.matmul(local, CHANNELS.by_octave[:, 3:]))
        _, rows, columns, _ = ops.shape(local)
        windows = ops.reshape(ops.concatenate(energies, -1), (-1, rows * columns, total.shape[-1]))
        misfit = ops.matmul(windows, ops.swapaxes(1 / total, 1, 2)) * ops.reshape(scale, (-1, rows * columns, 1))
        posteriors = ops.softmax((self.expected.log_shares - ops.sum(ops.log(total), -1))[:, None] - misfit)
        wiener_gains = ops.split(scene / total, np.cumsum([each.shape[-1] for each in energies[:-1]]).tolist(), axis=-1)
        return [ops.reshape(ops.matmul(posteriors, each), (-1, rows, columns, each.shape[-1])) for each in wiener_gains]
