"""The association field against plain loops and least squares, and what its learning does."""

import itertools
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import ops

import biozoo
from biozoo import BiozooError
from biozoo.layers import AssociationField, GaborBank
from biozoo.layers.association_field import GAIN_EPSILON, HALVING_STEPS, MOMENTUM, WEIGHT_DECAY, propagate_bursts

requires_tensorflow = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="needs TensorFlow")


def to_numpy(tensor):
    """Convert a tensor or variable to an array."""
    return np.asarray(ops.convert_to_tensor(tensor))


def sample_maps(seed, *shape):
    """Return seeded normal feature maps of `shape`."""
    return np.random.default_rng(seed).normal(0.3, 1, shape).astype("float32")


def build_layer(inputs, **options):
    """Return a seeded layer, built for `inputs`."""
    keras.utils.set_random_seed(0)
    layer = AssociationField(**options)
    layer.build(inputs.shape)
    return layer


def make_contours():
    """Return images that each have one line: along a row in map 0, or down a column in map 1."""
    lines = np.zeros((12, 12, 12, 2), "float32")
    for index in range(6):
        lines[index, 3 + index, :, 0] = lines[6 + index, :, 3 + index, 1] = 1
    return lines


@pytest.fixture(scope="module")
def trained_layer():
    """A layer trained on `make_contours`."""
    layer = build_layer(make_contours(), burst_rate=0, modulation=1)
    for _ in range(40):
        layer(make_contours(), training=True)
    return layer


def compute_rms(images):
    """Return each image's root mean square."""
    return np.sqrt((images**2).mean(axis=(1, 2, 3), keepdims=True))


def gather_sources_by_loops(activity, distance):
    """Return (images, rows, columns, k, k, maps): the input of each pixel's connections."""
    images, height, width, count = activity.shape
    sources = np.zeros((images, height, width, 2 * distance + 1, 2 * distance + 1, count))
    offsets = range(-distance, distance + 1)
    for row, column, down, right in itertools.product(range(height), range(width), offsets, offsets):
        if max(abs(down), abs(right)) > 1 and 0 <= row + down < height and 0 <= column + right < width:
            sources[:, row, column, down + distance, right + distance] = activity[:, row + down, column + right]
    return sources


@pytest.mark.parametrize("seed", range(3))
def test_matches_plain_loops_on_random_shapes(seed):
    rng, distance = np.random.default_rng(seed), 2 + seed
    inputs = sample_maps(seed, 1 + seed, *rng.integers(3, 9, 2), rng.integers(1, 5))
    layer = build_layer(inputs, distance=distance, learning_rate=0.7, modulation=0.8, burst_rate=0)
    kernel, velocity, activity = to_numpy(layer.kernel).astype("float64"), 0, np.abs(inputs)
    level, sources = compute_rms(activity), gather_sources_by_loops(activity, distance)
    for step in range(3):
        predicted = np.einsum("bijyxs,yxst->bijt", sources, kernel)
        support = np.maximum(predicted, 0)
        expected = inputs * (0.2 + 0.8 * 2 * support / (activity + support + GAIN_EPSILON * level))
        np.testing.assert_allclose(to_numpy(layer(inputs, training=True)), expected, atol=1e-4)
        change = np.einsum("bijyxs,bijt->yxst", sources, (activity - predicted) / level**2) / activity[..., 0].size
        velocity = MOMENTUM * velocity + (change - WEIGHT_DECAY * kernel) / (
            ((2 * distance + 1) ** 2 - 9) * inputs.shape[-1]
        )
        kernel = kernel + 0.7 / (1 + step / HALVING_STEPS) * velocity
        np.testing.assert_allclose(to_numpy(layer.kernel), kernel, atol=1e-6)


