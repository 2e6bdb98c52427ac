"""What earlier releases stored still opens. The directories under stored/ are never rewritten: see DEVELOPERS.md."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import biozoo
from biozoo.runs.migrations import FORMAT

STORED = Path(__file__).with_name("stored")
SMALL = {"epochs": 1, "image_size": 16, "dense": 4, "filters": 2}


def run_jobs(directory):
    """The calls that made each format's directory. On finished work they train nothing, and read it all."""
    compared = biozoo.compare(
        ["tiny_lateral_net"], "digits", directory / "comparison", seeds=1, corruptions="fog", **SMALL
    )
    trials = biozoo.tune("tiny_lateral_net", "digits", directory / "search", trials=1, tuner="random", **SMALL)
    return compared, trials


@pytest.mark.parametrize("format_number", range(1, FORMAT + 1))
def test_stored_sample_opens_unchanged(format_number, tmp_path):
    original = STORED / f"format-{format_number}"
    directory = shutil.copytree(original, tmp_path / "copy")
    compared, trials = run_jobs(directory)
    stored = pd.read_csv(original / "comparison/results.csv")
    pd.testing.assert_frame_equal(compared[stored.columns], stored)
    assert trials.score.tolist() == pd.read_csv(original / "search/trials.csv").score.tolist()
    assert biozoo.get(directory / "search/best.yaml").input_shape == (None, 16, 16, 1)
    assert biozoo.load(directory / "comparison/tiny_lateral_net/seed-0").metadata.class_names == tuple("0123456789")
    with np.load(original / "outputs.npz") as outputs:  # every layer's arguments and weights are in one of these
        for name in ("comparison/tiny_lateral_net/seed-0", "layers.keras"):
            np.testing.assert_allclose(biozoo.load(directory / name)(outputs["images"]), outputs[name], atol=1e-4)


def test_a_comparison_of_format_1_is_extended_with_its_own_crop_and_weights(tmp_path):
    directory = shutil.copytree(STORED / "format-1/comparison", tmp_path / "copy")
    run, stored = directory / "tiny_lateral_net/seed-0", pd.read_csv(directory / "results.csv")
    weights = (run / "model.keras").read_bytes()
    extended = biozoo.compare(["tiny_lateral_net"], "digits", directory, seeds=2, corruptions="fog,snow", **SMALL)
    assert extended.corruption.tolist() == ["identity", "fog", "snow"] * 2
    pd.testing.assert_frame_equal(extended[stored.columns][:2], stored)
    assert (run / "model.keras").read_bytes() == weights
    assert [biozoo.load(each).metadata.preparation.crop for each in (run, run.with_name("seed-1"))] == [1, 1]
    assert "tiny_lateral_net" in (directory / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("model", ["comparison/tiny_lateral_net/seed-0", "export"])
def test_stored_temperature_and_novelty_give_the_same_outputs(model):
    directory = STORED / "format-3"
    actual = biozoo.predict(directory / model, directory / "digit.png").drop(columns="file")
    expected = pd.read_csv(directory / "digit.csv", dtype={"label": str})
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=1e-3)
