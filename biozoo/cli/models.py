"""`biozoo list` and `biozoo info`. For a zoo name, neither imports Keras."""

import argparse
from typing import Any

import biozoo
from biozoo._util import quiet
from biozoo.cli import options
from biozoo.cli.options import Commands, create_command_parser
from biozoo.errors import BiozooError


def add_commands(commands: Commands) -> None:
    """Add the `list` and `info` commands."""
    parser = create_command_parser(commands, "list", list_models)
    parser.add_argument("pattern", nargs="?", default="*", help="a substring of a name, or a pattern such as '*oocs*'")
    parser = create_command_parser(commands, "info", show_info)
    options.add_model(parser)
    parser.add_argument("--places", action="store_true", help="list the insertion points of an untrained model too")


def list_models(args: argparse.Namespace) -> None:
    """list the models, with the weights that each has"""
    from biozoo.zoo import catalog

    names = catalog.list_models(args.pattern if set(args.pattern) & set("*?[") else f"*{args.pattern}*")
    if not names:
        raise BiozooError(f"no model matches {args.pattern!r}")
    weights = {name: ",".join(catalog.list_weights(name)) or "-" for name in names}
    name_width, weights_width = max(map(len, names)), max(map(len, weights.values()))
    for name in names:
        print(f"{name:{name_width}}  {weights[name]:{weights_width}}  {catalog.find_config(name).description}")


def show_info(args: argparse.Namespace) -> None:
    """show a model's keys, recipe, search space, published result, weights, and insertion points for parts"""
    from biozoo._util.yaml_text import to_yaml
    from biozoo.zoo import catalog

    config = catalog.find_config(args.model, args.weights)
    fields = config.model_dump(mode="json", exclude_defaults=True)
    fields["recipe"] = config.recipe.model_dump()
    print(to_yaml({key: fields[key] for key in type(config).model_fields if key in fields}), end="")
    records = {
        kind: record for kind in catalog.SHIPPED_WEIGHTS if (record := catalog.read_weights_record(config.name, kind))
    }
    notes = to_yaml({"weights": records}) if records else ""
    if not config.is_trained:
        notes += "it starts from random weights, unless --weights names others\n"
    if args.places or config.is_trained or config.parts:
        quiet.import_keras()
        notes += _format_insertion_points(biozoo.get(config))
    else:
        notes += "--places lists the layers after which a part can be attached\n"
    print("".join(f"# {line}" for line in notes.splitlines(True)), end="")  # As comments, so that it stays a config.


def _format_insertion_points(model: Any) -> str:
    """Return two tables: each part's default insertion point in `model`, and the ends of its blocks."""
    from biozoo.layers.parts import PARTS
    from biozoo.models import attach

    lines = ["MODEL+PART attaches a part after this layer:"]
    for name, part in PARTS.items():
        try:
            layer_name = attach.get_default_insertion_point(model, name)
        except BiozooError:
            layer_name = "(nowhere)"
        lines.append(f"  {name:14} {layer_name:24} {part.description}")
    lines.append("MODEL+PART@LAYER takes these, and the layers inside their blocks:")
    for name, shape in attach.list_insertion_points(model, trunk=True).items():
        lines.append(f"  {name:39} {'×'.join(str(size or '?') for size in shape)}")
    return "\n".join(lines) + "\n"
