"""Names, YAML files and overrides."""

import sys

import keras
import numpy as np
import pytest

import biozoo
from biozoo import BiozooError
from biozoo.zoo import catalog


def write_config(tmp_path, text, name="mine.yaml"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / name


def test_names_ignore_case_and_hyphens_and_follow_aliases():
    assert catalog.find_config("Tiny-CNN").name == "tiny_cnn"
    assert catalog.find_config("ooscn").name == "oocsn"
    assert biozoo.list_models() == sorted(biozoo.list_models())
    assert biozoo.list_models("TINY-cnn*") == ["tiny_cnn", "tiny_cnn_frozen", "tiny_cnn_norm"]


@pytest.mark.parametrize("name", biozoo.list_models())
def test_every_config_searches_only_its_own_keys(name):
    config = catalog.find_config(name)
    assert config.description
    assert config.search
    assert config.search.keys() <= config.settings.keys()


def test_overrides_apply_to_the_model_but_not_to_the_zoo():
    model = biozoo.get("tiny_lateral_net", (32, 30, 3), 20, distance=1, hebbian_rate=0.5)
    assert (model.input_shape, model.output_shape) == ((None, 32, 30, 3), (None, 20))
    assert (model.get_layer("lcl").distance, model.get_layer("lcl").learning_rate) == (1, 0.5)
    assert catalog.find_config("tiny_lateral_net").architecture["distance"] == 0


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("tiny_cn", {}, "did you mean tiny_cnn"),
        ("tiny_lateral_net", {"distanse": 1}, "did you mean distance"),
        ("tiny_cnn", {"distance": 1}, "unknown tiny_cnn key 'distance'"),
        ("tiny_cnn", {"dense": 0}, "dense: input should be greater than 0"),
        ("tiny_cnn", {"input_shape": (28, 28)}, "input_shape"),
        ("tiny_cnn", {"epochs": "many"}, "epochs"),
        ("tiny_cnn", {"weights": "imagenet"}, "no imagenet weights"),
        ("tiny_cnn", {"weights": "nowhere.h5"}, "no such file"),
    ],
)
def test_invalid_arguments_get_a_one_line_error(name, options, message):
    with pytest.raises(BiozooError, match=message) as caught:
        biozoo.get(name, **options)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_file_inherits(tmp_path, encoding):
    write_config(tmp_path, "base: tiny_lateral_net\narchitecture: {cells: 2}\n", "parent.yaml")
    text = "base: parent.yaml\r\ndescription: Größe\r\narchitecture:\r\nrecipe:\r\n  learning_rate: 1e-2\r\n"
    config = catalog.find_config(write_config(tmp_path, text.encode(encoding), "my net.yaml"))
    assert (config.name, config.description, config.published) == ("my_net", "Größe", None)
    assert (config.architecture["cells"], config.recipe.learning_rate, config.recipe.batch_size) == (2, 0.01, 10)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("base: mine.yaml", "its own base"),
        ("base: tiny_cnn\nrecipe: {epoch: 3}", "unknown key 'recipe.epoch'"),
        ("base: tiny_cnn\narchitecture: {dens: 3}", "unknown architecture key 'dens': did you mean dense"),
        ("base: tiny_cnn\narchitecture: {cells: 3}", "needs an insertion point"),
        ("base: tiny_cnn\ndescription: 2024-13-01", "not valid YAML"),
        ("base: tiny_cnn\nclasses: 3\nclasses: 4", "line 3.*duplicate"),
        ("base: tiny_cnn\nname: ../elsewhere", "name"),
        ("base: tiny_cnn\nfamily: os", "unknown mine family"),
        ("base: !!python/object/apply:print [ran]", "not valid YAML"),
        ("- a list", "expected keys"),
        ("#" * 200_000, "at most"),
    ],
    ids=range(11),
)
def test_bad_files_are_refused(tmp_path, text, message):
    with pytest.raises(BiozooError, match=message):
        biozoo.get(write_config(tmp_path, text))


def test_register(monkeypatch):
    monkeypatch.setattr(catalog, "_registered", {})

    def build_linear(input_shape, classes, bias=True):
        dense = keras.layers.Dense(classes, "softmax", use_bias=bias)
        return keras.Sequential([keras.Input(input_shape), keras.layers.Flatten(), dense])

    biozoo.register("My-Linear", build_linear, recipe={"epochs": 2})
    assert biozoo.list_models("my*") == ["my_linear"]
    assert biozoo.get("my_linear", (4, 4, 1), 3, bias=False).count_params() == 48
    with pytest.raises(BiozooError, match="taken"):
        biozoo.register("ooscn", build_linear)


@pytest.mark.parametrize("annotation", ["'Undefined'"] + ["Undefined"] * (sys.version_info >= (3, 14)))
def test_register_accepts_annotations_that_only_a_type_checker_resolves(annotation, monkeypatch):
    monkeypatch.setattr(catalog, "_registered", {})
    namespace = {"keras": keras}
    source = f"""
def build(input_shape: {annotation}, classes: int, bias: bool = True) -> {annotation}:
    return keras.Sequential([keras.Input(input_shape), keras.layers.Dense(classes, use_bias=bias)])
"""
    exec(source, namespace)
    biozoo.register("annotated", namespace["build"])
    assert biozoo.get("annotated", (1, 1, 3), 2, bias=False).count_params() == 6


def test_list_weights():
    assert [catalog.list_weights(name) for name in ("tiny_cnn", "resnet34", "photo_small", "scn_v1")] == [
        ["mnist"],
        ["imagenet"],
        ["pretrained"],
        [],
    ]


def test_weights_from_a_file(tmp_path):
    first = biozoo.get("tiny_lateral_net", dense=4)
    first.save_weights(tmp_path / "a.weights.h5")
    second = biozoo.get("tiny_lateral_net", dense=4, weights=tmp_path / "a.weights.h5")
    assert all(np.array_equal(a, b) for a, b in zip(first.get_weights(), second.get_weights(), strict=True))
    with pytest.raises(BiozooError, match="not weights of this"):
        biozoo.get("tiny_lateral_net", weights=tmp_path / "a.weights.h5")
