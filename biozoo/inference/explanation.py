"""Class activation maps: how much each part of an image contributed to a prediction.

A position's contribution is the gradient of the class's logit times its activations, measured from the image's median
activations. Before a global average pool and a linear head, that is the class activation map of Zhou et al. 2016, less
a constant. The gradient is not averaged over positions as in Grad-CAM, so the map also holds before a `Flatten` layer.
The last feature map of a convolutional network is coarse, so the maps of its last few resolutions are averaged.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import keras
import numpy as np
from keras import ops
from PIL import Image

from biozoo._util import progress
from biozoo._util.types import Shape, Size, Tensor
from biozoo.data import Images
from biozoo.errors import BiozooError, make_unknown_name_error
from biozoo.inference.descriptors import LayerCall, is_feature_map, list_layer_calls
from biozoo.inference.gradients import differentiate
from biozoo.inference.predictor import Predictor
from biozoo.models import hooks

RESOLUTION_COUNT = 3
MIN_POSITIONS = 16  # A feature map of fewer than 4×4 positions cannot locate anything.
MAX_POSITIONS = 1024  # One of more than 32×32 shows edges, whatever the class.
MAX_PREFIX_TOKENS = 8  # the class token and registers, which precede a transformer's patch tokens
PIXELS_PER_BATCH = 800_000  # 16 images of 224×224


class _Target(NamedTuple):
    """A layer that can be explained, and the (rows, columns) of the positions in its output."""

    call: LayerCall
    grid: Size


def can_explain(model: keras.Model, shape: Shape) -> bool:
    """Return True if `model` has a feature map for images of `shape`, which `compute_heat_maps` needs."""
    return bool(_list_targets(list_layer_calls(model, shape)))


def compute_heat_maps(
    predictor: Predictor, images: Images, class_index: int | None = None, layer_name: str | None = None
) -> np.ndarray:
    """Return float32 heat maps (N, H, W), each scaled to a maximum of 1, or all 0 if no position contributes.

    Args:
        predictor: Of the classifier.
        images: Prepared pixels (N, H, W, C) of 0 to 255.
        class_index: The output to explain. By default each image's predicted class.
        layer_name: The layer whose output is mapped. By default the last feature map at each of the last three
            resolutions, and in a transformer the input of the last attention layer.
    """
    targets = _select_targets(predictor.model, predictor.shape, layer_name)
    size = predictor.shape[:2]
    batch_size = max(PIXELS_PER_BATCH // math.prod(size), 1)
    heat_maps = np.zeros((len(images), *size), "float32")
    for start in progress.create_bar(range(0, len(images), batch_size), label="explaining", unit="batch", delay=1):
        for grids in _compute_contributions(predictor, targets, images[start : start + batch_size], class_index):
            for index, grid in enumerate(grids, start):
                heat_maps[index] += _scale_to_peak(resize_heat_map(np.maximum(grid, 0), size))
    return _scale_to_peak(heat_maps)


def resize_heat_map(heat_map: np.ndarray, size: Size) -> np.ndarray:
    """Return `heat_map` (h, w) in float32, interpolated bilinearly to `size`, a (height, width)."""
    return np.asarray(Image.fromarray(heat_map.astype("float32")).resize(size[::-1], Image.Resampling.BILINEAR))


def _scale_to_peak(heat_maps: np.ndarray) -> np.ndarray:
    """Divide each of `heat_maps` (..., H, W) by its maximum, unless that is 0."""
    peaks = heat_maps.max(axis=(-2, -1), keepdims=True)
    return heat_maps / np.where(peaks > 0, peaks, np.float32(1))


def _compute_contributions(
    predictor: Predictor, targets: list[_Target], images: np.ndarray, class_index: int | None
) -> list[np.ndarray]:
    """Return the contribution of each position, (N, rows, columns), for each of `targets`."""
    layers = [target.call.layer for target in targets]

    def compute_logit_sum(offsets: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Return the sum of the explained logits and the activations, with `offsets` added to those activations."""
        activations = {}

        def add_offset(call: hooks.Call) -> Tensor:
            activations[call.layer] = ops.cast(call.outputs, "float32")
            return call.outputs + ops.cast(offsets[layers.index(call.layer)], call.outputs.dtype)

        with hooks.intercept_calls(layers, add_offset):
            logits = predictor.compute_logits(images)
        logits -= ops.mean(logits, axis=1, keepdims=True)  # Evidence for all classes alike changes no probability.
        classes = ops.argmax(logits, axis=1) if class_index is None else np.full(len(images), class_index)
        return ops.sum(logits * ops.one_hot(classes, logits.shape[1])), [activations[layer] for layer in layers]

    offsets = [ops.zeros((len(images), *target.call.output_shape), "float32") for target in targets]
    contributions = []
    for target, *tensors in zip(targets, *differentiate(compute_logit_sum)(offsets), strict=True):
        shape = len(images), -1, target.call.output_shape[-1]
        gradients, values = (ops.convert_to_numpy(x).reshape(shape)[:, -math.prod(target.grid) :] for x in tensors)
        if not (np.isfinite(gradients).all() and np.isfinite(values).all()):
            raise BiozooError(f"{predictor.model.name}: its gradients are not finite; its training may have diverged")
        products = gradients * (values - np.median(values, axis=1, keepdims=True))
        contributions.append(products.sum(axis=2).reshape(len(images), *target.grid))
    return contributions


def _list_targets(calls: list[LayerCall]) -> list[_Target]:
    """Return the feature maps among `calls`, and the token sequences that stem from the feature map before them."""
    targets, grid = [], None
    for call in filter(is_feature_map, calls):
        if len(call.output_shape) == 3:
            grid = call.output_shape[0], call.output_shape[1]
            targets.append(_Target(call, grid))
        elif grid and 0 <= call.output_shape[0] - math.prod(grid) <= MAX_PREFIX_TOKENS:
            targets.append(_Target(call, grid))
    return targets


def _select_targets(model: keras.Model, shape: Shape, layer_name: str | None) -> list[_Target]:
    """Return the target called `layer_name`, or the defaults that `compute_heat_maps` describes."""
    targets = _list_targets(list_layer_calls(model, shape))
    if not targets:
        raise BiozooError(f"{model.name}: has no layer that outputs a feature map, so it has no class activation map")
    if layer_name is not None:
        targets_by_name = {target.call.layer.name: target for target in targets}
        if layer_name not in targets_by_name:
            raise make_unknown_name_error("layer with a feature map", layer_name, targets_by_name)
        return [targets_by_name[layer_name]]
    for previous, target in reversed(list(pairwise(targets))):
        # After the last attention layer, no patch token affects the class token.
        is_attention = isinstance(target.call.layer, keras.layers.MultiHeadAttention)
        if is_attention and target.call.output_shape[0] > math.prod(target.grid):
            return [previous]
    last_by_grid = {target.grid: target for target in targets}
    grids = [grid for grid in last_by_grid if math.prod(grid) >= MIN_POSITIONS] or [max(last_by_grid, key=math.prod)]
    grids = [grid for grid in grids if math.prod(grid) <= MAX_POSITIONS] or grids[-1:]
    return [last_by_grid[grid] for grid in grids[-RESOLUTION_COUNT:]]
