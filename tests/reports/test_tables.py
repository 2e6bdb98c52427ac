import html
import re

import pytest

from biozoo.reports.findings import Findings
from biozoo.reports.tables import Table, make_main_tables

BASE, HIGH = [0.80, 0.81, 0.82], [0.90, 0.91, 0.92]
MARKUP = ["a|b", "*x* _y_ __z__ a_b", "[link](x) <b>&amp;", r"\input{x} 5% $^$ #~", "`two\nlines`"]


def test_the_main_tables(write_comparison_files):
    tables = make_main_tables(Findings(write_comparison_files({"base": BASE, "new_net": HIGH})))
    markdown, latex = ("\n".join(map(convert, tables)).splitlines() for convert in (Table.to_markdown, Table.to_latex))
    assert markdown[2:5] == ["|  | base | new_net |", "| :-- | --: | --: |", "| Clean | 81.0 ± 1.0 | 91.0 ± 1.0 |"]
    assert r"| Clean | new_net | base | better | +10.0 | +7.5 to +12.5 | \<0.001 |" in markdown
    assert "| class 3 (n = 100) | 81.0 ± 1.0 | 91.0 ± 1.0 |" in markdown
    assert "| Calibration error | 14.0 ± 1.0 | 4.0 ± 1.0 |" in markdown
    assert r" & base & new\_net \\" in latex
    assert r"mnist-c/frost (approximation) & 76.0 $\pm$ 1.0 & 86.0 $\pm$ 1.0 \\" in latex


def test_markup_stays_text_in_markdown():
    parser = pytest.importorskip("markdown_it").MarkdownIt().enable(["table", "strikethrough"])
    cells = re.findall(r"<td[^>]*>([^<]*)</td>", parser.render(Table("", [MARKUP, MARKUP]).to_markdown()))
    assert [html.unescape(cell) for cell in cells] == [" ".join(text.split()) for text in MARKUP]


def test_markup_stays_text_in_latex():
    lines = Table("100%", [["x", "y"], [MARKUP[3], "-1.0"], ["[a] & b", "*"]]).to_latex().splitlines()
    assert r"\caption{100\%}" in lines
    assert r"\textbackslash{}input\{x\} 5\% \$\textasciicircum{}\$ \#\textasciitilde{} & $-$1.0 \\" in lines
    assert r"{[}a{]} \& b & {*} \\" in lines
