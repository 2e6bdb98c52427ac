"""`predict` and every export apply the model's preparation, and an export stores no private metadata."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import biozoo
from biozoo import BiozooError
from biozoo.cli import main
from biozoo.data.images import find_images

FORMATS = ("savedmodel", "onnx", "litert")
STORED = Path(__file__).parents[1] / "stored"
FORMAT_1 = STORED / "format-1-exports"
FORMAT_1_RUN = STORED / "format-1/comparison/tiny_lateral_net/seed-0"
CONVERSIONS = {
    "eight-bit": lambda digits: digits,
    "twelve-bit": lambda digits: digits.astype("uint16") * 16,
    "wide": lambda digits: np.pad(digits, [(0, 0), (0, 0), (0, 84), (0, 0)]),
}


def call_serving_bytes(version, files):
    """Return the label and probability of each file, from the SavedModel's `serving_bytes` signature."""
    loaded = tf.saved_model.load(version)
    outputs = loaded.signatures["serving_bytes"](image_bytes=tf.constant([Path(file).read_bytes() for file in files]))
    labels = [label.decode() for label in outputs["labels"].numpy()]
    return pd.DataFrame({"label": labels, "probability": outputs["probabilities"].numpy().max(1)})


def assert_same_predictions(table, expected, tolerance=1e-5):
    assert list(table.label) == list(expected.label)
    np.testing.assert_allclose(table.probability, expected.probability, atol=tolerance)


@pytest.mark.parametrize("kind", CONVERSIONS)
def test_predict_and_serving_bytes_agree_with_evaluate(kind, few_digits, write_image_directory, tmp_path):
    for split, (images, labels) in few_digits.items():
        write_image_directory(tmp_path / "data" / split, CONVERSIONS[kind](images), labels)
    model = biozoo.train("tiny_cnn", tmp_path / "data", epochs=6, filters=4, dense=32, learning_rate=5e-3)
    scores = biozoo.evaluate(model, tmp_path / "data", None).iloc[0]
    assert scores.accuracy > 0.4
    files, version = find_images([tmp_path / "data/test"]), biozoo.export(model, tmp_path / "export")
    table = biozoo.predict(model, files)
    is_correct = table.label == [file.parent.name for file in files]
    assert is_correct.mean() == scores.accuracy
    gaps = (table.probability - is_correct).groupby(np.minimum(table.probability * 15, 14).astype(int)).sum()
    assert gaps.abs().sum() / len(table) == pytest.approx(scores.calibration_error, abs=1e-3)
    assert_same_predictions(biozoo.predict(version, files), table)
    assert_same_predictions(call_serving_bytes(version, files), table, 0.01)


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_keeps_the_image_options(format, build_linear_model, tmp_path):
    model, options, images = (
        build_linear_model(),
        {"crop": 1, "bit_depth": 13, "background": "black"},
        FORMAT_1 / "images",
    )
    expected, default = biozoo.predict(model, images, **options), biozoo.predict(model, images, bit_depth=16)
    assert (abs(expected.probability - default.probability) > 1e-3).all()
    version = biozoo.export(model, tmp_path, format, **options)
    assert_same_predictions(biozoo.predict(version, images), expected)
    assert biozoo.predict(version, images, background="white").probability[1] == pytest.approx(default.probability[1])
    if format == "savedmodel":
        assert_same_predictions(call_serving_bytes(version, expected.file), expected, 0.01)
        text = (version / "assets.extra/biozoo.json").read_text()
    elif format == "onnx":
        text = onnxruntime.InferenceSession(version / "model.onnx").get_modelmeta().custom_metadata_map["biozoo"]
    else:
        text = zipfile.Path(version / "model.tflite", "biozoo.json").read_text()
    assert json.loads(text)["preparation"] == {"shape": [4, 4, 1], "interpolation": "bilinear", **options}


