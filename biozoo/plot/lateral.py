"""An LCL's learned kernel, and statistics of the connections that it selects."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from biozoo import data as datasets
from biozoo.errors import BiozooError, make_unknown_name_error
from biozoo.plot import style

if TYPE_CHECKING:
    import keras

    from biozoo.layers import LCL
    from biozoo.zoo.spec import ModelLike

NOISE_LEVELS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
MAX_IMAGES = 200
_MAX_BATCH_VALUES = 2**24  # in a batch's connection impacts, or in one layer's feature maps
_FEATURE_EXPANSION = 32  # the typical size of a layer's feature maps, relative to the image
_MAX_BATCH_COUNT = 8  # bounds the time that a large network takes


def lcl(model: "ModelLike", data: Any = None, layer: str | None = None, **options: Any) -> Figure:
    """Draw an LCL's kernel and, on test images, its active connections, cell usage and sensitivity to noise.

    The last panel follows Figure B.6 of Lehmann (2022).

    Args:
        model: a model in any form that contains an LCL. It may be untrained.
        data: any form of data. The default is a run's own data, and otherwise the bundled digits.
        layer: the LCL's name. The default is the first one.
        options: `weights`, `pixel_range`, and the source options of `biozoo.data.load`, such as `group`.

    Returns:
        A figure with four panels.

    Examples:
        >>> lcl("tiny_lateral_net_v2", weights="mnist").savefig("lcl.png")
    """
    from biozoo.probe.recording import load_network

    source_options = datasets.SourceOptions.pop_from(options)
    network, name = load_network(model, include_top=False, **options)
    lateral = _find_lcl(network, layer)
    kernel = lateral.kernel.numpy().mean(axis=(0, 1))
    images = _sample_test_images(network, data, source_options)
    batch_size = max(1, _MAX_BATCH_VALUES // max(kernel.size, _FEATURE_EXPANSION * images[0].size))
    images = images[style.sample_indices(len(images), _MAX_BATCH_COUNT * batch_size)]
    noise_levels = sorted({*NOISE_LEVELS, lateral.noise} - {0})
    batches = _record_connections(network, lateral, images, noise_levels, batch_size)
    indices, is_active = (np.concatenate(parts, axis=1) for parts in zip(*batches, strict=True))
    width = len(kernel)
    sources = indices[:, :, 0] % width  # (1 + noise levels, images, F): the selected source cell of each feature map

    title = f"{style.format_name(name)}: {style.format_name(lateral.name)} on {len(images)} test images"
    figure, panels = style.create_panels(4, 2, (9.5, 7.4), title)
    title = "Kernel, mean over its offsets" if lateral.distance else "Kernel"
    _draw_connections(panels[0], kernel, lateral.cells, title, is_fraction=False)
    fractions = np.bincount(indices[0].ravel(), is_active[0].ravel(), width**2).reshape(width, width) / len(images)
    _draw_connections(panels[1], fractions, lateral.cells, "Active connections: fraction of images", is_fraction=True)
    usage = np.bincount(sources[0].ravel(), minlength=width).reshape(lateral.cells, -1) / len(images)
    _draw_heat_map(panels[2], usage, is_fraction=True, aspect="auto")
    title = f"Cell usage: {np.count_nonzero(usage)} of {width} are ever selected"
    style.set_labels(panels[2], title, "feature map", "source cell")
    is_changed = {"connections": indices[1:] != indices[0], "source cells": sources[1:] != sources[0]}
    _draw_noise_sensitivity(panels[3], noise_levels, is_changed, lateral.noise)
    return figure


def _find_lcl(network: "keras.Model", name: str | None) -> "LCL":
    """Return the LCL called `name`, or the first one."""
    from biozoo.layers.lcl import list_lcl_layers

    layers = {layer.name: layer for layer in list_lcl_layers(network)}
    if not layers:
        raise BiozooError(f"{network.name}: has no LCL; tiny_lateral_net_v2 is among the models that do")
    if name is not None and name not in layers:
        raise make_unknown_name_error("LCL", name, layers)
    return layers[name or next(iter(layers))]


def _sample_test_images(network: "keras.Model", data: Any, source_options: datasets.SourceOptions) -> np.ndarray:
    """Return at most `MAX_IMAGES` evenly spaced test images of `data`, prepared for `network`."""
    from biozoo.zoo.metadata import get_metadata
    from biozoo.zoo.model_signature import get_image_options

    provenance = get_metadata(network).provenance
    if data is None:
        if provenance.data_path is None and provenance.last_dataset not in (None, "digits"):
            raise BiozooError(f"{network.name}: does not record the path of its data; pass data (--data)")
        data = provenance.data_path or "digits"
        source_options = datasets.SourceOptions.from_record(provenance.data_options).override(source_options)
    images = datasets.load_test(data, source_options=source_options, **get_image_options(network)).test.images
    return np.concatenate([images[index : index + 1] for index in style.sample_indices(len(images), MAX_IMAGES)])


def _record_connections(
    network: "keras.Model", layer: "LCL", images: np.ndarray, noise_levels: list[float], batch_size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, per batch, the flat kernel indices of the selected connections and whether each is active.

    Both are (1 + noise levels, batch, F target, F source). The first entry is without noise.
    """
    from biozoo.models import hooks
    from biozoo.zoo.model_signature import cast_input

    for start in range(0, len(images), batch_size):
        inputs = hooks.record_calls(network, [layer], cast_input(network, images[start : start + batch_size]))[0].inputs
        selections = [layer.select_connections(inputs, level, draw=start) for level in (0.0, *noise_levels)]
        indices = np.stack([selection.get_flat_indices(layer.cells) for selection in selections])
        yield indices, np.stack([selection.active for selection in selections])


