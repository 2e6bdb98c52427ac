"""Which images `evaluate` scores: none that the model may have been trained on."""

import shutil

import numpy as np
import pytest

import biozoo
from biozoo import BiozooError, data
from biozoo.cli import main
from biozoo.runs.provenance import Provenance
from biozoo.zoo.metadata import ModelMetadata


@pytest.fixture(scope="module")
def trained(few_digits, write_image_directory, tmp_path_factory):
    """A run on 200 images without splits, their directory, and the accuracy on the 40 that were held out."""
    root = tmp_path_factory.mktemp("plain")
    directory = write_image_directory(root / "images", *few_digits["train"])
    biozoo.train("tiny_cnn", directory, root / "run", epochs=2, filters=2, dense=16, learning_rate=3e-3)
    test = data.load(directory).test
    return root / "run", directory, (biozoo.load(root / "run")(test.images).numpy().argmax(1) == test.labels).mean()


@pytest.mark.parametrize("form", ["own", "renamed", "arrays", "floats", "under test"])
def test_training_images_are_excluded_in_any_form(trained, few_digits, write_image_directory, tmp_path, form, capsys):
    run, directory, expected_accuracy = trained
    images, labels = few_digits["train"]
    source = {
        "own": lambda: None,
        "renamed": lambda: write_image_directory(tmp_path, images[::-1], labels[::-1], "copy"),
        "arrays": lambda: (images, labels),
        "floats": lambda: (images / 255, labels),
        "under test": lambda: shutil.copytree(directory, tmp_path / "test").parent,
    }[form]()
    table = biozoo.evaluate(run, source, None)
    assert (table.images[0], table.accuracy[0], table.attrs["left_out"]) == (40, expected_accuracy, 160)
    assert "excluded 160 of 200" in capsys.readouterr().err


def test_data_that_was_all_trained_on_is_refused(trained):
    train = data.load(trained[1]).train
    with pytest.raises(BiozooError, match="none is left"):
        biozoo.evaluate(trained[0], (train.images, train.labels), None)


def test_unknown_provenance_needs_a_given_or_named_split(trained, few_digits, stock_model, tmp_path):
    assert biozoo.evaluate(trained[0], few_digits["test"], None).images[0] == 100
    for model in (shutil.copy(trained[0] / "model.keras", tmp_path / "copy.keras"), stock_model()):
        with pytest.raises(BiozooError, match="pass --split all"):
            biozoo.evaluate(model, few_digits["test"], None)
    counts = [biozoo.evaluate(model, few_digits["test"], None, split=split).images[0] for split in ("test", "all")]
    assert counts == [20, 100]


def test_group_members_of_training_images_are_excluded(digit_run, few_digits):
    images, labels = (
        np.concatenate([test, train[:3]]) for test, train in zip(few_digits["test"], few_digits["train"], strict=True)
    )
    groups = np.concatenate([np.arange(100) // 2, [0, 1, 2]])
    table = biozoo.evaluate(digit_run, (images, labels), None, group=groups)
    assert (table.images[0], table.attrs["left_out"]) == (94, 9)


def test_copies_in_the_test_split_are_excluded_and_an_emptied_class_is_named(few_digits, stock_model):
    (train_images, train_labels), (images, labels) = few_digits["train"], few_digits["test"]
    is_kept, is_leaked = labels != 3, train_labels == 3
    test = [
        np.concatenate([test[is_kept], test[:5], train[is_leaked]])
        for test, train in ((images, train_images), (labels, train_labels))
    ]
    table = biozoo.evaluate(stock_model(), {"train": few_digits["train"], "test": test}, None)
    assert (table.images[0], table.attrs["left_out"]) == (90, 5 + is_leaked.sum())
    assert table.accuracy[0] == stock_model.accuracy(images[is_kept], labels[is_kept])
    assert "do not cover '3'" in table.attrs["warnings"][0]


def test_fine_tuning_records_the_images_of_both_trainings(trained, few_digits):
    model = biozoo.train(trained[0], few_digits["test"], epochs=1)
    both = [np.concatenate(pair) for pair in zip(few_digits["train"], few_digits["test"], strict=True)]
    assert biozoo.evaluate(model, both, None).images[0] == 40 + 20


def test_data_defaults_to_the_recorded_training_data(trained, few_digits, capsys):
    assert main(["evaluate", str(trained[0]), "--corruptions", "none"]) == 0
    assert capsys.readouterr().out.startswith(f"{trained[1]}: 40 images")
    with pytest.raises(BiozooError, match="--data"):
        biozoo.evaluate(biozoo.train("tiny_cnn", few_digits, epochs=1, dense=4))


def test_mnist_weights_are_not_scored_on_digits():
    model = biozoo.get("tiny_cnn")
    model.metadata = ModelMetadata(provenance=Provenance(datasets=("mnist",)))
    with pytest.raises(BiozooError, match="--data mnist"):
        biozoo.evaluate(model, "digits")
    with pytest.raises(BiozooError, match="untrained"):
        biozoo.evaluate("tiny_cnn")
