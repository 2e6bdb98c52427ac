"""The activations of any layers of any model."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import keras
import numpy as np
from keras import ops

from biozoo._util.types import StrPath, Tensor
from biozoo.data import images as image_files
from biozoo.data.decoding import read_header
from biozoo.errors import BiozooError, make_unknown_name_error
from biozoo.probe.recording import Recorder, get_batch_size, get_preparation, load_network
from biozoo.zoo.spec import ModelLike

MAX_RESULT_BYTES = 4 * 2**30
POOLINGS = {"mean": ops.mean, "max": ops.max}

ImageSource = np.ndarray | StrPath | Sequence[StrPath]


def extract_activations(
    model: ModelLike,
    images: ImageSource,
    layers: str | Sequence[str] | None = None,
    *,
    pooling: Literal["mean", "max"] | None = None,
    **model_options: Any,
) -> dict[str, np.ndarray]:
    """Return the outputs of a model's layers in inference mode.

    Args:
        model: a model in any form. It may be untrained.
        images: pixels of 0 to 255 as (N, H, W) or (N, H, W, C), or image files and directories. They are resized
            and cropped as the model's training images were.
        layers: names or patterns such as `"c3*"`, also of layers inside nested models. The default is all layers.
        pooling: reduces feature maps and tokens to one value per channel.
        model_options: `weights`, and `pixel_range` for an external model that does not take pixels of 0 to 255.

    Returns:
        A float32 array (N, ...) per layer name, in the order of execution. A second output under one name, as of a
        shared layer, is keyed `NAME#2`.

    Examples:
        >>> images = np.zeros((5, 28, 28), "uint8")
        >>> extract_activations("tiny_cnn", images, ["conv"], weights="mnist", pooling="mean")["conv"].shape
        (5, 10)
    """
    if pooling not in (None, *POOLINGS):
        raise make_unknown_name_error("pooling", pooling, POOLINGS)
    sources = list_image_sources(images)
    network, _ = load_network(model, **model_options)
    recorder = Recorder(network, layers, partial(pool_positions, pooling=pooling))
    read_batch = make_batch_reader(network, sources)

    first_image = read_batch(slice(1))
    first_outputs = recorder.record(first_image)
    size_bytes = len(sources) * sum(values.nbytes for values in first_outputs.values())
    if size_bytes > MAX_RESULT_BYTES:
        raise BiozooError(
            f"the activations would take {size_bytes / 2**30:.1f} GiB (limit: {MAX_RESULT_BYTES / 2**30:g}); "
            "pass fewer images, fewer layers (--layers) or pooling='mean' (--pooling)"
        )
    results = {name: np.empty((len(sources), *values.shape[1:]), "float32") for name, values in first_outputs.items()}
    batch_size = get_batch_size(first_image.shape[1:])
    for start in range(0, len(sources), batch_size):
        rows = slice(start, start + batch_size)
        for name, values in recorder.record(read_batch(rows)).items():
            results[name][rows] = values
    return results


def list_image_sources(images: Any) -> np.ndarray | list[Path]:
    """Return `images` as a validated array (N, H, W, C), or as a list of files with directories expanded."""
    if isinstance(images, str | os.PathLike):
        images = [images]
    if isinstance(images, list | tuple) and images and isinstance(images[0], str | os.PathLike):
        return image_files.find_images(images)
    pixels = np.asarray(images)
    pixels = pixels[..., None] if pixels.ndim == 3 and pixels.shape[-1] not in (1, 3) else pixels
    if pixels.ndim != 4 or pixels.shape[-1] not in (1, 3) or not pixels.size or pixels.dtype.kind not in "uif":
        raise BiozooError(
            f"images must be files, or pixels of shape (N, H, W) or (N, H, W, 1 or 3); "
            f"received {pixels.dtype} {pixels.shape}"
        )
    return pixels


def make_batch_reader(network: keras.Model, sources: np.ndarray | list[Path]) -> Callable[[slice], np.ndarray]:
    """Return a function from a slice of `sources` to that batch of pixels, prepared for `network`.

    Where the network takes any size, all images get the size of the first.
    """
    if isinstance(sources, np.ndarray):
        preparation = get_preparation(network, sources.shape[1:])
        if preparation.shape == sources.shape[1:]:
            return sources.__getitem__
        if sources.dtype != np.uint8:
            raise BiozooError(
                f"images of shape {sources.shape[1:]} must be uint8 to be resized to the model's {preparation.shape}; "
                f"received {sources.dtype}"
            )
        return lambda rows: np.stack([image_files.crop_and_resize(image, preparation) for image in sources[rows]])
    (height, width), _ = read_header(sources[0])
    preparation = get_preparation(network, (height, width, 3))
    return lambda rows: np.stack([image_files.read_image(path, preparation) for path in sources[rows]])


def pool_positions(activations: Tensor, pooling: str | None) -> Tensor:
    """Reduce (batch, ..., channels) to (batch, channels) by `pooling`, if one is given."""
    position_axes = tuple(range(1, len(activations.shape) - 1))
    return POOLINGS[pooling](activations, axis=position_axes) if pooling and position_axes else activations
