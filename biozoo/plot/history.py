"""Training curves, of one run or of all the runs of a comparison."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from biozoo._util.types import StrPath
from biozoo.errors import BiozooError
from biozoo.plot import style
from biozoo.runs import directories

_PANEL_TITLES = {
    "loss": "Training loss",
    "val_loss": "Validation loss",
    "accuracy": "Training accuracy",
    "val_accuracy": "Validation accuracy",
}
_LOG_SCALE_RATIO = 20  # Losses that span more than this factor get a logarithmic axis.


def curves(*runs: StrPath) -> Figure:
    """Draw loss and accuracy by epoch. A cross marks the epoch at which a run diverged.

    Args:
        runs: one or more run directories.

    Returns:
        A figure with a panel each for training and validation loss and accuracy.

    Examples:
        >>> curves("runs/lateral", "runs/baseline").savefig("curves.png")
    """
    if not runs:
        raise BiozooError("curves needs at least one run directory")
    for run in runs:
        directories.read_record(Path(run) / directories.RUN_FILE)
    return draw_curves({str(run): [read_history(Path(run))] for run in runs})


def read_history(run: Path) -> pd.DataFrame:
    """Return the metrics by epoch of the run directory `run`, with NaN for values that are not finite."""
    path = run / directories.HISTORY_FILE
    try:
        history = pd.read_csv(path, usecols=["epoch", *_PANEL_TITLES], dtype=float)
    except FileNotFoundError:
        raise BiozooError(f"{path}: no such file; it is written after the first epoch") from None
    except ValueError:
        raise BiozooError(f"{path}: damaged, or not written by biozoo") from None
    return history.where(np.isfinite(history))


def draw_curves(histories: Mapping[str, Sequence[pd.DataFrame]]) -> Figure:
    """Draw a line per history, in one colour per key of `histories`."""
    figure, panels = style.create_panels(4, 4, (10, 2.7))
    all_epochs = pd.concat([history for group in histories.values() for history in group])
    handles = {}
    for axes, (column, title) in zip(panels, _PANEL_TITLES.items(), strict=True):
        for index, (name, group) in enumerate(histories.items()):
            colour = style.get_colour(index)
            for history in group:
                (handles[name],) = axes.plot(history.epoch, history[column], ".-", color=colour, lw=1.1, ms=3.5)
                _mark_divergence(axes, history, colour)
        style.set_labels(axes, title, "epoch")
        axes.grid(axis="y", color=style.GRID_COLOUR)
        axes.set_xlim(0.5, max(1, all_epochs.epoch.max()) + 0.5)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        if "accuracy" in column:
            axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_formatter(lambda fraction, _: f"{100 * fraction:g}%")
        elif 0 < _LOG_SCALE_RATIO * all_epochs[column].min() < all_epochs[column].max():
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(LogLocator(numticks=6))
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter(NullFormatter())
    style.add_legend(figure, handles)
    return figure


def _mark_divergence(axes: Axes, history: pd.DataFrame, colour: str) -> None:
    """Draw a cross on the x axis at each epoch whose loss is NaN."""
    epochs = history.epoch[history.loss.isna() | history.val_loss.isna()]
    if len(epochs):
        transform = axes.get_xaxis_transform()
        axes.plot(epochs, np.zeros(len(epochs)), "x", color=colour, mew=2, transform=transform, clip_on=False)
