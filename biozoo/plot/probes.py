"""Figures of the results of `biozoo.probe`."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, MultipleLocator, NullLocator

from biozoo.errors import BiozooError
from biozoo.plot import style

if TYPE_CHECKING:
    from biozoo.probe import ShapeBias, TuningCurves

MAX_EXAMPLE_CHANNELS = 6
BIN_COUNT = 12


def tuning(curves: "TuningCurves") -> Figure:
    """Draw the tuning curves of a few channels, and below them the distribution of each statistic over all channels.

    Args:
        curves: the result of `biozoo.probe.measure_tuning_curves`.

    Returns:
        A figure with a column each for orientation, spatial frequency, size and phase.

    Examples:
        >>> tuning(biozoo.probe.measure_tuning_curves("tiny_cnn", "conv", weights="mnist")).savefig("tuning.png")
    """
    if not hasattr(curves, "summarize"):
        raise BiozooError(f"curves must be the result of measure_tuning_curves; received a {type(curves).__name__}")
    table = curves.summarize().query("cell_type != 'unresponsive'")
    if table.empty:
        raise BiozooError(f"no channel of layer {curves.layer_name!r} responds to gratings, so there are no curves")
    title = f"{style.format_name(curves.model_name)}: {style.format_name(curves.layer_name)}"
    title += f", {len(table)} of {len(curves.phase)} channels respond"
    figure, panels = style.create_panels(8, 4, (11.5, 5.4), title)

    examples = table.channel.iloc[style.sample_indices(len(table), MAX_EXAMPLE_CHANNELS)]
    curve_panels = [
        (curves.orientation, "Orientation", "degrees from horizontal"),
        (curves.frequency, "Spatial frequency", "cycles per pixel"),
        (curves.size, "Size", "diameter in pixels"),
        (curves.phase, "Phase", "degrees"),
    ]
    for axes, (responses, name, unit) in zip(panels, curve_panels, strict=False):
        _draw_normalized_curves(axes, responses.loc[examples])
        style.set_labels(axes, name, unit, "response / peak" if axes is panels[0] else "")
    style.add_legend(
        figure, {f"channel {channel}": line for channel, line in zip(examples, panels[0].lines, strict=True)}
    )

    frequency_edges = np.geomspace(curves.frequency.columns[0], curves.frequency.columns[-1], BIN_COUNT + 1)
    half_bin = 90 / BIN_COUNT  # Bins are centred on the cardinal orientations, so 179° counts with 0°.
    orientations = (table.preferred_orientation + half_bin) % 180 - half_bin
    simple_count = (table.cell_type == "simple").sum()
    histograms = [
        (orientations, np.linspace(0, 180, BIN_COUNT + 1) - half_bin, "Preferred orientation", "degrees"),
        (table.preferred_frequency, frequency_edges, "Preferred frequency", "cycles per pixel"),
        (table.surround_suppression, np.linspace(0, 1, BIN_COUNT + 1), "Surround suppression", "index"),
        (
            table.modulation_ratio,
            np.linspace(0, 2, BIN_COUNT + 1),
            f"{len(table) - simple_count} complex, {simple_count} simple",
            "modulation ratio F1/F0",
        ),
    ]
    for axes, (values, edges, name, unit) in zip(panels[4:], histograms, strict=True):
        axes.hist(values.dropna().clip(edges[0], edges[-1]), list(edges), color=style.get_colour(0), edgecolor="white")
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        style.set_labels(axes, name, unit, "channels" if axes is panels[4] else "")
    panels[7].axvline(1, color=style.SECONDARY_TEXT_COLOUR, lw=0.8, ls=":")

    for axes, step in ((panels[0], 45), (panels[3], 90), (panels[4], 45)):
        axes.xaxis.set_major_locator(MultipleLocator(step))
    for axes in (panels[1], panels[2], panels[5]):
        _set_logarithmic_x_axis(axes)
    return figure


def shape_bias(bias: "ShapeBias") -> Figure:
    """Draw the shape bias for each shape class, over the overall value and its 95% confidence interval.

    Args:
        bias: the result of `biozoo.probe.measure_shape_bias`.

    Returns:
        A figure with a row per class, labelled with its number of shape and texture decisions.

    Examples:
        >>> shape_bias(biozoo.probe.measure_shape_bias("photo_small", "cue-conflict/")).savefig("bias.png")
    """
    if not hasattr(bias, "decisions"):
        raise BiozooError(f"bias must be the result of measure_shape_bias; received a {type(bias).__name__}")
    counted = bias.decisions.query("decision == shape or decision == texture")
    by_class = (counted["decision"] == counted["shape"]).groupby(counted["shape"]).agg(["mean", "size"])
    by_class = by_class.sort_values("mean")
    figure, (axes,) = style.create_panels(1, 1, (7, 1.2 + 0.22 * len(by_class)))
    axes.axvspan(bias.low, bias.high, color=style.get_colour(1), alpha=0.15, lw=0)
    axes.axvline(bias.value, color=style.get_colour(1))
    axes.plot(by_class["mean"], range(len(by_class)), "o", color=style.get_colour(0), clip_on=False)
    axes.set_xlim(0, 1)
    axes.grid(axis="y", color=style.GRID_COLOUR)
    style.set_name_ticks(axes.yaxis, [f"{name} ({count})" for name, count in by_class["size"].items()])
    title = f"{style.format_name(bias.model_name)}: shape bias {bias.value:.2f} ({bias.low:.2f} to {bias.high:.2f})"
    style.set_labels(axes, title, "0 follows the texture, 1 follows the shape", "shape (decisions)")
    return figure


def _draw_normalized_curves(axes: Axes, responses: pd.DataFrame) -> None:
    """Draw each row of `responses`, divided by its maximum, against the column labels."""
    normalized = responses.div(responses.max(axis=1), axis=0)
    for index, (_, curve) in enumerate(normalized.iterrows(), start=1):
        axes.plot(curve.index, curve, ".-", color=style.get_colour(index), lw=1.1, ms=3.5)
    axes.set_ylim(-0.03, 1.05)


def _set_logarithmic_x_axis(axes: Axes) -> None:
    """Make the x axis logarithmic, with plain decimal labels at 1, 2 and 5 times each power of ten."""
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter("{x:g}")
