"""Reading and writing YAML as plain data."""

from collections.abc import Mapping
from io import StringIO
from typing import Any

from ruamel.yaml import YAML, YAMLError, events

from biozoo.errors import BiozooError, summarize_error

MAX_DEPTH = 32
MAX_VALUES = 20_000  # with every alias written out


def parse_yaml(text: str | bytes, source: str) -> Any:
    """Return the data in `text`, parsed as YAML 1.2 (`on` is a string, `1e-4` a float). No tag runs code."""
    try:
        _check_size(text, source)
        return YAML(typ="safe", pure=True).load(text)
    except BiozooError:
        raise
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{source}, line {mark.line + 1}" if mark else source
        raise BiozooError(
            f"{location}: not valid YAML: {getattr(error, 'problem', None) or summarize_error(error)}"
        ) from None


def _check_size(text: str | bytes, source: str) -> None:
    """Raise `BiozooError` if `text` exceeds `MAX_DEPTH` or, with aliases expanded, `MAX_VALUES`."""
    count = 0
    sizes: dict[str | None, int] = {}  # of what each anchor names
    unclosed: list[tuple[str | None, int]] = []  # each open list or mapping: its anchor, and the count at its start
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.CollectionStartEvent):
            unclosed.append((event.anchor, count))
            sizes[event.anchor] = MAX_VALUES  # an alias of it from inside would never end
        elif isinstance(event, events.CollectionEndEvent):
            anchor, start = unclosed.pop()
            sizes[anchor] = count - start
        count += sizes.get(event.anchor, 1) if isinstance(event, events.AliasEvent) else 1
        if len(unclosed) > MAX_DEPTH:
            raise BiozooError(f"{source}: is nested deeper than the limit of {MAX_DEPTH} levels")
        if count > MAX_VALUES:
            raise BiozooError(f"{source}: holds more than the limit of {MAX_VALUES:,} values, aliases included")


def to_yaml(data: Mapping[str, Any]) -> str:
    """Return `data` as YAML text, with its keys in their original order."""
    yaml, text = YAML(typ="safe", pure=True), StringIO()
    yaml.default_flow_style, yaml.width = None, 116
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(dict(data), text)
    return text.getvalue()
