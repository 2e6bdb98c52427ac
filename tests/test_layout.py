"""The rules of DEVELOPERS.md that a program can check."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_imports_point_one_way():
    process = subprocess.run(
        [Path(sys.executable).with_name("lint-imports"), "--no-cache"], cwd=ROOT, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout


def test_every_package_is_installed():
    packages = {".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("biozoo/**/__init__.py")}
    assert set(PYPROJECT["tool"]["setuptools"]["packages"]) == packages | {"biozoo.zoo_configs"}


def test_every_file_names_the_same_python_version():
    version = (ROOT / ".python-version").read_text().strip()
    assert list(SpecifierSet(PYPROJECT["project"]["requires-python"]).filter(f"3.{n}" for n in range(30))) == [version]
    assert PYPROJECT["tool"]["ruff"]["target-version"] == "py" + version.replace(".", "")
    assert PYPROJECT["tool"]["mypy"]["python_version"] == version
    assert f"Python {version}" in (ROOT / "README.md").read_text()


def test_every_upper_bound_states_its_reason():
    bounds = [line for line in (ROOT / "pyproject.toml").read_text().splitlines() if re.search(r"<\d", line)]
    assert bounds and all(" # " in line for line in bounds)


def test_pins_are_exact_versions_without_an_index():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+( ; [^/]+)?", line)] == []
