import csv
import io
import os
import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import biozoo
from biozoo import BiozooError
from biozoo.cli import main
from biozoo.serving.prediction import BATCH_SIZE, IncompletePredictionError

IMAGE_COUNT = BATCH_SIZE + 3


@pytest.fixture
def image_directory(tmp_path, generate_images):
    (tmp_path / "photos").mkdir()
    for index, image in enumerate(generate_images(IMAGE_COUNT, (28, 28, 1))):
        Image.fromarray(image[..., 0]).save(tmp_path / "photos" / f"{index:02}.png")
    return tmp_path / "photos"


def parse_csv(text):
    return list(csv.reader(io.StringIO(text, newline="")))


@pytest.mark.parametrize("source", ["keras", "savedmodel", "onnx", "litert"])
def test_every_source_gives_the_models_top_classes(source, exports, lateral_model, image_directory, generate_images):
    expected = lateral_model(generate_images(IMAGE_COUNT, (28, 28, 1))).numpy()
    table = biozoo.predict(exports[source], image_directory, top_k=2)
    assert list(table.columns) == ["file", "label", "probability"]
    assert list(table.file) == [str(image_directory / f"{index // 2:02}.png") for index in range(2 * IMAGE_COUNT)]
    assert list(table.label) == [
        lateral_model.metadata.class_names[index] for index in np.argsort(-expected)[:, :2].flat
    ]
    np.testing.assert_allclose(table.probability, -np.sort(-expected)[:, :2].ravel(), atol=1e-4)


def test_an_export_is_found_by_its_version_or_its_file(exports, image_directory):
    newest = biozoo.predict(exports["onnx"], [image_directory / "00.png"], top_k=99)
    assert len(newest) == 4
    for path in ("1", "1/model.onnx"):
        assert biozoo.predict(str(exports["onnx"] / path), str(image_directory / "00.png"), top_k=4).equals(newest)


def test_a_zoo_name_takes_a_weights_file(image_directory, tmp_path, capsys):
    model = biozoo.get("tiny_cnn")
    model.save(tmp_path / "mine.keras")
    assert (
        main(["predict", "tiny_cnn", str(image_directory / "00.png"), "--weights", str(tmp_path / "mine.keras")]) == 0
    )
    expected = model(np.asarray(Image.open(image_directory / "00.png"))[None, ..., None]).numpy()
    _, (_, label, probability) = parse_csv(capsys.readouterr().out)
    assert label == str(expected.argmax()) and float(probability) == pytest.approx(expected.max(), abs=1e-5)


def test_broken_files_are_named_and_the_other_rows_kept(exports, image_directory, capsys):
    truncated = [
        image_directory / f"{index:02}.png" for index in (1, *range(BATCH_SIZE, IMAGE_COUNT))
    ]  # the whole last batch
    for path in truncated:
        path.write_bytes(path.read_bytes()[:60])
    assert main(["predict", str(exports["onnx"]), str(image_directory)]) == 1
    out, err = capsys.readouterr()
    assert len(parse_csv(out)) == 1 + IMAGE_COUNT - len(truncated)
    assert all(str(path) in err and str(path) not in out for path in truncated)
    with pytest.raises(IncompletePredictionError, match=r"01\.png") as error_info:
        biozoo.predict(exports["onnx"], image_directory)
    assert list(error_info.value.table.file) == [row[0] for row in parse_csv(out)[1:]]


def test_names_stay_text_in_a_spreadsheet(exports, image_directory, monkeypatch, capsys):
    monkeypatch.chdir(image_directory)
    cells = {"=cmd.png": "'=cmd.png", "@a.png": "'@a.png", " +a.png": "' +a.png", "-a.png": "'-a.png"}
    cells |= {'a,"\n=b.png': 'a,"\n=b.png', "a\r=b.png": r"a\r=b.png", os.fsdecode(b"\xff.png"): r"\xff.png"}
    for name in cells:
        shutil.copy("00.png", name)
    assert main(["predict", "--top-k", "4", "--", str(exports["litert"]), *cells]) == 0
    header, *rows = parse_csv(capsys.readouterr().out)
    assert header == ["file", "label", "probability"]
    assert [row[0] for row in rows[::4]] == list(cells.values())
    assert {row[1] for row in rows} == {"'=1+1", "café", 'a,"b"', "7"}


def test_onnx_and_litert_need_neither_tensorflow_nor_keras(exports, image_directory):
    program = (
        "import sys; sys.modules.update(tensorflow=None, keras=None); from biozoo.cli import main;"
        "sys.exit(sum(main(['predict', export, sys.argv[1]]) for export in sys.argv[2:]))"
    )
    command = [sys.executable, "-c", program, image_directory, exports["onnx"], exports["litert"]]
    process = subprocess.run(command, check=True, capture_output=True, text=True)
    assert len(parse_csv(process.stdout)) == 2 * (1 + IMAGE_COUNT) and not process.stderr