def test_the_rule_converges_to_the_ridge_regression_of_each_cell_on_its_neighbours():
    inputs = np.abs(sample_maps(0, 4, 7, 7, 2))
    layer = build_layer(inputs, distance=2, burst_rate=0)
    for _ in range(120):
        layer(inputs, training=True)
    activity = inputs / compute_rms(inputs)
    sources, targets = gather_sources_by_loops(activity, 2).reshape(-1, 50), activity.reshape(-1, 2)
    best = np.linalg.solve(sources.T @ sources + WEIGHT_DECAY * len(sources) * np.eye(50), sources.T @ targets)
    np.testing.assert_allclose(to_numpy(layer.kernel).reshape(50, 2), best, atol=2e-3)


def test_it_learns_to_keep_a_familiar_contour_and_to_suppress_an_unfamiliar_one(trained_layer):
    familiar, unfamiliar = make_contours()[2:3], make_contours()[2:3, :, :, ::-1]
    untrained_layer = build_layer(familiar)
    np.testing.assert_allclose(
        to_numpy(untrained_layer(familiar)).sum(), to_numpy(untrained_layer(unfamiliar)).sum(), rtol=1e-5
    )
    assert to_numpy(trained_layer(familiar)).sum() > 0.8 * familiar.sum()
    assert to_numpy(trained_layer(unfamiliar)).sum() < 0.1 * unfamiliar.sum()


def test_a_burst_spreads_along_the_learned_contours_and_keeps_its_energy(trained_layer):
    burst = np.zeros((1, 15, 15, 2), "float32")
    burst[0, 7, 7, 0] = 3
    energy = to_numpy(propagate_bursts(burst, trained_layer.get_effective_kernel())) ** 2
    assert energy.sum() == pytest.approx(9, rel=1e-3)
    assert energy[0, 7, :, 0].sum() > 0.95 * 9 > 2 * energy[0, 7, 7, 0]


def test_bursts_come_only_in_training_and_do_not_change_the_kernel():
    inputs = sample_maps(0, 3, 8, 8, 2)
    noisy, noiseless = (build_layer(inputs, burst_rate=rate, modulation=0) for rate in (0.05, 0))
    np.testing.assert_array_equal(to_numpy(noisy(inputs)), inputs)
    np.testing.assert_array_equal(to_numpy(noiseless(inputs, training=True)), inputs)
    added = to_numpy(noisy(inputs, training=True)) * np.sign(inputs) - np.abs(inputs)
    assert added.min() > -1e-6 and added.max() > 1
    np.testing.assert_array_equal(to_numpy(noisy.kernel), to_numpy(noiseless.kernel))


def test_the_kernel_moves_only_in_training_and_only_if_trainable():
    inputs = sample_maps(0, 2, 6, 6, 2)
    layer = build_layer(inputs)
    before = to_numpy(layer.kernel).copy()
    layer(inputs)
    layer.trainable = False
    layer(inputs, training=True)
    np.testing.assert_array_equal(to_numpy(layer.kernel), before)


@pytest.mark.parametrize("inputs", [np.zeros((2, 5, 5, 2)), np.zeros((0, 5, 5, 2)), np.full((1, 40, 40, 2), 1e6)])
def test_blank_empty_and_saturated_batches_stay_finite(inputs):
    layer = build_layer(inputs)
    for _ in range(20):
        assert np.isfinite(to_numpy(layer(inputs.astype("float32"), training=True))).all()
    assert np.abs(to_numpy(layer.kernel)).max() < 1


def test_the_shuffled_control_learns_identically_and_reorders_each_cells_weights():
    learned, shuffled = (build_layer(make_contours(), connections=name) for name in ("learned", "shuffled"))
    for layer in (learned, shuffled):
        layer(make_contours(), training=True)
    learned_kernel, shuffled_kernel = (to_numpy(layer.get_effective_kernel()) for layer in (learned, shuffled))
    np.testing.assert_array_equal(
        np.sort(learned_kernel.reshape(-1, 2), axis=0), np.sort(shuffled_kernel.reshape(-1, 2), axis=0)
    )
    assert not shuffled_kernel[2:5, 2:5].any() and not np.allclose(learned_kernel, shuffled_kernel, atol=1e-3)


