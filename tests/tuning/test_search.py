import os
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pandas as pd
import psutil
import pytest
from filelock import FileLock

import biozoo
from biozoo import BiozooError
from biozoo._util import runtime
from biozoo.corruptions.registry import CUSTOM_SUITE, SUITES
from biozoo.tuning import workers
from biozoo.zoo import catalog


def wait_until(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def tune(few_digits_file, tmp_path):
    return lambda model="tiny_cnn", data=few_digits_file, **options: biozoo.tune(
        model, data, tmp_path / "out", **options
    )


def test_a_killed_script_without_a_main_guard_leaves_no_process_and_resumes(tune, few_digits_file, tmp_path):
    out, script, log = tmp_path / "out", tmp_path / "script.py", tmp_path / "log"
    script.write_text(
        f"import biozoo; biozoo.tune('tiny_cnn', {str(few_digits_file)!r}, 'out', trials=2, epochs=1, workers=1)"
    )
    environment = {key: value for key, value in os.environ.items() if not key.startswith("TF_")}
    with log.open("w") as stderr:
        process = psutil.Popen([sys.executable, script], cwd=tmp_path, env=environment, stderr=stderr)
    try:
        wait_until(lambda: (out / "trials/trial_1/.lock").exists() or process.poll() is not None)
        descendants, stderr_lines = process.children(recursive=True), log.read_text().splitlines()
    finally:
        process.kill()
        process.wait()
    wait_until(lambda: all(map(has_ended, descendants)))
    assert len(descendants) >= 2
    assert not (out / "trials/trial_1/result.json").exists()
    starts = [line.split()[0] for line in stderr_lines]
    assert starts == ["running", "trial", "trial"]  # the device once, and no notice of TensorFlow's
    first = read_files(out / "trials/trial_0")
    assert list(tune(trials=2, epochs=1).status) == ["finished"] * 2
    assert read_files(out / "trials/trial_0") == first


def test_the_defaults_come_first_and_low_ranking_trials_stop_early(tune, tmp_path):
    config = tmp_path / "rates.yaml"
    config.write_text(
        "base: tiny_cnn\nrecipe: {learning_rate: 0.01}\nsearch: {learning_rate: {min: 1e-6, max: 3e-3, log: true}}"
    )
    settings = {"filters": 2, "kernel_size": 3, "dense": 16, "dropout": 0, "epochs": 4, "image_size": 8}
    trials = tune(config, trials=6, tuner="random", workers=1, group=False, **settings)
    assert (trials.learning_rate[0], trials.status[0]) == (0.01, "finished")
    assert trials.attrs["summary"].startswith("No trial beat the default settings")
    stopped = trials[trials.status == "stopped"]
    assert len(stopped) and (stopped.trained_epochs <= 2).all()
    assert [len(pd.read_csv(tmp_path / "out" / run / "history.csv")) for run in trials.run] == list(
        trials.trained_epochs
    )
    assert "--no-groups" in (tmp_path / "out/best.yaml").read_text().splitlines()[0]
    assert biozoo.load(tmp_path / "out").metadata.temperature != 1


@pytest.mark.parametrize(("cores", "gigabytes", "expected"), [(4, 100, 4), (64, 100, 8), (4, 3.5, 2), (4, 0.1, 1)])
def test_the_default_worker_count_follows_the_cores_and_the_free_memory(monkeypatch, cores, gigabytes, expected):
    monkeypatch.setattr(workers, "cpu_count", lambda: cores)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=int(gigabytes * 1e9)))
    assert workers.choose_worker_count(biozoo.get("tiny_cnn"), 10) == expected


def test_a_frozen_network_gets_a_trained_convolution(tune, tmp_path):
    trials = tune("tiny_cnn_frozen", trials=1, epochs=1)
    (source_model,) = (tmp_path / "out/convolution").glob("*/model.keras")
    kernels = [
        biozoo.load(run).get_layer("conv").kernel.numpy() for run in (source_model, tmp_path / "out" / trials.run[0])
    ]
    np.testing.assert_array_equal(*kernels)
    assert catalog.find_config(tmp_path / "out/best.yaml").recipe.convolution_from is None


def test_a_registered_model_that_diverges_in_every_trial_is_an_error(tune, tmp_path, monkeypatch):
    def build_linear(input_shape, classes, gain=1e38):
        layers = [keras.layers.Flatten(), keras.layers.Dense(classes), keras.layers.Rescaling(gain)]
        return keras.Sequential([keras.Input(input_shape), *layers])

    monkeypatch.setattr(catalog, "_registered", {})
    biozoo.register("linear", build_linear, search={"gain": {"values": [1e38]}})
    with pytest.raises(BiozooError, match=r"out: every trial failed; the first: .*loss stopped being finite"):
        tune("linear", epochs=1)
    assert list(pd.read_csv(tmp_path / "out/trials.csv").status) == ["failed"]
    assert not (tmp_path / "out/best.yaml").exists()


