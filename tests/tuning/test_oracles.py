import itertools
import math
import random

import keras_tuner
import pytest

from biozoo._util.files import write_text
from biozoo.errors import BiozooError
from biozoo.tuning import oracles, space
from biozoo.tuning.workers import report_result
from biozoo.zoo import catalog
from biozoo.zoo.config import Range
from biozoo.zoo.spec import resolve_model

FIXED = {"filters": 10, "kernel_size": 3, "dense": 50, "epochs": 3}
CONFIG = space.remove_fixed_keys(resolve_model("tiny_cnn").override(**FIXED), FIXED).config


class SimulatedKill(BaseException):
    pass


def compute_quadratic_score(values):
    return {"score": 1 - (math.log10(values["learning_rate"]) + 3) ** 2 - (values["dropout"] - 0.2) ** 2}


def run_search(
    directory,
    tuner,
    trials,
    get_result=compute_quadratic_score,
    seed=0,
    config=CONFIG,
    default_values=None,
    worker_count=1,
):
    """Return (values, score) of each trial, with the running trials ending in a random order."""
    directory.mkdir(exist_ok=True)
    oracle = oracles.create_oracle(tuner, config, trials, seed, default_values)
    oracle.open_project(directory)
    oracle.on_trial_end = lambda trial: None
    run_oracle(oracle, worker_count, lambda trial: get_result(trial.hyperparameters.values))
    return [(trial.hyperparameters.values, trial.score) for trial in oracle.trials.values()]


def run_oracle(oracle, worker_count, get_result):
    """Run the oracle to its end, with the running trials ending in a random order."""
    running, rng = {}, random.Random(0)
    while True:
        for name in sorted({*"abcd"[:worker_count]} - running.keys()):
            if (trial := oracle.create_trial(name)).status == "RUNNING":
                running[name] = trial
        if not running:
            return
        trial = running.pop(rng.choice(list(running)))
        report_result(oracle, trial, get_result(trial))


@pytest.mark.parametrize(("tuner", "trials"), [("random", 6), ("bayesian", 10), ("hyperband", None)])
def test_the_defaults_come_first_and_the_number_of_workers_changes_nothing(tmp_path, tuner, trials):
    defaults = {"learning_rate": 0.5, "dropout": 0.0}  # The rate lies outside the space.
    expected, actual = (
        run_search(tmp_path / str(count), tuner, trials, default_values=defaults, worker_count=count)
        for count in (1, 4)
    )
    assert actual == expected
    assert expected[0][0].items() >= defaults.items()
    assert expected[0][0].get("tuner/epochs", 3) == 3
    assert all(space.contains_values(CONFIG, values) for values, _ in expected[1:])


@pytest.mark.parametrize(("tuner", "trials"), [("random", 2), ("bayesian", 5), ("hyperband", 5)])
def test_a_kill_before_any_write_changes_nothing(tmp_path, monkeypatch, tuner, trials):
    expected = run_search(tmp_path / "whole", tuner, trials)
    assert len(expected) == trials
    for kill_index in itertools.count():
        writes = itertools.count()

        def write_or_kill(path, text, writes=writes, kill_index=kill_index):
            if next(writes) == kill_index:
                raise SimulatedKill
            write_text(path, text)

        monkeypatch.setattr(oracles, "write_text", write_or_kill)
        try:
            run_search(tmp_path / str(kill_index), tuner, trials)
            break
        except SimulatedKill:
            assert run_search(tmp_path / str(kill_index), tuner, trials) == expected
    assert kill_index > 4 * trials


def get_first_bracket_scores(oracle):
    """Return the scores in each round of Hyperband's longest bracket."""
    trials = [(trial.hyperparameters.values, trial.score) for trial in oracle.trials.values()]
    return [[score for v, score in trials if (v["tuner/bracket"], v["tuner/round"]) == (2, n)] for n in range(3)]


