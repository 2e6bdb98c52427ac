import csv
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING

import cv2
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from biozoo.corruptions import (
    CORRUPTIONS,
    GROUPS,
    as_scored,
    corrupt,
    find,
    get_default_set,
    group_title,
    list_corruptions,
    register_corruption,
    registry,
    select,
)
from biozoo.errors import BiozooError

if TYPE_CHECKING:
    from numpy.random import Generator
    from numpy.typing import NDArray

DIGITS = np.zeros((2, 28, 28), np.uint8)
ALL_NAMES = select("all,imagenet-c/all")
SEEDED = {
    *("dotted_line", "elastic_transform", "fog", "frost", "gaussian_noise", "glass_blur", "impulse_noise", "line"),
    *("motion_blur", "pessimal_noise", "rotate", "shear", "shot_noise", "snow", "spatter", "speckle_noise"),
    *("translate", "zigzag"),
}


def make_noise_images(*shape):
    images = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    images.flags.writeable = False
    return images


def test_the_members_of_mnist_c():
    assert len(list_corruptions()) == 31
    assert sorted(list_corruptions("standard")) == [
        *("brightness", "canny_edges", "dotted_line", "fog", "glass_blur", "impulse_noise", "motion_blur", "rotate"),
        *("scale", "shear", "shot_noise", "spatter", "stripe", "translate", "zigzag"),
    ]
    assert [name for name, entry in CORRUPTIONS.items() if entry.stand_in] == ["frost", "pessimal_noise"]
    assert {entry.group for entry in CORRUPTIONS.values()} == set(GROUPS)
    assert all(entry.graded or entry.severity == 1 for entry in CORRUPTIONS.values())


def test_the_members_of_imagenet_c():
    members = [find(name) for name in list_corruptions("imagenet-c/all")]
    by_group = {entry.group: [] for entry in members}
    for entry in members:
        by_group[entry.group].append(entry.name.removeprefix("imagenet-c/"))
    assert by_group == {
        "noise": ["gaussian_noise", "shot_noise", "impulse_noise"],
        "blur": ["defocus_blur", "glass_blur", "motion_blur", "zoom_blur"],
        "weather": ["snow", "frost", "fog", "brightness"],
        "digital": ["contrast", "elastic_transform", "pixelate", "jpeg_compression"],
        "extra": ["speckle_noise", "gaussian_blur", "spatter", "saturate"],
    }
    assert list_corruptions("imagenet-c") == [entry.name for entry in members[:15]]
    assert [entry.name for entry in members if entry.stand_in] == ["imagenet-c/frost"]
    assert {(entry.suite, entry.severity, entry.graded) for entry in members} == {("imagenet-c", None, True)}
    assert (find("fog").suite, find("fog").severity, find("fog").alexnet_error) == ("mnist-c", 5, None)
    assert [group_title(group) for group in ("GN", "weather", "own")] == ["Global Noise", "Weather", "Custom"]


def test_only_small_grey_images_get_mnist_c_by_default():
    assert get_default_set((28, 28, 1)) == get_default_set((32, 20, 1)) == "standard"
    assert (
        get_default_set((28, 28, 3)) == get_default_set((28, 96, 1)) == get_default_set((224, 224, 1)) == "imagenet-c"
    )


def test_groups_are_the_published_ones(reference_data):
    rows = list(csv.DictReader((reference_data / "lehmann-table-4.3.csv").read_text().splitlines()))[1:]
    assert {name: entry.group for name, entry in CORRUPTIONS.items()} == {
        row["corruption"]: row["group"] for row in rows
    }


def test_select():
    assert select(None) == select([]) == select("identity") == []
    assert select("all") == list_corruptions()
    assert select("snow, fog,identity,snow") == select(("snow", "fog", "fog")) == ["snow", "fog"]
    assert select("standard,fog,snow") == [*list_corruptions("standard"), "snow"]
    assert select("imagenet-c,fog,imagenet-c/fog") == [*list_corruptions("imagenet-c"), "fog"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["identity", *ALL_NAMES])
def test_any_shape_and_severity_keeps_shape_and_dtype(name):
    rng = np.random.default_rng(list(name.encode()))
    shapes = [(0, 28, 28), (0, 16, 20, 3), (1, 16, 16, 1), (1, 16, 300), (1, 300, 16, 3)]
    shapes += [(2, *rng.integers(16, 70, 2), rng.choice([1, 3])) for _ in range(5)]
    for index, shape in enumerate(shapes):
        for images in (make_noise_images(*shape), np.zeros(shape, np.uint8), np.full(shape, 255, np.uint8)):
            result = corrupt(images, name, severity=index % 5 + 1)
            assert (result.shape, result.dtype) == (images.shape, np.uint8)
            assert not np.shares_memory(result, images)


