"""A comparison's HTML report, its table files, and its summary for the terminal."""

import textwrap
from pathlib import Path
from typing import Any

from biozoo._util.files import write_text
from biozoo._util.types import StrPath
from biozoo.plot import style
from biozoo.reports import caveats, figures, formatting, tables, thumbnails, verdicts
from biozoo.reports.findings import Findings
from biozoo.reports.page import embed_figure, render_page

TERMINAL_WIDTH = 100


def write_comparison(folder: StrPath, images: bool = True) -> None:
    """Write report.html, tables.md and tables.tex from the results that `compare` stored.

    Args:
        folder: the output directory of `compare`.
        images: whether the report shows test images. It never shows their names or any path.

    Examples:
        >>> write_comparison("runs/compare", images=False)
    """
    findings = Findings(Path(folder))
    curves = figures.plot_training_curves(findings)
    page = render_page(
        "comparison.html",
        findings=findings,
        caveats=caveats,
        formatting=formatting,
        make_verdict=verdicts.make_verdict,
        colours={model: style.get_colour(index) for index, model in enumerate(findings.models)},
        settings=_find_differing_settings(findings),
        accuracy_chart=embed_figure(figures.plot_scores(findings)),
        severity_chart=embed_figure(figures.plot_severity_curve(findings)) if findings.severities else None,
        curves_chart=curves and embed_figure(curves),
        samples=thumbnails.read_samples(findings) if images else [],
        disagreements=thumbnails.read_disagreements(findings) if images else [],
        mistakes=thumbnails.read_mistakes(findings) if images else {},
    )
    write_text(findings.directory / "report.html", page)
    main_tables = tables.make_main_tables(findings)
    write_text(findings.directory / "tables.md", "\n".join(table.to_markdown() for table in main_tables))
    latex = [tables.LATEX_HEADER, *(table.to_latex() for table in main_tables)]
    write_text(findings.directory / "tables.tex", "\n".join(latex))


def summarise_comparison(folder: StrPath) -> str:
    """Summarise the results that `compare` stored, as the command prints them.

    Args:
        folder: the output directory of `compare`.

    Returns:
        Any warnings, a table with a row for each model, the verdicts, their caveats, and any seeds that failed.

    Examples:
        >>> print(summarise_comparison("runs/compare"))
    """
    findings = Findings(Path(folder))
    paragraphs = [_wrap_text(f"Warning: {warning}") for warning in caveats.list_warnings(findings)]
    paragraphs.append(tables.make_summary_table(findings).to_text())
    for measure in findings.headline + findings.shifts_and_attacks:
        title, answer, details = verdicts.make_verdict(findings, measure)
        paragraphs.append("\n".join([f"{title}:", *(_wrap_text(line, "  ") for line in [answer, *details])]))
    paragraphs.append(_wrap_text(" ".join([*caveats.list_notes(findings), caveats.describe_interval_scope(findings)])))
    if failures := caveats.list_failures(findings):
        paragraphs.append(_wrap_text(" ".join([*failures, "All scores above include these runs."])))
    return "\n\n".join(paragraphs)


def _wrap_text(text: str, indent: str = "") -> str:
    """Wrap `text` to the terminal's width. Its first line has `indent`, and later lines twice that."""
    return textwrap.fill(
        text, TERMINAL_WIDTH, initial_indent=indent, subsequent_indent=2 * indent, break_on_hyphens=False
    )


def _find_differing_settings(findings: Findings) -> dict[str, list[Any]]:
    """Return each model's value for every setting on which the trained models differ, without directory names."""
    settings = {model: findings.record["settings"][model] for model in findings.trained_models}
    differing = {}
    for key in dict.fromkeys(key for model_settings in settings.values() for key in model_settings):
        if len({repr(model_settings.get(key, "")) for model_settings in settings.values()}) > 1:
            values = (settings.get(model, {}).get(key, "") for model in findings.models)
            differing[key] = [formatting.strip_directories(each) if isinstance(each, str) else each for each in values]
    return differing
