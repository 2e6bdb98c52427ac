"""Several replicas train as one device does: in one process, and across real workers on loopback."""

import json
import os
import socket
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import biozoo
from biozoo.models.attach import list_part_layers
from biozoo.training.cluster import Cluster
from biozoo.training.losses import Loss
from biozoo.training.steps import compile_steps

# Five steps on batches of 7, which two replicas cannot split evenly.
SETTINGS = {"epochs": 1, "batch_size": 7, "dense": 8, "noise": 0.0, "hebbian_rate": 0.1, "optimizer": "sgd"}
TRANSFER = {"epochs": 1, "batch_size": 7, "optimizer": "sgd", "learning_rate": 0.01, "class_weights": {"3": 4}}


def train_and_get_weights(data, run, distribute=False, out=None):
    """Each replica's copy of an LCL's kernel, without and with noise, and of a gate that a MultiOptimizer trains."""
    found = {}
    for name, directory, noise in [("quiet", out, 0.0), ("noisy", None, 0.5)][: 2 if distribute else 1]:
        model = biozoo.train("tiny_lateral_net", data, directory, distribute=distribute, **SETTINGS | {"noise": noise})
        found[name] = model.get_layer("lcl").kernel.value
        distribute = distribute and found[name].distribute_strategy
    model = biozoo.train(f"{run}+oocs", data, distribute=distribute, loss="mse", **TRANSFER)
    found["gate"] = list_part_layers(model)[-1].trainable_weights[0].value
    return {name: [copy.numpy() for copy in getattr(value, "values", [value])] for name, value in found.items()}


class Masks(keras.layers.Layer):
    """Keeps this replica's last dropout mask."""

    __module__ = "biozoo"  # so that XLA is trusted with it

    def build(self, shape):
        self.dropout = keras.layers.Dropout(0.5, seed=0)
        self.last = self.add_weight((64,), "zeros", trainable=False)
        self.in_xla = []

    def call(self, inputs, training=False):
        if training:
            self.last.assign(self.dropout(keras.ops.ones(64), training=True))
            self.in_xla.append(tf.__internal__.get_enclosing_xla_context() is not None)
        return inputs


def record_dropout_masks(strategy):
    """For each replica: the masks of two steps, the generator's state after them, and whether XLA compiled them."""
    with strategy.scope():
        layers = [Masks(), keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
        model, optimizer = keras.Sequential([keras.Input((2, 2, 1)), *layers]), keras.optimizers.SGD()
        optimizer.build(model.trainable_variables)
    steps, masks = compile_steps(model, optimizer, Loss(2, False), strategy), []
    for _ in range(2):
        steps(np.ones((1, 4, 2, 2, 1), "uint8"), np.zeros((1, 4), "int32"))
        masks.append([copy.numpy() for copy in layers[0].last.value.values])
    states = [copy.numpy() for copy in layers[0].dropout.seed_generator.state.value.values]
    return {"masks": np.swapaxes(masks, 0, 1), "states": states, "xla": layers[0].in_xla}


def worker(data, run, out, results):
    if "TF_CONFIG" in os.environ:
        strategy = Cluster(True).strategy
    else:
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    gathered = Cluster(strategy).gather([os.getpid(), np.nan])
    np.savez(
        results,
        **train_and_get_weights(data, run, strategy, out),
        **record_dropout_masks(strategy),
        gathered=[gathered],
    )


@pytest.fixture(scope="module")
def case(few_digits, digit_run, tmp_path_factory):
    """A data file of 35 training images, and what one device learns from it."""
    path = tmp_path_factory.mktemp("distributed") / "data.npz"
    (x, y), (x_val, y_val), (x_test, y_test) = (few_digits[name] for name in ("train", "val", "test"))
    rows = np.linspace(0, 199, 35).astype(int)
    np.savez(path, x_train=x[rows], y_train=y[rows], x_val=x_val, y_val=y_val, x_test=x_test, y_test=y_test)
    return path, train_and_get_weights(path, digit_run)


def find_free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


@pytest.mark.parametrize("workers", [0, 2], ids=["two devices", "two workers"])
def test_replicas_end_with_a_single_devices_weights(case, digit_run, tmp_path, workers):
    data, single = case
    cluster = {"worker": [find_free_address() for _ in range(workers)]}
    roles = [{"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}})} for i in (0, 1)]
    processes = [
        subprocess.Popen(
            [sys.executable, "-P", __file__, data, digit_run, tmp_path / "run", tmp_path / f"{index}.npz"],
            env=os.environ | role,
        )
        for index, role in enumerate(roles if workers else [{}])
    ]
    try:
        assert [process.wait(timeout=600) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()
    results = [dict(np.load(path)) for path in sorted(tmp_path.glob("*.npz"))]
    found = {name: np.concatenate([each[name] for each in results]) for name in results[0]}
    for name in ("quiet", "noisy", "gate", "states"):
        np.testing.assert_array_equal(*found[name])
    np.testing.assert_allclose(found["quiet"][0], single["quiet"][0], atol=1e-6, rtol=0)
    np.testing.assert_allclose(found["gate"][0], single["gate"][0], atol=1e-3 * np.abs(single["gate"]).max())
    assert np.abs(single["gate"]).max() > 0
    assert np.abs(found["noisy"][0] - single["quiet"][0]).max() > 1e-4
    np.testing.assert_array_equal(biozoo.load(tmp_path / "run").get_layer("lcl").kernel.numpy(), found["quiet"][0])
    assert len({mask.tobytes() for replica in found["masks"] for mask in replica}) == 4
    np.testing.assert_array_equal(found["gathered"][0], [[processes[index].pid, np.nan] for index in (0, -1)])
    assert set(found["xla"]) == {True}


if __name__ == "__main__":
    worker(*sys.argv[1:])
