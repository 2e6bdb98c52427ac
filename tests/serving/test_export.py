import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, softmax
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import biozoo
from biozoo import BiozooError
from biozoo.cli import main
from biozoo.serving import formats, litert_format
from biozoo.serving.formats import FORMATS
from biozoo.serving.prediction import open_classifier


def test_the_command_prints_each_new_version_and_nothing_else(exports, tmp_path, capfd):
    for index in (1, 2):
        assert main(["export", str(exports["keras"]), "--out", str(tmp_path), "--format", "litert"]) == 0
        assert capfd.readouterr().out == f"{tmp_path / str(index)}\n"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "2"]
    assert (tmp_path / "2").stat().st_mode & 0o777 == exports["onnx"].stat().st_mode & 0o777


def test_the_next_version_follows_the_highest(tmp_path):
    for name in ("9", "10"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.onnx").touch()
    (tmp_path / ".partial-of-a-killed-export").mkdir()
    assert formats.get_next_version(tmp_path, FORMATS["onnx"]) == tmp_path / "11"
    assert formats.find_export(tmp_path)[1] == tmp_path / "10" / "model.onnx"


def test_concurrent_exports_get_distinct_versions(tmp_path, monkeypatch):
    barrier, rename = threading.Barrier(4, timeout=60), Path.rename

    def rename_concurrently(staging_directory, version):
        if version.name == "1":
            assert not list(tmp_path.glob("[!.]*"))
            barrier.wait()
        return rename(staging_directory, version)

    def publish_text(text):
        return formats.publish_version(tmp_path, FORMATS["onnx"], lambda file: file.write_text(text))

    monkeypatch.setattr(Path, "rename", rename_concurrently)
    with ThreadPoolExecutor(4) as pool:
        directories = list(pool.map(publish_text, "abcd"))
    assert [(directory / "model.onnx").read_text() for directory in directories] == list("abcd")
    assert sorted(path.name for path in tmp_path.iterdir()) == list("1234")


@pytest.mark.parametrize("other_file", ["notes.txt", "1/digit.png", "1/model.onnx", "saved_model.pb"])
def test_a_directory_with_other_files_is_refused(other_file, tmp_path, build_linear_model):
    (tmp_path / other_file).parent.mkdir(exist_ok=True)
    (tmp_path / other_file).write_text("mine")
    before = set(tmp_path.rglob("*"))
    with pytest.raises(BiozooError, match="not a version in the savedmodel format"):
        biozoo.export(build_linear_model(), tmp_path)
    with pytest.raises(BiozooError, match="is a file"):
        biozoo.export(build_linear_model(), tmp_path / other_file)
    assert set(tmp_path.rglob("*")) == before


def test_an_export_that_fails_verification_is_not_published(tmp_path, build_linear_model):
    depends_on_batch = keras.layers.Lambda(lambda x: x - keras.ops.mean(x, axis=0))
    with pytest.raises(BiozooError, match="differs from Keras"):
        biozoo.export(build_linear_model(3, "softmax", depends_on_batch), tmp_path, "onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("format", FORMATS)
def test_a_model_that_calls_python_is_not_exported(format, tmp_path, build_linear_model):
    def call_python(x):
        return tf.ensure_shape(tf.numpy_function(np.tanh, [x], tf.float32, stateful=False), x.shape)

    model = build_linear_model(3, "softmax", keras.layers.Lambda(call_python, output_shape=(16,)))
    with pytest.raises(BiozooError, match=f"cannot be exported as {format}") as error_info:
        biozoo.export(model, tmp_path, format)
    assert "\n" not in str(error_info.value) and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("units", "activation", "convert"),
    [
        (3, None, lambda outputs: softmax(outputs, axis=1)),
        (3, "sigmoid", lambda outputs: outputs),
        (1, None, lambda outputs: np.hstack([expit(-outputs), expit(outputs)])),
        (1, "sigmoid", lambda outputs: np.hstack([1 - outputs, outputs])),
    ],
    ids=["logits", "sigmoids", "one logit", "one sigmoid"],
)
def test_other_outputs_become_probabilities(units, activation, convert, tmp_path, build_linear_model, generate_images):
    model, images = build_linear_model(units, activation, shape=(4, 4)), generate_images(5, (4, 4, 1))
    exported = open_classifier(biozoo.export(model, tmp_path, "litert"))
    np.testing.assert_allclose(exported.classify(images), convert(model(images[..., 0]).numpy()), atol=1e-5)


def test_a_logit_between_0_and_1_is_not_mistaken_for_a_probability(tmp_path, build_linear_model, generate_images):
    model = build_linear_model(1, None)
    model.layers[-1].set_weights([np.zeros((16, 1)), np.array([0.25])])
    exported = open_classifier(biozoo.export(model, tmp_path, "litert"))
    np.testing.assert_allclose(exported.classify(generate_images(1, (4, 4, 1))), [expit([-0.25, 0.25])], atol=1e-5)


@pytest.mark.parametrize(("format", "dtype"), [("savedmodel", "bfloat16"), ("onnx", "bfloat16"), ("litert", "float16")])
def test_mixed_precision_is_exported_in_float32(format, dtype, tmp_path, build_sensitive_model, generate_images):
    full, images = build_sensitive_model("tiny_lateral_net"), generate_images(5, (28, 28, 1))
    mixed = biozoo.get("tiny_lateral_net", classes=4, dense=16, mixed_precision=dtype)
    mixed.set_weights(full.get_weights())
    exported = open_classifier(biozoo.export(mixed, tmp_path, format, class_names=list("abcd")))
    np.testing.assert_allclose(exported.classify(images), full(images), atol=1e-4)
    assert exported.metadata.class_names == tuple("abcd")
    assert mixed.get_layer("conv").compute_dtype == dtype


def test_a_layer_that_assigns_is_served_read_only(tmp_path, build_linear_model):
    class CallCounter(keras.layers.Layer):
        def build(self, _):
            self.calls = self.add_weight(shape=(2**19,), initializer="zeros", trainable=False)

        def call(self, x):
            before = self.calls[0]
            self.calls.assign(self.calls + 1)
            return x + before

    model = build_linear_model(3, "softmax", CallCounter())
    loaded = tf.saved_model.load(biozoo.export(model, tmp_path))
    loaded.signatures["serving_default"](images=tf.zeros((1, 4, 4, 1)))
    assert not loaded.variables[0].numpy().any() and not model.layers[-2].calls.numpy().any()


def test_a_saved_model_has_its_two_signatures_and_needs_no_xla(exports):
    content = (exports["savedmodel"] / "1/saved_model.pb").read_bytes()
    signatures = SavedModel.FromString(content).meta_graphs[0].signature_def
    names = {name: (set(s.inputs), set(s.outputs)) for name, s in signatures.items() if not name.startswith("__")}
    outputs = {"probabilities", "labels"}
    assert names == {"serving_default": ({"images"}, outputs), "serving_bytes": ({"image_bytes"}, outputs)}
    assert b"_XlaMustCompile" not in content and b"XlaCallModule" not in content


def test_images_of_another_size_are_an_error(exports):
    serve = tf.saved_model.load(exports["savedmodel"] / "1").signatures["serving_default"]
    with pytest.raises(tf.errors.InvalidArgumentError, match="not compatible with expected shape"):
        serve(images=tf.zeros((1, 56, 56, 1)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"format": "onxx"}, "did you mean onnx"),
        ({"class_names": ["a", "b"]}, "needs 3 different names"),
        ({"class_names": ["a", "b", "a"]}, "needs 3 different names"),
        ({"class_names": "abc"}, "must be a list"),
    ],
)
def test_bad_options_are_refused(options, cause, tmp_path, build_linear_model):
    with pytest.raises(BiozooError, match=cause):
        biozoo.export(build_linear_model(), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_directory_that_tensorflow_cannot_load_from_is_refused(tmp_path, build_linear_model):
    assert biozoo.export(build_linear_model(), tmp_path / "a *é?").name == "1"
    with pytest.raises(BiozooError, match="glob pattern"):
        biozoo.export(build_linear_model(), tmp_path / "a[1]")


def test_invalid_models_are_refused(tmp_path, build_linear_model):
    diverged = build_linear_model()
    diverged.layers[-1].bias.assign([np.nan] * 3)
    any_size = keras.Sequential([keras.Input((None, None, 3)), keras.layers.GlobalAveragePooling2D()])
    headless = biozoo.get("tiny_cnn", weights="mnist", include_top=False)
    causes = {
        "not finite": diverged,
        "neither a fixed input size": any_size,
        "not a classifier": headless,
        "untrained": "tiny_cnn",
    }
    for cause, model in [*causes.items(), ("untrained", biozoo.get("tiny_cnn", filters=2, dense=4))]:
        with pytest.raises(BiozooError, match=cause):
            biozoo.export(model, tmp_path)


@pytest.mark.parametrize(("format", "package"), [("onnx", "onnxruntime"), ("litert", "ai_edge_litert")])
def test_a_missing_extra_gets_its_install_command(format, package, exports, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    for call in (lambda: biozoo.export(exports["keras"], tmp_path, format), lambda: open_classifier(exports[format])):
        with pytest.raises(BiozooError, match=rf'pip install "\.\[{format}\]"'):
            call()


@pytest.mark.parametrize("format", FORMATS)
def test_built_in_layers_that_a_converter_mishandles_are_exported(format, tmp_path, capfd):
    keras.utils.set_random_seed(0)
    first = [keras.layers.Resizing(32, 32), keras.layers.Normalization(mean=[90, 120, 150], variance=[3000] * 3)]
    rest = [
        keras.layers.Conv2D(3, 3, groups=3, activation="gelu"),
        keras.layers.Flatten(),
        keras.layers.Dense(3, "softmax"),
    ]
    model = keras.Sequential([keras.Input((33, 47, 3)), *first, *rest])
    images = np.random.default_rng(0).integers(0, 256, (3, 33, 47, 3), "uint8")
    classifier = open_classifier(biozoo.export(model, tmp_path, format))
    np.testing.assert_allclose(classifier.classify(images), model(images), atol=1e-5)
    assert "onnxruntime" not in capfd.readouterr().err


def test_a_grouped_convolution_on_another_device_is_exported(tmp_path):
    program = """
import sys, numpy as np, tensorflow as tf
devices = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], devices)
import biozoo, keras
from biozoo.serving.prediction import open_classifier
from keras import layers
images = np.random.default_rng(0).integers(0, 256, (2, 8, 8, 3)).astype("float32")
with tf.device("CPU:1"):
    body = [layers.Rescaling(1 / 255), layers.Conv2D(6, 3, groups=3), layers.Flatten(), layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((8, 8, 3)), *body])
    expected = model(images)
assert model.weights[0].value.device.endswith("CPU:1")
classifier = open_classifier(biozoo.export(model, sys.argv[1], "onnx"))
np.testing.assert_allclose(classifier.classify(images), expected, atol=1e-5)
"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)  # Devices are fixed at TensorFlow's start.


def test_litert_has_a_thread_for_each_cpu_of_the_process(exports, monkeypatch):
    thread_counts, interpreter_class = [], litert_format.Interpreter

    def create_interpreter(path, num_threads):
        thread_counts.append(num_threads)
        return interpreter_class(path, num_threads=num_threads)

    monkeypatch.setattr(litert_format, "Interpreter", create_interpreter)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 3)
    open_classifier(exports["litert"])
    assert thread_counts == [3]
