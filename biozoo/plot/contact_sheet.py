"""Contact sheets: labelled rows of small images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from biozoo.plot import style
from biozoo.plot.fonts import escape_missing_glyphs, get_text_options

# In inches, which are also the sheet's data coordinates.
TILE_GAP = 0.05
LABEL_HEIGHT = 0.32
MARGIN = 0.2
HEADING_HEIGHT = 0.62
MIN_WIDTH = 6.5
MIN_STRIP_WIDTH = 2.6

SIGNED_COLORMAP = colormaps["RdBu_r"].with_extremes(bad="white")
SCALE_QUANTILE = 0.99  # Scaling to the maximum would let a few outliers wash out all other values.


class Strip(NamedTuple):
    """A row of tiles of one shape: uint8 images (H, W, C), or signed arrays (H, W) that share a colour scale."""

    label: str
    note: str
    tiles: Sequence[np.ndarray] | np.ndarray
    framed: int | None = None  # the index of a tile to highlight


def draw_contact_sheet(title: str, caption: str, strips: Sequence[Strip], tile: float, columns: int = 1) -> Figure:
    """Draw `strips` in reading order in `columns` columns, with each tile inside a square of `tile` inches."""
    strip_width = max(max(len(strip.tiles) for strip in strips) * (tile + TILE_GAP), MIN_STRIP_WIDTH) + MARGIN
    strip_height = LABEL_HEIGHT + tile * min(1.0, max(np.divide(*strip.tiles[0].shape[:2]) for strip in strips))
    width = max(MARGIN + columns * strip_width, MIN_WIDTH)
    height = HEADING_HEIGHT + -(-len(strips) // columns) * strip_height + MARGIN
    figure = Figure((width, height), facecolor="white")
    axes = figure.add_axes((0, 0, 1, 1))
    axes.text(MARGIN, 0.32, escape_missing_glyphs(title), **style.get_title_options(title, 12))
    axes.text(MARGIN, 0.54, caption, color=style.SECONDARY_TEXT_COLOUR, fontsize=8.5)
    for index, strip in enumerate(strips):
        row, column = divmod(index, columns)
        top = HEADING_HEIGHT + row * strip_height + LABEL_HEIGHT
        _draw_strip(axes, strip, MARGIN + column * strip_width, top, tile)
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    return figure


def _draw_strip(axes: Axes, strip: Strip, left: float, top: float, tile_size: float) -> None:
    """Draw the label, note and tiles of `strip`, with the first tile's corner at (`left`, `top`) inches."""
    tiles, note = np.asarray(strip.tiles), strip.note
    if tiles.dtype == np.uint8:
        colormap, low, high = colormaps["gray"], 0.0, 255.0
    else:
        limit, description = _choose_colour_scale(tiles)
        colormap, low, high = SIGNED_COLORMAP, -limit, limit
        note += f", {description}"
    label = axes.text(left, top - 0.06, escape_missing_glyphs(strip.label), **style.get_title_options(strip.label, 9))
    note_options = {"va": "bottom", "color": style.SECONDARY_TEXT_COLOUR, "fontsize": 8.5, **get_text_options(note)}
    axes.annotate(f"  {escape_missing_glyphs(note)}", (1, 0), xycoords=label, **note_options)
    height, width = tile_size * np.array(tiles.shape[1:3]) / max(tiles.shape[1:3])
    for index, values in enumerate(tiles):
        x = left + index * (width + TILE_GAP)
        axes.imshow(values, colormap, vmin=low, vmax=high, extent=(x, x + width, top + height, top), origin="upper")
        edge_colour, line_width = (
            (style.get_colour(5), 2.5) if index == strip.framed else (style.SECONDARY_TEXT_COLOUR, 0.3)
        )
        axes.add_patch(Rectangle((x, top), width, height, fill=False, edgecolor=edge_colour, lw=line_width))


def _choose_colour_scale(values: np.ndarray) -> tuple[float, str]:
    """Return the magnitude at which the colours of signed `values` saturate, and a description of it."""
    magnitudes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not magnitudes.size:
        return 1.0, "all zero" if np.isfinite(values).any() else "not finite"
    limit = float(np.quantile(magnitudes, SCALE_QUANTILE, method="higher"))
    return limit, f"scale ±{limit:.3g}"
