"""Class activation maps, against closed forms."""

import keras
import numpy as np
import pytest
from keras import layers
from PIL import Image

from biozoo import BiozooError
from biozoo.plot.explanation import explain as plot_explain
from biozoo.serving.explaining import explain

SHAPE = (16, 24, 3)


def build_color_detector():
    """Return a model whose classes 0, 1 and 2 are the mean red, green and blue of the image."""
    body = [layers.Rescaling(1 / 255), layers.AveragePooling2D(2), layers.GlobalAveragePooling2D()]
    model = keras.Sequential([keras.Input(SHAPE), *body, layers.Dense(3, "softmax")])
    model.set_weights([50 * np.eye(3), np.zeros(3)])
    return model


def draw_squares():
    """Return an image with a large red square at the top left, and a small blue one at the bottom right."""
    images = np.zeros((1, *SHAPE), np.uint8)
    images[0, 2:8, 2:8, 0] = images[0, 10:14, 18:22, 2] = 255
    return images


def test_the_map_before_a_linear_head_is_the_class_activation_map(generate_images):
    body = [layers.Rescaling(1 / 255), layers.Conv2D(5, 3, padding="same", activation="relu", name="last")]
    model = keras.Sequential([keras.Input(SHAPE), *body, layers.GlobalAveragePooling2D(), layers.Dense(4, "softmax")])
    images, kernel = generate_images(3, SHAPE), model.layers[-1].kernel.numpy()
    activations = np.asarray(keras.Model(model.inputs[0], body[-1].output)(images))
    class_weights = (kernel - kernel.mean(1, keepdims=True)).T[np.asarray(model(images)).argmax(1)]
    centered = activations - np.median(activations, (1, 2), keepdims=True)
    expected = np.maximum(np.einsum("nyxc,nc->nyx", centered, class_weights), 0)
    heat_maps = explain(model, images, layer="last")
    assert heat_maps.dtype == np.float32
    np.testing.assert_allclose(heat_maps, expected / expected.max((1, 2), keepdims=True), atol=1e-4)
    np.testing.assert_allclose(explain(model, images[1:2]), heat_maps[1:2], atol=1e-4)


def test_the_map_follows_the_class():
    model, images = build_color_detector(), draw_squares()
    (red,), (blue,) = explain(model, images), explain(model, images, "2")
    assert red[4, 4] == 1 and not red[9:].any()
    assert blue[11, 19] == 1 and not blue[:9].any()


def test_a_transformer_is_mapped_at_its_patches():
    images = keras.Input(SHAPE)
    patches = layers.AveragePooling2D(4)(layers.Rescaling(1 / 255)(images))
    tokens = layers.Identity()(layers.ZeroPadding1D((1, 0))(layers.Reshape((24, 3))(patches)))
    attention, head = layers.MultiHeadAttention(1, 3, use_bias=False), layers.Dense(3, "softmax")
    model = keras.Model(images, head(layers.Identity()(attention(tokens, tokens))[:, 0]))  # reads the class token alone
    attention.set_weights([np.zeros((3, 1, 3)), np.zeros((3, 1, 3)), np.eye(3)[:, None], np.eye(3)[None]])
    head.set_weights([50 * np.eye(3), np.zeros(3)])
    (heat_map,) = explain(model, draw_squares(), "2")
    row, column = np.unravel_index(heat_map.argmax(), heat_map.shape)
    assert 8 <= row < 16 and 16 <= column < 24 and not heat_map[:6].any()


def test_the_map_of_a_larger_array_has_its_size_and_omits_the_cropped_border():
    model, images = build_color_detector(), draw_squares().repeat(2, 1).repeat(2, 2)
    (stretched,) = explain(model, images)
    assert stretched.shape == (32, 48) and stretched[9, 9] == pytest.approx(1)
    (cropped,) = explain(model, np.pad(images, [(0, 0), (0, 0), (20, 20), (0, 0)], constant_values=99), crop=1)
    np.testing.assert_allclose(cropped, np.pad(stretched, [(0, 0), (20, 20)]), atol=1e-5)


def test_files_and_the_plot_show_the_same_maps(tmp_path):
    model, images = build_color_detector(), draw_squares()
    Image.fromarray(images[0]).save(tmp_path / "squares.png")
    np.testing.assert_array_equal(explain(model, tmp_path), explain(model, images))
    figure = plot_explain(model, [tmp_path / "squares.png"], class_names=["$red$", "green", "blue"])
    image_axes, map_axes = figure.axes[:2]
    assert map_axes.get_title("left") == f"$red$, {np.asarray(model(images)).max():.0%}"
    np.testing.assert_array_equal(image_axes.images[0].get_array(), images[0])
    brightness = map_axes.images[0].get_array().sum(2)
    assert brightness[4, 4] == brightness.max()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"images": draw_squares() / 255}, "pixels of 0 to 255"),
        ({"images": draw_squares()[0, 0]}, r"shape \(N, H, W, 1 or 3\)"),
        ({"images": []}, "no images found"),
        ({"class_name": "cat"}, "unknown class 'cat'"),
        ({"layer": "dense"}, "unknown layer with a feature map"),
        ({"colour": 1}, "unknown option 'colour'"),
    ],
)
def test_invalid_arguments_are_refused(arguments, message):
    with pytest.raises(BiozooError, match=message):
        explain(build_color_detector(), **{"images": draw_squares()} | arguments)


def test_a_model_without_feature_maps_and_an_export_are_refused(exports):
    model = keras.Sequential([keras.Input(SHAPE), layers.Flatten(), layers.Rescaling(1 / 255), layers.Dense(3)])
    with pytest.raises(BiozooError, match="no layer that outputs a feature map"):
        explain(model, draw_squares())
    with pytest.raises(BiozooError, match="has no gradients"):
        explain(exports["onnx"], draw_squares())
