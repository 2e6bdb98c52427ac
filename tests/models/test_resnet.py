import keras
import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.ndimage import correlate
from scipy.special import softmax

import biozoo
from biozoo import kernels
from biozoo.errors import BiozooError
from biozoo.layers.lcl import list_lcl_layers
from biozoo.zoo import imagenet, model_files

IMAGE = np.random.default_rng(0).uniform(0, 255, (36, 45, 3)).astype("float32")
WIDTHS = (8, 16, 32, 64)  # Those of the `build_small` fixture.


@pytest.fixture
def state_dict(tmp_path, monkeypatch):
    """Return random weights for the narrow ResNet in timm's layout, and mock their download."""
    rng, state_dict = np.random.default_rng(1), {}

    def add_conv_norm(conv, norm, inputs, outputs, size):
        state_dict[f"{conv}.weight"] = rng.normal(0, 1 / size / inputs**0.5, (outputs, inputs, size, size))
        for key, low in [("weight", 0.5), ("bias", -0.4), ("running_mean", -0.5), ("running_var", 0.5)]:
            state_dict[f"{norm}.{key}"] = rng.uniform(low, low + 1, outputs)

    add_conv_norm("conv1", "bn1", 3, WIDTHS[0], 7)
    for stage, (inputs, outputs) in enumerate(zip((WIDTHS[0], *WIDTHS), WIDTHS, strict=False), start=1):
        add_conv_norm(f"layer{stage}.0.conv1", f"layer{stage}.0.bn1", inputs, outputs, 3)
        add_conv_norm(f"layer{stage}.0.conv2", f"layer{stage}.0.bn2", outputs, outputs, 3)
        if stage > 1:
            add_conv_norm(f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1", inputs, outputs, 1)
    state_dict |= {"fc.weight": rng.normal(0, 0.1, (1000, WIDTHS[-1])), "fc.bias": rng.normal(0, 1, 1000)}
    state_dict = {key: array.astype("float32") for key, array in state_dict.items()}
    save_file(state_dict, tmp_path / "model.safetensors")
    monkeypatch.setattr(imagenet.hub_files, "download_file", lambda repository, name: tmp_path / name)
    return state_dict


def compute_reference_logits(state_dict, image):
    """Return the logits of a NumPy implementation, with channels first and PyTorch's padding."""

    def extract_windows(x, size, stride, fill=0.0):
        padded = np.pad(x, [(0, 0), (size // 2,) * 2, (size // 2,) * 2], constant_values=fill)
        return np.lib.stride_tricks.sliding_window_view(padded, (size, size), axis=(1, 2))[:, ::stride, ::stride]

    def apply_conv_norm(x, conv, norm, stride=1):
        weight = state_dict[f"{conv}.weight"]
        x = np.einsum("cijyx,ocyx->ijo", extract_windows(x, weight.shape[-1], stride), weight)
        x = (x - state_dict[f"{norm}.running_mean"]) / np.sqrt(state_dict[f"{norm}.running_var"] + 1e-5)
        return (x * state_dict[f"{norm}.weight"] + state_dict[f"{norm}.bias"]).transpose(2, 0, 1)

    x = ((image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)
    x = extract_windows(apply_conv_norm(x, "conv1", "bn1", 2).clip(0), 3, 2, -np.inf).max(axis=(3, 4))
    for block, stride in [("layer1.0", 1), ("layer2.0", 2), ("layer3.0", 2), ("layer4.0", 2)]:
        y = apply_conv_norm(x, f"{block}.conv1", f"{block}.bn1", stride).clip(0)
        shortcut = x if stride == 1 else apply_conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = (apply_conv_norm(y, f"{block}.conv2", f"{block}.bn2") + shortcut).clip(0)
    return state_dict["fc.weight"] @ x.mean(axis=(1, 2)) + state_dict["fc.bias"]


def test_resnet34_has_the_standard_parameter_count(build_unallocated):
    assert sum(np.prod(weight.shape) for weight in build_unallocated("resnet34").trainable_weights) == 21_335_972


def test_resnet34_oocs_differs_in_the_stem_and_first_block_alone(build_unallocated):
    plain = 7 * 7 * 3 * 64 + 2 * 9 * 64 * 64 + 3 * 4 * 64  # Convolutions, then four values a normalised channel.
    split = 7 * 7 * 3 * 32 + 4 * 9 * 32 * 32 + 32 * 64 + 5 * 4 * 32 + 4 * 64
    assert (
        build_unallocated("resnet34_oocs").count_params()
        == build_unallocated("resnet34").count_params() - plain + split
    )


@pytest.mark.parametrize(("pipeline", "sign"), [("on", 1), ("off", -1)])
def test_an_oocs_pipeline_adds_the_rectified_map_and_the_stem(pipeline, sign, build_small):
    model = build_small("resnet34_oocs", IMAGE.shape)
    first, second = (model.get_layer(f"layer1_0_{pipeline}_{layer}") for layer in ("bn1", "conv2"))
    probe = keras.Model(model.input, [model.get_layer("stem").output, first.output, second.input])
    x, learned, summed = (np.asarray(maps[0]) for maps in probe(IMAGE[None]))
    fixed = correlate(x.sum(axis=-1), sign * kernels.oocs(), mode="constant")
    np.testing.assert_allclose(summed, learned.clip(0) + fixed.clip(0)[..., None] + x, atol=1e-4)


def test_lateral_puts_an_lcl_after_each_stage_named(build_unallocated):
    model = build_unallocated("resnet34_lcl", lateral=["stem", "layer2"])
    assert model.get_layer("layer1_0_conv1").input is model.get_layer("stem_lcl").output
    assert model.get_layer("layer2_lcl").input is model.get_layer("layer2_3").output


@pytest.mark.parametrize("channels", [3, 1])
def test_imagenet_weights_give_the_outputs_of_pytorch_s_layout(channels, state_dict, build_small):
    image = IMAGE[..., :channels]
    model = build_small("resnet34", image.shape, classes=None, weights="imagenet")
    np.testing.assert_allclose(model(image[None])[0], softmax(compute_reference_logits(state_dict, image)), rtol=1e-3)


def test_resnet34_oocs_takes_every_layer_that_fits_and_names_the_rest(state_dict, build_small, capsys):
    model = build_small("resnet34_oocs", IMAGE.shape, weights="imagenet")
    np.testing.assert_array_equal(model.get_layer("layer2_0_bn1").beta, state_dict["layer2.0.bn1.bias"])
    notice = capsys.readouterr().err
    assert "fit conv1, layer1_0_on_conv1" in notice
    assert "layer2" not in notice


def test_frozen_trains_a_fresh_head_and_nothing_else(state_dict, build_small):
    model = build_small("resnet34", IMAGE.shape, classes=3, weights="imagenet", frozen=True)
    before = model.get_weights()
    model.compile(keras.optimizers.AdamW(), "sparse_categorical_crossentropy")
    model.train_on_batch(np.stack([IMAGE, IMAGE[::-1]]), np.arange(2))
    changed = [not np.array_equal(old, new) for old, new in zip(before, model.get_weights(), strict=True)]
    assert changed == [False] * (len(changed) - 2) + [True, True]
    for layer in model.layers:
        layer.trainable = True
    assert len(model.trainable_weights) == len(build_small("resnet34", IMAGE.shape).trainable_weights)


def test_without_its_top_it_ends_at_the_last_maps(state_dict, build_small):
    model = build_small("resnet34", None, weights="imagenet", include_top=False)
    assert model.output_shape == (None, 7, 7, WIDTHS[-1])
    np.testing.assert_array_equal(model.get_layer("layer4_0_bn2").gamma, state_dict["layer4.0.bn2.weight"])


@pytest.mark.parametrize(
    ("shape", "keys", "message"),
    [((32, 32, 4), {}, "grey or RGB images, not 4"), ((32, 32, 3), {"width": 0.1}, "none of the imagenet weights fit")],
)
def test_a_model_that_cannot_use_the_weights_is_refused(shape, keys, message, state_dict, build_small):
    with pytest.raises(BiozooError, match=message):
        build_small("resnet34", shape, weights="imagenet", **keys)


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:999])])
def test_a_missing_or_truncated_download_is_refused_in_one_line(damage, state_dict, build_small, tmp_path):
    damage(tmp_path / "model.safetensors")
    with pytest.raises(BiozooError, match=r"^weights='imagenet': cannot read timm/resnet34\.a1_in1k: [^\n]+$"):
        build_small("resnet34", IMAGE.shape, weights="imagenet")


def test_an_lcl_without_pretrained_weights_starts_as_the_identity(state_dict, build_small):
    plain, lateral = (build_small(name, IMAGE.shape, None, weights="imagenet") for name in ("resnet34", "resnet34_lcl"))
    assert len(list_lcl_layers(lateral)) == 1
    np.testing.assert_allclose(lateral(IMAGE[None]), plain(IMAGE[None]), atol=1e-5)


def test_a_random_stem_is_not_frozen(state_dict, build_small):
    with pytest.raises(BiozooError, match="would leave random"):
        build_small("resnet34_oocs", IMAGE.shape, weights="imagenet", frozen=True)


def test_weights_bring_their_normalisation_or_are_refused(state_dict, build_small, tmp_path):
    model = build_small("resnet34", IMAGE.shape, weights="imagenet")
    model_files.write_model(model, tmp_path / "run.keras")
    np.testing.assert_array_equal(
        biozoo.get("resnet34", weights=tmp_path / "run.keras")(IMAGE[None]), model(IMAGE[None])
    )
    model.save_weights(tmp_path / "bare.weights.h5")
    with pytest.raises(BiozooError, match="set normalisation"):
        build_small("resnet34", IMAGE.shape, weights=tmp_path / "bare.weights.h5")
