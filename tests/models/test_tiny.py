import numpy as np
import pytest
from keras import ops
from scipy import signal

import biozoo
from biozoo.layers import MendBorder
from biozoo.layers.lcl import list_lcl_layers


def test_tiny_cnn_equals_a_numpy_forward_pass():
    model = biozoo.get("tiny_cnn")
    assert model.count_params() == 197_210
    image = np.random.default_rng(0).uniform(0, 255, (28, 28)).astype("float32")
    kernel, bias, w1, b1, w2, b2 = model.get_weights()
    maps = np.stack([signal.correlate2d(image / 127.5 - 1, kernel[:, :, 0, f], "same") for f in range(10)], -1)
    pooled = np.tanh(maps + bias).reshape(14, 2, 14, 2, 10).max((1, 3))
    odds = np.exp(np.maximum(pooled.ravel() @ w1 + b1, 0) @ w2 + b2)
    np.testing.assert_allclose(ops.convert_to_numpy(model(image[None, :, :, None]))[0], odds / odds.sum(), atol=1e-6)
    for weight in (w1, b1):  # PyTorch's initialization, for the biases too
        assert 0.8 < np.abs(weight).max() * 1960**0.5 <= 1


def test_the_border_takes_its_inner_neighbours():
    maps = np.random.default_rng(0).normal(size=(2, 5, 4, 3)).astype("float32")
    expected = np.pad(maps[:, 1:-1, 1:-1], [(0, 0), (1, 1), (1, 1), (0, 0)], "edge")
    np.testing.assert_array_equal(ops.convert_to_numpy(MendBorder()(maps)), expected)


@pytest.mark.parametrize(("lateral", "sides"), [(["conv"], [28]), (["pool", "pool"], [14, 14]), ([], [])])
def test_the_lcl_follows_each_stage_in_lateral(lateral, sides):
    model = biozoo.get("tiny_lateral_net", lateral=lateral, include_top=False)
    assert [layer.output.shape[1] for layer in list_lcl_layers(model)] == sides
    assert model.output_shape == (None, 14, 14, 10)
