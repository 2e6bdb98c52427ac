"""ImageNet-C against the images and statistics of the benchmark's own generators."""

import io
import tarfile
from pathlib import PurePath

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from biozoo.corruptions import corrupt

from . import references

DETERMINISTIC = [
    *("brightness", "contrast", "defocus_blur", "gaussian_blur"),
    *("jpeg_compression", "pixelate", "saturate", "zoom_blur"),
]
RANDOM = [name for name in references.CONSTANTS if name not in (*DETERMINISTIC, "frost")]
STATISTICS = ["mean_change", "rms_change", "horizontal_difference", "vertical_difference"]
COUNTS = {224: 24, 64: 100, 32: 200}


@pytest.fixture(scope="module")
def recorded(reference_data):
    with np.load(reference_data / "photo-corruptions.npz") as file:
        yield file


@pytest.fixture(scope="module")
def photographs(reference_data):
    """The images behind the recorded statistics, by size."""
    with tarfile.open(reference_data / "photos-test.tar.gz") as archive:
        members = [member for member in archive if member.name.endswith(".jpg")]
        first = set(sorted(PurePath(member.name).name for member in members)[:200])
        images = {
            name: Image.open(io.BytesIO(archive.extractfile(member).read())).convert("RGB")
            for member in members
            if (name := PurePath(member.name).name) in first
        }
    return {
        side: np.array(
            [images[name].resize((side, side), Image.Resampling.BILINEAR) for name in sorted(images)[:count]]
        )
        for side, count in COUNTS.items()
    }


def compute_fraction_within_one_level(a, b):
    return (np.abs(a.astype(np.int16) - b) <= 1).mean()


@pytest.mark.parametrize("side", [32, 224])
@pytest.mark.parametrize("name", DETERMINISTIC)
def test_deterministic_corruptions_give_the_benchmarks_pixels(name, side, recorded):
    clean = recorded[f"{side}/clean"]
    for severity, expected in enumerate(recorded[f"{side}/{name}"], 1):
        assert compute_fraction_within_one_level(corrupt(clean, f"imagenet-c/{name}", severity), expected) == 1


@pytest.mark.parametrize("side", [32, 224])
@pytest.mark.parametrize("name", RANDOM)
def test_with_the_benchmarks_draws_the_references_give_its_pixels(name, side, recorded):
    clean = recorded[f"{side}/clean"][0]
    for severity, expected in enumerate(recorded[f"{side}/{name}"][:, 0], 1):
        actual = references.apply_imagenet_c(clean, name, severity, references.PublishedSampler(1000 * severity))
        assert compute_fraction_within_one_level(actual, expected) > 0.999, severity


def compute_statistics(images, clean):
    x = images.astype(np.int16)
    change = (x - clean).astype(np.float32)
    steps = (np.abs(np.diff(x, axis=axis)).mean() for axis in (2, 1))
    return [change.mean(), np.sqrt(np.mean(change**2, axis=(1, 2, 3))).mean(), *steps]


@pytest.mark.parametrize("side", COUNTS)
@pytest.mark.parametrize("name", RANDOM)
def test_random_corruptions_have_the_benchmarks_statistics(name, side, photographs, reference_data):
    table = pd.read_csv(reference_data / "photo-corruptions.csv", index_col=["size", "corruption", "severity"])
    clean = photographs[side]
    # The standard errors are the record's alone. These three vary so much by chance that biozoo's need several draws.
    seeds = range(4 if name in ("elastic_transform", "fog", "spatter") else 1)
    for severity in range(1, 6):
        row = table.loc[side, name, severity]
        actual = [
            compute_statistics(corrupt(clean, f"imagenet-c/{name}", severity, (severity, seed)), clean)
            for seed in seeds
        ]
        for statistic, value in zip(STATISTICS, np.mean(actual, axis=0), strict=True):
            assert abs(value - row[statistic]) <= 3 * row[f"{statistic}_se"], (severity, statistic)
