"""Pretrained networks, on checkpoints that are written here. training/timm_parity.py checks the real ones."""

import errno
import json
import subprocess
import sys
from unittest.mock import MagicMock

import huggingface_hub
import keras
import numpy as np
import pytest
from huggingface_hub.errors import GatedRepoError, RemoteEntryNotFoundError, RepositoryNotFoundError
from safetensors.numpy import save, save_file
from scipy.special import erf, softmax

import biozoo
from biozoo._util.keras_internals import skip_random_initialization
from biozoo.errors import BiozooError
from biozoo.models import graph, hub, hub_files
from biozoo.zoo.spec import resolve_model

COMMIT = "1" * 40
PREPARATION = {"input_size": [3, 64, 48], "crop_pct": 0.9, "interpolation": "bilinear"}
COLOURS = {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.4]}
DINO = {"model_type": "dinov2", "hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1, "mlp_ratio": 2}
DINO |= {"patch_size": 4, "image_size": 12, "layerscale_value": 1.0, "use_swiglu_ffn": False}
DINO |= {"hidden_dropout_prob": 0.0, "drop_path_rate": 0.0}


def generate_pixels(*shape):
    return np.random.default_rng(0).uniform(0, 255, (2, *shape)).astype("float32")


@pytest.fixture(scope="module")
def publish(tmp_path_factory):
    """Puts a config in a private Hugging Face cache, beyond which nothing can be fetched."""
    cache = tmp_path_factory.mktemp("hub")

    def write(name, config):
        directory = cache / f"models--tests--{name}" / "snapshots" / COMMIT
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "config.json").write_text(json.dumps(config))
        (directory.parents[1] / "refs").mkdir(exist_ok=True)
        (directory.parents[1] / "refs" / "main").write_text(COMMIT)
        return directory

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
        not_found = RemoteEntryNotFoundError("404", response=MagicMock())
        patch.setattr(huggingface_hub, "hf_hub_download", MagicMock(side_effect=not_found))
        yield write


def make_timm_config(architecture, **preprocessing):
    head = {"classifier": "fc" if "resnet" in architecture else "classifier"}
    return {
        "architecture": architecture,
        "num_classes": 1000,
        "pretrained_cfg": PREPARATION | COLOURS | head | preprocessing,
    }


def write_timm_checkpoint(publish, architecture):
    """Write random weights under the names that KerasHub asks for. Returns its own classifier, which has them."""
    import keras_hub
    from keras_hub.src.utils.transformers.safetensor_utils import SafetensorLoader

    directory, arrays, rng = publish(architecture, make_timm_config(architecture)), {}, np.random.default_rng(0)
    port = SafetensorLoader.port_weight

    def generate_weight(loader, variable, hf_weight_key, hook_fn=None):
        shape = tuple(variable.shape)
        if len(shape) == 1:
            middle = float(variable.name in ("gamma", "moving_variance"))
            array = rng.uniform(middle - 0.2, middle + 0.2, shape)
        else:
            array = rng.standard_normal((*shape[:1:-1], *shape[:2]) if len(shape) == 4 else shape[::-1], "float32")
            array *= np.sqrt(1.7 / array[0].size)
        arrays[hf_weight_key] = array.astype("float32")
        port(loader, variable, hf_weight_key, hook_fn)

    with pytest.MonkeyPatch.context() as patch, skip_random_initialization():
        patch.setattr(SafetensorLoader, "port_weight", generate_weight)
        patch.setattr(SafetensorLoader, "get_tensor", lambda _, key: arrays[key])
        classifier = keras_hub.models.ImageClassifier.from_preset(str(directory), preprocessor=None)
    save_file(arrays, directory / "model.safetensors")
    return classifier


@pytest.fixture(scope="module")
def dino(publish):
    """The weights of `tests/dino`."""
    block = {f"attention.{name}": (8, 8) for name in ("attention.query", "attention.key", "attention.value")}
    block |= {"attention.output.dense": (8, 8), "norm1": (8,), "norm2": (8,), "mlp.fc1": (16, 8), "mlp.fc2": (8, 16)}
    layers = {f"encoder.layer.0.{name}": shape for name, shape in block.items()}
    layers |= {"layernorm": (8,), "embeddings.patch_embeddings.projection": (8, 3, 4, 4)}
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    shapes |= {f"encoder.layer.0.layer_scale{number}.lambda1": (8,) for number in (1, 2)}
    shapes |= {"embeddings.cls_token": (1, 1, 8), "embeddings.mask_token": (1, 8)}
    shapes |= {"embeddings.position_embeddings": (1, 10, 8)}
    rng = np.random.default_rng(0)
    arrays = {key: rng.normal(0, 0.4, shape).astype("float32") for key, shape in shapes.items()}
    save_file(arrays, publish("dino", DINO) / "model.safetensors")
    return arrays


