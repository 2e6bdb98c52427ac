"""TinyCNN and TinyLateralNet (Lehmann 2022, section 4.2), and their controls."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import keras
from keras import layers
from pydantic import Field, PositiveInt

from biozoo._util.types import Tensor
from biozoo.errors import BiozooError
from biozoo.layers import OOCS, AddMaps, ImageNorm, MendBorder, SimpleCell
from biozoo.models.lcl_keys import create_lcl, validate_keys


def build(
    input_shape: tuple[int, int, int],
    classes: int,
    include_top: bool,
    *,
    filters: PositiveInt = 10,
    kernel_size: PositiveInt = 3,
    activation: Literal["tanh", "relu"] = "tanh",
    dense: PositiveInt = 100,
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0,
    frozen: bool = False,
    mend_border: bool = False,
    image_norm: bool = False,
    fixed_maps: Literal["oocs", "simple_cell"] | None = None,
    lateral: Sequence[Literal["conv", "pool"]] | None = None,
    **lcl_keys: Any,
) -> keras.Model:
    """Build a convolution, a pool and two dense layers, with one LCL for each entry of `lateral`, after that stage."""
    validate_keys(lcl_keys, build)
    if lcl_keys and lateral is None:
        raise BiozooError(
            f"{', '.join(lcl_keys)}: keys of an LCL, which needs an insertion point too, such as `lateral: [pool]`"
        )
    lcl_stages = lateral or ()
    if min(input_shape[:2]) < 2:
        raise BiozooError(f"input_shape {input_shape}: the tiny networks need at least 2×2 pixels")

    def add_lcls(maps: Tensor, stage: str) -> Tensor:
        if stage in lcl_stages:
            maps = MendBorder(name=f"{stage}_border")(maps)
        for number, lcl_stage in enumerate(lcl_stages, start=1):
            if lcl_stage == stage:
                maps = create_lcl("lcl" if number == 1 else f"lcl{number}", **lcl_keys)(maps)
        return maps

    images = keras.Input(input_shape, name="images")
    scaled = layers.Rescaling(1 / 127.5, -1, name="scale")(images)
    initializers = _get_pytorch_initializers(kernel_size**2 * scaled.shape[-1])
    x = layers.Conv2D(
        filters, kernel_size, padding="same", activation=activation, trainable=not frozen, name="conv", **initializers
    )(scaled)
    if fixed_maps:  # as in Rovoletto's networks: from the image in [0, 1], added after the activation
        fixed = OOCS(polarity="both", name="oocs") if fixed_maps == "oocs" else SimpleCell(name="simple_cell")
        x = AddMaps(name="add_maps")([x, fixed(layers.Rescaling(1 / 255, name="unit_scale")(images))])
    x = add_lcls(layers.MaxPooling2D(name="pool")(add_lcls(x, "conv")), "pool")
    if mend_border or image_norm:  # so that the scaling's control differs from the LCL's networks by the LCL alone
        x = MendBorder(name="border")(x)
    if image_norm:
        x = ImageNorm(name="image_norm")(x)
    if include_top:
        x = layers.Flatten(name="flatten")(x)
        x = layers.Dense(dense, "relu", name="dense", **_get_pytorch_initializers(x.shape[-1]))(x)
        if dropout:
            x = layers.Dropout(dropout, name="dropout")(x)
        x = layers.Dense(classes, "softmax", dtype="float32", name="probabilities", **_get_pytorch_initializers(dense))(
            x
        )
    return keras.Model(images, x)


def _get_pytorch_initializers(fan_in: int) -> dict[str, keras.Initializer]:
    """Return initializers that draw weights and biases from U(±1/√fan-in), as in the thesis's PyTorch layers."""
    bound = fan_in**-0.5
    return {f"{part}_initializer": keras.initializers.RandomUniform(-bound, bound) for part in ("kernel", "bias")}
