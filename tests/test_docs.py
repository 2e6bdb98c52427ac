"""The examples in the README and the docs run, and their links resolve.

A page's ```python blocks and the `biozoo` lines of its ```sh blocks run in order, in one empty directory. What cannot
run here, such as a download or a cluster, is fenced as ```py or ```console.
"""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import biozoo
from biozoo.cli import main
from biozoo.zoo import catalog

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def iterate_examples(page):
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    for language, code in blocks:
        if language == "python":
            yield code
        else:
            lines = code.replace("\\\n", " ").splitlines()
            yield from (shlex.split(line, comments=True)[1:] for line in lines if line.startswith("biozoo "))


@pytest.mark.parametrize("page", [page for page in PAGES if any(iterate_examples(page))], ids=get_page_id)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(catalog, "_registered", {})
    namespace = {"__name__": "example"}
    for example in iterate_examples(page):
        if isinstance(example, str):
            exec(compile(example, page.name, "exec"), namespace)
        else:
            assert main(example) == 0, example


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_link_targets_exist(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_generated_parts_match_the_result_files():
    """Runs in a subprocess, where `training` is the studies' package and not tests/training."""
    stale = "print(*(p for p in sys.argv[1:] if fill_generated_parts(text := open(p).read()) != text))"
    script = f"import sys; from training.tables.__main__ import fill_generated_parts; {stale}"
    command = [sys.executable, "-c", script, *PAGES]
    assert subprocess.check_output(command, cwd=ROOT, text=True).split() == [], "run make docs"


def test_reference_pages_and_notebook_are_current():
    reference, tutorial = (runpy.run_path(str(ROOT / f"docs/tools/{name}.py")) for name in ("reference", "tutorial"))
    expected = reference["render_pages"]()
    expected[tutorial["NOTEBOOK"]] = tutorial["render_notebook"](tutorial["PAGE"].read_text(encoding="utf-8"))
    assert {path: path.read_text(encoding="utf-8") for path in expected} == expected, "run make docs"


@pytest.mark.parametrize("name", [name for name in biozoo.__all__ if name != "BiozooError"])
def test_public_function_is_documented(name):
    docstring = getattr(biozoo, name).__doc__
    assert "Args:" in docstring and re.search(r"Examples?:", docstring)
    assert re.search(rf"\b{name}\b", (ROOT / "docs/reference/api.md").read_text())
