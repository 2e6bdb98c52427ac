"""The LCL against the released layer's recorded steps, and against plain loops."""

import itertools

import keras
import numpy as np
import pytest
from keras import ops
from scipy import stats

from biozoo import BiozooError
from biozoo.layers import noise
from biozoo.layers.lcl import LCL

to_numpy = ops.convert_to_numpy


def sample_maps(seed, *shape):
    """Return seeded feature maps of `shape`, between -1 and 1."""
    return np.tanh(np.random.default_rng(seed).normal(0.3, 1, shape)).astype("float32")


def build_layer(inputs, **options):
    """Return a seeded LCL, built for `inputs`."""
    layer = LCL(**{"seed": 0, **options})
    layer.build(inputs.shape)
    return layer


def copy_state(layer):
    """Return a copy of the layer's weights."""
    return [to_numpy(weight).copy() for weight in layer.weights]


def has_state(layer, before):
    """Return whether the layer's weights equal `before`."""
    return all(np.array_equal(a, b) for a, b in zip(copy_state(layer), before, strict=True))


def train_step_by_loops(images, kernel, cells, distance, rate, rule):
    """One unscaled training step, cell by cell. Returns the outputs and the new kernel."""
    images, kernel = images.astype("float64"), kernel.astype("float64")
    _, height, width, units = images.shape
    size, total = 2 * distance + 1, cells * units
    offsets = list(itertools.product(range(size), repeat=2))
    padded = np.pad(images, [(0, 0), (distance, distance), (distance, distance), (0, 0)])

    def shift_map(image, cell, y, x):
        return padded[image, y : y + height, x : x + width, cell % units]

    active = []
    for b in range(len(images)):
        impact = np.zeros((total, total))
        for p, q, (y, x) in itertools.product(range(total), range(total), offsets):
            impact[p, q] += kernel[y, x, p, q] * shift_map(b, q if rule == "text" else p, y, x).sum()
        impact = (impact - impact.min()) / (np.ptp(impact) or 1)
        for p, q in itertools.product(range(total), repeat=2):
            if p != q and p % units == q % units:
                impact[p, q] = 0
        kept = np.zeros_like(impact)
        for q, unit in itertools.product(range(total), range(units)):
            p = unit + units * impact[unit::units, q].argmax()
            kept[p, q] = impact[p, q]
        for unit in range(units):
            q = unit + units * kept[:, unit::units].sum(0).argmax()
            active += [(b, p, q) for p in range(total) if kept[p, q]]

    gain = 1 / (height * width) if rule == "text" else size**2 / (height * width) ** 2
    for p, q in {(p, q) for _, p, q in active}:
        image_indices = [b for b, *connection in active if connection == [p, q]]
        for y, x in offsets:
            change = gain * np.mean([(images[b, :, :, p % units] * shift_map(b, q, y, x)).sum() for b in image_indices])
            kernel[y, x, p, q] = np.clip((1 - rate) * kernel[y, x, p, q] + rate * change, 0, 1)
    outputs = np.zeros_like(images)
    for (b, p, q), (y, x) in itertools.product(active, offsets):
        outputs[b, :, :, p % units] += kernel[y, x, p, q] * shift_map(b, q, y, x) / units
    return outputs, kernel


@pytest.mark.parametrize("case", ["d0", "d1", "d2"])
def test_matches_the_released_layer(reference_data, case):
    with np.load(reference_data / "lcl-steps.npz") as file:
        step = {key.removeprefix(f"{case}_"): file[key] for key in file if key.startswith(case)}
    options = {key: step[key].item() for key in ("cells", "distance", "learning_rate")}
    layer = build_layer(step["inputs"], noise=0, scaling="mean", **options)
    layer.kernel.assign(step["kernel_before"])
    np.testing.assert_allclose(to_numpy(layer(step["inputs"], training=True)), step["outputs"], atol=1e-5, rtol=0)
    np.testing.assert_allclose(to_numpy(layer.kernel), step["kernel_after"], atol=1e-7, rtol=0)


