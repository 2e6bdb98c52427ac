"""The LCL's keys in a config, which are the same in every family."""

import inspect
from collections.abc import Callable, Mapping, Set
from typing import Any

from biozoo.errors import make_unknown_name_error
from biozoo.layers.lcl import LCL, Options

# In a config, `learning_rate` is the optimiser's.
LCL_KEYS = {"hebbian_rate", *Options.model_fields} - {"learning_rate", "seed"}


def get_lcl_arguments(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return the LCL constructor arguments among a config's `keys`."""
    return {"learning_rate" if key == "hebbian_rate" else key: value for key, value in keys.items() if key in LCL_KEYS}


def create_lcl(name: str, **lcl_keys: Any) -> LCL:
    """Return an LCL called `name`, configured by the keys of a config."""
    return LCL(name=name, **get_lcl_arguments(lcl_keys))


def validate_keys(extra_keys: dict[str, Any], builder: Callable[..., Any], known: Set[str] = LCL_KEYS) -> None:
    """Raise `BiozooError` for any of the builder's `extra_keys` that is not in `known`, such as a misspelt one."""
    for key in sorted(extra_keys.keys() - known):
        raise make_unknown_name_error("architecture key", key, {*known, *inspect.getfullargspec(builder).kwonlyargs})
