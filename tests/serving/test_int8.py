import re
import shutil

import keras
import numpy as np
import onnx
import pytest

import biozoo
from biozoo import BiozooError
from biozoo.cli import main
from biozoo.serving import int8, onnx_format
from biozoo.serving.prediction import open_classifier

FORMATS = ("onnx", "litert")


def get_file_size(version):
    return next(version.iterdir()).stat().st_size


def parse_saved_bytes(stderr):
    """Return the reduction in file size that `export` logged. The novelty statistics stay in float32."""
    before, after = re.search(r"from ([\d.]+) MB to ([\d.]+) MB", stderr).groups()
    return 1e6 * (float(before) - float(after))


def add_outlier_activation(source, scale=1e5):
    """Return a model with the same outputs, and an unused activation so large that 8 bits lose the others."""
    kernel, bias = source.layers[-1].get_weights()
    hidden, head = keras.layers.Dense(11, "relu"), keras.layers.Dense(10, "softmax")
    model = keras.Sequential([keras.Input((28, 28, 1)), *source.layers[:-1], hidden, head])
    hidden.set_weights([np.pad(kernel, [(0, 0), (0, 1)]), np.append(bias + 20, scale)])
    head.set_weights([np.eye(11, 10), np.zeros(10)])
    return model


@pytest.mark.parametrize("format", FORMATS)
def test_a_run_is_quantized_on_its_own_data(format, digit_run, few_digits, few_digits_file, tmp_path, capfd):
    full = biozoo.export(digit_run, tmp_path, format)
    assert main(["export", str(digit_run), "--out", str(tmp_path), "--format", format, "--quantize", "int8"]) == 0
    out, err = capfd.readouterr()
    assert out == f"{tmp_path / '2'}\n"
    assert get_file_size(full) - get_file_size(tmp_path / "2") > 0.6 * 4 * biozoo.load(digit_run).count_params()
    assert few_digits_file.stem.encode() not in next((tmp_path / "2").iterdir()).read_bytes()

    images, labels = few_digits["val"]
    classifier = open_classifier(tmp_path)
    before, after = open_classifier(full).classify(images), classifier.classify(images)
    record = classifier.metadata.quantization
    assert (record.activations, record.validation_images) == ("int8", 50)
    assert record.before.accuracy == np.mean(before.argmax(1) == labels) > 0.5
    assert record.after.accuracy == np.mean(after.argmax(1) == labels)
    assert f"50 validation images from {record.before.accuracy:.2%} to {record.after.accuracy:.2%}" in err
    assert 0 < np.abs(after - before).max() < 0.1 and after.min() > 0  # the softmax is in float32
    np.testing.assert_allclose(classifier.classify(images[:1]), after[:1], atol=1e-6)


@pytest.mark.parametrize("format", FORMATS)
def test_sensitive_activations_stay_in_float32(format, stock_model, few_digits, tmp_path, capsys):
    model, images = add_outlier_activation(stock_model()), few_digits["test"][0]
    classifier = open_classifier(biozoo.export(model, tmp_path, format, quantize="int8", data=few_digits))
    stderr = capsys.readouterr().err
    assert classifier.metadata.quantization.activations == "float32" and "stay in float32" in stderr
    assert parse_saved_bytes(stderr) > 4 * model.count_params() / 2
    np.testing.assert_allclose(classifier.classify(images), model(images), atol=0.02)
    np.testing.assert_allclose(classifier.classify(images[:1]), classifier.classify(images)[:1], atol=1e-6)


@pytest.mark.parametrize("format", FORMATS)
def test_convolutions_and_attention_get_int8_weights(format, few_digits, tmp_path, capsys):
    keras.utils.set_random_seed(0)
    layers, pixels = keras.layers, keras.Input((28, 28, 1))
    feature_maps = layers.Conv2D(64, 7, 7, activation="relu")(layers.Rescaling(1 / 255)(pixels))
    tokens = layers.Reshape((16, 64))(layers.Conv2D(64, 3, padding="same")(layers.DepthwiseConv2D(1)(feature_maps)))
    tokens = tokens + layers.MultiHeadAttention(2, 32)(tokens, tokens)
    model = keras.Model(pixels, layers.Dense(10, "softmax")(layers.Flatten()(tokens)))
    version, images = biozoo.export(model, tmp_path, format, quantize="int8", data=few_digits), few_digits["test"][0]
    classifier = open_classifier(version)
    assert classifier.metadata.quantization.activations == "float32"
    assert parse_saved_bytes(capsys.readouterr().err) > 4 * model.count_params() / 2
    expected = model(images).numpy()
    np.testing.assert_allclose(classifier.classify(images), expected, atol=expected.std(0).mean() / 4)
    np.testing.assert_allclose(classifier.classify(images[:1]), classifier.classify(images)[:1], atol=1e-6)