@pytest.mark.parametrize("source", ["keras", "savedmodel"])
def test_tensorflow_starts_quietly(source, exports, image_directory):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("TF_")}
    command = [sys.executable, "-m", "biozoo", "predict", exports[source], image_directory]
    assert not subprocess.run(command, check=True, capture_output=True, env=environment).stderr


def test_bad_arguments_print_no_table(exports, image_directory, tmp_path, capsys):
    (tmp_path / "empty").mkdir()
    for model, path, cause in (
        (exports["onnx"], tmp_path / "empty", "no images found"),
        (exports["onnx"], tmp_path / "absent", "no such file"),
        (tmp_path / "empty", image_directory, "not a run"),
    ):
        assert main(["predict", str(model), str(path)]) == 1
        out, err = capsys.readouterr()
        assert not out and cause in err and err.count("\n") == 1
    with pytest.raises(BiozooError, match="top_k"):
        biozoo.predict(exports["onnx"], image_directory, top_k=0)


@pytest.mark.parametrize("format", ["savedmodel", "onnx", "litert"])
def test_a_damaged_export_gets_one_line(format, exports, image_directory, tmp_path):
    shutil.copytree(exports[format], tmp_path / "copy")
    (file,) = (tmp_path / "copy/1").glob("*model.*")
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(BiozooError, match=r"^[^\n]*: damaged[^\n]*$"):
        biozoo.predict(tmp_path / "copy", image_directory)


@pytest.mark.parametrize(
    ("op", "side_effect"),
    [
        ("WriteFile", lambda path, _: tf.io.write_file(path, "x")),
        ("WriteFile", lambda path, x: tf.cond(x >= 0, lambda: tf.io.write_file(path, "x"), tf.no_op)),
        (
            "SaveV2",
            lambda path, x: tf.raw_ops.SaveV2(prefix=path, tensor_names=["x"], shape_and_slices=[""], tensors=[x]),
        ),
        ("PrintV2", lambda path, _: tf.raw_ops.PrintV2(input="x", output_stream=f"file://{path}")),
        ("ReadFile", lambda path, _: tf.io.read_file(path)),
        ("DebugIdentity", lambda path, x: tf.raw_ops.DebugIdentity(input=x, debug_urls=[f"file://{path}"])),
        ("EagerPyFunc", lambda _, x: tf.py_function(abs, [x], tf.float32)),
        ("PyFuncStateless", lambda _, x: tf.numpy_function(abs, [x], tf.float32, stateful=False)),
    ],
)
def test_a_saved_model_with_side_effects_is_not_run(op, side_effect, image_directory, tmp_path):
    @tf.function(input_signature=[tf.TensorSpec((None, 28, 28, 1), name="images")], autograph=False)
    def serve(images):
        side_effect(str(tmp_path / "written"), tf.reduce_sum(images))
        return {"probabilities": images[:, 0, :2, 0]}

    tf.saved_model.save(tf.Module(), tmp_path / "export/1", {"serving_default": serve})
    (tmp_path / "export/1/assets.extra").mkdir()
    (tmp_path / "export/1/assets.extra/class_names.json").write_text('["a", "b"]')
    with pytest.raises(BiozooError, match=f"contains the op '{op}'"):
        biozoo.predict(tmp_path / "export", image_directory)
    assert not list(tmp_path.glob("written*"))


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_model_that_resizes_gets_each_image_at_its_size(suffix, tmp_path):
    layers = keras.layers
    body = [layers.Resizing(6, 8), layers.Rescaling(1 / 64, -2), layers.Flatten(), layers.Dense(3, "softmax")]
    model, rng = keras.Sequential([keras.Input((None, None, 3)), *body]), np.random.default_rng(0)
    model.save(path := tmp_path / f"model{suffix}")
    images = [rng.integers(0, 256, shape, np.uint8) for shape in ((40, 31, 3), (6, 8, 3), (17, 50, 1))]
    for index, image in enumerate(images):
        Image.fromarray(image.squeeze()).save(tmp_path / f"{index}.png")
    expected = [model(np.broadcast_to(image, (1, *image.shape[:2], 3))).numpy().max() for image in images]
    np.testing.assert_allclose(biozoo.predict(path, tmp_path).probability, expected, atol=1e-5)
    exported = biozoo.predict(biozoo.export(path, tmp_path / "export", "litert"), tmp_path / "1.png")
    assert exported.probability[0] == pytest.approx(expected[1], abs=1e-5)
