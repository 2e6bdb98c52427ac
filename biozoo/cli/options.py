"""Options that several commands share."""

import argparse
import re
from collections.abc import Callable
from typing import Any

from biozoo._util import quiet
from biozoo.errors import BiozooError

Commands = argparse._SubParsersAction
MODEL_HELP = "a zoo name, a YAML file, hf://OWNER/NAME, a .keras file, a run or a search, with any +PART[@LAYER]"
DATA_HELP = "a directory, a table such as labels.csv, a .npz file, or a TFDS name"
_SOURCE_KEYS = ("group", "group_pattern", "include", "path_column", "label_column")
_METADATA_KEYS = ("crop", "bit_depth", "background", "class_names", "pixel_range", "outputs", "pretrained")
_RECIPE_KEYS = ("epochs", "batch_size")


def create_command_parser(
    commands: Commands, name: str, run: Callable[[argparse.Namespace], None]
) -> argparse.ArgumentParser:
    """Register the command `name`, whose help is the docstring of `run`, and return its parser."""
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    parser._negative_number_matcher = re.compile(r"-\d")  # Otherwise the -1,1 of --pixel-range is read as an option.
    return parser


def parse_positive_integer(text: str) -> int:
    """Parse an argument as a positive integer."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def add_model(parser: argparse.ArgumentParser, meaning: str = MODEL_HELP, nargs: str | None = None) -> None:
    """Add the argument MODEL, with `meaning` as its help, and `--weights`."""
    parser.add_argument("model", nargs=nargs, metavar="MODEL", help=meaning)
    parser.add_argument("--weights", help="of a zoo model: mnist, imagenet, a run, or a Keras weights file")


def add_data(parser: argparse.ArgumentParser, default: str | None = "digits") -> None:
    """Add `--data` and the source options. A `default` of None stands for the data of the model's run."""
    default_help = "5,000 bundled digits" if default else "the run's own"
    parser.add_argument("--data", default=default, help=f"{DATA_HELP} (default: {default_help})")
    add_source_options(parser)


def add_source_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `get_source_keywords` reads."""
    section = parser.add_argument_group("selecting images, labels and groups")
    grouping = section.add_mutually_exclusive_group()
    grouping.add_argument(
        "--group",
        metavar="COLUMN",
        help="the column that identifies related images, such as patient, or a table of paths and groups; a group "
        "stays in one split (default: a column named group, or else near duplicates)",
    )
    grouping.add_argument("--group-pattern", metavar="REGEX", help=r"extracts the group from a path, as in '^(p\d+)_'")
    grouping.add_argument(
        "--no-groups", dest="group", action="store_const", const=False, help="group only identical images"
    )
    section.add_argument(
        "--include", action="append", metavar="GLOB", help="load only such files, as in '*.jpg' or '!*_mask*'"
    )
    section.add_argument("--path-column", metavar="COLUMN", help="the table's column of images")
    section.add_argument("--label-column", metavar="COLUMN", help="the table's column of labels")


def get_source_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Return the source options that were given, as keywords of `biozoo.data.load`."""
    return {key: value for key in _SOURCE_KEYS if (value := getattr(args, key)) is not None}


def add_metadata_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that override a model's metadata: its preparation, and the properties of an external model."""
    add_preparation_options(parser)
    add_model_metadata(parser)


def add_preparation_options(parser: argparse.ArgumentParser) -> None:
    """Add `--crop`, `--bit-depth` and `--background`."""
    section = parser.add_argument_group("preparing images (default: as the model records, or as the data needs)")
    section.add_argument(
        "--crop", type=float, metavar="FRACTION", help="keep this much of the center, as in 1 or 0.875"
    )
    section.add_argument(
        "--bit-depth", type=parse_positive_integer, metavar="N", help="the bits in use in 16-bit pixels"
    )
    section.add_argument("--background", choices=("white", "black"), help="the color behind transparent pixels")


def add_model_metadata(parser: argparse.ArgumentParser) -> None:
    """Add the options that describe an external model."""
    section = parser.add_argument_group("external models")
    section.add_argument("--class-names", type=_parse_list, metavar="A,B,C", help="of its outputs, in order")
    section.add_argument(
        "--pixel-range", type=_parse_pixel_range, metavar="0,1", help="its input range: LOW,HIGH, imagenet or caffe"
    )
    section.add_argument("--outputs", choices=("probabilities", "logits"), help="if its last operation is ambiguous")
    section.add_argument("--pretrained", action=argparse.BooleanOptionalAction, help="whether its weights are trained")


