"""A comparison's main tables as text: for the terminal, in Markdown and in LaTeX."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from biozoo.reports import caveats
from biozoo.reports.findings import Findings, Measure, Metric
from biozoo.reports.formatting import format_interval, format_p_value, format_scores, format_signed, strip_directories

LATEX_HEADER = "% These tables need \\usepackage{booktabs,graphicx}.\n"
MAX_CLASSES = 40  # more would not fit a printed page
_SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
# An underscore inside a word is not markup, and model names have many.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        character: f"{{{character}}}" for character in "[]*"
    }  # at the start of a row, these would be options of the line break
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$"}
)


class Table(NamedTuple):
    """A table of formatted cells."""

    caption: str
    rows: list[list[str]]  # the header first
    text_column_count: int = 1  # the leading columns, which are aligned left

    def to_text(self) -> str:
        """Return the rows as aligned plain text, without the caption."""
        first, *widths = (max(map(len, column)) for column in zip(*self.rows, strict=True))
        lines = ("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in self.rows)
        return "\n".join(line.rstrip() for line in lines)

    def to_markdown(self) -> str:
        """Return the caption and a Markdown table."""
        header, *body = ([_escape_markdown(cell) for cell in row] for row in self.rows)
        rule = [":--"] * self.text_column_count + ["--:"] * (len(header) - self.text_column_count)
        lines = [f"| {' | '.join(row)} |" for row in [header, rule, *body]]
        return "\n".join([_escape_markdown(self.caption), "", *lines, ""])

    def to_latex(self) -> str:
        """Return a LaTeX table environment, which needs the packages in `LATEX_HEADER`."""
        header, *body = (" & ".join(map(_escape_latex, row)) + r" \\" for row in self.rows)
        columns = "l" * self.text_column_count + "r" * (len(self.rows[0]) - self.text_column_count)
        start = [r"\begin{table}", r"\centering", rf"\caption{{{_escape_latex(self.caption)}}}", _SHRINK_TO_FIT]
        grid = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
        return "\n".join([*start, *grid, r"\end{tabular}}", r"\end{table}", ""])


def make_summary_table(findings: Findings) -> Table:
    """Return the terminal's table, with a row for each model."""
    columns: list[Measure | Metric] = [*findings.headline, *findings.shifts_and_attacks, *findings.compute_mce()[:1]]
    gates = {model: findings.compute_gate_openings(model).values() for model in findings.models}
    header = [f"{findings.metric_name.capitalize()}, %", *(_format_label(each, findings) for each in columns)]
    rows = [[*header, "Parameters", "Gate opening"]]
    for model in findings.models:
        scores = [format_scores(column.scores[model]) for column in columns]
        openings = ", ".join(f"{opening:.2f}" for opening in gates[model])
        rows.append([model, *scores, _format_parameter_count(model, findings), openings])
    return Table("", rows if any(gates.values()) else [row[:-1] for row in rows])


def make_main_tables(findings: Findings) -> list[Table]:
    """Return the tables of tables.md and tables.tex: scores, tests, corruptions and classes."""
    measures = findings.headline + findings.shifts_and_attacks
    unit = "in percent"
    if findings.varying_models:
        unit += ", as the mean ± the standard deviation over the seeds"
    title = f"{findings.metric_name.capitalize()} on {strip_directories(findings.data['name'])}, {unit}."
    sentences = [
        title,
        caveats.describe_splits(findings),
        *caveats.list_warnings(findings),
        *caveats.list_notes(findings),
    ]
    tables = [_make_score_table(" ".join(sentences), measures, findings)]
    tables[0].rows.append(["Parameters", *(_format_parameter_count(model, findings) for model in findings.models)])
    if findings.candidates:
        tables.append(_make_test_table(measures, findings))
    if findings.corruptions:
        rows: list[Measure | Metric] = [*findings.corruptions, *findings.compute_mce()]
        tables.append(_make_score_table(f"{title} By corruption.", rows, findings))
    if recalls := findings.compute_recalls():
        caption, metrics = f"On the clean images, {unit}.", findings.compute_clean_metrics()
        if len(recalls) <= MAX_CLASSES:
            caption, metrics = f"{caption} The last rows are each class's recall.", metrics + recalls
        tables.append(_make_score_table(caption, metrics, findings))
    return tables


def _make_score_table(caption: str, measures: Sequence[Measure | Metric], findings: Findings) -> Table:
    """Return a table with a row for each of `measures` and a column for each model."""
    rows = [[_format_label(each, findings), *map(format_scores, each.scores.values())] for each in measures]
    return Table(caption, [["", *findings.models], *rows])


def _make_test_table(measures: Sequence[Measure], findings: Findings) -> Table:
    """Return a table with a row for each contrast of each of `measures`."""
    rows = [["Images", "Model", "Reference", "Verdict", "Difference", "95% interval", "Corrected p"]]
    for measure in measures:
        for contrast in measure.contrasts.values():
            names = [_format_label(measure, findings), contrast.model, contrast.reference, contrast.outcome]
            difference = [format_signed(contrast.difference.mean), format_interval(contrast.difference)]
            rows.append([*names, *difference, format_p_value(contrast.corrected_p)])
    caption = f"Model minus reference in {findings.metric_name}, in percentage points."
    return Table(f"{caption} {caveats.describe_interval_scope(findings)}", rows, text_column_count=4)


def _format_parameter_count(model: str, findings: Findings) -> str:
    """Return the model's number of parameters with thousands separators."""
    return f"{findings.compute_costs(model).parameters:,.0f}"


def _format_label(measure: Measure | Metric, findings: Findings) -> str:
    """Return the row or column label of `measure`, with a single corruption's suite and any qualifiers."""
    if isinstance(measure, Metric):
        return f"{measure.label} ({measure.detail})" if measure.detail else measure.label
    label = f"{measure.condition.suite}/{measure.label}" if measure in findings.corruptions else measure.label
    if measure.stand_in:
        label += " (approximation)"
    return label if measure.is_balanced == findings.is_balanced else f"{label} (balanced)"


def _escape_markdown(text: str) -> str:
    """Return `text` on one line, with Markdown syntax escaped."""
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))


def _escape_latex(text: str) -> str:
    """Return `text` on one line, with LaTeX syntax escaped and a typographic minus before negative numbers."""
    return re.sub(r"(?<!\S)-(?=\d)", "$-$", " ".join(text.split()).translate(_LATEX))
