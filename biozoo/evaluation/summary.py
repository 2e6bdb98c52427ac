"""The result of `evaluate`, formatted for the terminal."""

import pandas as pd

from biozoo import statistics
from biozoo.corruptions.registry import SUITES
from biozoo.evaluation import caveats, metrics
from biozoo.evaluation.condition import Kind
from biozoo.evaluation.evaluating import Evaluation
from biozoo.evaluation.predictions import Predictions, concatenate_predictions


def format_summary(evaluation: Evaluation) -> str:
    """Return any warnings, what was scored, a row for each condition, the mean for each suite, and the caveats."""
    table, test_set = evaluation.to_table(), evaluation.test_set
    image_count, group_count = len(test_set.split), len(set(test_set.split.groups))
    lines = [f"Warning: {warning}\n" for warning in table.attrs["warnings"]]
    lines.append(
        f"{test_set.name}: {image_count:,} images"
        + (f" in {group_count:,} groups" if group_count < image_count else "")
    )
    lines += caveats.describe_exclusions(test_set.grouping, test_set.seen_count)
    rows = pd.DataFrame(map(_format_row, _collect_rows(evaluation.predictions)))
    lines += [rows.to_string(index=False), ""]
    suites = table.dropna(subset="suite").groupby("suite", sort=False)
    for suite, results in suites:
        if len(means := metrics.average_by_corruption(results)) > 1:
            lines.append(f"Mean accuracy under the {len(means)} {SUITES[suite].title} corruptions: {means.mean():.2%}")
    if "mce" in table.attrs:
        relative = f", relative mCE {table.attrs['relative_mce']:.1f}" if "relative_mce" in table.attrs else ""
        lines.append(
            f"mCE {table.attrs['mce']:.1f}{relative}" + (" (frost approximated)" if table.stand_in.any() else "")
        )
    for attack in table.attrs["masked"]:
        lines.append(f"{attack}: the random search broke many images that the gradient did not, so it may be masked.")
    config = evaluation.spec.metadata.config
    if config and config.recipe.robust:
        lines += caveats.describe_robust_training([evaluation.spec.name], suites.groups)
    if evaluation.unknown:
        lines.append(evaluation.unknown.format_summary())
    return "\n".join(lines).rstrip()


def _collect_rows(all_predictions: list[Predictions]) -> list[list[Predictions]]:
    """Return the predictions of each table row: one condition, or a corruption's severities on fifths of the images."""
    rows: dict[object, list[Predictions]] = {}
    for predictions in all_predictions:
        condition = predictions.condition
        rows.setdefault(condition.full_name if condition.is_subset else condition, []).append(predictions)
    return list(rows.values())


def _format_row(parts: list[Predictions]) -> dict[str, object]:
    """Return the cells of one table row by column title. Each interval follows the score that it belongs to."""
    predictions, condition = concatenate_predictions(parts), parts[0].condition
    names = {Kind.CLEAN: "clean", Kind.CORRUPTION: f"{condition.suite}/{condition.name}"}
    name = names.get(condition.kind, f"{condition.kind} {condition.name}")
    severity = f"{condition.severity}-{parts[-1].condition.severity}" if len(parts) > 1 else condition.severity or ""
    cells = {"condition": f"{name} (approximation)" if predictions.stand_in else name, "severity": severity}
    for title, weights in {
        "accuracy": None,
        "balanced accuracy": metrics.compute_balancing_weights(predictions.labels),
    }.items():
        low, high = statistics.estimate_interval(predictions.is_correct, weights, predictions.groups)
        score = metrics.METRICS[title.replace(" ", "_")](predictions)
        cells[f"{title} (95% interval)"] = f"{score:.2%} ({100 * low:4.1f} to {100 * high:4.1f})"
    auroc = "" if pd.isna(predictions.auroc) else f"{predictions.auroc:.3f}"
    return cells | {
        "precision": f"{metrics.METRICS['precision'](predictions):.2%}",
        "AUROC": auroc,
        "images": len(predictions.labels),
    }
