"""The table and the files of `evaluate`."""

import keras
import numpy as np
import pandas as pd
import pytest

import biozoo
from biozoo.cli import main


@pytest.fixture(scope="module")
def nearest_mean(few_digits):
    """An external model that gives logits, and the same classifier in NumPy."""
    images, labels = few_digits["train"]
    means = np.stack([images[labels == digit].mean(0).ravel() for digit in range(10)])
    weights, bias = means.T / 1e4, -(means**2).sum(1) / 2e4
    model = keras.Sequential([keras.Input((28, 28, 1)), keras.layers.Flatten(), keras.layers.Dense(10)])
    model.set_weights([weights, bias])
    return model, lambda images: (images.reshape(len(images), -1) @ weights + bias).argmax(1)


def test_accuracy_equals_a_direct_count(nearest_mean, few_digits):
    model, classify = nearest_mean
    images, labels = few_digits["test"]
    table = biozoo.evaluate(model, few_digits, ["contrast", "stripe"], severities=[1, 4])
    assert list(zip(table.corruption, table.severity, strict=True)) == [
        ("identity", 0),
        ("contrast", 1),
        ("contrast", 4),
        ("stripe", 1),
    ]
    for row in table.itertuples():
        corrupted = biozoo.corrupt(images, row.corruption, row.severity or None)
        assert (row.accuracy, row.images) == ((classify(corrupted) == labels).mean(), 100)


def test_mnist_c_release_is_not_corrupted_again(nearest_mean, few_digits, tmp_path):
    model, classify = nearest_mean
    images, labels = few_digits["test"]
    release = {"identity": images, "frost": images[:, ::-1]}
    for name, pixels in release.items():
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "test_images.npy", pixels)
        np.save(tmp_path / name / "test_labels.npy", labels)
    table = biozoo.evaluate(model, tmp_path, "all")
    assert table.accuracy.tolist() == [(classify(pixels) == labels).mean() for pixels in release.values()]
    assert not table.stand_in.any()


def test_nan_outputs_count_as_incorrect(few_digits):
    model = keras.Sequential([keras.Input((28, 28, 1)), keras.layers.Flatten(), keras.layers.Dense(10)])
    model.set_weights([np.full((784, 10), np.nan), np.zeros(10)])
    assert biozoo.evaluate(model, few_digits, None, pixel_range=(0, 255)).accuracy[0] == 0


def test_command_names_the_suite_and_writes_each_prediction(
    digit_run, few_digits, write_image_directory, tmp_path, capsys
):
    images, labels = few_digits["test"]
    directory, csv_path = (
        write_image_directory(tmp_path / "new", images, labels, "=digit"),
        tmp_path / "predictions.csv",
    )
    words = [
        "evaluate",
        str(digit_run),
        "--data",
        str(directory),
        "--corruptions",
        "fog",
        "--predictions",
        str(csv_path),
    ]
    assert main([*words, "--group-pattern", r"_(\d)"]) == 0
    stdout = capsys.readouterr().out
    assert "100 images in 10 groups" in stdout
    assert "mnist-c/fog" in stdout
    table = pd.read_csv(csv_path).query("corruption == 'identity'").set_index("file")
    table = table.loc[[f"{label}/=digit_{index}.png" for index, label in enumerate(labels)]]
    assert table.label.tolist() == labels.tolist()
    assert table.predicted.tolist() == biozoo.load(digit_run)(images).numpy().argmax(1).tolist()
    assert main(words) == 1
    assert "exists" in capsys.readouterr().err


def test_interval_counts_groups(digit_run, few_digits):
    images, labels = few_digits["test"]
    by_image, by_group = (
        biozoo.evaluate(digit_run, (images, labels), None, group=group).iloc[0] for group in (False, labels)
    )
    assert (by_image.group_count, by_group.group_count) == (100, 10)
    assert by_group.accuracy == by_image.accuracy
    assert by_group.high - by_group.low > 1.5 * (by_image.high - by_image.low)


def test_unknown_images_are_measured(digit_run, few_digits, write_image_directory, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (20, 28, 28, 1), "uint8")
    table = biozoo.evaluate(digit_run, few_digits, None, unknown=write_image_directory(tmp_path, noise, [0] * 20))
    detection = table.attrs["unknown"]
    assert (detection["known_count"], detection["unknown_count"], detection["unknown_flagged"]) == (100, 20, 1)
    assert detection["known_flagged"] < 0.3
