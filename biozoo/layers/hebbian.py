"""The steps of the laterally connected layer (Lehmann 2022, chapter 3), as plain functions.

Shapes: B images; F maps ("units") of H×W; n cells a unit, where cell p = i·F + unit; k×k offsets, flattened to k².
All cells of a unit hold the same map, so no map is ever repeated: only the kernel and the impacts know of cells.
"""

from typing import NamedTuple

import numpy as np
from keras import ops

from biozoo._util.types import Tensor
from biozoo.layers.replicas import sum_over_replicas


class Connections(NamedTuple):
    """For each image and pair of units, the one selected connection between their cells."""

    targets: Tensor  # (B, F target, F source): which of the target unit's n cells
    sources: Tensor  # (B, F source): which of the source unit's n cells
    active: Tensor  # (B, F target, F source): 1.0, or 0.0 where the chosen impact was zero

    def get_flat_indices(self, cells: int) -> Tensor:
        """Return (B, F, F): p·nF + q, the index of each connection in a flattened nF×nF kernel, for n = `cells`."""
        maps = self.sources.shape[-1]
        unit = ops.arange(maps, dtype="int32")
        return (self.targets * maps + unit[:, None]) * (cells * maps) + (self.sources * maps + unit)[:, None, :]


def make_connection_mask(cells: int, maps: int) -> np.ndarray:
    """Return (nF, nF) for n = `cells` and F = `maps`: 0 between different cells of one unit, else 1."""
    same_unit = np.tile(np.eye(maps), (cells, cells))
    return (1 - same_unit + np.eye(cells * maps)).astype("float32")


class RowPatches(NamedTuple):
    """Zero-padded maps in which each pixel holds its k neighbours along the row: im2col along one axis.

    A vertical offset is then a slice, so the maps are copied k times and not k² times.
    """

    values: Tensor  # (B, (H + 2d)·W, kF)
    rows: list[slice]  # for each vertical offset, the HW positions that it reads

    @classmethod
    def from_maps(cls, maps: Tensor, distance: int) -> "RowPatches":
        """Return the patches of `maps` (B, H, W, F) for offsets of up to `distance` pixels."""
        _, height, width, map_count = maps.shape
        size = 2 * distance + 1
        if distance:
            padded = ops.pad(maps, [(0, 0), (distance, distance), (distance, distance), (0, 0)])
            maps = ops.concatenate([padded[:, :, x : x + width] for x in range(size)], axis=-1)
        values = ops.reshape(maps, (-1, (height + size - 1) * width, size * map_count))
        return cls(values, [slice(y * width, (y + height) * width) for y in range(size)])

    def compute_window_sums(self) -> Tensor:
        """Return each map's sum at each offset, (B, k, kF), as the total minus the margins, which copies nothing."""
        total, length, sums = ops.sum(self.values, axis=1), self.values.shape[1], []
        for row in self.rows:
            edges = (self.values[:, start:stop] for start, stop in ((0, row.start), (row.stop, length)) if start < stop)
            sums.append(total - sum(ops.sum(edge, axis=1) for edge in edges))
        return ops.stack(sums, axis=1)

    def detach_gradient(self) -> "RowPatches":
        """Return the same patches with the gradient stopped."""
        return self._replace(values=ops.stop_gradient(self.values))


