"""The confusion matrix of a model."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from biozoo import corruptions
from biozoo._util.types import StrPath
from biozoo.errors import BiozooError
from biozoo.evaluation.condition import Kind
from biozoo.evaluation.predictions import NO_CLASS
from biozoo.plot import style

if TYPE_CHECKING:
    import keras

MAX_CLASSES = 120  # with more, those with the most mistakes are shown
MAX_ANNOTATED_CLASSES = 25  # up to this many, each cell shows its count


def confusion(
    model: "keras.Model | StrPath",
    data: Any = None,
    corruption: str | None = None,
    severity: int | None = None,
    **options: Any,
) -> Figure:
    """Plot the confusion matrix on the images that `evaluate` scores.

    Args:
        model: a Keras classifier, or any name of a trained model.
        data: any form of data. By default a run's own.
        corruption: the name of one corruption. By default the images are clean.
        severity: of the corruption, 1 to 5. By default as in `evaluate`.
        **options: other keywords of `evaluate`.

    Returns:
        The figure, with the true classes as rows, in the order of the model's outputs.

    Examples:
        >>> biozoo.plot.confusion("runs/photos", corruption="fog", severity=3).savefig("confusion.png")
    """
    if corruption is None and severity is not None:
        raise BiozooError("severity needs a corruption")
    if corruption is not None:
        corruptions.find(corruption)
    from biozoo.evaluation.evaluating import run_evaluation

    evaluation = run_evaluation(model, data, corruption, severities=None if severity is None else [severity], **options)
    model_name, class_names = evaluation.spec.name, evaluation.class_names
    kind = Kind.CLEAN if corruption is None else Kind.CORRUPTION
    parts = [predictions for predictions in evaluation.predictions if predictions.condition.kind == kind]
    labels, predicted = (np.concatenate([getattr(part, key) for part in parts]) for key in ("labels", "predicted"))
    if (predicted == NO_CLASS).any():
        raise BiozooError(f"{model_name}: its outputs are not finite, so it predicts no class")
    order = np.argsort(evaluation.output_indices)[np.count_nonzero(evaluation.output_indices < 0) :]
    counts = np.zeros((len(class_names),) * 2, int)
    np.add.at(counts, (labels, predicted), 1)
    title = f"{style.format_name(model_name)}: {np.mean(labels == predicted):.1%} of {len(labels):,} test images"
    if corruption is not None:
        severities = ", ".join(str(part.condition.severity) for part in parts)
        title += f"\nunder {parts[0].condition.suite}/{parts[0].condition.name}, severity {severities}"
    return _draw_matrix(counts[np.ix_(order, order)], tuple(class_names[label] for label in order), title)


def _draw_matrix(counts: np.ndarray, names: tuple[str, ...], title: str) -> Figure:
    """Draw `counts` (true class, predicted class) as a heat map of each row's fractions."""
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    occurrences = counts.sum(axis=0) + counts.sum(axis=1) - counts.diagonal()
    mistakes = occurrences - counts.diagonal()
    shown = np.sort(np.lexsort((-occurrences, -mistakes))[:MAX_CLASSES])
    if len(shown) < len(names):
        title += f"\nThe {len(shown)} of {len(names):,} classes with the most mistakes"
    counts, fractions, labels = counts[np.ix_(shown, shown)], fractions[np.ix_(shown, shown)], [names[i] for i in shown]
    is_annotated, max_label_length = (
        len(shown) <= MAX_ANNOTATED_CLASSES,
        max(len(style.format_name(label)) for label in labels),
    )
    side = max(5.0, len(shown) * (0.36 if is_annotated else 0.125)) + 0.07 * max_label_length
    figure, (axes,) = style.create_panels(1, 1, (side + 1.2, side + 0.4))
    # The square root keeps a rare mistake visible beside a full diagonal.
    image = axes.imshow(fractions, "Blues", norm=PowerNorm(0.5, 0, 1), origin="upper", interpolation="nearest")
    bar = style.add_colour_bar(
        axes, image, shrink=min(0.7, 4 / side), format=PercentFormatter(1), ticks=[0, 0.05, 0.2, 0.5, 1]
    )
    bar.set_label("fraction of the true class", color=style.SECONDARY_TEXT_COLOUR, fontsize=9)
    size = 9 if is_annotated else 7
    style.set_name_ticks(axes.xaxis, labels, fontsize=size, rotation=0 if is_annotated and max_label_length < 4 else 90)
    style.set_name_ticks(axes.yaxis, labels, fontsize=size)
    style.set_labels(axes, title, "predicted class", "true class")
    if is_annotated:
        for row, column in np.argwhere(counts):
            colour = "white" if fractions[row, column] > 0.4 else style.TEXT_COLOUR
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, fontsize=8)
    else:  # grid lines connect a cell to its labels
        edges, ends = np.arange(5, len(shown), 5) - 0.5, (-0.5, len(shown) - 0.5)
        axes.hlines(edges, *ends, color=style.GRID_COLOUR, lw=0.5)
        axes.vlines(edges, *ends, color=style.GRID_COLOUR, lw=0.5)
    return figure
