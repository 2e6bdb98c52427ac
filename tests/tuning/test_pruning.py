import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from biozoo.tuning import pruning
from biozoo.tuning.pruning import MedianPruner, is_below_median, list_rungs


@pytest.mark.parametrize(("epochs", "expected"), [(1, []), (2, [1]), (6, [1, 2, 3]), (100, [13, 25, 50])])
def test_rungs_lie_at_an_eighth_a_quarter_and_half_of_the_epochs(epochs, expected):
    assert list_rungs(epochs) == expected


@pytest.mark.parametrize(
    ("other_scores", "expected"),
    [([], False), ([9], False), ([9, 1], False), ([9, 9], True), ([9, 9, 1], True), ([5, 5, 5], False)],
)
def test_only_the_lower_half_is_below_the_median(other_scores, expected):
    assert is_below_median(5, other_scores) == expected


def run_trials(root, curves, worker_count):
    """Return the epoch at which each trial ends, if it has the scores `curves[index]` after random delays."""
    directories = [root / str(index) for index in range(len(curves))]

    def run_trial(index):
        directories[index].mkdir(parents=True)
        pruner = MedianPruner(directories[index], directories[:index])
        for epoch, score in enumerate(curves[index], 1):
            time.sleep(random.random() * 0.01)
            if pruner.should_stop(epoch, score):
                break
        (directories[index] / pruning.RESULT_FILE).touch()
        return epoch, pruner.has_stopped

    with ThreadPoolExecutor(worker_count) as pool:
        return list(pool.map(run_trial, range(len(curves))))


@pytest.mark.parametrize("seed", range(3))
def test_decisions_do_not_depend_on_the_number_of_workers_or_their_timing(tmp_path, seed):
    rng = np.random.default_rng(seed)
    curves = [rng.random(rng.integers(1, 4)).tolist() for _ in range(12)]  # Some end before the last rung.
    expected = run_trials(tmp_path / "serial", curves, 1)
    assert {has_stopped for _, has_stopped in expected} == {True, False}
    assert run_trials(tmp_path / "parallel", curves, 5) == expected


def test_an_earlier_trial_that_no_process_runs_is_ignored_after_a_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(pruning, "ORPHAN_TIMEOUT_SECONDS", 0.05)
    directories = [tmp_path / name for name in "abc"]
    for directory in directories:
        directory.mkdir()
    assert not MedianPruner(directories[2], directories[:2]).should_stop(1, 0.5)
