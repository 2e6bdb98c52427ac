"""`biozoo doctor`. This file also runs on JAX."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

from biozoo import BiozooError
from biozoo.cli import doctor_checks, main


def parse_statuses(output):
    return {line.split()[1]: line.split()[0] for line in output.split("\n\n")[1].splitlines()}


def test_a_working_machine_passes_quietly_and_keeps_no_file(tmp_path):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("TF_", "XDG_", "BIOZOO_"))}
    environment = inherited | {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-m", "biozoo", "doctor"]
    process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=environment)
    assert (process.returncode, process.stderr) == (0, ""), process.stdout
    statuses = parse_statuses(process.stdout)
    assert [statuses[name] for name in ("device", "train", "tune")] == ["ok"] * 3
    assert statuses["savedmodel"] == ("skipped" if keras.backend.backend() == "jax" else "ok")
    assert list(tmp_path.iterdir()) == []


def test_a_failure_takes_one_line_without_private_names_and_the_rest_still_run(monkeypatch, capsys):
    def broken(directory):
        raise RuntimeError(f"{Path.home()}/my project/x.so\nand /mnt/secret/lib.so on lab-7.example.org in {directory}")

    def crashing(directory):
        return doctor_checks._run_in_subprocess(lambda: os._exit(1))

    monkeypatch.setenv("HOME", "/home/Ada Lovelace")
    monkeypatch.setattr(platform, "node", lambda: "lab-7.example.org")
    monkeypatch.setattr(
        doctor_checks, "CHECKS", {"first": broken, "second": crashing, "third": lambda directory: "fine"}
    )
    assert main(["doctor"]) == 1
    out, err = capsys.readouterr()
    assert parse_statuses(out) == {
        "device": "ok",
        "imports": "ok",
        "first": "FAILED",
        "second": "FAILED",
        "third": "ok",
    }
    assert err == "biozoo: doctor: 2 of 5 checks failed: first, second\n"
    assert "x.so and …/lib.so" in out
    assert not [word for word in ("Ada", "Lovelace", "project", "secret", "lab-7", "biozoo-doctor") if word in out]


def test_wrong_compiled_steps_fail_the_check_on_a_cpu(monkeypatch, tmp_path):
    from biozoo.training import steps

    compute_metrics = steps._compute_metrics
    monkeypatch.setattr(steps, "_compute_metrics", lambda *arguments: 1.01 * compute_metrics(*arguments))
    monkeypatch.setattr(doctor_checks.runtime, "use_full_float32", lambda: None)
    monkeypatch.setattr(doctor_checks, "_run_in_subprocess", lambda task, variables=None: task())
    with pytest.raises(BiozooError, match=r"differ from stock Keras on the CPU by .*; at most 1e-03"):
        doctor_checks.check_training(tmp_path)


def test_nan_fails_the_comparison():
    with pytest.raises(BiozooError, match="by nan"):
        doctor_checks._assert_close("outputs", [(np.ones(2), np.ones(2)), (np.full(2, np.nan), np.ones(2))], 0.1)
