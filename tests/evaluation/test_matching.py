"""Matching an external model's outputs and pixel range to the data."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import biozoo
from biozoo import BiozooError
from biozoo.evaluation.matching import match_classes
from biozoo.runs.provenance import Provenance
from biozoo.zoo.metadata import IMAGENET_CLASSES, ModelMetadata


def test_classes_are_matched_by_name():
    assert match_classes(["cat", "eel"], False, ModelMetadata(class_names=("ant", "cat", "dog")), 3).tolist() == [1, -1]
    assert match_classes(["3", "7"], True, ModelMetadata(), 10).tolist() == [3, 7]
    assert match_classes(["cat", "eel"], False, ModelMetadata(), 2).tolist() == [0, 1]
    with pytest.raises(BiozooError, match="3 unnamed outputs"):
        match_classes(["cat", "eel"], False, ModelMetadata(), 3)
    imagenet = ModelMetadata(class_names=IMAGENET_CLASSES, provenance=Provenance(datasets=("imagenet",)))
    assert match_classes(["n01443537", "007", "999"], False, imagenet, 1000).tolist() == [1, 7, 999]


def test_a_class_that_the_model_does_not_know_is_refused(digit_run, few_digits):
    with pytest.raises(BiozooError, match="does not know the class 'eel'"):
        biozoo.evaluate(digit_run, {"test": (few_digits["test"][0][:2], ["3", "eel"])})


@pytest.mark.parametrize("activation", ["sigmoid", None])
def test_one_output_is_two_classes(activation):
    model = keras.Sequential([keras.Input((2, 2, 1)), keras.layers.Flatten(), keras.layers.Dense(1, activation)])
    model.set_weights([np.full((4, 1), 1e-3), np.array([-0.4])])
    images = np.array([0, 50, 200, 250], "uint8").repeat(4).reshape(4, 2, 2)
    assert biozoo.evaluate(model, {"test": (images, [0, 0, 1, 0])}, None, pixel_range=(0, 255)).accuracy[0] == 0.75
    assert biozoo.evaluate(model, {"test": (images[2:], [1, 0])}, None, pixel_range=(0, 255)).accuracy[0] == 0.5


@pytest.mark.parametrize("first", [1, 0])
def test_ambiguous_numeric_directory_order_needs_class_names(
    first, few_digits, stock_model, write_image_directory, tmp_path
):
    images, labels = few_digits["test"]
    names = [str(digit + first) for digit in range(10)]
    directory = write_image_directory(tmp_path / "test", images, labels + first).parent
    model = stock_model(order=np.argsort(names))  # as image_dataset_from_directory numbers them
    if first:
        with pytest.raises(BiozooError, match="--class-names"):
            biozoo.evaluate(model, directory, None)
    table = biozoo.evaluate(model, directory, None, class_names=sorted(names) if first else None)
    assert table.accuracy[0] == stock_model.accuracy(images, labels)


def test_a_model_of_pixels_from_0_to_1_is_refused_until_its_range_is_given(few_digits, stock_model, tmp_path, capsys):
    model, expected_accuracy = stock_model(inside=False), stock_model.accuracy(*few_digits["test"])
    for command in (
        lambda: biozoo.evaluate(model, few_digits, None),
        lambda: biozoo.train(model, few_digits, pretrained=True),
    ):
        with pytest.raises(BiozooError, match="--pixel-range"):
            command()
    assert biozoo.evaluate(model, few_digits, None, pixel_range=(0, 1)).accuracy[0] == expected_accuracy
    assert biozoo.evaluate(stock_model(), few_digits, None).accuracy[0] == expected_accuracy


@pytest.mark.parametrize(
    ("pixel_range", "expected"), [((-1, 1), [-1, -0.6, 1]), ("caffe", [151.061, -65.779, -123.68])]
)
def test_named_pixel_ranges(pixel_range, expected):
    from biozoo.zoo.pixel_range import rescale_pixels

    pixel = np.array([[[[0, 51, 255]]]], "float32")
    np.testing.assert_allclose(rescale_pixels(pixel, pixel_range)[0, 0, 0], expected, atol=1e-4)


def test_sigmoid_outputs_are_not_renormalized(few_digits, stock_model, write_image_directory, tmp_path):
    model, image = stock_model(activation="sigmoid"), few_digits["test"][0][:1]
    table = biozoo.predict(model, write_image_directory(tmp_path, image, [0]))
    assert table.probability[0] == pytest.approx(model(image).numpy().max(), abs=1e-5)


class Subclassed(keras.Model):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, x):
        return self.inner(x)


@pytest.mark.parametrize("wrap", [lambda inner: keras.Sequential([keras.Input((2, 2, 1)), inner]), Subclassed])
def test_a_nested_logit_is_one_even_where_it_lies_between_0_and_1(wrap):
    inner = keras.Sequential([keras.Input((2, 2, 1)), layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(1)])
    inner.set_weights([np.full((4, 1), 0.05), np.array([0.1])])  # 0.1 to 0.3: as a logit, always the second class
    images = np.array([0, 255], "uint8").repeat(4).reshape(2, 2, 2)
    assert biozoo.evaluate(wrap(inner), {"test": (images, [1, 1])}, None).accuracy[0] == 1


def test_undetermined_output_type_needs_outputs():
    pixels = keras.Input((2, 2, 1))
    model = keras.Model(pixels, ops.mean(layers.Flatten()(pixels / 255), axis=1, keepdims=True))
    test = {"test": (np.array([25, 250], "uint8").repeat(4).reshape(2, 2, 2), [0, 1])}
    with pytest.raises(BiozooError, match="--outputs"):
        biozoo.evaluate(model, test, None)
    assert [biozoo.evaluate(model, test, None, outputs=kind).accuracy[0] for kind in ("probabilities", "logits")] == [
        1,
        0.5,
    ]


def test_a_part_at_the_input_needs_the_pixel_range(stock_model, few_digits):
    with pytest.raises(BiozooError, match="pixel_range"):
        biozoo.attach(stock_model(inside=False), "cortex")
    images, outputs = few_digits["test"][0][:3].astype("float32"), []
    for inside, pixel_range in ((True, None), (False, (0, 1))):
        model = stock_model(inside)
        keras.utils.set_random_seed(0)
        outputs.append(biozoo.attach(model, "cortex", pixel_range=pixel_range)(images if inside else images / 255))
    np.testing.assert_allclose(*outputs, atol=1e-4)


def build_brightness_model(weight, bias):
    """One sigmoid of the mean pixel."""
    model = keras.Sequential([keras.Input((4, 4, 1)), layers.Flatten(), layers.Dense(1, "sigmoid")])
    model.set_weights([np.full((16, 1), weight / 16), np.array([bias])])
    return model


def test_pixel_range_check_uses_balanced_accuracy():
    """On 0 to 255 a model of 0 to 1 always predicts the majority class, which has a high plain accuracy."""
    greys = np.repeat([160, 100, 100, 160], [70, 10, 16, 4]).astype("uint8")
    test = {"test": (np.tile(greys[:, None, None], (1, 4, 4)), np.repeat([1, 0], [80, 20]))}
    with pytest.raises(BiozooError, match="--pixel-range"):
        biozoo.evaluate(build_brightness_model(10, -5), test, None, group=False)
    for model, options in [
        (build_brightness_model(10, -5), {"pixel_range": (0, 1)}),
        (build_brightness_model(10 / 255, -5), {}),
    ]:
        assert biozoo.evaluate(model, test, None, group=False, **options).balanced_accuracy[0] == pytest.approx(
            (7 / 8 + 0.8) / 2
        )


def test_model_at_chance_in_every_range_needs_pixel_range(few_digits, stock_model):
    model = stock_model(inside=False, order=np.roll(range(10), 5))
    with pytest.raises(BiozooError, match=r"chance: 0\.10"):
        biozoo.evaluate(model, few_digits, None)
    assert biozoo.evaluate(model, few_digits, None, pixel_range=(0, 1), class_names=range(10)).accuracy[0] < 0.15


def test_ambiguous_accent_order_needs_class_names(few_digits, stock_model):
    names = ["a", "b", "c", "d", "e\u0301", "f", "g", "h", "i", "j"]  # as Keras lists the folders of a Mac
    images, labels = few_digits["test"]
    test = {"test": (images, np.array(names)[labels])}
    with pytest.raises(BiozooError, match="--class-names"):
        biozoo.evaluate(stock_model(), test, None)
    table = biozoo.evaluate(stock_model(), test, None, class_names=names)
    assert table.accuracy[0] == stock_model.accuracy(images, labels)


def test_a_dict_of_outputs_is_refused_in_one_line(few_digits, stock_model):
    images = keras.Input((28, 28, 1))
    with pytest.raises(BiozooError, match="gives a dict"):
        biozoo.evaluate(keras.Model(images, {"digit": stock_model()(images)}), few_digits, None)


@pytest.mark.parametrize("order", [np.roll(range(10), 1), [1, 0, *range(2, 10)]])
def test_permuted_outputs_need_class_names(order, few_digits, stock_model):
    model, data = stock_model(order=order), {"test": few_digits["train"]}
    expected_order = ", ".join(f"'{digit}'" for digit in order)
    with pytest.raises(BiozooError, match=f"in the order {expected_order}; pass their order as --class-names"):
        biozoo.evaluate(model, data, None)
    assert biozoo.evaluate(model, data, None, class_names=order).accuracy[0] == stock_model.accuracy(*data["test"])


def test_rescaling_layer_in_a_model_trained_on_0_to_1_needs_pixel_range(few_digits, stock_model):
    model = stock_model()
    kernel, bias = model.get_weights()
    model.set_weights([255 * kernel, bias])  # as if it had been trained on images that were already divided by 255
    with pytest.raises(BiozooError, match=r"on the range \(0, 1\).*--pixel-range"):
        biozoo.evaluate(model, {"test": few_digits["train"]}, None)
    assert biozoo.evaluate(model, few_digits, None, pixel_range=(0, 1)).accuracy[0] == stock_model.accuracy(
        *few_digits["test"]
    )
