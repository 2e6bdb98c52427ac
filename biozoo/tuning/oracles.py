"""KerasTuner's oracles, which choose each trial's values, made crash-safe and deterministic.

A trial's values depend only on the seed and on the scores of a fixed set of earlier trials. An oracle reports IDLE
until those have ended, so the number of workers and their timing do not change a search.
"""

import json
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import keras_tuner
import numpy as np
from keras_tuner import oracles
from keras_tuner.engine.trial import Trial, TrialStatus
from scipy.stats import rankdata
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from biozoo._util.files import write_text
from biozoo.errors import BiozooError
from biozoo.tuning import space
from biozoo.zoo.config import Config

OBJECTIVE = "score"
PROJECT_NAME = "trials"  # KerasTuner's project, inside the search's directory
CANDIDATE_COUNT = 1000  # random points at which the Bayesian oracle evaluates its acquisition function
PENDING_FRACTION = 0.25  # of the earlier trials, whose scores the Bayesian oracle ignores so that they can still run
MIN_SCORE_COUNT = 3  # to fit a Gaussian process
# Relative to a key's range. Below these, a few trials are fitted as spikes. Above, a key of small effect is taken for
# irrelevant, and is then tried only at its bounds.
LENGTH_SCALE_BOUNDS = (0.2, 1.0)
NOISE_BOUNDS = (1e-4, 0.5)  # as a fraction of the variance of the ranks


@contextmanager
def _ignore_threading_warnings() -> Iterator[None]:
    """Ignore the deprecation warnings that the lock around KerasTuner's methods causes at every call."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"(currentThread|getName)\(\) is deprecated", DeprecationWarning)
        yield


class Oracle(keras_tuner.Oracle):
    """Writes KerasTuner's files atomically. Where they disagree after a kill, oracle.json, the last one, decides.

    Attributes:
        config: holds the search space.
        default_values: the values of the first trial, or None to choose them like any other's.
        on_trial_end: is called after each trial's end has been saved.
    """

    config: Config
    default_values: dict[str, Any] | None
    on_trial_end: Callable[[Trial], None]

    def open_project(self, directory: Path) -> None:
        """Store the state in `directory`, and resume from any state that is there."""
        self._set_project_dir(directory, PROJECT_NAME)
        self.verbose = 0
        path = Path(self._get_oracle_fname())
        if not path.exists():
            write_text(path.with_name("tuner0.json"), "{}")  # A stock tuner reloads a project only if this exists.
            return
        try:
            state = json.loads(path.read_bytes())
            self.trials = {name: Trial.load(str(self._get_trial_path(name))) for name in state["start_order"]}
            self.set_state(state)
        except (ValueError, KeyError):
            raise BiozooError(f"{path.parent}: KerasTuner's state is damaged") from None
        self.ongoing_trials: dict[str, Trial] = {}
        self._retry_queue = [name for name in reversed(self.start_order) if name not in self.end_order]

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        """Return the status and values of the next trial: the defaults first, then those of `choose_values`."""
        if self.default_values is not None and not self.trials:
            return {"status": TrialStatus.RUNNING, "values": dict(self.default_values)}
        return self.choose_values(trial_id)

    def choose_values(self, trial_id: str) -> dict[str, Any]:
        """Return the status and values of a trial by the tuner's algorithm."""
        return super().populate_space(trial_id)

    @_ignore_threading_warnings()
    def create_trial(self, tuner_id: str) -> Trial:
        return super().create_trial(tuner_id)

    @_ignore_threading_warnings()
    def update_trial(self, trial_id: str, metrics: dict[str, float], step: int = 0) -> Trial:
        return super().update_trial(trial_id, metrics, step)

    @_ignore_threading_warnings()
    def end_trial(self, trial: Trial) -> None:
        if trial.trial_id in self._retry_queue:  # its worker outlived the previous chief
            self._retry_queue.remove(trial.trial_id)
        super().end_trial(trial)
        self.save()  # KerasTuner saves while it still lists the trial as running
        self.on_trial_end(trial)

    def save(self) -> None:
        write_text(Path(self._get_oracle_fname()), json.dumps(self.get_state()))

    def _save_trial(self, trial: Trial) -> None:
        write_text(self._get_trial_path(trial.trial_id), json.dumps(trial.get_state()))

    def _get_trial_path(self, trial_id: str) -> Path:
        """Return the path of the trial's `trial.json`."""
        return Path(self._get_trial_dir(trial_id), "trial.json")


class _RandomOracle(Oracle, oracles.RandomSearchOracle):
    """KerasTuner's random search."""


class _HyperbandOracle(Oracle, oracles.HyperbandOracle):
    """Starts a round once the previous one has ended. KerasTuner would wait forever for a failed trial."""

    def choose_values(self, trial_id: str) -> dict[str, Any]:
        for bracket in self._brackets:
            if response := self._promote_trial(bracket["bracket_num"], bracket["rounds"], trial_id):
                return response
        return super().choose_values(trial_id)

    def _promote_trial(self, bracket: int, rounds: list[list[dict]], trial_id: str) -> dict[str, Any] | None:
        """Return the response that continues the bracket's best unpromoted trial, or None if it promotes no more."""
        if len(rounds[0]) < self._get_size(bracket, 0):
            return None
        for round_index, (previous_round, current_round) in enumerate(pairwise(rounds), 1):
            if len(current_round) >= self._get_size(bracket, round_index):
                continue
            promoted_ids = {entry["past_id"] for entry in current_round}
            candidates = [self.trials[entry["id"]] for entry in previous_round if entry["id"] not in promoted_ids]
            if any(trial.trial_id not in self.end_order for trial in candidates):
                return {"status": TrialStatus.IDLE}
            if completed := [trial for trial in candidates if trial.status == TrialStatus.COMPLETED]:
                best = max(completed, key=lambda trial: trial.score)
                current_round.append({"past_id": best.trial_id, "id": trial_id})
                values = best.hyperparameters.values | {
                    "tuner/trial_id": best.trial_id,
                    "tuner/round": round_index,
                    "tuner/initial_epoch": self._get_epochs(bracket, round_index - 1),
                    "tuner/epochs": self._get_epochs(bracket, round_index),
                }
                return {"status": TrialStatus.RUNNING, "values": values}
        return None