def _draw_heat_map(axes: Axes, values: np.ndarray, *, is_fraction: bool, aspect: Any = "equal") -> None:
    """Draw a matrix with a colour bar, which runs from 0 to 100% if `is_fraction`."""
    image = axes.imshow(values, "Blues", vmin=0, vmax=1 if is_fraction else None, aspect=aspect, origin="upper")
    style.add_colour_bar(axes, image, shrink=0.8, format=PercentFormatter(1) if is_fraction else None)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1))


def _draw_connections(axes: Axes, values: np.ndarray, cell_count: int, title: str, *, is_fraction: bool) -> None:
    """Draw `values` (nF, nF) as a heat map, with grid lines around the F×F block of each pair of cells."""
    _draw_heat_map(axes, values, is_fraction=is_fraction)
    map_count = len(values) // cell_count
    for edge in map_count * np.arange(1, cell_count) - 0.5:
        axes.axhline(edge, color=style.SECONDARY_TEXT_COLOUR, lw=0.4)
        axes.axvline(edge, color=style.SECONDARY_TEXT_COLOUR, lw=0.4)
    labelled_cells = style.sample_indices(cell_count, 16)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(map_count * (labelled_cells + 0.5) - 0.5, map(str, labelled_cells))
    style.set_labels(axes, title, f"source cell, with its {map_count} feature maps", "target cell")


def _draw_noise_sensitivity(
    axes: Axes, noise_levels: list[float], is_changed: dict[str, np.ndarray], layer_noise: float
) -> None:
    """Draw the mean of each array in `is_changed` by noise level, and mark the layer's own level."""
    for index, (name, flags) in enumerate(is_changed.items(), start=1):
        fractions = flags.reshape(len(noise_levels), -1).mean(axis=1)
        axes.plot(noise_levels, fractions, "o-", color=style.get_colour(index), ms=4, label=name, clip_on=False)
    if layer_noise:
        axes.axvline(layer_noise, color=style.SECONDARY_TEXT_COLOUR, lw=0.8, ls=":", label="this layer's η")
    axes.set(xscale="log", ylim=(0, 1))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y", color=style.GRID_COLOUR)
    axes.legend(fontsize=9, edgecolor="white", framealpha=1)
    style.set_labels(axes, "Selections changed by noise", "noise η")