def test_failed_trials_are_recorded_and_the_search_continues(tune, mock_training, tmp_path):
    def fail_by_filters(settings):
        if settings["filters"] == 10:
            os.kill(os.getpid(), signal.SIGKILL)
        if settings["filters"] == 16:
            raise BiozooError("=1+1 <b>")
        return settings["dropout"]

    mock_training(fail_by_filters)
    tune(trials=12, tuner="random", workers=2)
    trials = pd.read_csv(tmp_path / "out/trials.csv")
    assert len(trials) == 12
    assert set(zip(trials.filters, trials.status, trials.cause.fillna(""), strict=True)) == {
        (10, "failed", "its process died twice, perhaps for lack of memory"),
        (16, "failed", "'=1+1 <b>"),
        (32, "finished", ""),
    }
    assert catalog.find_config(tmp_path / "out/best.yaml").architecture["dropout"] == pytest.approx(trials.score.max())


def test_a_full_disk_stops_the_search_and_fails_no_trial(tune, mock_training):
    def raise_disk_full(settings):
        raise OSError(28, "No space left on device")

    mock_training(raise_disk_full)
    with pytest.raises(OSError, match="No space left"):
        tune(trials=2)
    mock_training(lambda settings: 0.5)
    assert list(tune(trials=2).status) == ["finished"] * 2


def test_hyperband_gives_the_best_values_more_epochs(tune, mock_training, tmp_path):
    mock_training(lambda settings: settings["dropout"] + settings["epochs"] / 10)
    trials = tune(tuner="hyperband", epochs=4, workers=2)
    short, best = trials[trials.epochs < 4], catalog.find_config(tmp_path / "out/best.yaml")
    assert short.dropout.max() in set(trials[trials.epochs == 4].dropout)
    assert best.architecture["dropout"] + best.recipe.epochs / 10 == trials.score.max()


@pytest.mark.parametrize(("score", "is_flagged"), [(0.11, True), (0.3, False)])
def test_a_best_trial_at_chance_is_flagged(tune, mock_training, tmp_path, capsys, score, is_flagged):
    mock_training(lambda settings: score)
    tune(trials=1)
    assert ("near chance level: a constant prediction scores 10.0%" in capsys.readouterr().err) == is_flagged
    assert ("near chance" in (tmp_path / "out/report.html").read_text(encoding="utf-8")) == is_flagged


def test_uneven_classes_are_scored_by_balanced_accuracy_under_a_custom_corruption(
    tune, few_digits, tmp_path, capsys, monkeypatch
):
    monkeypatch.setitem(SUITES, CUSTOM_SUITE, replace(SUITES[CUSTOM_SUITE], corruptions={}))
    biozoo.register_corruption("black", lambda images, severity, rng: 0 * images)
    rare = {name: (images, (labels == 8).astype(int)) for name, (images, labels) in few_digits.items()}
    trials = tune(data=rare, trials=1, epochs=1, corruptions="black", image_size=16)
    assert (trials.score[0], trials.val_accuracy[0] > 0.8) == (pytest.approx(0.5), True)  # a constant prediction
    assert "a constant prediction scores 50.0%" in capsys.readouterr().err


