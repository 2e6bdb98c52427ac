import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from biozoo.reports import search
from biozoo.reports.search import Axis, compute_importance, summarize_search, write_search_report
from biozoo.tuning.scoring import TrialScore, compare_with_default

MARKUP = "$\\x{<script>$"
AXES = [
    Axis("rate", low=1e-4, high=1.0, log=True),
    Axis("cells", low=2, high=8, is_integer=True),
    Axis("rule", ["code", MARKUP]),
]
RECORD = {"model": "net", "tuner": "random", "data": "/private/<script>", "seed": 0, "conditions": [], "defaults": None}
RECORD |= {"train_images": 900, "val_images": 100, "metric": "accuracy", "chance": 0.1}


def draw_trials(count, compute_score):
    rng = np.random.default_rng(0)
    values = {"rate": 10 ** rng.uniform(-4, 0, count), "cells": rng.integers(2, 9, count)}
    trials = pd.DataFrame({"trial": range(count), **values, "rule": rng.choice(AXES[2].choices, count)})
    metrics = {"val_accuracy": 0.5, "val_loss": 1.0, "best_epoch": 1, "trained_epochs": 2, "seconds": 1.0}
    return trials.assign(status="finished", score=compute_score(trials, rng), cause=None, **metrics)


def compute_additive_score(trials, rng):
    return 0.5 + 0.05 * np.log10(trials.rate) + 0.06 * (trials.rule == "code")


def render_report(directory, trials, **record):
    summary = summarize_search(trials, False, None)
    write_search_report(
        directory / "report.html",
        RECORD | record,
        AXES,
        trials,
        "a: <script>\nfile: /private/my runs/model.keras",
        summary,
    )
    return (directory / "report.html").read_text(encoding="utf-8")


def test_importance_matches_the_variances_of_an_additive_function():
    rate, rule = 0.05**2 * 4**2 / 12, 0.06**2 / 4  # of a uniform variable, and of a Bernoulli variable
    importance = compute_importance(AXES, draw_trials(400, compute_additive_score))
    assert list(importance.table.index) == ["rate", "rule", "cells"]
    np.testing.assert_allclose(importance.table.fraction, np.array([rate, rule, 0]) / (rate + rule), atol=0.02)
    assert importance.r2 > 0.95


@pytest.mark.parametrize(
    ("count", "compute_score", "message"),
    [
        (11, compute_additive_score, "Too few trials to say"),
        (30, lambda trials, rng: rng.uniform(0.4, 0.6, 30), "Do not rely on this order"),
        (30, lambda trials, rng: 0.5, "Every trial has the same score"),
        (3, lambda trials, rng: 0.11, "near chance level: a constant prediction scores 10.0%"),
        (3, lambda trials, rng: 1.0, "standard error of 0.00 points"),
    ],
)
def test_the_report_qualifies_its_results(tmp_path, monkeypatch, count, compute_score, message):
    monkeypatch.setattr(search, "_plot_panels", lambda *_: {})
    assert message in render_report(tmp_path, draw_trials(count, compute_score))


def test_the_report_is_self_contained_escapes_text_and_accepts_defaults_outside_the_space(tmp_path):
    trials = draw_trials(30, compute_additive_score).astype({"cells": object})
    trials.loc[0, ["rate", "cells", "rule"]] = 0.0, "null", "other"
    trials.loc[1, ["status", "score", "cause"]] = "failed", np.nan, "<script>"
    trials.loc[2, "status"] = "stopped"
    text = render_report(tmp_path, trials, defaults={"rate": 0.0}, conditions=["fog:5", "imagenet-c/snow:1"])
    assert f"Trial {trials.score.idxmax()} is best, at {trials.score.max():.2%}" in text
    assert "28 of 30 trials finished, and 1 ranked low and stopped early" in text
    assert "mnist-c/fog at severity 5; imagenet-c/snow at severity 1" in text
    assert "Failed: &lt;script&gt;" in text
    assert "<script" not in text
    assert "private" not in text
    assert "file: model.keras" in text
    assert 'class="warning"' not in text
    assert re.findall(r'src="(.{14})', text) == ["data:image/png"] * 4


@pytest.mark.parametrize(
    ("trial_count", "group_size", "verdict"), [(2, 1, "more than"), (30, 1, "within"), (2, 12, "within")]
)
def test_the_gain_over_the_defaults_allows_for_groups_and_for_the_choice_of_the_best(trial_count, group_size, verdict):
    indices = np.arange(480)
    default, best = (
        TrialScore(is_correct.mean(), is_correct.astype(float), np.ones(480), indices // group_size)
        for is_correct in (indices >= 36, (indices < 24) | (indices >= 36) & (indices < 470))
    )
    improvement = compare_with_default(best, default, trial_count - 1)
    if (trial_count, group_size) == (2, 1):
        assert improvement.p == pytest.approx(binomtest(10, 34).pvalue, abs=0.01)  # McNemar's exact test
    trials = pd.DataFrame({"trial": range(trial_count), "score": [default.value] + [best.value] * (trial_count - 1)})
    assert f"The gain of 2.92 points is {verdict} chance variation" in summarize_search(trials, True, improvement)
