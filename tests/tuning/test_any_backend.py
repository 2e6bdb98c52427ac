"""Training and tuning on whichever backend KERAS_BACKEND names. Nothing here needs TensorFlow."""

import numpy as np
import pandas as pd
import pytest

import biozoo
from biozoo import data
from biozoo.cli import main
from biozoo.zoo import catalog


def test_best_yaml_trains_to_the_weights_and_the_score_of_its_trial(few_digits_file, tmp_path, capsys):
    out, common = tmp_path / "search [1]", ["--data", str(few_digits_file), "--seed", "3"]
    options = [
        "--trials",
        "2",
        "--epochs",
        "2",
        "--corruptions",
        "fog,rotate",
        "--set",
        "cells=2",
        "--set",
        "distance=0",
    ]
    assert main(["tune", "tiny_lateral_net", "--out", str(out), "--workers", "2", *common, *options]) == 0
    stdout = capsys.readouterr().out
    assert str(out / "best.yaml") in stdout
    assert "the default settings (trial 0)" in stdout
    trials = pd.read_csv(out / "trials.csv")
    best, config = trials.loc[trials.score.idxmax()], catalog.find_config(out / "best.yaml")
    assert list(trials.status) == ["finished"] * 2
    assert "cells" not in trials
    assert (config.architecture["noise"], config.architecture["cells"]) == (pytest.approx(best.noise), 2)

    assert main(["train", str(out / "best.yaml"), "--out", str(tmp_path / "run"), *common]) == 0
    model = biozoo.load(tmp_path / "run")
    for actual, expected in zip(model.get_weights(), biozoo.load(out / best.run).get_weights(), strict=True):
        np.testing.assert_array_equal(actual, expected)

    val = data.load(few_digits_file).val
    images = [val.images, *(biozoo.corrupt(val.images, name, seed=(0, 0)) for name in ("fog", "rotate"))]
    clean, *corrupted = [np.mean(np.argmax(model(x.astype("float32")), 1) == val.labels) for x in images]
    assert best.val_accuracy == pytest.approx(clean)
    assert best.score == pytest.approx(np.mean(corrupted))
    assert best.score != best.val_accuracy
    assert "under mnist-c/fog at severity" in (out / "report.html").read_text(encoding="utf-8")
    assert not (out / ".images").exists()


def test_a_reused_trainer_and_a_promoted_trial_reach_the_weights_of_a_fresh_run(few_digits, tmp_path):
    """All trials differ only in the rate, so they share one compiled step. Hyperband resumes the best of three."""
    settings = {"filters": 2, "kernel_size": 3, "dense": 8, "dropout": 0.2, "schedule": "cosine", "epochs": 3}
    options = {"image_size": 8, **settings}
    trials = biozoo.tune("tiny_cnn", few_digits, tmp_path, trials=5, tuner="hyperband", workers=1, **options)
    assert list(trials.trained_epochs) == list(trials.epochs) == [3, 1, 1, 1, 3]
    promoted, parent = trials.iloc[4], trials[1:4].nlargest(1, "score").iloc[0]
    assert promoted.learning_rate == parent.learning_rate
    first_epochs = [pd.read_csv(tmp_path / trial.run / "history.csv").seconds[0] for trial in (promoted, parent)]
    assert first_epochs[0] == first_epochs[1]  # The first epoch was not trained again.
    assert not list(tmp_path.rglob("checkpoint.npz"))
    model = biozoo.train("tiny_cnn", few_digits, learning_rate=promoted.learning_rate, **options)
    for actual, expected in zip(biozoo.load(tmp_path / promoted.run).get_weights(), model.get_weights(), strict=True):
        np.testing.assert_array_equal(actual, expected)