def test_identity_changes_nothing():
    np.testing.assert_array_equal(corrupt(make_noise_images(2, 16, 20, 3), "identity"), make_noise_images(2, 16, 20, 3))


@pytest.mark.parametrize("name", ALL_NAMES)
def test_the_seed_and_severity_decide_the_bytes(name):
    images, corruption = make_noise_images(8, 40, 40, 3), find(name)
    result = corrupt(images, name, seed=3)
    np.testing.assert_array_equal(result, corrupt(images, name, corruption.severity or 3, seed=[3]))
    np.testing.assert_array_equal(result, corrupt(np.asfortranarray(images), name, seed=3))
    np.testing.assert_array_equal(corrupt(images[..., 0], name), corrupt(images[..., :1], name)[..., 0])
    for other in (4, (3, 0)):
        assert (result != corrupt(images, name, seed=other)).any() == (name.removeprefix("imagenet-c/") in SEEDED)
    assert len({corrupt(images, name, severity).tobytes() for severity in range(1, 6)}) == (
        5 if corruption.graded else 1
    )


@pytest.mark.parametrize("name", ALL_NAMES)
def test_an_image_does_not_depend_on_its_neighbours(name):
    images = make_noise_images(3, 30, 21, 3)
    others = images * np.uint8([0, 1, 0])[:, None, None, None]
    if name == "shot_noise":  # a Poisson draw takes more or fewer random numbers, depending on the pixel
        others[0] = images[0]
    np.testing.assert_array_equal(corrupt(images, name)[1], corrupt(others, name)[1])


def test_threads_change_no_byte(photo):
    results, before = [], cv2.getNumThreads()
    try:
        for threads in (1, 3):
            cv2.setNumThreads(threads)
            with threadpool_limits(threads):
                results.append([corrupt(photo(300, 421), name) for name in ALL_NAMES])
    finally:
        cv2.setNumThreads(before)
    np.testing.assert_array_equal(*results)


def test_calls_are_thread_safe(photo):
    def corrupt_photo(name):
        return as_scored(photo(70, 90).repeat(3, axis=0), name)

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(
            list(pool.map(corrupt_photo, ALL_NAMES * 2)), list(map(corrupt_photo, ALL_NAMES)) * 2
        )


def test_no_draws_are_shared_between_corruptions_or_images():
    images = np.full((400, 28, 28), 128, np.uint8)
    added, scaled = corrupt(images, "gaussian_noise"), corrupt(images, "speckle_noise")
    assert abs(np.corrcoef(added.ravel(), scaled.ravel())[0, 1]) < 0.02
    assert len({image.tobytes() for image in added}) == len(images)


def test_working_memory_does_not_grow_with_the_batch():
    def measure_working_memory(count):
        images = make_noise_images(count, 28, 28)
        tracemalloc.start()
        corrupt(images, "fog")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - images.nbytes

    assert measure_working_memory(4000) < 1.2 * measure_working_memory(400)


@pytest.fixture
def restore_registry(monkeypatch):
    """Discard the corruptions that the test registers."""
    monkeypatch.setitem(registry.SUITES, "own", replace(registry.SUITES["own"], corruptions={}))


def test_a_registered_function_is_a_corruption_like_any_other(restore_registry):
    def glare(images, severity, rng):
        images[:, :severity] = rng.integers(1, 256, (len(images), 1, 1, 1))  # in place
        return images

    register_corruption("glare", glare)
    images = np.zeros((400, 28, 28), np.uint8)
    result = as_scored(images, "glare", 2, seed=1)
    assert result[:, :2].all() and not result[:, 2:].any() and not images.any()
    np.testing.assert_array_equal(result, corrupt(images, "glare", 2, seed=1))
    assert (result != corrupt(images, "glare", 2, seed=2)).any()
    assert corrupt(images, "glare")[0, :, 0].nonzero()[0].tolist() == [0, 1, 2]
    assert (find("glare").group, find("glare").severity, find("glare").graded) == ("own", None, True)
    assert select("glare,fog") == ["glare", "fog"] and "glare" not in select("all,imagenet-c/all")
    with pytest.raises(BiozooError, match="'glare' is taken"):
        register_corruption("glare", glare)


