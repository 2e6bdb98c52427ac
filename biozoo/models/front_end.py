"""The fixed front end of cortex_net, which can also precede any other network. docs/cortex.md describes it."""

from typing import Annotated, Any, Literal

import keras
from keras import KerasTensor, layers, ops
from pydantic import Field

from biozoo import kernels
from biozoo._util.schema import Fraction, Schema, translate_validation_errors
from biozoo.errors import BiozooError, validate_integer
from biozoo.layers import OOCS, AssociationField, DivisiveNorm, EdgePadding, GaborBank, SpontaneousActivity
from biozoo.layers.association_field import Connections
from biozoo.models.blocks import concatenate_channels

Amount = Annotated[float, Field(ge=0, le=100)]
Rate = Annotated[float, Field(ge=0, le=0.5)]


class FrontEnd(Schema):
    """The front end's keys. Those that are renamed for its layers are validated here."""

    stride: Annotated[int, Field(ge=1, le=kernels.MAX_SIZE)] = 2
    margin: Annotated[int, Field(ge=0, le=32)] = 0
    oocs: bool = False
    wavelength: float = 4.5
    orientations: int = 8
    elongation: float = 1.3
    gabor_cells: Literal["complex", "simple", "both"] = "complex"
    response_noise: Amount = 0.0
    normalise_first: bool = False
    field: Literal["none", Connections] = "none"
    field_distance: int = 3
    field_modulation: Fraction = 0.9
    field_burst_rate: Rate = 0.001
    burst_rate: Rate = 0.03
    burst_strength: Amount = 2.0
    normalise: bool = True
    tuned: float = 0.5

    def apply(self, image: KerasTensor) -> KerasTensor:
        """Apply the front end to `image` (B, H, W, C) in [0, 1]. It adds `margin`, then downsamples by `stride`."""
        tuning = (self.wavelength, self.orientations, self.gabor_cells, self.elongation)
        bank = GaborBank(*tuning, self.response_noise, self.stride, "valid", name="gabor")
        kernel_radius = bank.kernels.shape[1] // 2 + (len(kernels.oocs()) // 2 if self.oocs else 0)
        grey = image if image.shape[-1] == 1 else ops.mean(image, axis=-1, keepdims=True)
        x = EdgePadding(self.margin + kernel_radius, name="surround")(grey)
        x = bank(OOCS(padding="valid", name="retina")(x) if self.oocs else x)
        if self.normalise_first:
            x = DivisiveNorm(tuned=self.tuned, name="first_gain_control")(x)
        if self.field != "none":
            x = AssociationField(
                self.field_distance,
                modulation=self.field_modulation,
                burst_rate=self.field_burst_rate,
                connections=self.field,
                name="association_field",
            )(x)
        if self.burst_rate:
            x = SpontaneousActivity(self.burst_rate, self.burst_strength, name="bursts")(x)
        if image.shape[-1] > 1:  # Colour bypasses the orientation cells, as through V1's blobs.
            colours = EdgePadding(self.margin, name="colour_surround")(image - grey)
            pool = layers.AveragePooling2D(self.stride, None, "same", "channels_last", name="colour")
            x = concatenate_channels([x, pool(colours)], "with_colour")
        return DivisiveNorm(tuned=self.tuned, name="gain_control")(x) if self.normalise else x


def cortex_front(
    input_shape: tuple[int | None, int | None, int], channels: int | None = None, **keys: Any
) -> keras.Model:
    """Build the fixed front end of `cortex_net` as a model, to put before any backbone.

    Args:
        input_shape: (height, width, channels). Height and width may be None.
        channels: if given, a trained 1×1 convolution projects to this many channels, for a backbone that needs 3.
        keys: fields of `FrontEnd`, such as `stride` and `wavelength`.

    Returns:
        A model from pixels of 0 to 255 to feature maps, downsampled by `stride`.

    Examples:
        >>> biozoo.cortex_front((32, 32, 3), channels=3).output_shape
        (None, 16, 16, 3)
    """
    if len(input_shape) != 3 or input_shape[2] is None:
        raise BiozooError(f"input_shape must be (height, width, channels), with the channels known; got {input_shape}")
    with translate_validation_errors("cortex_front"):
        front = FrontEnd(**keys)
    pixels = keras.Input(input_shape, name="images")
    x = front.apply(layers.Rescaling(1 / 255, name="scale")(pixels))
    if channels is not None:
        validate_integer("channels", channels, 1, 4096)
        x = layers.Conv2D(channels, 1, data_format="channels_last", name="bottleneck")(x)
    return keras.Model(pixels, x, name="cortex_front")