def compute_dinov2_tokens(weights, images):
    """DINOv2's tokens in NumPy, at the checkpoint's own size."""

    def apply_linear(name, x):
        return x @ weights[f"{name}.weight"].reshape(-1, x.shape[-1]).T + weights[f"{name}.bias"]

    def normalize(name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    images = (images / 255 - hub_files.IMAGENET_MEAN) / hub_files.IMAGENET_STD
    patches = images.reshape(2, 3, 4, 3, 4, 3).transpose(0, 1, 3, 5, 2, 4).reshape(2, 9, 48)
    x = apply_linear("embeddings.patch_embeddings.projection", patches)
    x = np.concatenate([weights["embeddings.cls_token"].repeat(2, 0), x], 1) + weights["embeddings.position_embeddings"]
    at = "encoder.layer.0."
    query, key, value = (
        apply_linear(f"{at}attention.attention.{name}", normalize(f"{at}norm1", x)).reshape(2, 10, 2, 4)
        for name in ("query", "key", "value")
    )
    mixed = np.einsum("bhqk,bkhd->bqhd", softmax(np.einsum("bqhd,bkhd->bhqk", query, key) / 2, -1), value)
    x = x + apply_linear(f"{at}attention.output.dense", mixed.reshape(2, 10, 8)) * weights[f"{at}layer_scale1.lambda1"]
    hidden = apply_linear(f"{at}mlp.fc1", normalize(f"{at}norm2", x))
    x = x + apply_linear(f"{at}mlp.fc2", hidden * (1 + erf(hidden / 2**0.5)) / 2) * weights[f"{at}layer_scale2.lambda1"]
    return normalize("layernorm", x)


def is_stock(model):
    return all(type(layer).__module__.startswith("keras.src.layers.") for layer in model.layers)


@pytest.mark.parametrize("architecture", ["mobilenetv3_small_050", "resnet18"])
def test_a_timm_network_is_flat_and_silent_and_gives_what_keras_hub_gives(architecture, publish, capsys):
    reference = write_timm_checkpoint(publish, architecture)
    capsys.readouterr()
    model = hub.build((37, 50, 1), 1000, True, repository=f"tests/{architecture}")
    assert not capsys.readouterr().out
    grey = generate_pixels(37, 50, 1)
    expected = keras.ops.log_softmax(reference(((grey / 255 - COLOURS["mean"]) / COLOURS["std"]).astype("float32")))
    np.testing.assert_allclose(np.log(model(grey)), expected, atol=1e-4)
    assert np.abs(expected[0] - expected[1]).max() > 1e-2
    assert is_stock(model) and all(getattr(layer, "groups", 1) == 1 for layer in model.layers)


def test_dinov2_gives_its_class_token_and_mean_patch_to_a_fresh_head(dino):
    images = generate_pixels(12, 12, 3)
    tokens = compute_dinov2_tokens(dino, images)
    model = hub.build((12, 12, 3), 3, True, repository="tests/dino")
    body, head = graph.split_head(model)
    np.testing.assert_allclose(body(images), np.concatenate([tokens[:, 0], tokens[:, 1:].mean(1)], 1), atol=1e-4)
    assert head.name == "probabilities" and np.asarray(head.kernel).any() and is_stock(model)
    maps = hub.build((12, 12, 3), 3, False, repository="tests/dino")(images)
    np.testing.assert_allclose(maps, tokens[:, 1:].reshape(2, 3, 3, 8), atol=1e-4)


def test_dinov2_at_another_size_is_saved_and_loaded(dino, tmp_path):
    model, images = hub.build((9, 22, 3), 3, True, repository="tests/dino"), generate_pixels(9, 22, 3)
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(biozoo.load(tmp_path / "model.keras")(images), model(images))


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="export needs TensorFlow")
@pytest.mark.parametrize("format", ["savedmodel", "onnx", "litert"])
def test_dinov2_exports(dino, format, tmp_path):
    """`export` itself compares the file's answers with the model's."""
    assert biozoo.export(hub.build((8, 12, 3), 3, True, repository="tests/dino"), tmp_path, format).exists()


