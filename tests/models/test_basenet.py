import keras
import numpy as np
import pytest
from scipy.ndimage import correlate

import biozoo
from biozoo import kernels
from biozoo.errors import BiozooError
from biozoo.zoo import catalog

IMAGE = np.random.default_rng(0).uniform(0, 255, (32, 48, 3)).astype("float32")
GREY = IMAGE.sum(axis=-1, dtype="float64") / 255
ON, LINES, PRECISE = kernels.oocs(), kernels.simple_cell(), kernels.simple_cell(precise=True)


def apply_filter(kernel, image=GREY, factor=2):
    """Filter and downsample `image`. At stride 2 with "same" padding, windows are centred on the odd pixels."""
    full = correlate(image, kernel, mode="constant")
    return full if factor == 1 else average_pool(full[1::2, 1::2], factor // 2)


def average_pool(image, block):
    return image.reshape(len(image) // block, block, -1, block).mean(axis=(1, 3))


def evaluate_tensors(model, tensors, image=IMAGE):
    return [np.asarray(maps[0]) for maps in keras.Model(model.input, tensors)(image[None])]


def get_added_maps(model, producer, consumer, image=IMAGE):
    """Return the input of `consumer` minus the output of `producer`, as (channels, rows, columns)."""
    before, after = evaluate_tensors(model, [model.get_layer(producer).output, model.get_layer(consumer).input], image)
    return np.moveaxis(after - before, -1, 0)


def assert_all_channels_equal(channels, expected):
    np.testing.assert_allclose(channels, np.broadcast_to(expected, channels.shape), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "count"), [("basenet", 94_307_332), ("oocsn", 94_288_900), ("oocsn_split", 94_288_900)]
)
def test_parameter_counts_are_the_published_ones(name, count, build_unallocated):
    assert build_unallocated(name).count_params() == count


@pytest.mark.parametrize(
    ("names", "channels"),
    [
        ("basenet basenet_3ch oocsn_on basenet_lcl", "3 32 32 64 64 128 256 512"),
        ("basenet_4ch", "4 32 32 64 64 128 256 512"),
        ("basenet2", "3 32 32 128 128 128 256 512"),
        ("oocsn oocsn_on_v2 oocsn_random oocsn_split", "3 32 32 2x32 2x32 128 256 512"),
        ("scn_v1 scn_v2 oscn_v1 poscn_v1 poscn_v3", "3 32 32 4x32 4x32 128 256 512"),
        ("oscn_v2", "3 32 32 2x32 2x32 4x32 256 512"),
        ("poscn_v2", "3 32 32 2x32 2x32 128 4x64 512"),
        ("v2network_v1 v2network_v1_cut", "256 64 64 64 64 128 256 512"),
        ("v2network_v2 v2network_v2_cut", "96 32 32 64 64 128 256 512"),
        ("v2network2_v1", "3 32 32 96 64 128 256 512"),
        ("rawnet_v1 rawnet_cut precise_rawnet_v1", "1 32 32 4x32 4x32 4x32 512 1024"),
        ("rawnet_v2 rawnet_v3", "1 32 32 64 64 128 512 1024"),
    ],
)
def test_the_input_and_each_convolution_have_the_thesis_channels(names, channels, build_unallocated):
    for name in names.split():
        model = build_unallocated(name)
        convs = [layer for layer in model.layers if isinstance(layer, keras.layers.Conv2D)]
        stages = [[conv.filters for conv in convs if conv.name[:2] == f"c{number}"] for number in range(1, 8)]
        widths = [f"{len(stage)}x{stage[0]}".removeprefix("1x") for stage in stages]
        assert [str(model.get_layer("c1").input.shape[-1]), *widths] == channels.split(), name
        side = 32 if name in ("v2network_v1", "v2network_v2") else 0
        assert next(conv for conv in convs if conv.name[:2] == "c6").input.shape[-1] == 128 + side


@pytest.mark.parametrize(
    ("name", "producer", "consumer", "maps"),
    [
        ("basenet_3ch", "scale", "c1", [apply_filter(ON, factor=1)]),
        ("oocsn", "c3_{}", "c4_{}", [apply_filter(ON), apply_filter(-ON)]),
        ("oocsn_on", "c3", "c4", [apply_filter(ON)]),
        ("oocsn_on_v2", "c3_{}", "c4_{}", [apply_filter(ON)] * 2),
        ("oocsn_split", "c3_{}", "c4_{}", [0, 0]),
        ("scn_v1", "c3_{}", "c4_{}", [apply_filter(line) for line in LINES]),
        ("scn_v2", "c3_{}", "c4_{}", [apply_filter(line) for line in PRECISE]),
        ("oscn_v1", "c1", "c2", [apply_filter(ON, factor=1)]),
        ("oscn_v2", "join_before_c5", "c5_{}", [apply_filter(line, factor=4) for line in kernels.simple_cell(7)]),
        ("poscn_v1", "c1", "c2", [apply_filter(ON, factor=1)]),
        ("poscn_v2", "p3", "c6_{}", [apply_filter(line, factor=8) for line in PRECISE]),
        ("poscn_v3", "c3_{}", "c4_{}", [apply_filter(k) for k in PRECISE + np.stack([ON, ON, -ON, -ON])]),
    ],
)
def test_each_pipeline_gets_its_map_in_every_channel(name, producer, consumer, maps, build_small):
    model = build_small(name, IMAGE.shape)
    for number, expected in enumerate(maps, start=1):
        assert_all_channels_equal(get_added_maps(model, producer.format(number), consumer.format(number)), expected)


def test_relu_rectifies_the_maps(build_small):
    spots = 255 * (IMAGE > 240).astype("float32")  # Dark enough for negative responses.
    expected = apply_filter(LINES[1], spots.sum(axis=-1) / 255)
    assert expected.min() < 0
    assert_all_channels_equal(
        get_added_maps(build_small("oscn_v1", IMAGE.shape), "c3_2", "c4_2", spots), expected.clip(0)
    )


def test_angle_maps_come_from_rectified_precise_lines(build_small):
    lines = np.pad([apply_filter(line).clip(0) for line in PRECISE], [(0, 0), (0, 1), (0, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(lines, (2, 2), axis=(1, 2))
    expected = np.einsum("mijyx,kyxm->kij", windows, kernels.angle(2)).clip(0)
    assert_all_channels_equal(get_added_maps(build_small("v2network2_v1", IMAGE.shape, width=1), "c3", "c4"), expected)
    model = build_small("v2network_v2", IMAGE.shape)
    inputs, _ = evaluate_tensors(model, [model.get_layer("c1").input, model.output])
    assert_all_channels_equal(np.moveaxis(inputs, -1, 0), expected)


def test_rawnet_filters_its_on_map_and_adds_a_fifth_of_a_thumbnail(build_small):
    model = build_small("rawnet_v1", IMAGE.shape)
    on = correlate(GREY, ON)[2:-2:2, 2:-2:2]
    assert_all_channels_equal(get_added_maps(model, "c3_3", "c4_3"), apply_filter(LINES[2], on))
    uniform_image = np.broadcast_to(np.float32([0, 102, 255]), IMAGE.shape).copy()
    assert_all_channels_equal(get_added_maps(model, "p2_4", "c5_4", uniform_image), (0 + 0.4 + 1) / 3 / 5)


@pytest.mark.parametrize(("name", "stage", "side"), [("rawnet_v1", "p2", 23), ("rawnet_v3", "p3", 11)])
def test_rawnet_thumbnails_have_the_thesis_sizes(name, stage, side, build_unallocated):
    assert build_unallocated(name).get_layer(f"thumbnail_after_{stage}").output.shape == (None, side, side, 1)


def test_a_thumbnail_averages_every_pixel(build_small):
    model = build_small("basenet", IMAGE.shape, maps=[{"add": "thumbnail", "after": "p3"}])
    assert_all_channels_equal(get_added_maps(model, "p3", "c6"), average_pool(GREY / 3, 8))


@pytest.mark.parametrize("seed", range(12))
def test_any_map_fits_any_stage_at_any_size(seed, build_unallocated):
    rng = np.random.default_rng(seed)
    map_types = ["on_centre", "off_centre", "on_off", "simple_cell", "angle", "random", "thumbnail", "side_pipeline"]
    stages = ["c1", "c2", "p1", "c3", "c4", "p2", "c5", "p3", "c6", "p4", "c7", "p5"]
    maps = [{"append": kind, str(rng.choice(["before", "after"])): str(rng.choice(stages))} for kind in map_types]
    shape = (*rng.integers(28, 200, 2).tolist(), 3)
    source = ["image", "on_centre", "angle"][seed % 3]
    # Appending is strict: Concatenate refuses maps of any other size.
    assert build_unallocated("scn_v1", shape, maps=maps, input=source).output_shape == (None, 100)


@pytest.mark.parametrize(
    ("name", "keys", "layer", "expected"),
    [
        ("oocsn", {"radius": 3, "gamma": 0.5}, "on_off_after_c3", {"radius": 3, "gamma": 0.5}),
        ("scn_v2", {"orientations": 8, "gabor": 4}, "simple_cell_after_c3", {"orientations": 8, "gabor": 4}),
        ("v2network_v2", {"angle_pool": 2, "angle_centred": True}, "angle_input", {"pool": 2, "centred": True}),
        ("v2network2_v1", {"angle_pool": 2, "angle_threshold": 0.1}, "angle_after_c3", {"pool": 2, "threshold": 0.1}),
        ("basenet", {"kernel_size": 5, "width": 0.5}, "c7", {"kernel_size": (5, 5), "filters": 256}),
        ("basenet", {"dropout": 0.2}, "dropout2", {"rate": 0.2}),
        ("basenet_lcl", {"cells": 3, "hebbian_rate": 0.1}, "p2_lcl", {"cells": 3, "learning_rate": 0.1}),
        ("oocsn", {"lateral": ["c4", "c4"]}, "c4_2_lcl2", {"cells": 2}),
    ],
)
def test_keys_reach_their_layer(name, keys, layer, expected, build_small):
    model = build_small(name, (31, 33, 3), **keys)
    assert {key: getattr(model.get_layer(layer), key) for key in expected} == expected
    assert np.isfinite(model(IMAGE[None, :31, :33])).all()


def test_without_its_top_it_ends_at_the_last_pool(build_unallocated):
    assert build_unallocated("oocsn", include_top=False).output_shape == (None, 6, 6, 512)


def test_all_24_networks_carry_a_published_result():
    configs = [catalog.find_config(name) for name in biozoo.list_models()]
    assert sum(config.published is not None for config in configs if config.family == "basenet") == 24
    assert catalog.find_config("ooscn").name == "oocsn"


@pytest.mark.parametrize(
    ("architecture", "message"),
    [
        ("convs: {c8: 64}", "convs.c8"),
        ("convs: {c3: 2by32}", "convs.c3: expected a number of channels"),
        ("convs: {c3: 0x32x}", "convs.c3: expected a number of channels"),
        ("convs: {c3: 0}", "1 to 4096 channels"),
        ("convs: {c3: 9999x32}", "1 to 64 pipelines"),
        ("maps: [{add: on_center, after: c3}]", "maps.0.add: input should be 'on_centre'"),
        ("maps: [{add: on_off}]", "maps.0: give one of `add` and `append`, and one of `before` and `after`"),
        ("maps: [{add: on_off, after: c3, rleu: true}]", "unknown key 'maps.0.rleu'"),
        ("maps: [{add: on_off, after: c3}, {add: on_off, after: c3}]", "on_off_after_c3 is listed twice"),
        (
            "maps: [{add: simple_cell, after: c3}], convs: {c3: 3x32}",
            "4 maps cannot be divided evenly among 3 pipelines",
        ),
        ("maps: [{add: angle, after: c3}]", "96 maps outnumber the 64 channels"),
        ("maps: [{append: angle, after: c1}], angle_pool: 2", "angle_pool must divide 1"),
        ("maps: [{add: on_off, after: c3}], gamma: 0.6", "nearest valid gamma"),
        ("input: angle, orientations: 8", "4 SimpleCell orientations, not 8"),
        ("lateral: [pool]", "lateral.0: input should be 'c1'"),
        ("dropout: 1", "dropout: input should be less than 1"),
        ("widht: 2", "widht"),
    ],
)
def test_invalid_yaml_is_refused_in_one_line(architecture, message, build_unallocated, tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text(f"base: basenet\narchitecture: {{{architecture}}}\n")
    with pytest.raises(BiozooError, match=message) as error:
        build_unallocated(path)
    assert "\n" not in str(error.value)
