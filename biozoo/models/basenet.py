"""Basenet (Babaiee et al. 2021) and its variants (Rovoletto 2022, chapter 3).

A variant says which convolutions split into pipelines (`convs`), where fixed maps are inserted (`maps`), and what the
first convolution receives (`input`).
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import keras
from keras import KerasTensor, layers, ops
from pydantic import Field

from biozoo._util.types import Size
from biozoo.errors import BiozooError
from biozoo.layers import AddMaps
from biozoo.models.basenet_keys import STAGES, Convs, MapEntries, MapEntry, Pipelines, Stage
from biozoo.models.blocks import Dropout, Width, apply_lcls, apply_softmax_head, concatenate_channels, scale_channels
from biozoo.models.fixed_maps import FixedFilters, create_thumbnail
from biozoo.models.front_end import FrontEnd
from biozoo.models.lcl_keys import validate_keys

# The channel counts of the released models of Babaiee et al.
CHANNELS = {"c1": 32, "c2": 32, "c3": 64, "c4": 64, "c5": 128, "c6": 256, "c7": 512}
SIDE_CHANNELS = 32


def build(
    input_shape: tuple[int, int, int],
    classes: int,
    include_top: bool,
    *,
    input: Literal["image", "on_centre", "angle", "cortex"] = "image",
    convs: Convs | None = None,
    maps: MapEntries | None = None,
    width: Width = 1.0,
    kernel_size: Annotated[int, Field(ge=1, le=15)] = 3,
    dense: Annotated[int, Field(ge=1, le=16384)] = 4096,
    dropout: Dropout = 0.5,
    radius: float = 2,
    gamma: float = 2 / 3,
    line_size: int = 5,
    precise: bool = False,
    orientations: int = 4,
    gabor: float | None = None,
    angle_version: int = 2,
    angle_threshold: float | None = None,
    angle_centred: bool = False,
    angle_pool: int = 1,
    lateral: Annotated[tuple[Stage, ...], Field(max_length=8)] = (),
    **lcl_keys: Any,
) -> keras.Model:
    """Build seven convolutions, five pools and three dense layers. docs/networks.md describes the keys."""
    validate_keys(lcl_keys, build)
    lines = (line_size, precise, orientations, gabor)
    filters = FixedFilters(radius, gamma, *lines, angle_version, angle_threshold, angle_centred, angle_pool)
    pixels = keras.Input(input_shape, name="images")
    image = layers.Rescaling(1 / 255, name="scale")(pixels)
    if input == "image":
        source = image
    elif input == "cortex":
        source = FrontEnd(stride=1).apply(image)
    else:  # Unpadded, RawNet's 192 pixels become 94, and so give the thesis's thumbnails of 23 and 11.
        source = filters.apply(input, image, 2, f"{input}_input", "valid" if input == "on_centre" else "same")
    body = _BodyBuilder(image, source, filters, maps or [], width, kernel_size)

    plan = {name: Pipelines(1, channels) for name, channels in CHANNELS.items()} | dict(convs or {})
    pipelines = [source]
    for stage in STAGES:
        pipelines = body.apply_stage(stage, pipelines, plan.get(stage))
        names = _list_layer_names(stage, len(pipelines))
        pipelines = [
            apply_lcls(x, lateral.count(stage), name, lcl_keys) for x, name in zip(pipelines, names, strict=True)
        ]
    x = concatenate_channels(pipelines, "join")
    return keras.Model(pixels, _apply_top(x, classes, dense, dropout) if include_top else x)


@dataclass(frozen=True)
class _BodyBuilder:
    """Builds the stages. A stage takes and returns one tensor (batch, rows, columns, channels) per pipeline."""

    image: KerasTensor  # the source of thumbnails
    source: KerasTensor  # the input of c1 and of the fixed filters
    filters: FixedFilters
    entries: list[MapEntry]
    width: float
    kernel_size: int

    def apply_stage(self, stage: Stage, pipelines: list[KerasTensor], conv: Pipelines | None) -> list[KerasTensor]:
        """Apply the convolution `conv`, or a pool if it is None, and insert the fixed maps before and after it."""
        if conv and conv.number != len(pipelines):
            pipelines = [concatenate_channels(pipelines, f"join_before_{stage}")] * conv.number
        pipelines = self._insert_maps(pipelines, f"before_{stage}")
        named = zip(pipelines, _list_layer_names(stage, len(pipelines)), strict=True)
        pipelines = [self._convolve(x, conv.channels, name) if conv else _apply_pool(x, name) for x, name in named]
        return self._insert_maps(pipelines, f"after_{stage}")

    def _convolve(self, x: KerasTensor, channels: int, name: str) -> KerasTensor:
        """Apply a ReLU convolution with `channels` times `width` filters."""
        options = {"padding": "same", "activation": "relu", "kernel_initializer": "he_normal"}
        return layers.Conv2D(scale_channels(channels, self.width), self.kernel_size, name=name, **options)(x)

    def _insert_maps(self, pipelines: list[KerasTensor], insertion_point: str) -> list[KerasTensor]:
        """Add or append the fixed maps of every entry at `insertion_point` to the pipelines."""
        for entry in self.entries:
            if entry.insertion_point == insertion_point:
                maps = self._compute_maps(entry, pipelines[0].shape[1:3])
                insert = self._add_maps if entry.add else _append_maps
                pipelines = insert(pipelines, maps, entry.name)
        return pipelines

    def _compute_maps(self, entry: MapEntry, size: Size) -> KerasTensor:
        """Return the fixed maps of `entry` at `size`, rectified and scaled as it specifies."""
        if entry.map_type == "thumbnail":
            maps = create_thumbnail(ops.mean(self.image, axis=-1, keepdims=True), size, entry.name)
        elif entry.map_type == "side_pipeline":
            maps = self._build_side_pipeline(size, entry.name)
        else:
            maps = self.filters.apply_at_size(entry.map_type, self.source, size, entry.name)
        if entry.relu:
            maps = layers.ReLU(name=f"{entry.name}_relu")(maps)
        return maps if entry.scale == 1 else layers.Rescaling(entry.scale, name=f"{entry.name}_scale")(maps)

    def _build_side_pipeline(self, size: Size, name: str) -> KerasTensor:
        """Build V2Network's second path: two convolutions and a pool over a colour thumbnail."""
        x = create_thumbnail(self.image, (2 * size[0], 2 * size[1]), f"{name}_thumbnail")
        return _apply_pool(
            self._convolve(self._convolve(x, SIDE_CHANNELS, f"{name}_c1"), SIDE_CHANNELS, f"{name}_c2"), name
        )

    def _add_maps(self, pipelines: list[KerasTensor], maps: KerasTensor, name: str) -> list[KerasTensor]:
        """Distribute `maps` evenly over the pipelines, and add them to their channels."""
        number, count = len(pipelines), maps.shape[-1]
        channels = number * pipelines[0].shape[-1]
        if count % number and number % count:
            raise BiozooError(f"{name}: its {count} maps cannot be divided evenly among {number} pipelines")
        if count > channels and self.width >= 1:  # A narrowed network uses only some of the maps.
            raise BiozooError(f"{name}: its {count} maps outnumber the {channels} channels there: append them instead")
        names = _list_layer_names(f"add_{name}", number)
        return [AddMaps(index, number, name=names[index])([x, maps]) for index, x in enumerate(pipelines)]


