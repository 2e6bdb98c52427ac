import _pyio
import io
import os
import subprocess
import sys

import pandas as pd
import pytest

from biozoo._util import files
from biozoo.cli import main
from biozoo.zoo import catalog


@pytest.mark.parametrize("words", [["list"], ["--help"], ["--version"], ["info", "ooscn"], ["compare", "--help"]])
def test_light_commands_import_nothing_heavy(words):
    command = [sys.executable, "-X", "importtime", "-m", "biozoo", *words]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert process.stdout
    assert "biozoo.cli" in imported
    assert not imported & {"tensorflow", "keras", "numpy", "pandas", "matplotlib"}


def test_info_prints_a_config_that_reads_back(tmp_path, capsys):
    assert main(["info", "tiny_lateral_net"]) == 0
    (tmp_path / "copy.yaml").write_text(capsys.readouterr().out)
    assert catalog.find_config(tmp_path / "copy.yaml") == catalog.find_config("tiny_lateral_net")


def test_train_then_evaluate(few_digits_file, tmp_path, capsys):
    data, run, table = ["--data", str(few_digits_file)], str(tmp_path / "run"), tmp_path / "scores.csv"
    assert main(["train", "tiny_cnn", "--out", run, *data, "--epochs=1", "--image-size=20x24", "--set=dense=8"]) == 0
    assert "on validation" in capsys.readouterr().out
    evaluate = ["evaluate", run, *data, "--corruptions", "frost,fog", "--out", str(table)]
    assert main(evaluate) == 0
    assert "frost (approximation)" in capsys.readouterr().out
    assert pd.read_csv(table).corruption.tolist() == ["identity", "frost", "fog"]
    table.write_text("mine")
    assert main(evaluate) == 1
    assert table.read_text() == "mine"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("info tiny", "unknown model 'tiny'"),
        ("list zebra", "no model matches"),
        ("train tiny_cnn --out run --set dense", "expected KEY=VALUE"),
        ("train tiny_cnn --out run --set seed=3", "an option"),
        ("train tiny_cnn --out run --data gone.npz", "gone.npz"),
        ("train tiny_cnn --out run --data broken.npz", "broken.npz"),
        ("compare tiny_cnn --out run --corruptions mist", "unknown corruption 'mist'"),
        ("list --import absent_module", "--import absent_module: No module named"),
        ("list --import json.py", "also named 'json'"),
        ("evaluate run", "run: no such"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, monkeypatch, capsys, line, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken.npz").write_text("not an archive")
    assert main(line.split()) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
    assert not (tmp_path / "run").exists()


def test_tensorflows_start_adds_nothing_to_that_line(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    command = [sys.executable, "-m", "biozoo", "train", "tiny_cnn", "--set", "dense=0", "--out", tmp_path]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)


@pytest.mark.parametrize("name", ["my_models", "my_models.py"])
def test_import_option_runs_the_module_before_the_command(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(catalog, "_registered", {})
    (tmp_path / "my_models.py").write_text(
        "import biozoo\nbiozoo.register('custom_net', lambda input_shape, classes: 0)"
    )
    assert main(["list", "custom_net", "--import", name]) == 0
    del sys.modules["my_models"]
    assert capsys.readouterr().out.split() == ["custom_net", "-"]


def test_csv_line_endings_are_not_translated_twice_on_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "linesep", "\r\n")
    monkeypatch.setattr(io, "open", _pyio.open)  # Unlike the C implementation, it reads os.linesep.
    files.write_text(tmp_path / "table.csv", pd.DataFrame({"x": [1]}).to_csv(index=False))
    assert (tmp_path / "table.csv").read_bytes() == b"x\r\n1\r\n"
