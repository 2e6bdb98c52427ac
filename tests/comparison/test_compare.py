import json
import shlex

import numpy as np
import pandas as pd
import pytest

import biozoo
from biozoo import BiozooError, corruptions
from biozoo.cli import main
from biozoo.evaluation.evaluator import Evaluator

MODELS = ["tiny_cnn", "tiny_lateral_net_v2"]
OPTIONS = {"seeds": 2, "corruptions": ["fog", "shot_noise"], "epochs": 1, "dense": 16, "cells": 2}


@pytest.fixture(scope="module")
def compared(few_digits_file, tmp_path_factory):
    """A comparison that was interrupted after three of its four runs were scored, and then resumed."""
    out, corrupted_names, score_calls = tmp_path_factory.mktemp("compare") / "my results", [], []
    corrupt, score = corruptions.as_scored, Evaluator.score

    def record_corruption(images, name, *args):
        corrupted_names.extend([name] * (len(images) > 1))
        return corrupt(images, name, *args)

    def score_or_interrupt(*args):
        score_calls.append(1)
        if len(score_calls) == 4:
            raise KeyboardInterrupt
        return score(*args)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BIOZOO_CACHE", str(out.parent / "cache"))
        patch.setattr(corruptions, "as_scored", record_corruption)
        patch.setattr(Evaluator, "score", score_or_interrupt)
        with pytest.raises(KeyboardInterrupt):
            biozoo.compare(MODELS, few_digits_file, out, **OPTIONS)
        results = biozoo.compare(MODELS, few_digits_file, out, **OPTIONS)
    return out, results, corrupted_names, score_calls


def test_images_are_corrupted_once_and_no_run_is_repeated(compared):
    out, results, corrupted_names, score_calls = compared
    assert (corrupted_names, len(score_calls)) == (["fog", "shot_noise"], 5)
    assert len(results) == 2 * 2 * 3
    pd.testing.assert_frame_equal(pd.read_csv(out / "results.csv"), results)
    assert "tiny_lateral_net_v2" in (out / "report.html").read_text()


def test_predictions_are_listed_by_image_name(compared, few_digits):
    out, results, *_ = compared
    table = pd.read_csv(out / "predictions.csv").query("model == 'tiny_cnn' and seed == 1")
    assert table.file.tolist() == [f"test/{index}" for index in range(100)]
    assert (
        table.predicted.tolist()
        == biozoo.load(out / "tiny_cnn/seed-1")(few_digits["test"][0]).numpy().argmax(1).tolist()
    )
    assert table.correct.mean() == results.query("model == 'tiny_cnn' and seed == 1").accuracy.iloc[0]


def test_report_has_no_paths_and_can_omit_images(compared, few_digits_file):
    out = compared[0]
    page = (out / "report.html").read_text()
    assert "This page contains test images" in page
    assert "The most confident mistakes" in page
    assert "--data &#39;few digits.npz&#39; --out &#39;my results&#39;" in page
    for name in ("report.html", "tables.md", "tables.tex"):
        assert few_digits_file.parents[1].name not in (out / name).read_text()
    biozoo.compare(MODELS, few_digits_file, out, images=False, **OPTIONS)
    page = (out / "report.html").read_text()
    assert page.count("<img") == page.count('<img class="chart"') == 2


def test_run_in_a_comparison_equals_a_standalone_run(compared, few_digits_file):
    out, results, *_ = compared
    standalone = biozoo.train("tiny_cnn", few_digits_file, seed=1, epochs=1, dense=16)
    for first, second in zip(standalone.get_weights(), biozoo.load(out / "tiny_cnn/seed-1").get_weights(), strict=True):
        np.testing.assert_array_equal(first, second)
    table = biozoo.evaluate(standalone, few_digits_file, OPTIONS["corruptions"])
    assert table.accuracy.tolist() == results.query("model == 'tiny_cnn' and seed == 1").accuracy.tolist()


def test_recorded_command_repeats_it_and_other_settings_are_rejected(compared, capsys):
    out = compared[0]
    words = shlex.split(json.loads((out / "comparison.json").read_text())["command"])
    assert main(words[1:]) == 0
    assert "report.html" in capsys.readouterr().out
    assert main([*words[1:], "--set", "filters=3"]) == 1
    assert "filters was 10, now 3" in capsys.readouterr().err


def test_a_diverged_seed_is_scored_and_counted(few_digits, tmp_path):
    results = biozoo.compare(["tiny_cnn"], few_digits, tmp_path, seeds=1, corruptions=None, learning_rate=1e30)
    assert len(results) == 1
    assert pd.read_csv(tmp_path / "runs.csv").status.tolist() == ["diverged"]
    assert "diverged" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (["tiny_cnn", "Tiny-CNN"], {}, "twice"),
        (MODELS, {"cels": 2}, "did you mean cells"),
        (MODELS, {"cells": 0}, "cells"),
        (MODELS, {"corruptions": "fogg"}, "did you mean fog"),
        (MODELS, {"severities": [6]}, "severity"),
        (MODELS, {"seeds": 0}, "seeds"),
        (MODELS, {"split": "all"}, "add --folds"),
    ],
)
def test_invalid_options_are_rejected_before_training(few_digits, tmp_path, models, options, message):
    with pytest.raises(BiozooError, match=message):
        biozoo.compare(models, few_digits, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
