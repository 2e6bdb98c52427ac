"""Validating settings with pydantic, and reporting what is wrong in one line."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from biozoo.errors import BiozooError

Fraction = Annotated[float, Field(ge=0, le=1)]


class Schema(BaseModel):
    """An immutable pydantic model that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def is_json_serializable(value: Any) -> bool:
    """Return True if `json.dumps` accepts `value`."""
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return True


def to_builtin_types(value: Any) -> Any:
    """Return `value` with NumPy values, paths, tuples and ranges converted recursively to JSON types."""
    if isinstance(value, dict):
        return {key: to_builtin_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [to_builtin_types(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


@contextmanager
def translate_validation_errors(source: str) -> Iterator[None]:
    """Convert pydantic's `ValidationError` to a one-line `BiozooError` that starts with `source`."""
    try:
        yield
    except ValidationError as error:
        raise BiozooError(f"{source}: " + "; ".join(_describe_error(detail) for detail in error.errors()[:3])) from None


def _describe_error(detail: Mapping[str, Any]) -> str:
    """Return one entry of `ValidationError.errors()` as `key: cause (got value)`."""
    key = ".".join(map(str, detail["loc"]))
    if detail["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"unknown key {key!r}"
    if detail["type"].startswith("missing"):
        return f"{key} is missing"
    cause = detail["msg"].removeprefix("Value error, ")
    received = "" if isinstance(detail["input"], dict) else f" (got {detail['input']!r:.40})"
    return f"{key}: {cause[0].lower()}{cause[1:]}{received}".removeprefix(": ")
