"""ImageNet weights for the resnet family, from timm's safetensors file. PyTorch is not needed."""

from typing import Any

import keras
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from biozoo._util.log import logger
from biozoo.errors import BiozooError, summarize_error
from biozoo.models import hub_files
from biozoo.models.blocks import HEAD_NAME

REPOSITORY = "timm/resnet34.a1_in1k"
RESIZING: dict[str, Any] = {"crop": 0.95, "interpolation": "bicubic"}  # as the checkpoint's config.json gives them

_TORCH_NAMES = {
    "kernel": "weight",
    "bias": "bias",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
# By rank: PyTorch keeps (out, in, rows, columns) and (out, in), Keras (rows, columns, in, out) and (in, out).
_KERAS_AXES = {4: (2, 3, 1, 0), 2: (1, 0)}


def load_weights(model: keras.Model, frozen: bool) -> None:
    """Assign the weights of every layer whose name and shapes match timm's, and log the convolutions that stay random.

    A head for another number of classes stays random. With `frozen`, a random convolution is an error.
    """
    stored = _read_arrays()
    values = {layer.name: _select_layer_arrays(layer, stored) for layer in model.layers if layer.weights}
    convolutions = [layer.name for layer in model.layers if isinstance(layer, keras.layers.Conv2D)]
    unmatched = [name for name in convolutions if values[name] is None]
    if unmatched == convolutions:
        raise BiozooError(f"{model.name}: none of the imagenet weights fit: they need width=1")
    if unmatched and frozen:
        raise BiozooError(f"{model.name}: no imagenet weights fit {unmatched[0]}, which frozen=true would leave random")
    for name, arrays in values.items():
        if arrays is not None:
            model.get_layer(name).set_weights(arrays)
    if unmatched:
        logger.info(f"{model.name}: no imagenet weights fit {', '.join(unmatched)}: these still need training")


def _read_arrays() -> dict[str, np.ndarray]:
    """Return the checkpoint's arrays in Keras's layout. The first call downloads it into the Hugging Face cache."""
    try:
        arrays = load_file(hub_files.download_file(REPOSITORY, "model.safetensors"))
    except (OSError, SafetensorError) as error:
        raise BiozooError(f"weights='imagenet': cannot read {REPOSITORY}: {summarize_error(error)}") from None
    return {key: array.transpose(_KERAS_AXES.get(array.ndim)) for key, array in arrays.items()}


def _select_layer_arrays(layer: keras.Layer, stored: dict[str, np.ndarray]) -> list[np.ndarray] | None:
    """Return one array of `stored` per weight of `layer`, or None unless all of them match."""
    prefix = "fc" if layer.name == HEAD_NAME else layer.name.replace("_", ".")
    values = []
    for weight in layer.weights:
        array = stored.get(f"{prefix}.{_TORCH_NAMES.get(weight.name)}")
        if array is None or array.shape != tuple(weight.shape):
            return None
        values.append(array)
    return values
