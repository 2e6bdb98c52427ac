"""`biozoo probe`: activations, tuning and shape bias."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

import biozoo
from biozoo._util import quiet
from biozoo._util.files import escape_csv_cell
from biozoo.cli import options
from biozoo.cli.options import Commands, create_command_parser
from biozoo.cli.plots import ANY_MODEL_HELP, FIGURE_SUFFIXES, create_output, save_figure, validate_output

if TYPE_CHECKING:
    import pandas as pd

FILES_KEY = "#files"  # the array that lists the images; the # keeps it apart from layer names


def add_commands(commands: Commands) -> None:
    """Add `biozoo probe` and its subcommands."""
    summary = "measure a model's activations, its units' tuning, or its shape bias"
    probes = commands.add_parser("probe", help=summary, description=summary).add_subparsers(
        title="probes", metavar="PROBE", required=True
    )

    parser = create_command_parser(probes, "activations", save_activations)
    options.add_model(parser, ANY_MODEL_HELP)
    parser.add_argument("images", nargs="+", metavar="IMAGES", help="image files or directories")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.npz", help="a new file: an array per layer")
    parser.add_argument("--layers", metavar="NAMES", help="names or patterns, such as 'c1,c3*' (default: all)")
    parser.add_argument("--pooling", choices=("mean", "max"), help="keep one value per channel (default: none)")
    options.add_model_metadata(parser)

    parser = create_command_parser(probes, "tuning", print_tuning)
    options.add_model(parser, ANY_MODEL_HELP)
    parser.add_argument("layer", metavar="LAYER", help="a layer's name")
    parser.add_argument("--contrast", type=float, default=1.0, help="of the gratings, up to 1 (default: 1)")
    parser.add_argument(
        "--image-size", type=options.parse_positive_integer, metavar="N", help="if the model takes any (default: 64)"
    )
    add_output_options(parser, "channel")

    parser = create_command_parser(probes, "shape-bias", print_shape_bias)
    options.add_model(parser)
    parser.add_argument("data", metavar="DIRECTORY", help="cue-conflict images, named SHAPE-TEXTURE")
    parser.add_argument("--class-mapping", metavar="FILE.csv", help="default: DIRECTORY/imagenet-classes.csv")
    add_output_options(parser, "image")


def save_activations(args: argparse.Namespace) -> None:
    """save the outputs of a model's layers for some images"""
    import numpy as np

    from biozoo.data.images import find_images

    validate_output("--out", args.out, (".npz",))
    files = find_images(args.images)
    quiet.import_keras()
    keywords = get_model_keywords(args)
    activations = biozoo.probe.extract_activations(args.model, files, args.layers, pooling=args.pooling, **keywords)
    with create_output("--out", args.out) as path:
        arrays: dict[str, Any] = {**activations, FILES_KEY: [str(file) for file in files]}
        with path.open("wb") as file:
            np.savez(file, **arrays)
    for name, values in activations.items():
        print(f"{name:{max(map(len, activations))}}  {values.shape}")


def print_tuning(args: argparse.Namespace) -> None:
    """measure each channel's orientation, spatial-frequency and size tuning, and whether it is simple or complex"""
    validate_outputs(args)
    quiet.import_keras()
    curves = biozoo.probe.measure_tuning_curves(
        args.model, args.layer, contrast=args.contrast, image_size=args.image_size, **get_model_keywords(args)
    )
    table = curves.summarize()
    save_table(table, args.out)
    if args.plot:
        save_figure(biozoo.plot.tuning(curves), "--plot", args.plot)
    print(table.rename(columns=lambda name: name.removeprefix("preferred_")).round(3).to_string(index=False))


def print_shape_bias(args: argparse.Namespace) -> None:
    """measure whether a classifier follows the shape or the texture of cue-conflict images"""
    validate_outputs(args)
    quiet.import_keras()
    keywords = get_model_keywords(args)
    bias = biozoo.probe.measure_shape_bias(args.model, args.data, class_mapping=args.class_mapping, **keywords)
    save_table(bias.decisions, args.out)
    if args.plot:
        save_figure(biozoo.plot.shape_bias(bias), "--plot", args.plot)
    print(bias)


def add_output_options(parser: argparse.ArgumentParser, row_subject: str) -> None:
    """Add `--out` for a table with a row per `row_subject`, `--plot`, and the options for external models."""
    parser.add_argument("--out", type=Path, metavar="FILE.csv", help=f"a new file: a row per {row_subject}")
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="a new .png, .pdf or .svg file")
    options.add_model_metadata(parser)


def validate_outputs(args: argparse.Namespace) -> None:
    """Raise `BiozooError` if `--out` or `--plot` exists or has the wrong suffix."""
    for option, path, suffixes in (("--out", args.out, (".csv",)), ("--plot", args.plot, FIGURE_SUFFIXES)):
        if path:
            validate_output(option, path, suffixes)


def get_model_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Return the given options that describe the model, as keywords of `resolve_model`."""
    return {"weights": args.weights, **options.get_metadata_keywords(args)}


def save_table(table: "pd.DataFrame", path: Path | None) -> None:
    """Write `table` to the new CSV file `path`, if one is given."""
    if path:
        with create_output("--out", path) as temporary_path:
            table.map(escape_csv_cell).to_csv(temporary_path, index=False, lineterminator="\n")
