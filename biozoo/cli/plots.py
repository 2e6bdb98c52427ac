"""`biozoo plot`. Each kind calls the function of the same name in `biozoo.plot`, with its options as keywords."""

import argparse
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import biozoo
from biozoo._util import quiet
from biozoo._util.files import write_atomically
from biozoo.cli import options
from biozoo.cli.options import Commands, create_command_parser
from biozoo.errors import BiozooError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
DPI = 150
ANY_MODEL_HELP = f"{options.MODEL_HELP}; it may be untrained"
_IMAGE_HELP = "an image file (default: a bundled digit)"


def add_commands(commands: Commands) -> None:
    """Add `biozoo plot` and a subcommand for each kind of figure."""
    parser = create_command_parser(commands, "plot", draw_figure)
    kinds = parser.add_subparsers(title="kinds", dest="kind", metavar="KIND", required=True)

    parser = _add_kind(kinds, "retina", "an image before and after the retina")
    parser.add_argument("image", help="an image file")
    parser.add_argument("--corruptions", dest="which", help="also under these, such as imagenet-c/fog (default: none)")
    parser.add_argument("--severity", type=options.parse_positive_integer, metavar="1-5", help="default: 3")
    parser.add_argument(
        "--size", type=options.parse_positive_integer, default=224, help="shorter side, in pixels (default: 224)"
    )
    parser.add_argument("--clean", metavar="DATA", help="calibrate on these images (default: it expects photographs)")

    parser = _add_kind(kinds, "kernels", "the fixed kernels: one of each kind, or those of a model")
    options.add_model(parser, ANY_MODEL_HELP, nargs="?")

    parser = _add_kind(kinds, "maps", "a model's feature maps for an image, layer by layer")
    options.add_model(parser, ANY_MODEL_HELP)
    parser.add_argument("image", nargs="?", help=_IMAGE_HELP)
    parser.add_argument("--layers", metavar="NAMES", help="names or patterns, such as 'c1,c3*' (default: all)")
    options.add_model_metadata(parser)

    parser = _add_kind(kinds, "lcl", "an LCL's kernel, active connections, cell usage and sensitivity to noise")
    options.add_model(parser, ANY_MODEL_HELP)
    options.add_data(parser, default=None)
    parser.add_argument("--layer", metavar="NAME", help="default: the first LCL")
    options.add_model_metadata(parser)

    parser = _add_kind(kinds, "corruptions", "an image under each corruption and severity")
    parser.add_argument("image", nargs="?", help=_IMAGE_HELP)
    parser.add_argument(
        "--corruptions", dest="which", help="imagenet-c, standard, all, or names (default: the image's default suite)"
    )
    parser.add_argument(
        "--size", type=options.parse_positive_integer, default=128, help="longest side, in pixels (default: 128)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="default: 0")

    parser = _add_kind(kinds, "degradations", "an image under the random degradations of robust training")
    parser.add_argument("image", nargs="?", help=_IMAGE_HELP)
    parser.add_argument("--skip", metavar="FAMILIES", help="families to omit, such as blur,noise (default: none)")
    parser.add_argument(
        "--size", type=options.parse_positive_integer, default=224, help="longest side, in pixels (default: 224)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="default: 0")

    parser = _add_kind(kinds, "explain", "heat maps of the evidence for each image's class")
    options.add_model(parser)
    options.add_metadata_options(parser)
    parser.add_argument("images", nargs="+", metavar="IMAGE", help="image files or directories; the first 24 are drawn")
    parser.add_argument("--class", dest="class_name", metavar="NAME", help="default: each image's predicted class")
    parser.add_argument("--layer", metavar="NAME", help="default: the last feature maps at three resolutions")

    parser = _add_kind(kinds, "curves", "loss and accuracy by epoch")
    parser.add_argument("runs", nargs="+", metavar="RUN", help="run directories")

    parser = _add_kind(kinds, "confusion", "the confusion matrix on the test images")
    options.add_model(parser)
    options.add_metadata_options(parser)
    options.add_data(parser, default=None)
    parser.add_argument("--corruption", metavar="NAME", help="default: none")
    parser.add_argument(
        "--severity", type=options.parse_positive_integer, metavar="1-5", help="default: the benchmark's own"
    )


def draw_figure(args: argparse.Namespace) -> None:
    """draw kernels, feature maps, the retina, an LCL, corruptions, training curves, a confusion matrix or heat maps"""
    validate_output("--out", args.out, FIGURE_SUFFIXES)
    keywords = {key: value for key, value in vars(args).items() if key not in ("run", "kind", "out")}
    keywords = {key: value for key, value in keywords.items() if value is not None}
    if "model" in keywords or args.kind == "retina":
        quiet.import_keras()
    save_figure(getattr(biozoo.plot, args.kind)(*keywords.pop("runs", ()), **keywords), "--out", args.out)
    print(args.out)


def validate_output(option: str, path: Path, suffixes: Sequence[str]) -> None:
    """Raise `BiozooError` unless `path`, the value of `option`, does not exist and has one of `suffixes`."""
    if path.suffix.lower() not in suffixes:
        raise BiozooError(f"{option} {path}: must end in {' or '.join(suffixes)}")
    if os.path.lexists(path):
        raise BiozooError(f"{option} {path}: exists, and is never overwritten; pass a new file name")


@contextmanager
def create_output(option: str, path: Path) -> Iterator[Path]:
    """Yield a temporary path that then becomes `path`, unless another process has created that file meanwhile."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        yield temporary_path
        validate_output(option, path, [path.suffix.lower()])


def save_figure(figure: "Figure", option: str, path: Path) -> None:
    """Write `figure` to the new file `path`, the value of `option`."""
    with create_output(option, path) as temporary_path:
        figure.savefig(temporary_path, dpi=DPI)


def _add_kind(kinds: Commands, name: str, summary: str) -> argparse.ArgumentParser:
    """Add the subcommand `name` with its `--out` option, and return its parser."""
    parser = kinds.add_parser(name, help=summary, description=summary)
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.png", help="a new .png, .pdf or .svg file")
    return parser
