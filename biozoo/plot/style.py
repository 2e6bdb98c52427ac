"""The style that all figures share. It is set per figure, because matplotlib's rcParams belong to the user."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from biozoo.plot.fonts import escape_missing_glyphs, get_text_options

TEXT_COLOUR = "#1d2430"
SECONDARY_TEXT_COLOUR = "#5b6676"
GRID_COLOUR = "#dfe3e9"
# A grey for the baseline, Okabe and Ito's colour-blind-safe palette, then three colours of Paul Tol's.
_PALETTE = (
    "#4d5868",
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#882255",
    "#999933",
    "#332288",
)
MAX_NAME_LENGTH = 32


def get_colour(index: int) -> str:
    """Return the palette's colour for the series at `index`. Index 0, the baseline's, is grey."""
    return _PALETTE[index % len(_PALETTE)]


def get_title_options(title: str, font_size: float) -> dict[str, Any]:
    """Return the matplotlib text properties of a `title` that may contain the user's names."""
    return {"color": TEXT_COLOUR, "fontsize": font_size, "fontweight": "bold", **get_text_options(title)}


def create_panels(count: int, columns: int, size: tuple[float, float], title: str = "") -> tuple[Figure, list[Axes]]:
    """Create a figure of `size` inches with `count` axes in rows of `columns`, and return it and the axes."""
    figure = Figure(size, layout="constrained", facecolor="white")
    if title:
        figure.suptitle(escape_missing_glyphs(title), **get_title_options(title, 12))
    grid = figure.add_gridspec(-(-count // columns), columns, hspace=0.06, wspace=0.04)
    for index in range(count):
        axes = figure.add_subplot(grid[index])
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[:].set_color(GRID_COLOUR)
        axes.tick_params(color=GRID_COLOUR, labelcolor=SECONDARY_TEXT_COLOUR, labelsize=9)
        axes.set_axisbelow(True)
    return figure, figure.axes


def set_labels(axes: Axes, title: str, x: str = "", y: str = "") -> None:
    """Set the title of `axes`, and the labels of its `x` and `y` axis."""
    axes.set_title(escape_missing_glyphs(title), loc="left", **get_title_options(title, 10))
    axes.set_xlabel(escape_missing_glyphs(x), color=SECONDARY_TEXT_COLOUR, fontsize=9, **get_text_options(x))
    axes.set_ylabel(escape_missing_glyphs(y), color=SECONDARY_TEXT_COLOUR, fontsize=9, **get_text_options(y))


def set_name_ticks(axis: Axis, names: Iterable[str], **text_options: Any) -> None:
    """Label the positions 0, 1, ... of `axis` with the user's `names`."""
    labels = [format_name(name) for name in names]
    axis.set_ticks(range(len(labels)), labels, color=TEXT_COLOUR, **get_text_options(*labels), **text_options)


def add_legend(figure: Figure, lines: Mapping[str, Artist]) -> None:
    """Add a legend of the user's names below `figure`, and increase the figure's height to fit it."""
    names = [format_name(name) for name in lines]
    columns = min(len(names), 4 if max(map(len, names)) < 24 else 3)
    figure.set_figheight(figure.get_figheight() + 0.22 * -(-len(names) // columns))
    box = figure.legend(lines.values(), names, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)
    for text in box.get_texts():
        text.set(color=TEXT_COLOUR, **get_text_options(text.get_text()))


def add_colour_bar(axes: Axes, image: AxesImage, **options: Any) -> Colorbar:
    """Add a colour bar for `image` beside `axes`, and return it. `options` are those of `Figure.colorbar`."""
    bar = axes.figure.colorbar(image, ax=axes, **options)
    bar.ax.tick_params(color=GRID_COLOUR, labelcolor=SECONDARY_TEXT_COLOUR, labelsize=8)
    bar.ax.spines[:].set_visible(False)
    return bar


def format_name(name: str) -> str:
    """Return `name` as a drawable label of at most `MAX_NAME_LENGTH` characters, with its middle elided if needed."""
    name, half = escape_missing_glyphs(name), MAX_NAME_LENGTH // 2
    return name if len(name) <= MAX_NAME_LENGTH else f"{name[: half - 1]}…{name[-half:]}"


def sample_indices(count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices from 0 to `count` − 1."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(int)
