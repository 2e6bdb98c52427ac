"""Applying a corruption to a batch: validation, seeding and chunking."""

from collections.abc import Sequence

import numpy as np

from biozoo.corruptions.registry import IDENTITY, SUITES, find
from biozoo.errors import BiozooError, validate_integer

MIN_SIDE = 16
MAX_SIDE = 8192
DEFAULT_SEVERITY = 3

# Pixels corrupted at a time: enough to amortise the overhead of a NumPy call, few enough to fit in the CPU cache.
# Random numbers are drawn chunk by chunk, so changing this changes the output for every seed.
CHUNK_PIXELS = 2**17


def corrupt(images: np.ndarray, name: str, severity: int | None = None, seed: int | Sequence[int] = 0) -> np.ndarray:
    """Return a corrupted copy of a batch of images.

    ImageNet-C's corruptions are applied without the JPEG compression of its released files, which `as_scored` adds.

    Args:
        images: uint8 of shape (N, H, W), (N, H, W, 1) or (N, H, W, 3), with sides of 16 to 8,192 pixels.
        name: a corruption's full name, such as `"imagenet-c/fog"`, `"camera/rain"` or `"mnist-c/fog"` (also `"fog"`).
        severity: 1 to 5. None means the benchmark's fixed severity, or 3 if it has none.
        seed: a non-negative integer, or a sequence of them such as `(run, batch)`.

    Returns:
        A new array of the same shape and dtype. The same arguments give the same bytes.

    Examples:
        >>> corrupt(np.zeros((8, 64, 64, 3), np.uint8), "imagenet-c/fog", severity=3).shape
        (8, 64, 64, 3)
    """
    return _corrupt_in_chunks(images, name, severity, seed, postprocess=False)


def as_scored(images: np.ndarray, name: str, severity: int | None = None, seed: int | Sequence[int] = 0) -> np.ndarray:
    """Return the images that `evaluate` scores: `corrupt`, then the compression of the benchmark's released files.

    Args:
        images: as in `corrupt`.
        name: as in `corrupt`.
        severity: as in `corrupt`.
        seed: as in `corrupt`.

    Returns:
        A new array of the same shape and dtype.

    Examples:
        >>> as_scored(np.zeros((8, 64, 64, 3), np.uint8), "imagenet-c/fog").shape
        (8, 64, 64, 3)
    """
    return _corrupt_in_chunks(images, name, severity, seed, postprocess=True)


def _corrupt_in_chunks(
    images: np.ndarray, name: str, severity: int | None, seed: int | Sequence[int], postprocess: bool
) -> np.ndarray:
    """Validate the arguments, then apply the corruption and, if `postprocess`, its suite's postprocessing."""
    images = validate_images(images, MIN_SIDE)
    corruption = None if name == IDENTITY else find(name)
    if severity is not None:
        severity = validate_integer("severity", severity, 1, 5)
    rng = create_generator(name if corruption is None else corruption.stream_name or corruption.name, seed)
    if corruption is None:
        return images.copy()

    postprocessor = SUITES[corruption.suite].postprocess if postprocess else None
    source = images if images.ndim == 4 else images[..., None]
    result = np.empty(source.shape, np.uint8)
    chunk_size = max(1, CHUNK_PIXELS // (images.shape[1] * images.shape[2]))
    for start in range(0, len(images), chunk_size):
        chunk = np.ascontiguousarray(source[start : start + chunk_size])
        chunk = corruption.function(chunk, severity or corruption.severity or DEFAULT_SEVERITY, rng)
        result[start : start + chunk_size] = postprocessor(chunk) if postprocessor else chunk
    return result.reshape(images.shape)


def validate_images(images: np.ndarray, min_side: int) -> np.ndarray:
    """Return `images` as an array. Raise `BiozooError` unless it is a uint8 batch with sides of at least `min_side`."""
    try:
        images = np.asarray(images)
    except ValueError:
        raise BiozooError("images must all have the same shape") from None
    if images.dtype != np.uint8:
        raise BiozooError(f"images must be uint8 pixels of 0 to 255, not {images.dtype}")
    if images.ndim < 3 or images.shape[3:] not in ((), (1,), (3,)):
        raise BiozooError(f"images must have shape (N, H, W), (N, H, W, 1) or (N, H, W, 3), not {images.shape}")
    if not all(min_side <= side <= MAX_SIDE for side in images.shape[1:3]):
        raise BiozooError(
            f"images must be a batch (N, H, W, ...) with sides of {min_side} to {MAX_SIDE} px, "
            f"not of shape {images.shape}"
        )
    return images


def _is_non_negative_integer(value: object) -> bool:
    """Return True for a Python or NumPy integer of at least 0, and False for a bool."""
    return isinstance(value, int | np.integer) and not isinstance(value, bool) and int(value) >= 0


def create_generator(stream_name: str, seed: int | Sequence[int]) -> np.random.Generator:
    """Return a random generator whose stream is independent for each `stream_name` and `seed`."""
    entropy = np.atleast_1d(np.array(seed, dtype=object)).tolist()
    if not entropy or not all(map(_is_non_negative_integer, entropy)):
        raise BiozooError(f"seed must be a non-negative integer or a sequence of them, not {seed!r}")
    # NumPy pads the entropy with zeros: without its length in the key, 1 and (1, 0) would give the same stream.
    return np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=(len(entropy), *stream_name.encode())))
