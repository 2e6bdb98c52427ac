"""The schema of basenet's `convs` and `maps` keys, with which a YAML file describes a variant."""

import re
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from biozoo._util.schema import Schema

Conv = Literal["c1", "c2", "c3", "c4", "c5", "c6", "c7"]
Stage = Literal["c1", "c2", "p1", "c3", "c4", "p2", "c5", "p3", "c6", "p4", "c7", "p5"]
Map = Literal["on_centre", "off_centre", "on_off", "simple_cell", "angle", "random", "thumbnail", "side_pipeline"]

STAGES: tuple[Stage, ...] = get_args(Stage)
MAX_PIPELINES = 64
MAX_CHANNELS = 4096
MAX_MAP_ENTRIES = 32


class Pipelines(NamedTuple):
    """A convolution that is split into `number` parallel pipelines of `channels` each."""

    number: int
    channels: int


class MapEntry(Schema):
    """Where one type of fixed map is inserted: `add` or `append` it, `before` or `after` a stage."""

    add: Map | None = None
    append: Map | None = None
    before: Stage | None = None
    after: Stage | None = None
    relu: bool = False
    scale: float = 1.0

    @model_validator(mode="after")
    def _validate_exclusive_keys(self) -> Self:
        """Require exactly one of `add` and `append`, and exactly one of `before` and `after`."""
        if (self.add is None) == (self.append is None) or (self.before is None) == (self.after is None):
            raise ValueError("give one of `add` and `append`, and one of `before` and `after`")
        return self

    @property
    def map_type(self) -> str:
        """The type of map, whether it is added or appended."""
        return str(self.add or self.append)

    @property
    def insertion_point(self) -> str:
        """`before_STAGE` or `after_STAGE`."""
        return f"before_{self.before}" if self.before else f"after_{self.after}"

    @property
    def name(self) -> str:
        """The name of the layer that computes the maps, such as `on_off_after_c3`."""
        return f"{self.map_type}_{self.insertion_point}"


def _parse_pipelines(text: Any) -> Pipelines:
    """Parse "64" as one pipeline of 64 channels, and "2x32" as two of 32."""
    match = re.fullmatch(r"(?:(\d{1,9}) ?[x×] ?)?(\d{1,9})", str(text))
    if not match:
        raise ValueError("expected a number of channels, such as 64, or pipelines x channels, such as 2x32")
    number, channels = int(match[1] or 1), int(match[2])
    if number > MAX_PIPELINES or not 1 <= number * channels <= MAX_CHANNELS:
        raise ValueError(f"a convolution has 1 to {MAX_PIPELINES} pipelines, and 1 to {MAX_CHANNELS} channels in all")
    return Pipelines(number, channels)


def _validate_unique(entries: list[MapEntry]) -> list[MapEntry]:
    """Return `entries`, or raise `ValueError` if two insert the same map type at the same point."""
    names = [entry.name for entry in entries]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"{name} is listed twice; use `scale` to weigh it")
    return entries


Convs = dict[Conv, Annotated[Pipelines, BeforeValidator(_parse_pipelines)]]
MapEntries = Annotated[list[MapEntry], Field(max_length=MAX_MAP_ENTRIES), AfterValidator(_validate_unique)]
