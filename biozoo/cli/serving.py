"""`biozoo export` and `biozoo predict`."""

import argparse
import sys
from pathlib import Path
from typing import Any

import biozoo
from biozoo._util.files import escape_csv_cell
from biozoo.cli import options
from biozoo.cli.options import Commands, create_command_parser, parse_positive_integer
from biozoo.errors import BiozooError


def add_commands(commands: Commands) -> None:
    """Register `export` and `predict`."""
    parser = create_command_parser(commands, "export", run_export)
    options.add_model(parser)
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="gets DIR/1, then DIR/2, and so on")
    parser.add_argument("--format", default="savedmodel", help="savedmodel (the default), onnx or litert")
    parser.add_argument("--quantize", choices=("int8",), help="about a third of the size, for onnx and litert")
    _add_shared_options(parser, "calibrates --quantize (default: the run's own), and fits missing novelty statistics")

    parser = create_command_parser(commands, "predict", run_predict)
    options.add_model(parser, f"an export; or {options.MODEL_HELP}")
    parser.add_argument("paths", nargs="+", metavar="PATH", help="image files, and directories to search")
    parser.add_argument(
        "--top-k", type=parse_positive_integer, default=1, metavar="K", help="rows for each image (default: 1)"
    )
    _add_shared_options(parser, "fits the novelty statistics of a model that has none")


def _add_shared_options(parser: argparse.ArgumentParser, data_help: str) -> None:
    """Add the options that `_get_shared_keywords` reads."""
    parser.add_argument(
        "--acceptance-rate",
        type=float,
        metavar="FRACTION",
        help="the fraction of validation images that are not flagged as unknown (default: 0.95)",
    )
    parser.add_argument("--data", help=f"a data set that {data_help}")
    parser.add_argument("--calibrate", metavar="DATA", help="clean images on which an attached retina is calibrated")
    options.add_source_options(parser)
    options.add_metadata_options(parser)


def _get_shared_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords that both `biozoo.export` and `biozoo.predict` take."""
    keywords = {name: getattr(args, name) for name in ("weights", "data", "acceptance_rate", "calibrate")}
    return keywords | options.get_source_keywords(args) | options.get_metadata_keywords(args)


def run_export(args: argparse.Namespace) -> None:
    """write a trained model for TensorFlow Serving, ONNX Runtime or LiteRT"""
    print(biozoo.export(args.model, args.out, args.format, quantize=args.quantize, **_get_shared_keywords(args)))


def run_predict(args: argparse.Namespace) -> None:
    """label image files and flag unknown ones, as CSV on standard output"""
    from biozoo._util.log import logger
    from biozoo.serving.prediction import predict_in_batches

    unreadable_count = 0
    batches = predict_in_batches(args.model, args.paths, args.top_k, **_get_shared_keywords(args))
    for index, (table, problems) in enumerate(batches):
        # Standard output converts "\n" to the platform's line ending.
        text = table.map(escape_csv_cell).to_csv(
            header=index == 0, index=False, float_format="%.6g", lineterminator="\n"
        )
        sys.stdout.write(text)
        sys.stdout.flush()
        for problem in problems:
            logger.warning(f"biozoo: {problem}")
        unreadable_count += len(problems)
    if unreadable_count:
        raise BiozooError(f"{unreadable_count:,} of the files could not be read, and have no row")