@pytest.fixture(scope="module")
def get_stored_predictions():
    table = pd.read_csv(FORMAT_1 / "predictions.csv", dtype={"label": str})
    return lambda name: table[table.model == name]


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_of_format_1_predicts_as_it_did(format, get_stored_predictions, tmp_path):
    shutil.unpack_archive(FORMAT_1 / "exports.zip", tmp_path)
    assert_same_predictions(
        biozoo.predict(tmp_path / format, FORMAT_1 / "images", top_k=3), get_stored_predictions(format), 1e-6
    )


def test_a_run_of_format_1_keeps_its_crop_when_exported(get_stored_predictions, tmp_path):
    version, files = biozoo.export(FORMAT_1_RUN, tmp_path), find_images([FORMAT_1 / "images"])
    for model in (FORMAT_1_RUN, version):
        assert_same_predictions(biozoo.predict(model, files, top_k=3), get_stored_predictions("run"))
    assert_same_predictions(call_serving_bytes(version, files), get_stored_predictions("run")[::3], 1e-3)


def test_an_export_of_a_later_format_is_refused(exports, tmp_path):
    shutil.copytree(exports["savedmodel"], tmp_path / "later")
    (tmp_path / "later/1/assets.extra/biozoo.json").write_text('{"format": 99}')
    with pytest.raises(BiozooError, match="format 99, from a later biozoo"):
        biozoo.predict(tmp_path / "later", FORMAT_1 / "images")


@pytest.mark.parametrize("format", FORMATS)
def test_no_export_contains_the_runs_image_hashes_or_paths(format, digit_run, few_digits_file, tmp_path):
    provenance = biozoo.load(digit_run).metadata.provenance
    assert few_digits_file.name in provenance.data_path
    private = [few_digits_file.stem, few_digits_file.parent.name, digit_run.parent.name, *map(str, provenance.hashes)]
    private = [*map(str.encode, private), *(value.tobytes() for value in provenance.hashes)]
    version = biozoo.export(digit_run, tmp_path, format)
    content = b"".join(file.read_bytes() for file in version.rglob("*") if file.is_file())
    assert b'"preparation"' in content  # so nothing is compressed
    assert not [each for each in private if each in content]


def test_an_external_model_needs_its_pixel_range(few_digits, stock_model, write_image_directory, tmp_path, capsys):
    file, names = tmp_path / "mine.keras", list("abcdefghij")
    stock_model(inside=False).save(file)
    images = write_image_directory(tmp_path / "images", *(array[::10] for array in few_digits["test"]))
    for command in (["predict", str(file), str(images)], ["export", str(file), "--out", str(tmp_path / "out")]):
        assert main(command) == 1
        assert "--pixel-range" in capsys.readouterr().err
    expected = biozoo.predict(stock_model(), images, class_names=names)
    assert_same_predictions(biozoo.predict(file, images, pixel_range=(0, 1), class_names=names), expected)
    assert main([*command, "--format", "onnx", "--pixel-range", "0,1", "--class-names", ",".join(names)]) == 0
    assert_same_predictions(biozoo.predict(tmp_path / "out", images), expected)
    with pytest.raises(BiozooError, match="is an export, whose pixel_range cannot change"):
        biozoo.predict(tmp_path / "out", images, pixel_range=(0, 1))


def test_the_outputs_option_overrides_the_last_layer(build_linear_model, tmp_path):
    model, image = build_linear_model(3, "sigmoid"), tmp_path / "image.png"
    Image.new("L", (4, 4), 30).save(image)
    assert biozoo.predict(model, image, 3).probability.sum() != pytest.approx(1, abs=0.01)
    as_logits = biozoo.predict(model, image, 3, outputs="logits")
    assert as_logits.probability.sum() == pytest.approx(1)
    assert_same_predictions(
        biozoo.predict(biozoo.export(model, tmp_path / "out", "onnx", outputs="logits"), image, 3), as_logits
    )


def test_a_name_may_have_a_part(digit_run, tmp_path):
    image, name = FORMAT_1 / "images/wide.png", f"{digit_run}+oocs"
    for model in (name, biozoo.export(name, tmp_path, "onnx")):
        assert_same_predictions(biozoo.predict(model, image, 3), biozoo.predict(digit_run, image, 3), 1e-4)