@pytest.mark.parametrize(
    ("failing", "sizes"),
    [({1, 4}, [9, 3, 1]), (set(range(7)), [9, 2, 1]), ({9}, [9, 3, 1]), (set(range(9)), [9, 0, 0])],
)
@pytest.mark.parametrize("workers", [1, 4])
def test_hyperband_promotes_the_best_whatever_fails(tmp_path, monkeypatch, failing, sizes, workers):
    monkeypatch.setattr(oracles, "write_text", lambda path, text: None)
    oracle = oracles.create_oracle("hyperband", CONFIG.override(epochs=9), None, 0)
    oracle.open_project(tmp_path)
    oracle.on_trial_end = lambda trial: None
    run_oracle(
        oracle,
        workers,
        lambda trial: (
            {"cause": "no"} if int(trial.trial_id) in failing else compute_quadratic_score(trial.hyperparameters.values)
        ),
    )
    rounds = get_first_bracket_scores(oracle)
    assert list(map(len, rounds)) == sizes
    for before, after in itertools.pairwise(rounds):  # a value scores the same in every round
        assert set(filter(None, after)) <= set(sorted(filter(None, before), reverse=True)[: len(after)])


def test_bayesian_search_finds_higher_scores_than_random_search(tmp_path):
    def sum_best_scores(tuner):
        return sum(max(score for _, score in run_search(tmp_path / f"{tuner}{s}", tuner, 18, seed=s)) for s in range(3))

    assert sum_best_scores("bayesian") > max(sum_best_scores("random"), 3 * 0.995)


def test_bayesian_search_leaves_a_region_where_trials_fail(tmp_path):
    def diverge_at_high_rates(values):
        return {"cause": "diverged"} if values["learning_rate"] > 1e-3 else {"score": 1000 * values["learning_rate"]}

    trials = run_search(tmp_path, "bayesian", 20, diverge_at_high_rates)
    assert len({str(values) for values, _ in trials}) == 20
    assert 0 < sum(score is None for _, score in trials) <= 8


@pytest.mark.parametrize("tuner", ["bayesian", "random"])
def test_a_small_space_is_tried_once_and_no_more(tmp_path, tuner):
    config = CONFIG.model_copy(update={"search": {"filters": Range(min=1, max=4)}})
    trials = run_search(tmp_path, tuner, 30, lambda values: {"score": values["filters"] / 10}, config=config)
    assert sorted(values["filters"] for values, _ in trials) == [1, 2, 3, 4]


def test_seeds_share_no_values(tmp_path):
    dropouts = [values["dropout"] for s in range(3) for values, _ in run_search(tmp_path / str(s), "random", 5, seed=s)]
    assert len(set(dropouts)) == 15


def test_a_stock_tuner_opens_the_state(tmp_path):
    trials = run_search(tmp_path, "random", 4)
    tuner = keras_tuner.RandomSearch(
        lambda hp: None, keras_tuner.Objective("score", "max"), directory=tmp_path, project_name="trials"
    )
    assert tuner.get_best_hyperparameters()[0].values == max(trials, key=lambda trial: trial[1])[0]


def test_damaged_state_is_named(tmp_path):
    run_search(tmp_path, "random", 2)
    (tmp_path / "trials" / "trial_1" / "trial.json").write_text("{")
    with pytest.raises(BiozooError, match="trials: KerasTuner's state is damaged"):
        run_search(tmp_path, "random", 2)


@pytest.mark.parametrize("values", [[True, False], [None, 3], [[], ["pool"]], [0, 0.5], ["mean", "image"], [3, 5]])
def test_any_choice_survives_a_protobuf_round_trip(values):
    config = CONFIG.model_copy(update={"search": {"key": Range(values=values)}})
    hp, decoded = space.declare_space(config, keras_tuner.HyperParameters()), []
    for choice in hp.space[0].values:
        hp.values["key"] = choice
        decoded.append(space.decode_values(config, keras_tuner.HyperParameters.from_proto(hp.to_proto()).values)["key"])
    assert repr(decoded) == repr(values)


@pytest.mark.parametrize("name", catalog.list_models())
def test_every_model_has_a_space_of_known_keys(name):
    config = catalog.find_config(name)
    assert (
        set(space.declare_space(config, keras_tuner.HyperParameters()).values)
        == set(config.search)
        <= set(config.settings)
    )