def test_a_checkpoint_describes_itself_without_keras(publish):
    publish("described", make_timm_config("resnet34"))
    checkpoint = hub_files.read_checkpoint("tests/described")
    assert (checkpoint.revision, checkpoint.input_shape, checkpoint.classes) == (COMMIT, (64, 48, 3), 1000)
    assert (checkpoint.crop, checkpoint.interpolation) == (0.9, "bilinear")
    publish("dino", DINO)
    assert (hub_files.read_checkpoint("tests/dino").input_shape, hub_files.read_checkpoint("tests/dino").classes) == (
        (224, 224, 3),
        None,
    )
    code = "import sys, biozoo.models.hub_files; sys.exit('keras' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_fine_tuned_transformers_checkpoint_keeps_its_head_labels_and_preprocessing(dino, publish):
    rng = np.random.default_rng(1)
    kernel, bias = rng.normal(size=(3, 16)).astype("float32"), rng.normal(size=3).astype("float32")
    labels = {"architectures": ["Dinov2ForImageClassification"], "id2label": {"1": "ant", "0": "wasp", "2": "bee"}}
    directory = publish("insects", DINO | labels)
    arrays = {f"dinov2.{key}": array for key, array in dino.items()}
    save_file(arrays | {"classifier.weight": kernel, "classifier.bias": bias}, directory / "model.safetensors")
    preprocessor = {"size": {"shortest_edge": 16}, "crop_size": 12, "resample": 2, "image_mean": 0.5, "image_std": 0.25}
    (directory / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    model, images = biozoo.get(f"hf://tests/insects@{COMMIT}"), generate_pixels(12, 12, 3)
    equivalent_images = 255 * ((images / 255 - 0.5) / 0.25 * hub_files.IMAGENET_STD + hub_files.IMAGENET_MEAN)
    tokens = compute_dinov2_tokens(dino, equivalent_images)
    expected = softmax(np.concatenate([tokens[:, 0], tokens[:, 1:].mean(1)], 1) @ kernel.T + bias, axis=1)
    np.testing.assert_allclose(model(images), expected, atol=1e-4)
    metadata = model.metadata
    assert metadata.class_names == ("wasp", "ant", "bee") and metadata.provenance.is_unknown
    assert (metadata.preparation.crop, metadata.preparation.interpolation) == (0.75, "bilinear")
    with pytest.raises(BiozooError, match="no such file"):
        biozoo.get("hf://tests/insects@other-branch")
    (directory / "preprocessor_config.json").write_text(json.dumps(preprocessor | {"do_center_crop": False}))
    with pytest.raises(BiozooError, match="cannot reproduce its preprocessing"):
        biozoo.get("hf://tests/insects")


@pytest.mark.parametrize("label_names", [None, [f"bird {index}" for index in range(1000)]], ids=["unnamed", "named"])
def test_1000_classes_of_another_owner_are_not_imagenets(label_names, publish):
    publish("birds", make_timm_config("resnet18") | {"label_names": label_names})
    metadata = resolve_model("hf://tests/birds").metadata
    assert not metadata.has_imagenet_classes
    assert metadata.class_names[7] == ("bird 7" if label_names else "7")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (make_timm_config("convnext_atto"), "cannot build a 'convnext_atto'"),
        (make_timm_config("resnet18") | {"registered_name": "resnet18", "module": "os"}, "cannot build"),
        (make_timm_config("resnet18") | {"model_args": {"act_layer": "gelu"}}, "with act_layer='gelu'"),
        (DINO | {"hidden_act": "relu"}, "with hidden_act='relu'"),
        ({"architecture": "resnet18"}, "config.json: not a config"),
        (make_timm_config("resnet18", crop_mode="border"), "preprocessing, crop_mode='border'"),
        (make_timm_config("resnet18", crop_mode="squash"), "preprocessing, crop_mode='squash' with crop_pct=0.9"),
        (make_timm_config("resnet18", interpolation="nearest"), "preprocessing, interpolation='nearest'"),
        (make_timm_config("resnet18") | {"label_names": ["cat"]}, "names 1 of 1000 classes"),
        ([], "config.json: not a config"),
    ],
)
def test_unsupported_checkpoint_is_refused(config, message, publish):
    publish("odd", config)
    with pytest.raises(BiozooError, match=message):
        hub.build((32, 32, 3), 2, True, repository="tests/odd")


def test_truncated_or_incomplete_weights_are_refused(dino, publish):
    for content in (save(dino)[:-100], save({key: array for key, array in dino.items() if "fc2" not in key})):
        (publish("cut", DINO) / "model.safetensors").write_bytes(content)
        with pytest.raises(BiozooError, match=r"model\.safetensors: not the weights of a dinov2"):
            hub.build((12, 12, 3), 2, True, repository="tests/cut")


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "cannot be downloaded: No space left on device"),
        (Exception("peer closed connection\n\nand so on"), "cannot be downloaded: peer closed connection$"),
        (RepositoryNotFoundError("404", response=MagicMock()), "no such"),
        (GatedRepoError("403", response=MagicMock()), "is gated"),
    ],
)
def test_a_failed_download_is_one_line_that_names_the_file(error, message, publish, monkeypatch):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    with pytest.raises(BiozooError, match=rf"^hf://tests/absent/model\.safetensors: .*{message}"):
        hub_files.download_file("tests/absent", "model.safetensors")