def _append_maps(pipelines: list[KerasTensor], maps: KerasTensor, name: str) -> list[KerasTensor]:
    """Concatenate `maps` to the channels of every pipeline."""
    names = _list_layer_names(f"append_{name}", len(pipelines))
    return [concatenate_channels([x, maps], layer_name) for x, layer_name in zip(pipelines, names, strict=True)]


def _apply_pool(x: KerasTensor, name: str) -> KerasTensor:
    """Apply a 2×2 max pool, unless the height or width is already 1."""
    return layers.MaxPooling2D(2, name=name)(x) if min(x.shape[1:3]) > 1 else x


def _apply_top(x: KerasTensor, classes: int, dense: int, dropout: float) -> KerasTensor:
    """Apply two dense layers with dropout, and the softmax head."""
    x = layers.Flatten(name="flatten")(x)
    for number in (1, 2):
        x = layers.Dense(dense, "relu", name=f"dense{number}")(x)
        x = layers.Dropout(dropout, name=f"dropout{number}")(x)
    return apply_softmax_head(x, classes)


def _list_layer_names(name: str, count: int) -> list[str]:
    """Return a layer name for each of `count` pipelines: `c3` alone, or `c3_1`, `c3_2` and so on."""
    return [name] if count == 1 else [f"{name}_{number}" for number in range(1, count + 1)]