def compute_impacts(kernel: Tensor, row_patches: RowPatches, weights_by_source: bool) -> Tensor:
    """Step 1: return (B, nF, nF), `kernel` weighted by the window sums of the target's map, or of the source's."""
    size, width = kernel.shape[0], kernel.shape[-1]
    offsets, maps = size * size, row_patches.values.shape[-1] // size
    sums = ops.reshape(row_patches.compute_window_sums(), (-1, offsets, maps))
    sums = ops.tile(sums, (1, 1, width // maps))
    sums = sums[:, :, None, :] if weights_by_source else sums[:, :, :, None]
    kernel = ops.reshape(kernel, (offsets, width, width))
    first, *others = (sums[:, offset] * kernel[offset] for offset in range(offsets))
    return sum(others, first)


def normalize_impacts(impacts: Tensor) -> Tensor:
    """Step 2: rescale each image's impacts to [0, 1], or to zero if they are all equal."""
    low = ops.min(impacts, axis=(1, 2), keepdims=True, initial=np.inf)
    span = ops.max(impacts, axis=(1, 2), keepdims=True, initial=-np.inf) - low
    return (impacts - low) / ops.where(span > 0, span, 1.0)


def select_connections(impacts: Tensor, cells: int, penalty: Tensor = 0.0) -> Connections:
    """Steps 4 and 5: select the best target cell for each source cell, then each unit's best source cell.

    Args:
        impacts: (B, nF, nF).
        cells: n.
        penalty: (nF,), subtracted from the source cells' scores.
    """
    maps = impacts.shape[-1] // cells
    best_targets = ops.max(ops.reshape(impacts, (-1, cells, maps, cells * maps)), axis=1, initial=-np.inf)
    _, sources = _find_first_maximum(ops.reshape(ops.sum(best_targets, axis=1) - penalty, (-1, cells, maps)))
    # Which target was best matters only for the selected sources: an nth of the work.
    columns, *others = ops.split(impacts, cells, axis=2)
    for cell, other in enumerate(others, start=1):
        columns = ops.where(ops.expand_dims(sources, 1) == cell, other, columns)
    strength, targets = _find_first_maximum(ops.reshape(columns, (-1, cells, maps, maps)))
    return Connections(targets, sources, ops.cast(strength != 0, "float32"))


def _find_first_maximum(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return the maximum along axis 1, and its first index. Under XLA this is many times faster than `argmax`."""
    largest, *others = ops.unstack(values, axis=1)
    index = ops.zeros_like(largest, dtype="int32")
    for other_index, other in enumerate(others, start=1):
        index = ops.where(other > largest, other_index, index)
        largest = ops.maximum(largest, other)
    return largest, index


def update_kernel(
    kernel: Tensor, maps: Tensor, row_patches: RowPatches, selected: Connections, rate: Tensor, gain: float
) -> Tensor:
    """Step 6: return `kernel` after one Hebbian update of the selected connections. `gain` scales the correlations."""
    _, height, width, map_count = maps.shape
    size, offsets, connections = kernel.shape[0], kernel.shape[0] ** 2, kernel.shape[-1] ** 2
    pixels = ops.reshape(maps, (-1, height * width, map_count))
    length = row_patches.values.shape[1]
    shifted = ops.concatenate(
        [ops.pad(pixels, [(0, 0), (r.start, length - r.stop), (0, 0)]) for r in row_patches.rows], -1
    )
    products = ops.reshape(
        ops.transpose(shifted, (0, 2, 1)) @ row_patches.values, (-1, size, map_count, size, map_count)
    )
    products = ops.reshape(
        ops.transpose(products, (0, 2, 4, 1, 3)), (-1, map_count, map_count, offsets)
    )  # target, source
    # A last column of ones counts, for each connection, the images in which it is active.
    per_image = ops.concatenate([products, ops.ones_like(products[..., :1])], axis=-1) * selected.active[..., None]
    flat_indices = ops.reshape(selected.get_flat_indices(kernel.shape[-1] // map_count), (-1,))
    totals = ops.segment_sum(ops.reshape(per_image, (-1, offsets + 1)), flat_indices, num_segments=connections)
    totals = ops.transpose(sum_over_replicas(totals))
    sums, images = ops.reshape(totals[:-1], kernel.shape), ops.reshape(totals[-1], kernel.shape[2:])
    updated = ops.clip((1 - rate) * kernel + rate * gain * sums / ops.maximum(images, 1.0), 0.0, 1.0)
    return ops.where(images > 0, updated, kernel)


def apply_connections(kernel: Tensor, row_patches: RowPatches, selected: Connections) -> Tensor:
    """Step 7: return (B, HW, F), each image convolved with its own F×F×k×k selection from `kernel`."""
    size, map_count = kernel.shape[0], selected.sources.shape[-1]
    by_connection = ops.transpose(ops.reshape(kernel, (size * size, -1)))
    weights = ops.take(by_connection, selected.get_flat_indices(kernel.shape[-1] // map_count), axis=0)
    weights = ops.reshape(weights * (selected.active[..., None] / map_count), (-1, map_count, map_count, size, size))
    weights = ops.reshape(ops.transpose(weights, (0, 4, 2, 3, 1)), (-1, size * map_count, size * map_count))
    by_offset = row_patches.values @ weights  # from (x, source) to (y, target)
    first, *others = (by_offset[:, row, y * map_count : (y + 1) * map_count] for y, row in enumerate(row_patches.rows))
    return sum(others, first)
