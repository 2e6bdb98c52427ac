import shutil

import numpy as np
import pytest

from biozoo.data import load, load_test, released
from biozoo.data.images import read_image


def test_other_data_is_not_recognized_as_a_release(arrays, write_class_images, tmp_path):
    graded = [f"{grade}/{side}" for grade in "12345" for side in ("left", "right")]
    write_class_images(tmp_path / "weather", ("fog/1", "snow/1"), 1)
    for path in write_class_images(tmp_path / "graded", graded, 1).rglob("*.png"):
        path.rename(path.with_stem(path.parent.parent.name))
    assert not any(map(released, ("digits", "mnist", arrays, tmp_path / "weather", tmp_path / "graded")))


def test_mnist_c_files_are_read_by_corruption(tmp_path, get_error_message):
    x, y = np.random.default_rng(0).integers(0, 256, (14, 28, 28, 1), np.uint8), np.arange(14) % 7 + 3
    for name, images in {"fog": x // 2, "identity": x}.items():
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "test_images.npy", images)
        np.save(tmp_path / name / "test_labels.npy", y)
    release = released(str(tmp_path))
    assert (release.suite, release.conditions) == ("mnist-c", [("identity", None), ("fog", None)])
    assert (release.split("fog").images == x // 2).all() and (release.split("fog").labels == y).all()
    assert release.split("fog", None, size=(32, 32), channels=3).images.shape == (14, 32, 32, 3)
    assert "did you mean fog" in get_error_message(release.split, "frog")
    (tmp_path / "fog" / "test_labels.npy").unlink()
    assert "test_labels.npy: no such file" in get_error_message(release.split, "fog")


def test_cifar_10_c_files_are_read_by_severity(arrays, tmp_path, get_error_message):
    parent, labels = tmp_path / "CIFAR-10-C", np.tile(arrays[1][:12], 5)
    parent.mkdir()
    for name, array in {"fog": arrays[0], "snow": arrays[0][:50], "labels": labels}.items():
        np.save(parent / f"{name}.npy", array)
    for source, count in ((tmp_path, 10), (parent, 10), (parent / "fog.npy", 5)):
        release = released(source)
        assert (release.suite, len(release.conditions), release.numbered) == ("imagenet-c", count, True)
        split = release.split("fog", 3)
        assert (split.images == arrays[0][24:36]).all() and (split.labels == labels[:12]).all()
        assert "by severity" in get_error_message(load_test, source)
    assert "five severities" in get_error_message(released(parent).split, "snow", 1)
    assert "at severity 6" in get_error_message(release.split, "fog", 6)


@pytest.mark.parametrize(
    ("parent", "source"), [("fog", ""), ("set/weather/fog", ""), ("fog", "fog"), ("glare", "glare")]
)
def test_imagenet_c_directories_are_read_by_severity(parent, source, write_class_images, tmp_path, get_error_message):
    write_class_images(
        tmp_path / parent, [f"{severity}/{name}" for severity in range(1, 6) for name in ("n01", "n02")], 2
    )
    release, name = released(tmp_path / source), parent.split("/")[-1]
    assert release.conditions == [(name, severity) for severity in range(1, 6)]
    assert (release.class_names, release.numbered) == (("n01", "n02"), False)
    assert "by severity" in get_error_message(load, tmp_path / source)
    shutil.rmtree(tmp_path / parent / "4/n01")
    split = release.split(name, 4, size=(8, 8), channels=3, crop=0.875)
    assert split.labels.tolist() == [1, 1]
    assert (split.images[0] == read_image(tmp_path / parent / "4/n02/0.png", (8, 8, 3))).all()


def test_cifar_10_c_has_cifar_10s_class_names_and_keeps_repeated_images(arrays, tmp_path):
    np.save(tmp_path / "fog.npy", arrays[0][np.arange(100) % 10])
    np.save(tmp_path / "labels.npy", np.arange(100) % 10)
    release = released(tmp_path)
    assert [release.class_names[label] for label in release.split("fog", 2).labels[[0, 3, 19]]] == [
        "airplane",
        "cat",
        "truck",
    ]
