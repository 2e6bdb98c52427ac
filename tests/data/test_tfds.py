"""TFDS's own builders, fed local digits in place of their downloads."""

import sys

import numpy as np
import pytest

from biozoo.data import load, load_test, released
from biozoo.data.tfds import TfdsSplit, find_builder


@pytest.fixture(scope="module")
def digits():
    test = load().test
    return test.images[::10], test.labels[::10]


@pytest.fixture
def mock_download(monkeypatch, tmp_path):
    """Make a TFDS builder generate the given splits when it is asked to download."""
    pytest.importorskip("tensorflow")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    # TFDS reads TFDS_DATA_DIR once, on import.
    monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", str(tmp_path))

    def mock_download(name, **splits):
        def generate_splits(self, dl_manager):
            return {
                split: enumerate({"image": x, "label": int(y)} for x, y in zip(*arrays, strict=True))
                for split, arrays in splits.items()
            }

        builder = find_builder(name)
        assert builder.data_dir.startswith(str(tmp_path))
        monkeypatch.setattr(type(builder), "_split_generators", generate_splits)

    return mock_download


def get_sorted_examples(images, labels):
    return sorted(zip(map(bytes, images), labels.tolist(), strict=True))


def test_a_name_is_prepared_once_and_decoded_once(mock_download, digits, monkeypatch, capsys):
    x, y = digits
    mock_download("mnist", train=(x[::2], y[::2]), test=(x[1::2], y[1::2]))
    data = load("mnist")
    assert (data.name, data.class_names, data.cut) == ("mnist", tuple("0123456789"), ("val",))
    assert data.numbered and get_sorted_examples(data.test.images, data.test.labels) == get_sorted_examples(
        x[1::2], y[1::2]
    )
    output = capsys.readouterr()
    assert not output.out and "downloading" in output.err

    monkeypatch.setattr(TfdsSplit, "iterate_examples", None)
    assert load("mnist").fingerprint == data.fingerprint
    assert (load_test("mnist", size=(28, 28), channels=1).test.images == data.test.images).all()
    assert "downloading" not in capsys.readouterr().err


def test_named_classes_mixed_sizes_and_an_unlabelled_split(mock_download, capsys):
    rng = np.random.default_rng(0)
    images = [rng.integers(0, 256, (9 + index, 12, 3), np.uint8) for index in range(24)]
    mock_download(
        "imagenette", train=(images[:20], [0, 9] * 10), validation=(images[20:22], [9, 9]), test=(images[22:], [-1] * 2)
    )
    data = load("imagenette/160px-v2", max_size=(8, 8))
    assert (data.image_shape, data.cut, data.val.labels.tolist()) == ((8, 8, 3), ("test",), [9, 9])
    assert data.class_names == tuple(find_builder("imagenette").info.features["label"].names)
    assert "test split, which has no labels" in capsys.readouterr().err


def test_wrong_names_download_nothing(mock_download, get_error_message, monkeypatch):
    assert get_error_message(load, "photos") == "photos: no such file or directory, and no such TFDS data set"
    assert "did you mean cifar10?" in get_error_message(load, "cifar_10")
    assert "no such file or directory" in get_error_message(load, "mnist/train")
    assert "not for image classification" in get_error_message(load, "iris")
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    assert "needs tensorflow" in get_error_message(load, "mnist")


def test_a_failed_download_gets_one_line(mock_download, get_error_message, monkeypatch):
    def raise_connection_error(self, dl_manager):
        raise ConnectionError("no route\nto host")

    monkeypatch.setattr(type(find_builder("mnist")), "_split_generators", raise_connection_error)
    assert get_error_message(load, "mnist") == "mnist: TFDS could not download it: no route to host"


def test_mnist_c_is_read_from_tfds(mock_download, digits):
    mock_download("mnist_corrupted", test=digits)
    release = released("mnist_corrupted")
    assert release.conditions[0] == ("identity", None) and len(release.conditions) == 16
    fog = release.split("fog")
    assert get_sorted_examples(fog.images, fog.labels) == get_sorted_examples(*digits)


@pytest.mark.parametrize(("backend", "expected"), [("tensorflow", "grow"), ("jax", "hide")])
def test_gpu_memory_is_limited_before_any_op_runs(backend, expected, mock_download, digits, monkeypatch):
    import keras
    import tensorflow as tf

    mock_download("mnist", train=digits)
    calls, builder = [], type(find_builder("mnist"))
    monkeypatch.setattr(keras.backend, "backend", lambda: backend)
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda devices, kind: calls.append("hide"))
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [] if calls else ["GPU:0"])
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", lambda gpu, grow: calls.append("grow"))
    original_init = builder.__init__
    monkeypatch.setattr(
        builder, "__init__", lambda self, **options: calls.append("build") or original_init(self, **options)
    )
    load("mnist")
    assert calls[:2] == [expected, "build"]


def test_cifar_10_c_from_tfds_is_a_release(mock_download, get_error_message):
    images, labels = np.random.default_rng(0).integers(0, 256, (10, 32, 32, 3), np.uint8), np.arange(10)
    mock_download("cifar10_corrupted", test=(images, labels))
    assert len(released("cifar10_corrupted").conditions) == 19 * 5
    release = released("cifar10_corrupted/frosted_glass_blur_3")
    assert (release.suite, release.conditions, release.class_names[3]) == ("imagenet-c", [("glass_blur", 3)], "cat")
    split = release.split("glass_blur", 3)
    assert get_sorted_examples(split.images, split.labels) == get_sorted_examples(images, labels)
    assert "only `evaluate`" in get_error_message(load_test, "cifar10_corrupted/fog_1")