@pytest.mark.parametrize(
    ("result", "message"),
    [(None, "NoneType"), (DIGITS[..., None] / 2, "float64 of shape"), (DIGITS, r"uint8 of shape \(2, 28, 28\)")],
)
def test_a_registered_function_must_preserve_shape_and_dtype(result, message, restore_registry):
    register_corruption("glare", lambda images, severity, rng: result)
    with pytest.raises(BiozooError, match=rf"'glare' must return uint8 of shape \(2, 28, 28, 1\), not {message}"):
        corrupt(DIGITS, "glare")


def return_unchanged(images, severity, rng):
    return images


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: corrupt(DIGITS, "fogg"), "did you mean fog"),
        (lambda: corrupt(DIGITS, ["fog"]), "unknown corruption"),
        (lambda: corrupt(DIGITS / 255, "fog"), "uint8.*float64"),
        (lambda: corrupt([DIGITS[0], DIGITS[0, :20]], "fog"), "same shape"),
        (lambda: corrupt(DIGITS[0], "fog"), r"\(28, 28\)"),
        (lambda: corrupt(make_noise_images(28, 28, 3), "fog"), "a batch"),
        (lambda: corrupt(make_noise_images(1, 28, 28, 4), "fog"), r"\(1, 28, 28, 4\)"),
        (lambda: corrupt(make_noise_images(1, 15, 28), "fog"), "16 to 8192"),
        (lambda: corrupt(make_noise_images(1, 16, 8193), "fog"), "16 to 8192"),
        *(
            (lambda invalid=invalid: corrupt(DIGITS, "fog", severity=invalid), "severity")
            for invalid in (0, 6, 2.5, "3", True)
        ),
        *(
            (lambda invalid=invalid: corrupt(DIGITS, "fog", seed=invalid), "seed")
            for invalid in (-1, None, 0.5, "1", [], [1, [2]])
        ),
        (
            lambda: list_corruptions("some"),
            "all, camera, camera/validation, imagenet-c, imagenet-c/all, mnist-c",
        ),
        (lambda: select("fog,snoww"), "did you mean snow"),
        (lambda: select(""), "unknown corruption ''"),
        (lambda: select([3]), "unknown corruption 3"),
        (lambda: select("imagenet-c/fgo"), "did you mean imagenet-c/fog"),
        (lambda: corrupt(DIGITS, "imagenet-c"), "unknown corruption"),
        (lambda: group_title("wether"), "did you mean weather"),
        *(
            (lambda invalid=invalid: register_corruption(invalid, return_unchanged), "taken")
            for invalid in ("fog", "identity", "imagenet-c")
        ),
        *(
            (lambda invalid=invalid: register_corruption(invalid, return_unchanged), "letters")
            for invalid in ("", "a,b", "../a", "a\n", 3)
        ),
        (lambda: register_corruption("glare", "fog"), "must be a function"),
        (lambda: register_corruption("glare", lambda images: images), r"function of \(images, severity, rng\)"),
        (lambda: select(3), "corruptions must be"),
    ],
)
def test_invalid_input_raises_a_one_line_error(call, message):
    with pytest.raises(BiozooError, match=message) as exception_info:
        call()
    assert "\n" not in str(exception_info.value)


def test_a_function_annotated_with_an_undefined_name_can_be_registered(restore_registry):
    def invert(images: NDArray, severity: int, rng: Generator) -> NDArray:
        return 255 - images

    register_corruption("invert", invert)
    assert (corrupt(DIGITS, "invert") == 255).all()


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((224, 224, 3), ["imagenet-c/contrast", "imagenet-c/spatter", "rotate", "fog"]),
        ((128, 128, 1), ["imagenet-c/contrast", "imagenet-c/spatter", "rotate", "fog"]),
        ((28, 28, 1), ["contrast", "spatter", "rotate", "fog"]),
    ],
)
def test_names_without_a_suite_follow_the_default_suite(shape, expected):
    assert select("contrast,spatter,rotate,mnist-c/fog", shape) == expected
    assert select("mnist-c", shape) == select("standard", shape) == list_corruptions("standard")


def test_a_qualified_name_is_the_same_corruption():
    assert [find(name).qualified_name for name in ("fog", "imagenet-c/fog")] == ["mnist-c/fog", "imagenet-c/fog"]
    np.testing.assert_array_equal(corrupt(DIGITS + 99, "mnist-c/fog"), corrupt(DIGITS + 99, "fog"))
