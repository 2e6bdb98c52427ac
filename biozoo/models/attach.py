"""Inserting a brain-inspired part into any functional or Sequential model. See docs/attaching.md."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers

from biozoo._util import runtime
from biozoo.errors import BiozooError, format_names, summarize_error
from biozoo.layers import GaborBank, Gate, Shuffled
from biozoo.layers.parts import PARTS, Part, get_part
from biozoo.models.front_end import cortex_front
from biozoo.models.graph import ModelCloner, clone_layer, get_operation_type, list_layers_in_order
from biozoo.models.graph_ir import Graph, Node, clone_inputs, reserve_unique_name
from biozoo.models.insertion_points import (
    PART_NAME_PREFIX,
    RANGE_CONVERSION_NAME,
    InsertionPoint,
    InsertionPoints,
    MapShape,
)


def attach(
    model: keras.Model,
    part: str,
    at: str | None = None,
    *,
    control: bool = False,
    identity: bool = True,
    pixel_range: tuple[Any, Any] = (0, 255),
    **options: Any,
) -> keras.Model:
    """Return a copy of `model` with `part` inserted and nested models inlined.

    Args:
        model: a functional or Sequential model. The copy has its weights and `trainable` flags.
        part: a key of `PARTS`.
        at: the name of the layer after which the part is inserted; by default `get_default_insertion_point`.
        control: insert the part's control instead.
        identity: start with the gate closed, so that the outputs are unchanged. Pass False for an untrained network.
        pixel_range: the values of black and white at the model's input, as numbers or per-channel lists. Only parts
            that are restricted to the input use it.
        options: arguments of the part's layer.
    """
    definition, points = get_part(part), InsertionPoints(model)
    point = points.get_default(definition) if at is None else points.get_by_name(at)
    if definition.place == "pixels" and point is not points.get_default(definition):
        raise BiozooError(f"{part}@{at}: {part} goes only at the input")
    if control and not definition.has_control:
        raise BiozooError(f"{part}: has no control")
    builder, cloner = _PartBuilder(part, points.used_names, control, identity, pixel_range, options), ModelCloner()

    def call_clone(node: Node, /, *args: Any, **kwargs: Any) -> Any:
        cloner.get_clone(node.operation).name = points.operation_names[node.operation]
        outputs = cloner.call_clone(node, *args, **kwargs)
        return builder.apply_part(outputs, point) if node.output is point.tensor else outputs

    inputs = clone_inputs(model)
    images = inputs if point.node_count else builder.apply_part(keras.tree.flatten(inputs)[0], point)
    outputs = points.graph.run(images, call_clone)
    cloner.copy_states()
    return keras.Model(inputs, outputs, name=model.name)


def list_insertion_points(model: keras.Model, trunk: bool = False) -> dict[str, MapShape]:
    """Return the name and (height, width, channels) of each layer after which a part can be inserted, in order.

    Args:
        model: a functional or Sequential model.
        trunk: list only the block outputs that no skip connection bypasses.
    """
    points = InsertionPoints(model)
    return {point.name: point.shape for point in (points.list_block_boundaries() if trunk else points.points)}


def get_default_insertion_point(model: keras.Model, part: str) -> str:
    """Return the name of the layer after which `attach` inserts `part` by default."""
    return InsertionPoints(model).get_default(get_part(part)).name


def list_part_layers(model: keras.Model) -> list[keras.Layer]:
    """Return the layers that `attach` inserted, in execution order."""
    return [layer for layer in list_layers_in_order(model) if layer.name.startswith(PART_NAME_PREFIX)]


def get_attached_parts(model: keras.Model) -> dict[str, list[keras.Layer]]:
    """Return the layers that `attach` inserted, grouped by the name of their part."""
    inserted = list_part_layers(model)
    groups = {
        name: [layer for layer in inserted if layer.name.startswith(f"{PART_NAME_PREFIX}{name}_")] for name in PARTS
    }
    return {name: group for name, group in groups.items() if group}


def list_untrained_parts(model: keras.Model) -> list[str]:
    """Return the names of the attached parts whose gate, or for cortex whose convolution's bias, is exactly zero."""

    def is_at_initial_value(layer: keras.Layer) -> bool:
        return isinstance(layer, Gate | layers.Conv2D) and not layer.get_weights()[-1].any()

    return [name for name, group in get_attached_parts(model).items() if any(map(is_at_initial_value, group))]


def get_gate_openings(model: keras.Model) -> dict[str, float]:
    """Return the opening of each attached gate, by layer name.

    The opening is the absolute weight that an output channel gives to the part, averaged over the channels. It is 0
    for a closed gate, and 1 for a gate that was created open.
    """
    kernels = {layer.name: layer.get_weights()[0] for layer in list_part_layers(model) if isinstance(layer, Gate)}
    return {name: float(np.abs(kernel).sum() / kernel.shape[-1]) for name, kernel in kernels.items()}


