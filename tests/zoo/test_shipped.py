import runpy
from pathlib import Path

import numpy as np
import pytest

import biozoo
from biozoo import BiozooError
from biozoo.corruptions import CORRUPTIONS
from biozoo.inference.predictor import Predictor
from biozoo.zoo import catalog


def test_shipped_weights_score_what_they_state(reference_data):
    runpy.run_path(Path(__file__).with_name("shipped_weights.py"))["check"](reference_data / "mnist.npz")


def test_shipped_weights_stay_small():
    assert 0 < sum(path.stat().st_size for path in catalog.WEIGHTS_DIRECTORY.iterdir()) < 15e6


def test_a_new_head_keeps_the_body_and_another_shape_is_refused():
    whole, other = (biozoo.get("tiny_lateral_net", classes=classes, weights="mnist") for classes in (10, 3))
    body = biozoo.get("tiny_lateral_net", weights="mnist", include_top=False)
    for model in (other, body):
        np.testing.assert_array_equal(model.get_layer("lcl").kernel, whole.get_layer("lcl").kernel)
    with pytest.raises(BiozooError, match="do not fit lcl/kernel"):
        biozoo.get("tiny_lateral_net", weights="mnist", cells=2)
    with pytest.raises(BiozooError, match="no mnist weights"):
        biozoo.get("basenet", (28, 28, 1), weights="mnist", dense=4, width=0.25)


def test_tiny_cnn_finds_our_corruptions_as_hard_as_the_benchmarks(reference_data):
    predictor = Predictor(biozoo.get("tiny_cnn", weights="mnist"), (28, 28, 1))
    with np.load(reference_data / "mnist-c-2000.npz") as file:
        released_images = {key: file[key].reshape(-1, 28, 28, 1) for key in file if key != "labels"}
        labels = file["labels"]

    def accuracy(images):
        return (predictor(images).argmax(1) == labels).mean()

    gaps = {
        name: np.mean([accuracy(biozoo.corrupt(released_images["identity"], name, seed=seed)) for seed in range(5)])
        - accuracy(released_images[name])
        for name, entry in CORRUPTIONS.items()
        if not entry.stand_in
    }
    print(sorted(gaps.items(), key=lambda item: -abs(item[1]))[:3])
    assert len(gaps) == 29
    assert max(map(abs, gaps.values())) <= 0.035


def test_cortex_net_is_robust_on_the_benchmarks_own_images(reference_data):
    predictor = Predictor(biozoo.get("cortex_net", weights="mnist"), (28, 28, 1))
    with np.load(reference_data / "mnist-c-2000.npz") as file:
        right = [
            predictor(file[name].reshape(-1, 28, 28, 1)).argmax(1) == file["labels"]
            for name in biozoo.list_corruptions("standard")
        ]
    assert np.mean(right) >= 0.93
