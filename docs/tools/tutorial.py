"""Runs the tutorial's examples, stores their output in the page, and writes the same cells as a notebook."""

import io
import re
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

PAGE = Path(__file__).parents[1] / "tutorial.md"
NOTEBOOK = PAGE.with_suffix(".ipynb")
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)  # code, output


def run_examples(page: str) -> str:
    """Return `page` with each Python block followed by its standard output. They run in one empty directory."""
    namespace = {"__name__": "tutorial"}

    def run_example(match: re.Match) -> str:
        with redirect_stdout(io.StringIO()) as stdout:
            exec(match[1], namespace)
        output = f"\n```text\n{stdout.getvalue()}```\n" if stdout.getvalue() else ""
        return f"```python\n{match[1]}```\n{output}"

    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        return EXAMPLE.sub(run_example, page)


def render_notebook(page: str) -> str:
    """Return the JSON of a notebook with the page's text, code and outputs."""
    cells, offset = [], 0
    for match in EXAMPLE.finditer(page):
        outputs = [new_output("stream", name="stdout", text=match[2])] if match[2] else []
        cells.append(new_markdown_cell(page[offset : match.start()].strip()))
        cells.append(new_code_cell(match[1].strip(), outputs=outputs))
        offset = match.end()
    cells.append(new_markdown_cell(page[offset:].strip()))
    for index, cell in enumerate(cells):
        cell.id = f"cell-{index}"  # random by default
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return nbformat.writes(new_notebook(cells=cells, metadata={"kernelspec": kernel})) + "\n"


if __name__ == "__main__":
    page = run_examples(PAGE.read_text(encoding="utf-8"))
    PAGE.write_text(page, encoding="utf-8")
    NOTEBOOK.write_text(render_notebook(page), encoding="utf-8")
