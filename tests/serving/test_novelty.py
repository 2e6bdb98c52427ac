"""The temperature and the novelty outputs of a run, in `predict` and in every export."""

import io

import keras
import numpy as np
import onnx
import pandas as pd
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from PIL import Image
from scipy.special import softmax

import biozoo
from biozoo import BiozooError
from biozoo.cli import main
from biozoo.serving.prediction import open_classifier

OUTPUT_NAMES = ["probabilities", "novelty", "is_unknown"]


@pytest.fixture(scope="module")
def unknown_images():
    """Noise, and black, gray and white frames."""
    noise = np.random.default_rng(0).integers(0, 256, (5, 28, 28, 1))
    return np.concatenate([noise, np.ones((3, 28, 28, 1)) * np.reshape([0, 128, 255], (3, 1, 1, 1))]).astype("uint8")


@pytest.fixture(scope="module")
def run_exports(digit_run, tmp_path_factory):
    """The version directory of the run's export in each format."""
    directory = tmp_path_factory.mktemp("run_exports")
    return {name: biozoo.export(digit_run, directory / name, name) for name in ("savedmodel", "onnx", "litert")}


@pytest.mark.parametrize("format", ["savedmodel", "onnx", "litert"])
def test_an_export_has_the_outputs_of_its_run(format, run_exports, digit_run, few_digits, unknown_images):
    images = np.concatenate([few_digits["test"][0], unknown_images])
    expected, actual = open_classifier(digit_run).run(images), open_classifier(run_exports[format]).run(images)
    model = biozoo.load(digit_run)
    assert abs(model.metadata.temperature - 1) > 0.05
    calibrated = softmax(np.log(model(images)) / model.metadata.temperature, axis=1)
    np.testing.assert_allclose(actual["probabilities"], calibrated, atol=1e-4)
    np.testing.assert_allclose(actual["novelty"], expected["novelty"], atol=0.01, rtol=0.01)
    assert actual["is_unknown"].dtype == bool and (actual["is_unknown"] == expected["is_unknown"]).all()
    assert actual["is_unknown"][100:].all() and actual["is_unknown"][:100].mean() < 0.15


def test_the_new_outputs_follow_the_probabilities(run_exports):
    assert [output.name for output in onnx.load(run_exports["onnx"] / "model.onnx").graph.output] == OUTPUT_NAMES
    outputs = Interpreter(str(run_exports["litert"] / "model.tflite")).get_output_details()
    assert [(len(each["shape"]), each["dtype"]) for each in outputs] == [(2, np.float32), (1, np.float32), (1, np.bool)]
    serve = tf.saved_model.load(run_exports["savedmodel"]).signatures["serving_bytes"]
    outputs = serve(image_bytes=tf.io.encode_png(tf.fill((1, 50, 40, 1), np.uint8(255))))
    assert set(outputs) == {"labels", *OUTPUT_NAMES} and outputs["is_unknown"].numpy().tolist() == [True]


@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_int8_keeps_the_acceptance_rate(format, digit_run, few_digits, unknown_images, tmp_path):
    classifier = open_classifier(biozoo.export(digit_run, tmp_path, format, quantize="int8", acceptance_rate=0.8))
    assert classifier.metadata.quantization.activations == "int8"
    images = few_digits["val"][0]
    outputs, float32_outputs = classifier.run(images), open_classifier(digit_run).run(images)
    assert outputs["is_unknown"].sum() == 10 and classifier.run(unknown_images)["is_unknown"].all()
    assert (outputs["is_unknown"] == (outputs["novelty"] > classifier.metadata.novelty.threshold)).all()
    assert outputs["probabilities"].min() > 0 and np.allclose(outputs["probabilities"].sum(1), 1)
    assert np.corrcoef(outputs["novelty"], float32_outputs["novelty"])[0, 1] > 0.98


def test_predict_appends_the_novelty_columns(run_exports, few_digits, unknown_images, tmp_path, capsys):
    for name, image in (("digit", few_digits["train"][0][0]), ("noise", unknown_images[0])):
        Image.fromarray(image[..., 0]).save(tmp_path / f"{name}.png")
    table = biozoo.predict(run_exports["onnx"], tmp_path, top_k=2)
    assert list(table.columns) == ["file", "label", "probability", "novelty", "is_unknown"]
    assert table.is_unknown.tolist() == [False, False, True, True]
    assert main(["predict", str(run_exports["onnx"]), str(tmp_path), "--top-k", "2"]) == 0
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out), dtype={"label": str, "novelty": "float32"})
    pd.testing.assert_frame_equal(printed, table, rtol=1e-5)
    with pytest.raises(BiozooError, match="acceptance_rate cannot change"):
        biozoo.predict(run_exports["onnx"], tmp_path, acceptance_rate=0.5)


def test_an_external_model_fits_its_statistics_on_data(stock_model, few_digits, unknown_images, tmp_path):
    model, images = stock_model(), few_digits["val"][0]
    with pytest.raises(BiozooError, match="fit them with --data"):
        biozoo.export(model, tmp_path, "onnx", acceptance_rate=0.9)
    with pytest.raises(BiozooError, match="acceptance_rate must be a number from 0 to 1"):
        biozoo.export(model, tmp_path, "onnx", data=few_digits, acceptance_rate=95)
    classifier = open_classifier(biozoo.export(model, tmp_path, "onnx", data=few_digits, acceptance_rate=0.9))
    outputs = classifier.run(images)
    np.testing.assert_allclose(outputs["probabilities"], model(images), atol=1e-5)
    assert outputs["is_unknown"].sum() == 5 and classifier.run(unknown_images)["is_unknown"].all()
    assert not hasattr(model, "metadata")


def test_statistics_are_dropped_when_the_weights_change(digit_run, few_digits):
    model = biozoo.load(digit_run)
    model.layers[-1].bias.assign_add(keras.ops.arange(10, dtype="float32"))
    classifier, images = open_classifier(model), few_digits["val"][0]
    assert classifier.metadata.output_names == ["probabilities"]
    np.testing.assert_allclose(classifier.classify(images), model(images), atol=1e-5)