@dataclass(frozen=True)
class _PartBuilder:
    """Creates and calls the layers of one part, with names that start with the part's. See `attach` for the fields."""

    part_name: str
    used_names: set[str]
    control: bool
    identity: bool
    pixel_range: tuple[Any, Any]
    options: dict[str, Any]

    def apply_part(self, x: KerasTensor, point: InsertionPoint) -> KerasTensor:
        """Return the tensor that replaces `x`. A tensor of rank 3 is reshaped to feature maps and back."""
        with runtime.use_mixed_precision(x.dtype if x.dtype in ("float16", "bfloat16") else None):
            if len(x.shape) == 4:
                return self._apply_to_maps(x)
            # A ViT's class token, which precedes the patch tokens, bypasses the part.
            rows, columns, _ = point.shape
            extra_count = x.shape[1] - rows * columns if point.node_count else 0
            patches = self._call_named(layers.Cropping1D((extra_count, 0)), x) if extra_count else x
            maps = self._apply_to_maps(self._call_named(layers.Reshape(point.shape), patches))
            patches = self._call_named(layers.Reshape(patches.shape[1:]), maps)
            if not extra_count:
                return patches
            extra_tokens = self._call_named(layers.Cropping1D((0, rows * columns)), x)
            return self._call_named(layers.Concatenate(axis=1), [extra_tokens, patches])

    def _apply_to_maps(self, x: KerasTensor) -> KerasTensor:
        """Apply the part to feature maps. A part at the input is wrapped in conversions to and from [0, 255]."""
        part = PARTS[self.part_name]
        if part.place != "pixels" or self.pixel_range == (0, 255):
            return self._apply_gated_branch(x, part)
        black, white = np.array(self.pixel_range, float)
        scale = (white - black) / 255
        input_name, output_name = (
            self._reserve_name(f"{RANGE_CONVERSION_NAME}_in"),
            self._reserve_name(f"{RANGE_CONVERSION_NAME}_out"),
        )
        to_pixels = layers.Rescaling((1 / scale).tolist(), (-black / scale).tolist(), name=input_name)
        from_pixels = layers.Rescaling(scale.tolist(), black.tolist(), name=output_name)
        return from_pixels(self._apply_gated_branch(to_pixels(x), part))

    def _apply_gated_branch(self, x: KerasTensor, part: Part) -> KerasTensor:
        """Call the layers of `part` on `x`, and merge the result with `x` through the part's gate, if it has one."""
        create_layers = part.control if self.control else part.layers
        try:
            branch = self._apply_cortex(x) if create_layers is None else x
            for layer in create_layers(x.shape[-1], **self.options) if create_layers else []:
                branch = self._call_named(layer, branch)
        except BiozooError:
            raise
        except (TypeError, ValueError) as error:
            raise BiozooError(
                f"{self.part_name}: cannot take {format_names(self.options)}: {summarize_error(error)}"
            ) from error
        if branch.shape[:3] != x.shape[:3]:
            raise BiozooError(
                f"{self.part_name}: with {format_names(self.options)} it outputs feature maps of size "
                f"{branch.shape[1:3]}, not of the size {x.shape[1:3]} of its input"
            )
        return self._call_named(Gate(part.gate, closed=self.identity), [x, branch]) if part.gate else branch

    def _apply_cortex(self, pixels: KerasTensor) -> KerasTensor:
        """Apply the cortex front end at stride 1, and project its outputs to the channels and range of `pixels`."""

        def call_clone(node: Node, /, *args: Any, **kwargs: Any) -> KerasTensor:
            clone = clone_layer(node.operation)
            layer = Shuffled(clone) if self.control and isinstance(clone, GaborBank) else clone
            return self._call_named(layer, *args, **kwargs)

        front_end = cortex_front(pixels.shape[1:], pixels.shape[-1], **{"stride": 1} | self.options)
        return self._call_named(layers.Rescaling(255 / 4, 255 / 2), Graph(front_end).run(pixels, call_clone))

    def _call_named(self, operation: keras.Operation, /, *args: Any, **kwargs: Any) -> KerasTensor:
        """Give `operation` a unique name within the part, and call it."""
        operation.name = self._reserve_name(get_operation_type(operation))
        return operation(*args, **kwargs)

    def _reserve_name(self, suffix: str) -> str:
        """Return an unused layer name of the form `attached_PART_SUFFIX`."""
        return reserve_unique_name(f"{PART_NAME_PREFIX}{self.part_name}_{suffix}", self.used_names)