class _BayesianOracle(Oracle, oracles.BayesianOptimizationOracle):
    """KerasTuner's random start and upper confidence bound, with the bound maximized over random points in one call.

    KerasTuner's own choice takes seconds, draws from a generator that is not saved, and ignores a failed trial, so that
    it proposes the same values repeatedly.
    """

    def choose_values(self, trial_id: str) -> dict[str, Any]:
        trial_count = len(self.start_order)
        if trial_count < self.num_initial_points:
            return self._random_populate_space()
        observed_ids = self.start_order[: trial_count - math.ceil(PENDING_FRACTION * trial_count)]
        if not set(observed_ids) <= set(self.end_order):
            return {"status": TrialStatus.IDLE}
        trials = [
            trial for trial in self.trials.values() if space.contains_values(self.config, trial.hyperparameters.values)
        ]
        observed = [trial for trial in trials if trial.trial_id in observed_ids]
        if sum(trial.status == TrialStatus.COMPLETED for trial in observed) < MIN_SCORE_COUNT:
            return self._random_populate_space()
        pending = [trial for trial in trials if trial not in observed]
        scores = [-np.inf if trial.status == TrialStatus.FAILED else trial.score for trial in observed]
        process = _fit_gaussian_process(list(map(self._to_point, observed)), scores, list(map(self._to_point, pending)))
        return self._maximize_acquisition(process)

    def _to_point(self, trial: Trial) -> list[float]:
        """Return the trial's values as a point in the unit cube."""
        return [axis.value_to_prob(trial.hyperparameters.values[axis.name]) for axis in self.hyperparameters.space]

    def _maximize_acquisition(self, process: GaussianProcessRegressor) -> dict[str, Any]:
        """Return the response with the untried values of the highest upper confidence bound under `process`."""
        axes = self.hyperparameters.space
        draws = np.random.default_rng([self.seed, len(self.trials)]).random((len(axes), CANDIDATE_COUNT)).tolist()
        rounded = [[axis.value_to_prob(axis.prob_to_value(p)) for p in draws[i]] for i, axis in enumerate(axes)]
        mean, deviation = process.predict(np.transpose(rounded), return_std=True)
        for index in np.argsort(-mean - self.beta * deviation):
            if not self._duplicate(values := self._vector_to_values([row[index] for row in draws])):
                return {"status": TrialStatus.RUNNING, "values": values}
        return {"status": TrialStatus.STOPPED}


def _fit_gaussian_process(
    points: list[list[float]], scores: list[float], pending_points: list[list[float]]
) -> GaussianProcessRegressor:
    """Fit the ranks of `scores` over the unit cube. With raw scores, one run at chance would flatten all others.

    The process is then conditioned on its own predictions at `pending_points`, which removes the uncertainty there and
    so steers the next trial elsewhere.
    """
    ranks = rankdata(scores)
    targets = (ranks - ranks.mean()) / (ranks.std() or 1)
    kernel = Matern(np.ones(len(points[0])), LENGTH_SCALE_BOUNDS, nu=2.5) + WhiteKernel(0.01, NOISE_BOUNDS)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # an irrelevant key ends at its bound
        process = GaussianProcessRegressor(kernel).fit(points, targets)
    conditioned_process = GaussianProcessRegressor(process.kernel_, optimizer=None)
    return conditioned_process.fit([*points, *pending_points], [*targets, *process.predict(pending_points)])


def create_oracle(
    tuner: str, config: Config, trial_count: int | None, seed: int, default_values: dict[str, Any] | None = None
) -> Oracle:
    """Return an oracle over the config's search space.

    Args:
        tuner: "bayesian", "random" or "hyperband".
        config: holds the search space, and for Hyperband the maximum number of epochs.
        trial_count: the maximum number of trials. Only Hyperband, which ends by itself, accepts None.
        seed: determines all random choices.
        default_values: the hyperparameter values of the first trial, if any.
    """
    options = {
        "objective": keras_tuner.Objective(OBJECTIVE, "max"),
        "hyperparameters": space.declare_space(config, keras_tuner.HyperParameters()),
        # KerasTuner treats 0 as no seed, and draws the same numbers, shifted by one, from consecutive seeds.
        "seed": int(np.random.default_rng(seed).integers(1, 2**31)),
        "max_consecutive_failed_trials": sys.maxsize,
    }
    oracle: Oracle
    if tuner == "hyperband":
        oracle = _HyperbandOracle(max_epochs=config.recipe.epochs, **options)
        full_budget = {"tuner/epochs": config.recipe.epochs, "tuner/initial_epoch": 0}
        default_values = default_values and default_values | full_budget | {"tuner/bracket": 0, "tuner/round": 0}
    elif tuner == "random":
        oracle = _RandomOracle(**options)
    else:  # KerasTuner's three random trials per key, but at most half of a short search
        initial_count = max(MIN_SCORE_COUNT, min(3 * len(config.search), (trial_count or 0) // 2))
        oracle = _BayesianOracle(num_initial_points=initial_count, **options)
    oracle.max_trials = trial_count
    oracle.config = config
    oracle.default_values = default_values
    return oracle
