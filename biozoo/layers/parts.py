"""The parts that `attach` adds to any network. A new one is a function that lists its layers, and a line in `PARTS`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import keras
from keras import layers

from biozoo.errors import make_unknown_name_error
from biozoo.layers.association_field import AssociationField
from biozoo.layers.divisive_norm import DivisiveNorm
from biozoo.layers.image_norm import ImageNorm
from biozoo.layers.lcl import LCL
from biozoo.layers.oocs import OOCS
from biozoo.layers.push_pull import PushPull
from biozoo.layers.retina import Retina
from biozoo.layers.shuffled import Shuffled
from biozoo.layers.simple_cell import SimpleCell

# Takes the channel count at the insertion point and the user's options, and returns layers to call in sequence.
LayerFactory = Callable[..., list[keras.Layer]]

MAX_DEFAULT_LCL_CELLS = 640  # of all maps together. An LCL's work and memory grow with the square of this.
# The thesis's 0.0012 takes thousands of steps to replace the random initial weights, and transfer has a few hundred.
HEBBIAN_RATE = 0.03


@dataclass(frozen=True)
class Part:
    """The definition of a part: its layers, its default insertion point, and how it merges into the network.

    Attributes:
        description: one line for `biozoo list`.
        layers: creates its branch. None for cortex, whose front end is a model that `attach` assembles.
        control: creates the same branch without the mechanism under test.
        place: the default insertion point. `"pixels"` allows only the input, where the part takes and returns pixels
            of 0 to 255 for any model. `"image"` is after the model's own scaling, `"stem"` after its first
            convolution, and `"middle"` where the feature maps have an eighth of the image's side.
        gate: the mode of the `Gate` that merges the branch into the network. None inserts the layers in series.

    Examples:
        >>> PARTS["noise"] = Part("adds noise", lambda channels: [layers.GaussianNoise(4)], None, "pixels", None)
    """

    description: str
    layers: LayerFactory | None
    control: LayerFactory | None
    place: Literal["pixels", "image", "stem", "middle"]
    gate: str | None

    @property
    def replaces_input(self) -> bool:
        """Whether the part's output is not an image, so that the network needs fine-tuning."""
        return self.layers is None

    @property
    def has_control(self) -> bool:
        """Whether `attach` accepts `control=True` for the part."""
        return self.control is not None or self.replaces_input

    @property
    def trains(self) -> bool:
        """Whether the part has weights that must be trained."""
        return self.gate is not None or self.replaces_input


def _create_oocs_layers(channels: int, polarity: str = "both", **options: Any) -> list[keras.Layer]:
    """Return a rectified `OOCS`."""
    return _add_rectification(OOCS(polarity=polarity, **options), channels)


def _create_simple_cell_layers(channels: int, **options: Any) -> list[keras.Layer]:
    """Return a rectified `SimpleCell`."""
    return _add_rectification(SimpleCell(**options), channels)


def _add_rectification(fixed: OOCS | SimpleCell, channels: int) -> list[keras.Layer]:
    """Return `fixed`, a scaling that preserves the variance of `channels` independent inputs, and a ReLU."""
    norm = float((fixed.kernels**2).sum() / len(fixed.kernels)) ** 0.5
    return [fixed, layers.Rescaling(round(1 / (norm * channels**0.5), 6)), layers.ReLU()]


def _make_shuffled_control(factory: LayerFactory) -> LayerFactory:
    """Return a factory like `factory`, but with its first layer wrapped in `Shuffled`."""

    def control(channels: int, **options: Any) -> list[keras.Layer]:
        fixed, *rest = factory(channels, **options)
        return [Shuffled(fixed), *rest]

    return control


def _create_lcl_layers(
    channels: int, learning_rate: float = HEBBIAN_RATE, rule: str = "text", **options: Any
) -> list[keras.Layer]:
    """Return an `LCL` after an `ImageNorm`, as the Hebbian rule depends on the scale of the feature maps.

    The "code" rule divides by the maps' area, so on photographs its updates stay below the random initial weights.
    """
    options.setdefault("cells", min(max(MAX_DEFAULT_LCL_CELLS // channels, 2), 5))
    return [ImageNorm(), LCL(learning_rate=learning_rate, rule=rule, **options)]


def _create_association_field_layers(channels: int, burst_rate: float = 0.0, **options: Any) -> list[keras.Layer]:
    """Return an `AssociationField`, by default without bursts: frozen layers cannot learn to ignore them."""
    return [AssociationField(burst_rate=burst_rate, **options)]


def _create_push_pull_layers(channels: int, filters: int = 8, **options: Any) -> list[keras.Layer]:
    """Return a `PushPull`."""
    return [PushPull(filters, **options)]


def _create_divisive_norm_layers(channels: int, tuned: float = 0.5, **options: Any) -> list[keras.Layer]:
    """Return a `DivisiveNorm`."""
    return [DivisiveNorm(tuned=tuned, **options)]


def _create_constant_divisor_layers(channels: int, **options: Any) -> list[keras.Layer]:
    """Return the control for `DivisiveNorm`: a constant gain of 0.5."""
    _create_divisive_norm_layers(channels, **options)  # validates the options.
    return [layers.Rescaling(0.5)]


def _create_retina_layers(channels: int, clean: Any = None, **options: Any) -> list[keras.Layer]:
    """Return a `Retina`, calibrated on the images `clean` if they are given."""
    retina = Retina(**options)
    return [retina if clean is None else retina.calibrate(clean)]


def _bind_options(factory: LayerFactory, **fixed: Any) -> LayerFactory:
    """Return a factory like `factory`, with the options `fixed` overriding the user's."""
    return lambda channels, **options: factory(channels, **options | fixed)


PARTS: dict[str, Part] = {
    "retina": Part(
        "adapts to noise, blur and poor light, with no training", _create_retina_layers, None, "pixels", None
    ),
    "oocs": Part(
        "the retina's on- and off-centre contrast",
        _create_oocs_layers,
        _make_shuffled_control(_create_oocs_layers),
        "image",
        "add",
    ),
    "simple_cell": Part(
        "V1's line detectors",
        _create_simple_cell_layers,
        _make_shuffled_control(_create_simple_cell_layers),
        "image",
        "add",
    ),
    "lcl": Part(
        "lateral connections that learn by a Hebbian rule",
        _create_lcl_layers,
        _bind_options(_create_lcl_layers, learning_rate=0.0),
        "middle",
        "blend_rescaled",
    ),
    "association_field": Part(
        "lateral connections that learn which features support each other",
        _create_association_field_layers,
        _bind_options(_create_association_field_layers, connections="shuffled"),
        "middle",
        "blend",
    ),
    "push_pull": Part(
        "learned filters, each inhibited by its opposite",
        _create_push_pull_layers,
        _bind_options(_create_push_pull_layers, alpha=0.0),
        "stem",
        "add",
    ),
    "divisive_norm": Part(
        "contrast gain control", _create_divisive_norm_layers, _create_constant_divisor_layers, "stem", "blend"
    ),
    "cortex": Part("a fixed model of V1 in place of the image", None, None, "pixels", None),
}


def get_part(name: str) -> Part:
    """Return the entry `name` of `PARTS`, or raise a BiozooError that lists the valid names."""
    if name not in PARTS:
        raise make_unknown_name_error("part", name, PARTS)
    return PARTS[name]
