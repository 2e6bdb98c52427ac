import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from biozoo import plot, probe
from biozoo.cli import main
from biozoo.errors import BiozooError
from biozoo.probe.shape_bias import estimate_crossed_interval

CLASS_NAMES = ["cat", "dog", "oven"]
# The image's brightest colour channel is the class that the model below decides on.
DECISIONS = {"cat1-dog1": 0, "cat2-dog2": 0, "dog1-cat1": 1, "dog2-oven1": 2, "oven1-cat2": 1, "cat3-cat1": 0}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cue-conflict")
    for name, channel in DECISIONS.items():
        Image.fromarray(np.tile(255 * np.eye(3, dtype="uint8")[channel], (8, 8, 1))).save(directory / f"{name}.png")
    return directory


def build_classifier(kernel):
    dense = keras.layers.Dense(kernel.shape[1], "softmax", use_bias=False)
    layers = [keras.Input((8, 8, 3)), keras.layers.Rescaling(1 / 255), keras.layers.GlobalAveragePooling2D(), dense]
    model = keras.Sequential(layers)
    dense.set_weights([kernel])
    return model


def test_counts_only_shape_and_texture_decisions_on_conflicting_images(directory):
    bias = probe.measure_shape_bias(build_classifier(np.eye(3)), directory, class_names=CLASS_NAMES)
    assert (bias.value, bias.shape_count, bias.texture_count, len(bias.decisions)) == (0.75, 3, 1, 5)
    assert 0 < bias.low < 0.4 < 0.9 < bias.high <= 1
    assert plot.shape_bias(bias).axes[0].lines[1].get_xdata().tolist() == [0.5, 1]


def test_averages_the_imagenet_probabilities_of_a_class(directory, tmp_path):
    kernel = np.zeros((3, 1000))
    kernel[[0, 1, 2], [7, 100, 999]] = 1
    rows = ["cat,7", "oven,999", *(f"dog,{index}" for index in range(100, 150))]  # By their sum, dog would always win.
    (tmp_path / "mapping.csv").write_text("\n".join(["class,imagenet_index", *rows]))
    bias = probe.measure_shape_bias(build_classifier(kernel), directory, class_mapping=tmp_path / "mapping.csv")
    assert bias.decisions["decision"].tolist() == ["cat", "cat", "dog", "oven", "dog"]


def test_interval_covers_the_mean_when_textures_have_random_effects():
    generator = np.random.default_rng(0)
    shapes, textures = (pd.Series(generator.integers(count, size=300)) for count in (60, 30))
    covered_count = 0
    for _ in range(100):
        outcomes = generator.random(300) < generator.beta(0.6, 1.4, 30)[textures]
        low, high = estimate_crossed_interval(outcomes, [shapes, textures])
        covered_count += low < 0.3 < high
        assert high - low < 0.4
    assert covered_count >= 91


def test_rejects_missing_classes_mappings_and_malformed_names(directory, tmp_path):
    with pytest.raises(BiozooError, match="'oven' are missing from the model's class_names"):
        probe.measure_shape_bias(build_classifier(np.eye(3)), directory, class_names=["cat", "dog", "cow"])
    with pytest.raises(BiozooError, match="--class-mapping"):
        probe.measure_shape_bias(build_classifier(np.zeros((3, 1000))), directory)
    with pytest.raises(BiozooError, match="untrained"):
        probe.measure_shape_bias("tiny_cnn", directory)
    Image.new("RGB", (8, 8)).save(tmp_path / "photo.png")
    with pytest.raises(BiozooError, match=r"photo\.png: expected a file name"):
        probe.measure_shape_bias("tiny_cnn", tmp_path)


def test_commands_write_their_results_and_never_overwrite(directory, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = build_classifier(np.eye(3))
    model.save("model.keras")
    layer = model.layers[-1].name
    command = ["probe", "shape-bias", "model.keras", str(directory), "--class-names", "cat,dog,oven", "--out", "a.csv"]
    assert main([*command, "--plot", "a.png"]) == 0
    assert "shape bias 0.750" in capsys.readouterr().out
    assert len(pd.read_csv("a.csv")) == 5
    assert main(command) == 1
    assert "--out a.csv: exists" in capsys.readouterr().err

    assert main(["probe", "activations", "model.keras", str(directory), "--layers", layer, "--out", "a.npz"]) == 0
    with np.load("a.npz") as arrays:
        assert arrays[layer].argmax(axis=1).tolist() == [DECISIONS[name] for name in sorted(DECISIONS)]
        assert len(arrays["#files"]) == len(DECISIONS)

    assert main(["probe", "tuning", "tiny_cnn", "conv", "--weights", "mnist", "--out", "b.csv", "--plot", "b.svg"]) == 0
    assert set(pd.read_csv("b.csv").cell_type) == {"simple"}
    assert {path.name for path in tmp_path.iterdir()} == {"model.keras", "a.csv", "a.png", "a.npz", "b.csv", "b.svg"}
