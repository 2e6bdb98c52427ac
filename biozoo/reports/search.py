"""The report of a hyperparameter search: its trials, and each parameter's importance (Lehmann 2022, section 4.4)."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.ensemble import RandomForestRegressor

from biozoo._util.files import write_text
from biozoo.evaluation.condition import Condition
from biozoo.reports.page import embed_figure, render_page
from biozoo.statistics import ALPHA, Difference, is_near_chance

TREE_COUNT = 64  # as in Optuna's fANOVA, which made the thesis's figures
GRID_SIZE = 24  # values of one parameter
BACKGROUND_SIZE = 200  # random settings of the other parameters, over which each of those values is averaged
MIN_TRIALS, MIN_TRIALS_PER_PARAMETER = 10, 4  # below either, no importance is computed
MIN_RELIABLE_R2 = 0.2  # out of bag. Below it, the forest has fitted mostly noise.
BLUE, ORANGE, RED, GREY = "#0072b2", "#d55e00", "#b3261e", "#5b6676"
_ABSOLUTE_DIRECTORY = re.compile(r"""(?<=[\s'"])(/|[A-Za-z]:\\)[^\n'"]*[/\\]""")


class Axis(NamedTuple):
    """A searched parameter: its `choices`, or else its range."""

    name: str
    choices: Sequence[Any] = ()
    low: Any = None
    high: Any = None
    log: bool = False
    is_integer: bool = False

    def contains(self, values: pd.Series) -> pd.Series:
        """Return whether each of `values` is in the search space. A default setting may lie outside it."""
        if self.choices:
            return values.isin(self.choices)
        return pd.to_numeric(values, errors="coerce").between(self.low, self.high)

    def normalize(self, values: pd.Series) -> np.ndarray:
        """Map `values` to [0, 1] on the scale on which they were drawn. Each choice gets an equal interval."""
        if self.choices:
            return (np.array([self.choices.index(value) for value in values]) + 0.5) / len(self.choices)
        scale, margin = np.log if self.log else np.asarray, 0.5 if self.is_integer else 0
        low, high = scale(self.low - margin), scale(self.high + margin)
        return (scale(values.to_numpy(float)) - low) / (high - low)


class Importance(NamedTuple):
    """The importance of the searched parameters."""

    table: pd.DataFrame  # a row per parameter, the largest first: `fraction`, and the trees' quartiles `low` and `high`
    r2: float  # out of bag: on the trials that each tree was not fitted on


def summarize_search(trials: pd.DataFrame, has_default_trial: bool, improvement: Difference | None) -> str:
    """Return one or two sentences on whether the best trial beats the default settings by more than chance.

    Args:
        trials: the table of trials.csv, with at least one score.
        has_default_trial: whether trial 0 has the default settings.
        improvement: the best trial minus that one, with a p-value corrected for the selection of the best.
    """
    best = trials.loc[trials.score.idxmax()]
    headline = f"Trial {best.trial} is best, at {best.score:.2%}"
    if not has_default_trial:
        return f"{headline}. The default settings were not among the trials."
    if pd.isna(default_score := trials.score.iloc[0]):
        return f"{headline}. The default settings (trial 0) failed."
    if improvement is None:
        return f"No trial beat the default settings (trial 0), at {default_score:.2%}."
    verdict = "more than" if improvement.p < ALPHA and improvement.mean > 0 else "within"
    return (
        f"{headline}, against {default_score:.2%} for the default settings (trial 0). The gain of "
        f"{100 * (best.score - default_score):.2f} points is {verdict} chance variation over the validation images "
        f"(p = {improvement.p:.2g}, corrected for choosing the best of {trials.score.count() - 1})."
    )


def compute_importance(axes: Sequence[Axis], trials: pd.DataFrame) -> Importance | None:
    """Return the functional ANOVA (Hutter, Hoos and Leyton-Brown 2014), or None for too few trials or equal scores.

    A random forest predicts the score from the parameters. A parameter's main effect is the variance, over its range,
    of the score averaged over all the others. Its importance is its fraction of the sum of the main effects.
    """
    if len(axes) < 2 or len(trials) < count_required_trials(axes) or trials.score.nunique() < 2:
        return None
    points = np.column_stack([axis.normalize(trials[axis.name]) for axis in axes])
    forest = RandomForestRegressor(TREE_COUNT, oob_score=True, random_state=0).fit(points, trials.score)
    effects = np.empty((TREE_COUNT, len(axes)))
    background = np.random.default_rng(0).random((BACKGROUND_SIZE, len(axes)))
    for column in range(len(axes)):
        grid = np.tile(background, (GRID_SIZE, 1))
        grid[:, column] = np.repeat((np.arange(GRID_SIZE) + 0.5) / GRID_SIZE, BACKGROUND_SIZE)
        effects[:, column] = [tree.predict(grid).reshape(GRID_SIZE, -1).mean(1).var() for tree in forest]
    effects = effects[
        [tree.tree_.node_count > 1 for tree in forest]
    ]  # a tree whose scores are all equal has no effects
    fractions = effects / effects.sum(1, keepdims=True)
    low, high = np.quantile(fractions, [0.25, 0.75], axis=0)
    table = pd.DataFrame({"fraction": fractions.mean(0), "low": low, "high": high}, [axis.name for axis in axes])
    return Importance(table.sort_values("fraction", ascending=False), forest.oob_score_)


def count_required_trials(axes: Sequence[Axis]) -> int:
    """Return the number of distinct scored trials from which the importance of `axes` is computed."""
    return max(MIN_TRIALS, MIN_TRIALS_PER_PARAMETER * len(axes))


def write_search_report(
    path: Path, record: Mapping[str, Any], axes: Sequence[Axis], trials: pd.DataFrame, best_yaml: str, summary: str
) -> None:
    """Write the HTML report to `path`, from the `record` of search.json and the table `trials` of trials.csv."""
    scored = trials.dropna(subset="score")
    # Hyperband repeats the values that did well, which would put a tree's out-of-bag trials in its training set.
    distinct = scored[np.all([axis.contains(scored[axis.name]) for axis in axes], axis=0)]
    distinct = distinct.drop_duplicates([axis.name for axis in axes])
    if record["tuner"] == "hyperband":
        axes = [*axes, Axis("epochs", sorted(set(trials.epochs)))]
    ranked = trials.sort_values("score", ascending=False, kind="stable").to_dict("records")
    best, importance = ranked[0], compute_importance(axes, distinct)
    standard_error = math.sqrt(max(best["score"] * (1 - best["score"]), 0) / record["val_images"])
    default_score = trials.score.iloc[0] if record["defaults"] else math.nan
    page = render_page(
        "search.html",
        record=record,
        data_name=Path(record["data"]).name,
        corruptions=_describe_corruptions(record["conditions"]),
        summary=summary,
        axes=axes,
        trials=ranked,
        best=best,
        metric=record["metric"].replace("_", " "),
        is_near_chance=is_near_chance(best["score"], record["chance"]),
        best_yaml=_ABSOLUTE_DIRECTORY.sub("", best_yaml),
        status_counts=trials.status.value_counts().to_dict(),
        distinct_count=len(distinct),
        required_count=count_required_trials(axes),
        standard_error=standard_error,
        tied_count=int((scored.score >= best["score"] - standard_error).sum()) - 1,
        importance=importance,
        is_unreliable=importance is not None and importance.r2 < MIN_RELIABLE_R2,
        panels=[(name, embed_figure(figure)) for name, figure in _plot_panels(axes, trials, default_score).items()],
        format_value=_format_value,
    )
    write_text(path, page)


def _describe_corruptions(condition_keys: Sequence[str]) -> str:
    """Return the corruptions with their suites and severities, as in "mnist-c/fog at severity 5"."""
    severities: dict[str, list[str]] = {}
    for condition in map(Condition.parse, condition_keys):
        severities.setdefault(f"{condition.suite}/{condition.name}", []).append(str(condition.severity))
    return "; ".join(f"{name} at severity {', '.join(values)}" for name, values in severities.items())


def _format_value(value: Any) -> str:
    """Return a hyperparameter value as text, with three significant digits for a float."""
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _plot_panels(axes: Sequence[Axis], trials: pd.DataFrame, default_score: float) -> dict[str, Figure]:
    """Return plots of the score against the trial's index and against each parameter, by the name of their x axis."""
    index_axis = Axis("trial", low=0, high=math.inf, is_integer=True)
    plots = {axis.name: _plot_scores(axis, trials, default_score) for axis in (index_axis, *axes)}
    best_so_far = trials.score.cummax().ffill()
    plots["trial"].step(trials.trial, best_so_far, where="post", color=ORANGE, linewidth=1, zorder=0)
    return {name: plot.figure for name, plot in plots.items()}  # type: ignore[misc]


def _plot_scores(axis: Axis, all_trials: pd.DataFrame, default_score: float) -> Axes:
    """Return a scatter plot of the score against `axis`, of the trials whose value lies on that axis."""
    plot = Figure(figsize=(3.4, 2.5)).subplots(gridspec_kw={"left": 0.18, "right": 0.96, "bottom": 0.2, "top": 0.96})
    trials = all_trials[axis.contains(all_trials[axis.name])]
    x = axis.normalize(trials[axis.name]) if axis.choices else trials[axis.name].to_numpy(float)
    colors = np.where(trials.index == all_trials.score.idxmax(), ORANGE, BLUE)
    face_colors = np.where(trials.status == "stopped", "white", colors)
    plot.scatter(x, trials.score, 22, facecolors=face_colors, edgecolors=colors.tolist(), linewidths=1, alpha=0.85)
    is_failed = trials.score.isna().to_numpy()
    plot.plot(x[is_failed], [0.04] * is_failed.sum(), "x", color=RED, transform=plot.get_xaxis_transform())
    if not math.isnan(default_score):
        plot.axhline(default_score, color=GREY, linestyle="--", linewidth=0.8, zorder=0)
    if axis.choices:
        labels = [_format_value(choice)[:16] for choice in axis.choices]
        plot.set_xticks(axis.normalize(pd.Series(axis.choices)), labels, parse_math=False)
        plot.set_xlim(0, 1)
    elif axis.log:
        plot.set_xlim(axis.low / 1.15, axis.high * 1.15)
        plot.set_xscale("log")
        plot.xaxis.set_major_formatter("{x:g}")
        plot.xaxis.set_minor_formatter("{x:g}" if axis.high < 10 * axis.low else "")
        plot.tick_params(which="minor", labelsize=6)
    elif axis.is_integer:
        plot.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
    plot.set_xlabel(axis.name, parse_math=False)
    plot.yaxis.set_major_formatter(PercentFormatter(1))
    plot.tick_params(labelsize=8)
    plot.spines[["top", "right"]].set_visible(False)
    return plot