def get_metadata_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Return the preparation and external-model options that were given, as keywords."""
    return {key: value for key in _METADATA_KEYS if (value := getattr(args, key, None)) is not None}


def add_training(parser: argparse.ArgumentParser) -> None:
    """Add the options of the commands that train: the data, its size, the recipe's keys and the metadata."""
    add_data(parser)
    parser.add_argument("--image-size", type=_parse_size, metavar="SIZE", help="such as 64 or 48x64 (height by width)")
    parser.add_argument(
        "--epochs", type=parse_positive_integer, metavar="N", help="at most this many (default: the model's recipe)"
    )
    parser.add_argument("--batch-size", type=parse_positive_integer, metavar="B", help="default: the model's recipe")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="change a key that `biozoo info` lists"
    )
    add_metadata_options(parser)


def add_corruptions(parser: argparse.ArgumentParser, default: str | None = "default") -> None:
    """Add `--corruptions` and `--severities`. A `default` of None selects no corruption."""
    default_help = "imagenet-c, or for small grayscale images standard" if default else "none"
    parser.add_argument(
        "--corruptions",
        default=default,
        type=lambda text: None if text.lower() == "none" else text,
        metavar="NAMES",
        help="imagenet-c (15), imagenet-c/all (19), standard (MNIST-C's 15), all (its 31), none, or names such as "
        f"fog,imagenet-c/snow (default: {default_help})",
    )
    parser.add_argument(
        "--severities",
        type=_parse_integers,
        metavar="1,3,5",
        help="score every image at each (default: one for each image)",
    )


def add_conditions(parser: argparse.ArgumentParser) -> None:
    """Add the options for corruptions, shifted data sets and attacks."""
    add_corruptions(parser)
    parser.add_argument("--shift", action="append", default=[], metavar="NAME=DATA", help="images from another domain")
    parser.add_argument("--attack", action="append", default=[], metavar="pgd:1/255", help="fgsm or pgd, and its size")
    parser.add_argument(
        "--attack-images", type=parse_positive_integer, metavar="N", help="attack at most this many (default: 200)"
    )


def get_condition_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Return the options for corruptions, shifted data sets and attacks, as keywords of `evaluate` and `compare`."""
    shifts: dict[str, str] = {}
    for item in args.shift:
        name, _, source = item.partition("=")
        if not source or name in shifts:
            raise BiozooError(f"--shift {item}: expected NAME=DATA, with a unique name")
        shifts[name] = source
    keywords = {
        "corruptions": args.corruptions,
        "severities": args.severities,
        "shifts": shifts,
        "attacks": args.attack,
    }
    return keywords | ({"attack_images": args.attack_images} if args.attack_images else {})


def get_overrides(args: argparse.Namespace) -> dict[str, Any]:
    """Return the overrides from `--set`, whose values are YAML, `--epochs`, `--batch-size` and the metadata options."""
    from biozoo._util.yaml_text import parse_yaml

    overrides = {key: value for key in _RECIPE_KEYS if (value := getattr(args, key)) is not None}
    overrides |= get_metadata_keywords(args)
    for item in args.set:
        key, separator, text = item.partition("=")
        key = key.strip().replace("-", "_")
        if not (key and separator):
            raise BiozooError(f"--set {item}: expected KEY=VALUE")
        if key in vars(args) and key not in (*_RECIPE_KEYS, *_METADATA_KEYS):
            raise BiozooError(f"--set {item}: {key} is not a key of the model but an option; see --help")
        if key in overrides:
            raise BiozooError(f"--set {item}: {key} is given twice")
        overrides[key] = None if text.strip().lower() == "none" else parse_yaml(text, f"--set {key}")
    return overrides


def validate_model_keys(args: argparse.Namespace) -> None:
    """Validate the model's name and the overridden keys, and only then import Keras, which takes seconds."""
    from biozoo.zoo import catalog

    overrides = {key: value for key, value in get_overrides(args).items() if key not in _METADATA_KEYS}
    catalog.find_config(args.model).override(**overrides)
    quiet.import_keras()


def _parse_list(text: str) -> list[str]:
    """Parse a comma-separated argument as stripped strings."""
    return [item.strip() for item in text.split(",")]


def _parse_pixel_range(text: str) -> str | list[float]:
    """Parse LOW,HIGH as numbers, and return the name of a range unchanged."""
    return [float(item) for item in _parse_list(text)] if "," in text else text


def _parse_size(text: str) -> tuple[int, int]:
    """Parse SIDE or HEIGHTxWIDTH as (height, width)."""
    sides = [parse_positive_integer(side) for side in re.split("[x×,]", text.lower(), maxsplit=1)]
    return sides[0], sides[-1]


def _parse_integers(text: str) -> list[int]:
    """Parse a comma-separated argument as positive integers."""
    return [parse_positive_integer(item) for item in _parse_list(text)]
