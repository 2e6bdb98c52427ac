"""The camera distortions."""

import numpy as np
import pytest
from scipy import ndimage

from biozoo.corruptions import corrupt, find, list_corruptions

from . import references

HELD_OUT, VALIDATION = list_corruptions("camera"), list_corruptions("camera/validation")


def test_the_two_sets_are_disjoint():
    assert len(HELD_OUT) == len(VALIDATION) == 8
    assert [find(name).standard for name in HELD_OUT + VALIDATION] == [True] * 8 + [False] * 8


@pytest.mark.parametrize("name", HELD_OUT + VALIDATION)
def test_the_change_grows_with_the_severity(name, photo):
    for images in (photo(96, 80), photo(96, 80)[..., 1]):
        mild, severe = (corrupt(images, name, severity) for severity in (1, 5))
        assert (severe.shape, severe.dtype) == (images.shape, np.uint8)
        assert 0 < np.abs(mild - images.astype(float)).mean() < np.abs(severe - images.astype(float)).mean()


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("camera/overexposure", lambda x: 1.8 * x),
        ("camera/oversharpening", lambda x: x + 2.4 * (x - ndimage.gaussian_filter(x, (1.2, 1.2, 0), mode="mirror"))),
    ],
)
def test_deterministic_distortions_match_a_reference(name, reference, photo):
    image = photo(64, 64)[0]
    expected = references.round_trip_jpeg(np.rint(255 * reference(image / 255).clip(0, 1)).astype(np.uint8), 92)
    assert np.abs(corrupt(image[None], name, 2)[0] - expected.astype(float)).mean() < 0.2