@pytest.mark.parametrize("line", [np.eye(21), np.eye(21)[::-1], np.eye(21)[[10]].repeat(21, 0)])
def test_the_collinear_control_follows_the_gabor_banks_orientations(line):
    cells = to_numpy(GaborBank(orientations=4)(line[None, :, :, None].astype("float32")))
    best = cells[0, 10, 10].argmax()
    weights = to_numpy(build_layer(cells, connections="collinear").kernel)[:, :, best, best]
    assert weights[line[7:14, 7:14] > 0].max() == pytest.approx(weights.max())


@pytest.mark.parametrize("connections", ["learned", "shuffled", "collinear", "gradient"])
def test_only_the_gradient_control_learns_from_the_loss_and_a_reloaded_model_continues_identically(
    connections, tmp_path
):
    inputs = sample_maps(0, 2, 6, 6, 2)
    model = keras.Sequential(
        [keras.Input((6, 6, 2)), build_layer(inputs, connections=connections), keras.layers.Dense(1)]
    )
    initial_kernel = to_numpy(model.layers[0].kernel).copy()
    model.compile("sgd", "mse", run_eagerly=True)
    model.train_on_batch(inputs, inputs[..., :1])
    assert bool(model.layers[0].trainable_weights) == (connections == "gradient")
    assert np.array_equal(to_numpy(model.layers[0].kernel), initial_kernel) == (connections == "collinear")
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras", compile=False)
    for _ in range(2):
        np.testing.assert_array_equal(to_numpy(loaded(inputs, training=True)), to_numpy(model(inputs, training=True)))


@requires_tensorflow
@pytest.mark.parametrize("format", ["savedmodel", "onnx", "litert"])
def test_it_exports(format, tmp_path):
    """`export` itself compares the file's outputs with the model's."""
    fields = [AssociationField(connections=name) for name in ("learned", "shuffled")]
    head = [keras.layers.Flatten(), keras.layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Rescaling(1 / 64, -2), *fields, *head])
    model(64 * sample_maps(0, 4, 8, 8, 3), training=True)
    assert biozoo.export(model, tmp_path, format).exists()


REPLICA_SCRIPT = """
import sys, numpy as np, tensorflow as tf
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
from biozoo.layers import AssociationField
inputs, strategy = np.load(sys.argv[1]), tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
with strategy.scope():
    layer = AssociationField()
    layer.build(inputs.shape)
for shards in np.split(inputs, [2]), np.split(inputs, [0]):
    shard = strategy.experimental_distribute_values_from_function(lambda it: shards[it.replica_id_in_sync_group])
    strategy.run(lambda maps: layer(maps, training=True), (shard,))
np.save(sys.argv[1], [copy.numpy() for copy in layer.kernel.value.values])
"""


@requires_tensorflow
def test_replicas_with_uneven_and_empty_shards_end_with_a_single_devices_kernel(tmp_path):
    inputs, path = sample_maps(0, 5, 6, 6, 2), tmp_path / "arrays.npy"
    np.save(path, inputs)
    subprocess.run([sys.executable, "-c", REPLICA_SCRIPT, path], check=True, timeout=240)
    single, (first, second) = build_layer(inputs), np.load(path)
    for _ in range(2):
        single(inputs, training=True)
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, to_numpy(single.kernel), atol=1e-6)


@pytest.mark.parametrize(
    "invalid_options", [{"distance": 1}, {"learning_rate": 2}, {"burst_rate": -1}, {"connections": "random"}]
)
def test_invalid_arguments_are_named(invalid_options):
    with pytest.raises(BiozooError, match=next(iter(invalid_options))):
        AssociationField(**invalid_options)


def test_an_oversized_kernel_is_refused():
    with pytest.raises(BiozooError, match="entries"):
        AssociationField().build((None, 7, 7, 2048))