@pytest.mark.parametrize("seed", range(8))
def test_matches_plain_loops_on_random_shapes(seed):
    rng = np.random.default_rng(seed)
    cells, distance, rule = 1 + seed % 4, seed % 3, ("code", "text")[seed // 4]
    inputs = sample_maps(seed, 1 + seed % 3, *rng.integers(2, 8, 2), rng.integers(1, 5))
    layer = build_layer(inputs, cells=cells, distance=distance, learning_rate=0.3, noise=0, scaling=None, rule=rule)
    outputs, kernel = train_step_by_loops(inputs, to_numpy(layer.kernel), cells, distance, 0.3, rule)
    np.testing.assert_allclose(to_numpy(layer(inputs, training=True)), outputs, atol=1e-6)
    np.testing.assert_allclose(to_numpy(layer.kernel), kernel, atol=1e-7)


@pytest.mark.parametrize("scaling", ["mean", "image", None])
def test_state_moves_only_in_training_and_images_are_independent(scaling):
    inputs = sample_maps(0, 4, 6, 5, 3)
    layer = build_layer(inputs, cells=2, distance=1, scaling=scaling, balance=0.1)
    initial = copy_state(layer)
    layer(inputs, training=True)
    assert not has_state(layer, initial)
    trained, together = copy_state(layer), to_numpy(layer(inputs))
    np.testing.assert_allclose(to_numpy(layer(inputs[2:3])), together[2:3], atol=1e-6)
    layer.trainable = False
    np.testing.assert_array_equal(to_numpy(layer(inputs, training=True)), together)
    assert has_state(layer, trained)


def test_scalings():
    inputs = sample_maps(1, 3, 6, 5, 4)
    raw = to_numpy(build_layer(inputs, scaling=None)(inputs))
    by_image = to_numpy(build_layer(inputs)(inputs)).reshape(3, -1)
    np.testing.assert_allclose(by_image.mean(1), 0, atol=1e-6)
    np.testing.assert_allclose(by_image.std(1), 0.5, atol=1e-5)
    by_mean = build_layer(inputs, scaling="mean", learning_rate=0, noise=0)
    np.testing.assert_array_equal(to_numpy(by_mean(inputs)), raw)
    by_mean(inputs, training=True)
    np.testing.assert_allclose(to_numpy(by_mean(inputs)), raw * inputs.mean() / raw.mean(), rtol=1e-4)


@pytest.mark.parametrize("scaling", ["mean", "image"])
@pytest.mark.parametrize("batch", [2, 0])
def test_blank_images_and_empty_batches_stay_finite(scaling, batch):
    inputs = np.zeros((batch, 5, 5, 3), "float32")
    layer = build_layer(inputs, scaling=scaling, distance=1, balance=0.1)
    results = [to_numpy(layer(inputs, training=True)), to_numpy(layer(inputs)), *copy_state(layer)]
    assert all(np.isfinite(result).all() for result in results)


def test_forbidden_connections_stay_zero_under_heavy_noise():
    inputs = sample_maps(2, 8, 4, 4, 2)
    layer = build_layer(inputs, cells=3, learning_rate=0.5, noise=5.0)
    for _ in range(5):
        layer(inputs, training=True)
    p, q = np.indices((6, 6))
    assert not to_numpy(layer.kernel)[0, 0][(p != q) & (p % 2 == q % 2)].any()


def test_noise_is_constant_then_decays():
    inputs = sample_maps(3, 8, 4, 4, 4)

    def compute_output_at(step, **options):
        layer = build_layer(inputs, learning_rate=0, **options)
        layer.step.assign(step)
        return to_numpy(layer(inputs, training=True))

    for step, noise_scale in [(50, 0.4), (75, 0.2), (100, 0.0)]:
        np.testing.assert_array_equal(
            compute_output_at(step, noise=0.4, noise_steps=100), compute_output_at(step, noise=noise_scale)
        )
    assert not np.array_equal(compute_output_at(50, noise=0.4), compute_output_at(50, noise=0.2))


@pytest.mark.parametrize(("sample", "distribution"), [(noise.sample_normal, "norm"), (noise.sample_uniform, "uniform")])
def test_noise_has_its_distribution_and_no_correlation(sample, distribution):
    first, next_step, next_seed = (
        to_numpy(sample((20, 2500), noise.derive_key(*key))) for key in [(1, 1), (1, 2), (2, 1)]
    )
    assert stats.kstest(first.ravel(), distribution).pvalue > 0.01
    for other in (next_step, next_seed, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.02


def test_alternation_pauses_the_updates():
    inputs = sample_maps(4, 2, 4, 4, 2)
    layer, moved = build_layer(inputs, alternate_steps=2), []
    for _ in range(5):
        before = to_numpy(layer.kernel).copy()
        layer(inputs, training=True)
        moved.append(not np.array_equal(before, to_numpy(layer.kernel)))
    assert moved == [True, True, False, False, True]


def test_balance_spreads_the_use_of_cells():
    def measure_top_selection_rate(balance):
        inputs = np.abs(sample_maps(5, 8, 4, 4, 3))
        layer, selected = build_layer(inputs, cells=4, noise=0, learning_rate=0, balance=balance), []
        for _ in range(20):
            layer(inputs, training=True)
            selected.append(to_numpy(layer.select_connections(inputs).sources))
        return (np.concatenate(selected)[..., None] == np.arange(4)).mean(0).max(-1).mean()

    assert measure_top_selection_rate(10.0) < 0.5 < measure_top_selection_rate(0.0)


@pytest.mark.parametrize("dtype", ["float32", "mixed_bfloat16"])
def test_stock_fit_trains_through_it_and_a_reloaded_model_continues_identically(tmp_path, dtype):
    inputs, targets = sample_maps(6, 7, 6, 5, 1), sample_maps(7, 7, 6, 5, 3)
    lcl = LCL(2, 1, noise=0.5, scaling="mean", dtype=dtype)
    model = keras.Sequential([keras.Input((6, 5, 1)), keras.layers.Conv2D(3, 1), lcl])
    convolution, kernel = copy_state(model.layers[0]), to_numpy(lcl.kernel).copy()
    model.compile("sgd", "mse")
    model.fit(inputs, targets, batch_size=3, shuffle=False, verbose=0)  # batches of 3, 3 and 1
    assert not has_state(model.layers[0], convolution)
    assert 0 < np.abs(to_numpy(lcl.kernel) - kernel).max() < 1e-3
    assert int(to_numpy(lcl.step)) == 3
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    reloaded(inputs, training=True)
    model(inputs, training=True)
    assert has_state(reloaded, copy_state(model))


@pytest.mark.parametrize(
    "invalid_options", [{"cells": 0}, {"distance": -1}, {"learning_rate": 2}, {"scaling": "batch"}]
)
def test_invalid_arguments_are_named(invalid_options):
    with pytest.raises(BiozooError, match=next(iter(invalid_options))):
        LCL(**invalid_options)


def test_an_oversized_kernel_is_refused():
    with pytest.raises(BiozooError, match="lower cells"):
        LCL(cells=1000).build((None, 4, 4, 64))