@pytest.mark.parametrize("format", FORMATS)
def test_a_model_that_loses_its_accuracy_is_not_published(format, stock_model, few_digits, tmp_path):
    scale, _, head = stock_model().layers
    padded = [scale, keras.layers.ZeroPadding2D(((0, 1), (0, 0))), keras.layers.Flatten()]
    model, (kernel, bias) = keras.Sequential([keras.Input((28, 28, 1)), *padded, keras.layers.Dense(10)]), head.weights
    # Beside the weights of the padding, all others round to 0.
    model.layers[-1].set_weights([np.pad(kernel.numpy(), [(0, 28), (0, 0)], constant_values=1e4), bias.numpy()])
    with pytest.raises(
        BiozooError, match=r"accuracy on 50 validation images from \d\d\.00% to 10\.00%.*nothing is pub"
    ):
        biozoo.export(model, tmp_path, format, quantize="int8", data=few_digits)
    assert not list(tmp_path.iterdir())


def test_the_loss_of_a_rare_class_counts_and_one_borderline_image_does_not():
    labels = np.array([0] * 97 + [1] * 3)
    before = np.eye(2)[labels]
    assert "50.0% of the probability" in int8._describe_failure(before, np.eye(2)[0 * labels], labels)
    before[-1] = 0.49, 0.51
    assert int8._describe_failure(before, np.vstack([before[:-1], [0.51, 0.49]]), labels) is None


def test_only_training_images_calibrate_and_uneven_classes_are_balanced(
    stock_model, few_digits, tmp_path, monkeypatch, capsys
):
    calibration_images, quantize = [], onnx_format.quantize_activations
    monkeypatch.setattr(
        onnx_format,
        "quantize_activations",
        lambda *arguments: calibration_images.extend(arguments[2]) or quantize(*arguments),
    )
    order, (images, labels) = [3, 1, 2, 0, 4, 5, 6, 7, 9, 8], few_digits["val"]
    model, rows = stock_model(order=order), np.flatnonzero(labels)[3:]
    data = few_digits | {"val": (images[rows], labels[rows])}
    version = biozoo.export(model, tmp_path, "onnx", order, quantize="int8", data=data)
    assert len(calibration_images) == 64 and {image.tobytes() for image in calibration_images} <= {
        image.tobytes() for image in data["train"][0]
    }
    record = open_classifier(version).metadata.quantization
    assert record.before.accuracy == pytest.approx(stock_model.accuracy(*data["val"]))
    assert f"(balanced: {record.before.balanced_accuracy:.2%} to" in capsys.readouterr().err
    onnx.checker.check_model(version / "model.onnx")
    assert {node.domain for node in onnx.load(version / "model.onnx").graph.node} == {""}


def test_one_image_of_each_class_suffices_unless_they_are_test_images(
    stock_model, few_digits, write_image_directory, tmp_path
):
    images, labels = few_digits["train"]
    digits, first_indices = np.unique(labels, return_index=True)
    sample = write_image_directory(tmp_path / "sample", images[first_indices], digits)
    version = biozoo.export(stock_model(), tmp_path / "out", "onnx", quantize="int8", data=sample)
    assert open_classifier(version).metadata.quantization.validation_images == 5
    shutil.copytree(sample, tmp_path / "held/test")
    with pytest.raises(BiozooError, match="has no training split"):
        biozoo.export(stock_model(), tmp_path / "out", "onnx", quantize="int8", data=tmp_path / "held")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"quantize": "int4"}, "did you mean int8"),
        ({"quantize": "int8", "format": "savedmodel"}, "choose onnx or litert"),
        ({"quantize": "int8"}, "name them with --data"),
        ({"quantize": "int8", "data": "digits", "class_names": list("abc")}, "does not know the class"),
    ],
)
def test_bad_options_are_refused(options, cause, build_linear_model, tmp_path):
    with pytest.raises(BiozooError, match=cause):
        biozoo.export(build_linear_model(), tmp_path / "out", **{"format": "onnx"} | options)
    assert not (tmp_path / "out").exists()