@pytest.mark.parametrize(("visible", "expected"), [(None, [0, 1, 0]), ("5,3", [5, 3, 5])])
def test_workers_get_gpus_in_round_robin_order(tune, mock_training, monkeypatch, capsys, visible, expected):
    def get_gpu_index(settings):
        from tensorflow.python.eager import context

        assert context.context()._physical_devices is None  # CUDA has not yet read the variable
        assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
        return int(os.environ["CUDA_VISIBLE_DEVICES"]) / 10

    monkeypatch.setattr(runtime, "list_gpus", lambda: ("Fake", "Fake"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    mock_training(get_gpu_index)
    assert list(10 * tune(trials=3, workers=3).score) == pytest.approx(expected)
    assert capsys.readouterr().err.count("running on 2 × Fake (tensorflow)\n") == 1


def test_an_unfinished_search_of_format_1_resumes_with_the_behaviour_of_that_release(tmp_path):
    stored = Path(__file__).parents[1] / "stored/format-1/search"
    (tmp_path / "search.json").write_text((stored / "search.json").read_text().replace('"over"', '"searching"'))
    options = {"epochs": 1, "image_size": 16, "dense": 4, "filters": 2}
    trials = biozoo.tune("tiny_lateral_net", "digits", tmp_path, trials=1, tuner="random", **options)
    assert trials.val_loss[0] == pytest.approx(pd.read_csv(stored / "trials.csv").val_loss[0], rel=0.01)
    assert biozoo.load(tmp_path).metadata.preparation.crop == 1


def test_no_test_image_reaches_a_trial(tune, mock_training, few_digits, tmp_path):
    shared, test_images = tmp_path / "out/.images", {image.tobytes() for image in few_digits["test"][0]}

    def check_images(settings):
        images = [image.tobytes() for path in shared.glob("*.npy") for image in np.load(path)]
        assert len(images) == 200 + 50
        return float(test_images.isdisjoint(images))

    mock_training(check_images)
    assert list(tune(trials=1, corruptions="fog").score) == [1]


def test_a_directory_accepts_one_search_and_one_writer(tune, mock_training, few_digits, tmp_path):
    mock_training(lambda settings: settings["dropout"])
    trials, before = tune(trials=2), read_files(tmp_path / "out")
    changes = {
        "trials": 3,
        "seed": 1,
        "prune": False,
        "tuner": "random",
        "epochs": 2,
        "corruptions": "fog",
        "data": few_digits["train"],
    }
    for key, value in changes.items():
        with pytest.raises(BiozooError, match=f"other settings .*{key.replace('corruptions', 'conditions')}"):
            tune(**{"trials": 2, key: value})
    with FileLock(tmp_path / "out/.lock"), pytest.raises(BiozooError, match="another process"):
        tune(trials=2)
    pd.testing.assert_frame_equal(tune(trials=2), trials)
    assert read_files(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 0}, "trials must be .* from 1"),
        ({"workers": 1.5}, "workers must be"),
        ({"prune": "no"}, "prune must be"),
        ({"seed": -1}, "seed must be"),
        ({"tuner": "bayes"}, "did you mean bayesian"),
        ({"corruptions": "fgo"}, "unknown corruption"),
        ({"severities": [1]}, "severities was given, but corruptions"),
        ({"overwrite": True}, "unknown tiny_cnn key 'overwrite'"),
        ({"dense": -1}, "dense"),
        ({"classes": 3}, "comes from the data"),
        ({"model": "tiny_cnn_frozen", "learning_rate": 0.1, "dense": 5, "dropout": 0}, "nothing to search"),
    ],
)
def test_bad_input_leaves_no_directory(tune, tmp_path, options, message):
    with pytest.raises(BiozooError, match=message):
        tune(**options)
    assert not (tmp_path / "out").exists()


def test_a_chief_on_loopback_hands_its_trials_to_workers(tune, mock_training, few_digits_file, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def get_listening_addresses():
        return [c.laddr.ip for c in psutil.Process().net_connections() if c.status == "LISTEN" and c.laddr.port == port]

    mock_training(lambda settings: settings["dropout"] if settings["kernel_size"] == 3 else 1 / 0)
    local_trials = biozoo.tune("tiny_cnn", few_digits_file, tmp_path / "alone", trials=6, tuner="random")
    monkeypatch.setenv("KERASTUNER_TUNER_ID", "chief")
    monkeypatch.setenv("KERASTUNER_ORACLE_PORT", str(port))
    with pytest.raises(BiozooError, match="KERASTUNER_ORACLE_IP is not set"):
        tune()
    monkeypatch.setenv("KERASTUNER_ORACLE_IP", "127.0.0.1")
    with ThreadPoolExecutor() as pool:
        chief = pool.submit(tune, trials=6, tuner="random")
        wait_until(lambda: get_listening_addresses() or chief.done())
        addresses = get_listening_addresses()
        with pytest.raises(BiozooError, match=r"cannot listen on 127\.0\.0\.1"):
            biozoo.tune("tiny_cnn", few_digits_file, tmp_path / "rival")
        monkeypatch.setenv("KERASTUNER_TUNER_ID", "tuner0")
        with pytest.raises(BiozooError, match="seed was 0, now 1"):
            tune(trials=6, tuner="random", seed=1)
        assert tune(trials=6, tuner="random", workers=2) is None
    assert [address.removeprefix("::ffff:") for address in addresses] == ["127.0.0.1"]
    assert set(local_trials.status) == {"finished", "failed"}
    pd.testing.assert_frame_equal(chief.result().drop(columns="seconds"), local_trials.drop(columns="seconds"))
    assert tune(trials=6, tuner="random") is None  # a worker that comes late does not wait
