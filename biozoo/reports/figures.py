"""The charts of a comparison's HTML report."""

import textwrap

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from biozoo.plot import style
from biozoo.plot.history import draw_curves, read_history
from biozoo.reports.findings import Findings

MAX_TITLE_LENGTH = 48


def plot_scores(findings: Findings) -> Figure:
    """Plot a panel for each headline measure, shift, attack and category, with a dot per seed and a bar at the mean."""
    measures, models = findings.headline + findings.shifts_and_attacks + findings.categories, findings.models
    columns = min(len(measures), 4)
    height = -(-len(measures) // columns) * (0.85 + 0.25 * len(models))
    figure, panels = style.create_panels(len(measures), columns, (10, height))
    for index, (axes, measure) in enumerate(zip(panels, measures, strict=True)):
        axes.axvline(measure.scores[findings.baseline].mean(), color=style.SECONDARY_TEXT_COLOUR, lw=0.8, ls=":")
        for row, model in enumerate(models):
            scores, colour = measure.scores[model], style.get_colour(row)
            axes.plot(scores, np.full(len(scores), row), "o-", color=colour, alpha=0.5, ms=6, mew=0, lw=1)
            axes.plot(scores.mean(), row, "|", color=colour, ms=13, mew=2.5)
        style.set_labels(axes, textwrap.fill(measure.label[:MAX_TITLE_LENGTH], MAX_TITLE_LENGTH // 2))
        style.set_name_ticks(axes.yaxis, models if index % columns == 0 else [])
        axes.set_ylim(len(models) - 0.4, -0.6)
        axes.margins(x=0.08)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter("{x:g}%")
    return figure


def plot_severity_curve(findings: Findings) -> Figure:
    """Plot each model's score by severity, averaged over the corruptions that have several severities."""
    curve = findings.compute_severity_curve()
    severities = list(curve)
    figure, (axes,) = style.create_panels(1, 1, (10, 3.2))
    for index, model in enumerate(findings.models):
        scores = np.column_stack([curve[severity][model] for severity in severities])  # (seeds, severities)
        axes.fill_between(severities, scores.min(0), scores.max(0), color=style.get_colour(index), alpha=0.12, lw=0)
        axes.plot(severities, scores.mean(0), "o-", color=style.get_colour(index), ms=4)
    style.set_labels(axes, f"{findings.metric_name.capitalize()} by severity")
    axes.set_xticks(severities, [str(severity or "clean") for severity in severities])
    axes.yaxis.set_major_formatter("{x:g}%")
    axes.grid(axis="y", color=style.GRID_COLOUR)
    style.add_legend(figure, dict(zip(findings.models, axes.lines, strict=True)))
    return figure


def plot_training_curves(findings: Findings) -> Figure | None:
    """Plot loss and accuracy by epoch with a line for each run or fold, or return None if no model was trained."""
    folds, histories = findings.record["folds"], {}
    for model in findings.models:  # including those that were only scored, so that each model keeps its colour
        runs = findings.get_run_directories(model) if model in findings.trained_models else []
        if folds:
            runs = [run / f"fold-{fold}" for run in runs for fold in range(folds)]
        histories[model] = [read_history(run) for run in runs]
    return draw_curves(histories) if any(histories.values()) else None
