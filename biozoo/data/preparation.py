"""The record of how an image becomes a model's pixels."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from biozoo._util.schema import Schema, translate_validation_errors
from biozoo._util.types import Shape


class Preparation(Schema):
    """How an image becomes a model's pixels. Loading resolves it, a model records it, and every command applies it.

    Attributes:
        shape: (height, width, channels).
        crop: None resizes the whole image. A fraction keeps that much of the largest central crop with the aspect
            ratio of `shape`: 1 is a plain center crop, and 0.875 ImageNet's. An image of `shape` is never cropped.
        interpolation: The resampling filter.
        bit_depth: How many of a pixel's stored bits are in use, so 12 leaves an 8-bit image as it is. None if
            all training images were ordinary 8-bit images.
        background: The color on which transparent pixels are composited.
    """

    shape: tuple[PositiveInt, PositiveInt, Literal[1, 3]]
    crop: Annotated[float, Field(gt=0, le=1)] | None = None
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    bit_depth: Annotated[int, Field(ge=1, le=16)] | None = None
    background: Literal["white", "black"] = "white"

    @classmethod
    def from_value(cls, value: "Preparation | Shape") -> "Preparation":
        """Return `value` if it is a preparation, and otherwise the default preparation for that shape."""
        if isinstance(value, Preparation):
            return value
        with translate_validation_errors("image"):
            return cls.model_validate({"shape": value})

    def options(self) -> dict[str, Any]:
        """Return the keywords with which `load` and `load_test` apply this preparation."""
        return {"size": self.shape[:2], "channels": self.shape[2], **self.model_dump(exclude={"shape"})}
