"""Writes the command and config reference pages from the argument parser and the pydantic schema."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from biozoo.cli import build_parser
from biozoo.zoo.config import Config

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "reference"
BOUND_SYMBOLS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤"}


def render_pages() -> dict[Path, str]:
    """Return the text of each generated page, by its path."""
    return {
        REFERENCE_DIRECTORY / "commands.md": "\n\n".join(["# Commands", *_render_commands(build_parser())]) + "\n",
        REFERENCE_DIRECTORY / "config.md": "\n\n".join(_render_schema(Config.model_json_schema())) + "\n",
    }


def _render_commands(parser: argparse.ArgumentParser) -> Iterator[str]:
    """Yield a heading, a description and a table of arguments for each command under `parser`."""
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    for group in groups:
        for subparser in group.choices.values():
            yield from _render_commands(subparser)
    if groups:
        return
    description = parser.description or ""
    yield f"## {parser.prog}"
    yield f"{description[:1].upper()}{description[1:]}."
    actions = [action for action in parser._actions if action.dest != "help"]
    yield _render_table(["Argument", "Meaning"], [[_render_argument(each), each.help or ""] for each in actions])


def _render_argument(action: argparse.Action) -> str:
    """Return an argument as it is typed, such as `--out DIR`."""
    value = ",".join(map(str, action.choices)) if action.choices else action.metavar or action.dest.upper()
    if not action.option_strings:
        return f"`{value}`"
    flags = ", ".join(action.option_strings)
    usage = f"`{flags}`" if action.nargs == 0 else f"`{flags} {value}`"
    return f"{usage} (required)" if action.required else usage


def _render_schema(schema: dict[str, Any]) -> Iterator[str]:
    """Yield a heading and a table of keys for the config and for each of its nested types."""
    yield "# Config files"
    yield (
        "The keys of a model's YAML file. `biozoo info MODEL` prints their values, `--set KEY=VALUE` overrides a key "
        "of the recipe or the architecture, and `base: MODEL` inherits another model's. "
        "[Training](../training.md) explains the recipe."
    )
    for definition in [schema, *schema["$defs"].values()]:
        yield f"## {definition['title']}"
        yield definition.get("description", "").split("\n\n")[0]
        rows = [
            [f"`{key}`", _render_type(field), f"`{json.dumps(field['default'])}`" if "default" in field else ""]
            for key, field in definition.get("properties", {}).items()
        ]
        yield _render_table(["Key", "Type", "Default"], rows)


def _render_type(field: dict[str, Any]) -> str:
    """Return a JSON Schema type as text, such as `number ≥ 0 or null`."""
    if "$ref" in field:
        name = field["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if "anyOf" in field:
        return " or ".join(map(_render_type, field["anyOf"]))
    if "enum" in field or "const" in field:
        return " or ".join(f"`{value}`" for value in field.get("enum") or [field["const"]])
    if isinstance(item := field.get("items") or field.get("additionalProperties"), dict):
        return f"{field['type']} of {_render_type(item)}"
    bounds = [f"{symbol} {field[key]:g}" for key, symbol in BOUND_SYMBOLS.items() if key in field]
    return " ".join([field.get("type", "any"), *bounds])


def _render_table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


if __name__ == "__main__":
    for path, text in render_pages().items():
        path.write_text(text, encoding="utf-8")
