"""The suites, and the lookup of corruptions by name."""

import inspect
import re
import sys
from collections.abc import Iterable

import numpy as np

from biozoo._util.types import Shape
from biozoo.corruptions import camera, imagenet_c, mnist_c
from biozoo.corruptions.definition import Corruption, CorruptionFunction, Suite
from biozoo.errors import BiozooError, make_unknown_name_error, summarize_error

IDENTITY = "identity"
CUSTOM_SUITE = "own"  # the stored name of the suite and the group of registered corruptions
MAX_DIGIT_SIDE = 32  # grey images up to this size default to MNIST-C
RESERVED_NAMES = ("default", "none", "shift", "attack")  # keywords of `corruptions=`, and prefixes of condition keys

SUITES = {
    mnist_c.NAME: mnist_c.SUITE,
    imagenet_c.NAME: imagenet_c.SUITE,
    camera.NAME: camera.SUITE,
    CUSTOM_SUITE: Suite("Custom", corruptions={}, groups={CUSTOM_SUITE: "Custom"}, sets={}),
}


def find(name: str) -> Corruption:
    """Look up a corruption in all suites.

    Args:
        name: its `name` or its `qualified_name`.

    Returns:
        The corruption's metadata and implementation.

    Examples:
        >>> find("mnist-c/fog").severity
        5
    """
    corruptions = _get_corruptions()
    if not isinstance(name, str) or name not in corruptions:
        raise make_unknown_name_error("corruption", name, corruptions)
    return corruptions[name]


def group_title(group: str) -> str:
    """Return the display name of a group of corruptions.

    Args:
        group: the `group` of a corruption.

    Returns:
        The group's title.

    Examples:
        >>> group_title("GN")
        'Global Noise'
    """
    titles = {key: title for suite in SUITES.values() for key, title in suite.groups.items()}
    if group not in titles:
        raise make_unknown_name_error("group of corruptions", group, titles)
    return titles[group]


def get_default_set(image_shape: Shape) -> str:
    """Return the name of the default set of corruptions for images of a shape.

    Args:
        image_shape: (height, width, channels).

    Returns:
        `"standard"` (MNIST-C) for grey images of up to 32 pixels a side, and otherwise `"imagenet-c"`.

    Examples:
        >>> get_default_set((224, 224, 3))
        'imagenet-c'
    """
    height, width, channels = image_shape
    return "standard" if channels == 1 and max(height, width) <= MAX_DIGIT_SIDE else imagenet_c.NAME


def list_corruptions(which: str = "all") -> list[str]:
    """List the corruptions in a set.

    Args:
        which: `"imagenet-c"` for ImageNet-C's 15, `"imagenet-c/all"` for its 19, `"camera"` for the 8 held-out camera
            distortions, `"camera/validation"` for 8 others, `"mnist-c"` or `"standard"` for MNIST-C's 15, or
            `"mnist-c/all"` or `"all"` for its 31.

    Returns:
        Their names, ordered by group.

    Examples:
        >>> list_corruptions("camera")[:2]
        ['camera/row_noise', 'camera/digital_zoom']
    """
    sets = _get_sets()
    if not isinstance(which, str) or which not in sets:
        raise make_unknown_name_error("set of corruptions", which, sets)
    return list(sets[which])


def select(which: str | Iterable[str] | None, image_shape: Shape | None = None) -> list[str]:
    """Resolve a user's selection of corruptions to their names.

    Args:
        which: None, or names of sets and corruptions as a list or a comma-separated string.
        image_shape: (height, width, channels) of the images. A name without a suite, such as `"fog"`, then means the
            corruption of the default suite for that shape, if that suite has one. Otherwise it means MNIST-C's.

    Returns:
        The `name` of each selected corruption, without duplicates and without `identity`.

    Examples:
        >>> select("fog,mnist-c/fog", (224, 224, 3))
        ['imagenet-c/fog', 'fog']
    """
    if which is None:
        return []
    if isinstance(which, str):
        which = [selector.strip() for selector in which.split(",")]
    if not isinstance(which, Iterable):
        raise BiozooError(f"corruptions must be a set such as 'imagenet-c', a list of names or None, not {which!r}")
    selectors = _get_selectors()
    if image_shape is not None and get_default_set(image_shape) == imagenet_c.NAME:
        selectors |= {name.removeprefix(f"{imagenet_c.NAME}/"): [name] for name in imagenet_c.SUITE.corruptions}
    names: list[str] = []
    for selector in which:
        if not isinstance(selector, str) or selector not in selectors:
            raise make_unknown_name_error("corruption", selector, selectors)
        names += selectors[selector]
    return list(dict.fromkeys(names))


def register_corruption(name: str, function: CorruptionFunction) -> None:
    """Register a function as a corruption for the lifetime of the process.

    Args:
        name: up to 64 letters, digits, `_` and `-`.
        function: `(images, severity, rng) -> images`, both uint8 of shape (N, H, W, C). It receives a copy of a few
            images at a time, a severity from 1 to 5, and a seeded `numpy.random.Generator`.

    Examples:
        >>> register_corruption("dimming", lambda images, severity, rng: images // (1 + severity))
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]{0,63}", name):
        raise BiozooError(f"a corruption's name must be up to 64 letters, digits, _ and -, not {name!r}")
    if name in _get_selectors() or name in RESERVED_NAMES:
        raise BiozooError(f"the corruption name {name!r} is taken: pass another name")
    try:
        _get_signature(function).bind("images", "severity", "rng")
    except (TypeError, ValueError) as error:
        raise BiozooError(
            f"corruption {name!r} must be a function of (images, severity, rng): {summarize_error(error)}"
        ) from None

    def call_and_validate(images: np.ndarray, severity: int, rng: np.random.Generator) -> np.ndarray:
        result = function(images.copy(), severity, rng)
        if not isinstance(result, np.ndarray) or (result.dtype, result.shape) != (np.uint8, images.shape):
            raise BiozooError(
                f"corruption {name!r} must return {_describe_value(images)}, not {_describe_value(result)}"
            )
        return result

    SUITES[CUSTOM_SUITE].corruptions[name] = Corruption(name, CUSTOM_SUITE, CUSTOM_SUITE, call_and_validate)


def _get_signature(function: CorruptionFunction) -> inspect.Signature:
    """Return the signature of `function` without evaluating annotations, which may name `TYPE_CHECKING` imports."""
    if sys.version_info < (3, 14):
        return inspect.signature(function)
    from annotationlib import Format

    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def _describe_value(value: object) -> str:
    """Return an array's dtype and shape, or the name of any other value's type."""
    return f"{value.dtype} of shape {value.shape}" if isinstance(value, np.ndarray) else type(value).__name__


def _get_corruptions() -> dict[str, Corruption]:
    """Return the corruptions of all suites, by name and by qualified name."""
    corruptions = [corruption for suite in SUITES.values() for corruption in suite.corruptions.values()]
    return {key: corruption for corruption in corruptions for key in (corruption.name, corruption.qualified_name)}


def _get_sets() -> dict[str, list[str]]:
    """Return the corruption names in each set of every suite."""
    return {set_name: names for suite in SUITES.values() for set_name, names in suite.sets.items()}


def _get_selectors() -> dict[str, list[str]]:
    """Return every string that `select` accepts, with the corruption names that it selects."""
    return {IDENTITY: [], **_get_sets(), **{key: [corruption.name] for key, corruption in _get_corruptions().items()}}
