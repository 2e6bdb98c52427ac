"""The untrained maps of basenet's variants, each computed at the size of the feature maps that it is merged with."""

from dataclasses import dataclass

from keras import KerasTensor, layers

from biozoo._util.types import Size
from biozoo.errors import BiozooError
from biozoo.layers import OOCS, Angle, RandomFilter, SimpleCell

_POLARITIES = {"on_centre": "on", "off_centre": "off", "on_off": "both"}


@dataclass(frozen=True)
class FixedFilters:
    """The options of a network's fixed layers, under the names of its config's keys."""

    radius: float
    gamma: float
    line_size: int
    precise: bool
    orientations: int
    gabor: float | None
    angle_version: int
    angle_threshold: float | None
    angle_centred: bool
    angle_pool: int

    def apply(self, map_type: str, source: KerasTensor, stride: int, name: str, padding: str = "same") -> KerasTensor:
        """Apply the filter of `map_type` to `source` (B, H, W, C), giving (B, H / stride, W / stride, maps).

        Angle maps are further downsampled by `angle_pool`.
        """
        if map_type in _POLARITIES:
            return OOCS(self.radius, self.gamma, _POLARITIES[map_type], stride, padding, name=name)(source)
        if map_type == "random":
            return RandomFilter(self.radius, self.gamma, strides=stride, padding=padding, name=name)(source)
        if map_type == "simple_cell":
            precise = self.precise and self.gabor is None
            layer = SimpleCell(self.line_size, precise, stride, padding, self.orientations, self.gabor, name=name)
            return layer(source)
        lines = layers.ReLU(name=f"{name}_lines_relu")(self.apply("simple_cell", source, stride, f"{name}_lines"))
        return Angle(self.angle_version, self.angle_threshold, self.angle_centred, self.angle_pool, name=name)(lines)

    def apply_at_size(self, map_type: str, source: KerasTensor, size: Size, name: str) -> KerasTensor:
        """Apply the filter of `map_type`, and downsample to `size`, which is the source's after some 2×2 pools.

        The filter's stride replaces the first pool, and one average pool replaces the others.
        """
        factor = 2 ** ((source.shape[1] // size[0]).bit_length() - 1)
        layer_pool = self.angle_pool if map_type == "angle" else 1
        if layer_pool < 1 or factor % layer_pool:
            raise BiozooError(f"{name}: angle_pool must divide {factor}, the factor by which that stage is smaller")
        stride = min(factor // layer_pool, 2)
        maps = self.apply(map_type, source, stride, name)
        if factor > stride * layer_pool:
            maps = layers.AveragePooling2D(factor // (stride * layer_pool), name=f"{name}_pool")(maps)
        if maps.shape[1:3] != size:  # At an odd side a stride rounds up, and a pool down.
            excess = ((0, maps.shape[1] - size[0]), (0, maps.shape[2] - size[1]))
            maps = layers.Cropping2D(excess, name=f"{name}_crop")(maps)
        return maps


def create_thumbnail(image: KerasTensor, size: Size, name: str) -> KerasTensor:
    """Downsample `image` to `size`: resize it to the largest multiple of `size` that fits, then average-pool.

    Resizing alone would skip most pixels, and its antialiasing has no ONNX or LiteRT form.
    """
    block = tuple(max(side // target, 1) for side, target in zip(image.shape[1:3], size, strict=True))
    multiple = (size[0] * block[0], size[1] * block[1])
    if image.shape[1:3] != multiple:
        image = layers.Resizing(*multiple, name=f"{name}_resize")(image)
    return layers.AveragePooling2D(block, name=name)(image)
