"""Rewrite the generated parts of the README and docs: `python -m training.tables [MODULE ...]`.

A module of this package lists functions in `PARTS`, and may map file names in docs/images to drawing functions in
`IMAGES`. The text between `<!-- NAME -->` and `<!-- /NAME -->` becomes the result of the function `format_NAME`.
With module names, only their parts are rewritten.
"""

import pkgutil
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType

from training import tables

ROOT = Path(__file__).parents[2]


def import_table_modules(names: Sequence[str] = ()) -> list[ModuleType]:
    """Import the modules of `training.tables` in `names`, or all of them."""
    names = names or [module.name for module in pkgutil.iter_modules(tables.__path__) if module.name != "__main__"]
    return [import_module(f"{tables.__name__}.{name}") for name in names]


def fill_generated_parts(text: str, module_names: Sequence[str] = ()) -> str:
    """Return `text` with its generated parts rewritten. Without `module_names`, an unknown marker is a `KeyError`.

    A part that starts with a line break is a block. Any other is inline.
    """
    parts = {
        part.__name__.removeprefix("format_"): part
        for module in import_table_modules(module_names)
        for part in getattr(module, "PARTS", ())
    }

    def replace_part(match: re.Match) -> str:
        name, line_break = match.groups()
        if module_names and name not in parts:
            return match[0]
        return f"<!-- {name} -->{line_break}{parts[name]()}{line_break}<!-- /{name} -->"

    return re.sub(r"<!-- (\w+) -->(\n?).*?<!-- /\1 -->", replace_part, text, flags=re.DOTALL)


def main(module_names: Sequence[str]) -> None:
    """Rewrite the parts and images of `module_names`, or of all modules."""
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        page.write_text(fill_generated_parts(page.read_text(encoding="utf-8"), module_names), encoding="utf-8")
    for module in import_table_modules(module_names):
        for file_name, draw_image in getattr(module, "IMAGES", {}).items():
            draw_image(ROOT / "docs" / "images" / file_name)


if __name__ == "__main__":
    main(sys.argv[1:])
