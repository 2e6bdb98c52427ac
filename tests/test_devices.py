"""GPU configuration and its order, with mock GPUs. This file also runs on JAX."""

import json
import os
import re
import sys
import threading
from types import SimpleNamespace
from unittest.mock import Mock

import keras
import numpy as np
import pytest

import biozoo
from biozoo._util import nvidia, runtime
from biozoo.inference.compiler import MAX_BATCH_VALUES, choose_batch_size
from biozoo.training import batches, engine


@pytest.fixture
def mock_machine(monkeypatch, tmp_path):
    """Return a function that mocks a backend with the given GPUs, and returns the TensorFlow and JAX mocks."""

    def use(backend="tensorflow", gpus=(), has_device=False, driver=False):
        tf, jax = Mock(), Mock()
        tf.config.get_visible_devices.return_value = tf.config.list_physical_devices.return_value = list(gpus)
        tf.config.get_logical_device_configuration.return_value = None
        tf.config.experimental.get_device_details = lambda gpu: {"device_name": gpu}
        jax.local_devices.return_value = [SimpleNamespace(platform="gpu", device_kind=gpu) for gpu in gpus]
        jax.config.jax_platforms = None
        monkeypatch.setitem(sys.modules, "tensorflow", tf)
        monkeypatch.setitem(sys.modules, "jax", jax)
        monkeypatch.setattr(keras.backend, "backend", lambda: backend)
        for number, vendor, kind in [
            (0, "0x8086", "0x030000"),
            (1, "0x10de", "0x030200" if has_device else "0x040300"),
        ]:
            (directory := tmp_path / f"0000:0{number}").mkdir()
            (directory / "vendor").write_text(vendor + "\n")
            (directory / "class").write_text(kind + "\n")
        if driver:
            (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 470.1\necho 470.1")
            (tmp_path / "nvidia-smi").chmod(0o755)
        return tf, jax

    monkeypatch.setattr(nvidia, "PCI_DEVICES", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    for variable in (runtime.MEMORY_GROWTH_VARIABLE, nvidia.VISIBLE_DEVICES):
        monkeypatch.setenv(variable, "")  # so that it is restored
        monkeypatch.delenv(variable)
    runtime.list_gpus.cache_clear()
    yield use
    runtime.list_gpus.cache_clear()


def test_tensorflow_grows_its_memory_on_every_gpu(mock_machine, capsys):
    tf, _ = mock_machine(gpus=["A", "A", "B"])
    assert [runtime.get_device_name(count) for count in (1, 3)] == ["A (tensorflow)", "2 × A, B (tensorflow)"]
    assert [call.args for call in tf.config.experimental.set_memory_growth.mock_calls] == [(x, True) for x in "AAB"]
    assert not capsys.readouterr().err


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
@pytest.mark.parametrize("limited", [False, True])
def test_preallocated_memory_is_reported_once(mock_machine, monkeypatch, capsys, backend, limited):
    tf, _ = mock_machine(backend, ["A", "B"])
    tf.config.experimental.set_memory_growth.side_effect = tf.config.set_visible_devices.side_effect = RuntimeError
    if limited:
        monkeypatch.setenv(runtime.MEMORY_GROWTH_VARIABLE, "true")
    assert runtime.has_gpu() and runtime.has_gpu()
    assert capsys.readouterr().err.count("TF_FORCE_GPU_ALLOW_GROWTH=true") == (not limited)


def test_beside_jax_tensorflow_gets_no_gpu_and_jax_does_not_preallocate(mock_machine):
    tf, _ = mock_machine("jax", ["A"])
    assert runtime.describe_device() == "running on A (jax)"
    tf.config.set_visible_devices.assert_called_once_with([], "GPU")
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


@pytest.mark.parametrize(
    ("options", "visible", "reason"),
    [
        ({}, None, None),
        ({"has_device": True}, None, "finds no driver"),
        ({"driver": True}, "", "CUDA_VISIBLE_DEVICES hides it"),
        ({"driver": True}, "-1", "CUDA_VISIBLE_DEVICES hides it"),
        ({"driver": True}, "2,0", "CUDA_VISIBLE_DEVICES hides it"),
        ({"driver": True}, "1", "libraries are missing .* driver 470.1 is too old"),
        ({"driver": True, "backend": "jax"}, None, "no CUDA plugin"),
    ],
)
def test_an_unused_gpu_is_explained(mock_machine, monkeypatch, options, visible, reason):
    mock_machine(**options)
    monkeypatch.setattr(runtime, "find_spec", lambda name: None)
    if visible is not None:
        monkeypatch.setenv(nvidia.VISIBLE_DEVICES, visible)
    assert re.fullmatch(
        r"running on CPU \(\w+\)" + (f"; the GPU is not used: .*{reason}.*" if reason else ""),
        runtime.describe_device(),
    )


def test_a_build_without_cuda_is_named(mock_machine):
    mock_machine(driver=True)[0].test.is_built_with_cuda.return_value = False
    assert "built without CUDA" in runtime.explain_missing_gpu()


def test_the_devices_are_set_up_before_the_first_variable(monkeypatch, tmp_path):
    calls, make = [], keras.Variable.__init__
    biozoo.get("tiny_cnn", (8, 8, 1)).save(tmp_path / "model.keras")
    monkeypatch.setattr(runtime, "list_gpus", lambda: calls.append("devices") or ())
    monkeypatch.setattr(keras.Variable, "__init__", lambda *a, **k: calls.append("variable") or make(*a, **k))
    for start in (lambda: biozoo.get("tiny_cnn", (9, 9, 1)), lambda: biozoo.load(tmp_path / "model.keras")):
        calls.clear()
        start()
        assert (calls[0], "variable" in calls) == ("devices", True)


def test_on_a_gpu_the_batch_follows_the_model(monkeypatch):
    monkeypatch.setattr(runtime, "list_gpus", lambda: ("Fake",))

    def get_batch_size(filter_count):
        layers = [
            keras.layers.Conv2D(filter_count, 1),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(2, "softmax"),
        ]
        model = keras.Sequential([keras.Input((32, 32, 3)), *layers])
        return choose_batch_size(model, (32, 32, 3))

    assert get_batch_size(4) > 1000
    assert 1 < get_batch_size(16384) <= MAX_BATCH_VALUES / (32 * 32 * 16384)


def test_the_next_images_are_prepared_during_a_step_and_the_device_is_named_once(
    few_digits, monkeypatch, capsys, tmp_path
):
    second_is_ready, prepared, overlapped = threading.Event(), [], []

    def augment(images, recipe, rng):
        prepared.append(len(images))
        if len(prepared) == 2:
            second_is_ready.set()
        return images

    def steps(images, labels):
        overlapped.append(second_is_ready.wait(60))
        return np.zeros(2)

    compile_steps = engine.compile_steps
    monkeypatch.setattr(engine, "compile_steps", lambda *arguments: compile_steps(*arguments) and steps)
    monkeypatch.setattr(batches, "BYTES_PER_CALL", 1)
    monkeypatch.setattr(batches, "transform_geometry", augment)
    monkeypatch.setattr(runtime, "device_is_announced", False)
    for seed in (0, 1):
        biozoo.train("tiny_cnn", few_digits, tmp_path / str(seed), seed=seed, epochs=1, batch_size=100, image_size=8)
    assert overlapped == [True] * 4
    assert capsys.readouterr().err.count(f"running on {runtime.get_device_name()}") == 1
    assert json.loads((tmp_path / "0/run.json").read_bytes())["device"] == runtime.get_device_name()
