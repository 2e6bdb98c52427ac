"""`biozoo evaluate` and `biozoo compare`."""

import argparse
from pathlib import Path

import biozoo
from biozoo._util import quiet
from biozoo.cli import options
from biozoo.cli.options import Commands, create_command_parser
from biozoo.errors import BiozooError


def add_commands(commands: Commands) -> None:
    """Add the `evaluate` and `compare` commands."""
    parser = create_command_parser(commands, "evaluate", run_evaluate)
    options.add_model(parser)
    options.add_data(parser, default=None)
    _add_split_option(parser)
    options.add_conditions(parser)
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="of the corruptions and attacks (default: 0)")
    parser.add_argument(
        "--unknown", metavar="DIR", help="images of no known class, to measure how many the model flags"
    )
    parser.add_argument(
        "--acceptance-rate",
        type=float,
        metavar="FRACTION",
        help="the fraction of validation images that --unknown does not flag (default: 0.95)",
    )
    parser.add_argument(
        "--calibrate", metavar="DATA", help="clean images to calibrate a new retina on (default: the training split)"
    )
    options.add_metadata_options(parser)
    parser.add_argument("--out", type=Path, metavar="FILE.csv", help="also write the table to a new file")
    parser.add_argument(
        "--predictions", type=Path, metavar="FILE.csv", help="write each prediction and its file name to a new file"
    )

    parser = create_command_parser(commands, "compare", run_compare)
    parser.add_argument("models", nargs="+", metavar="MODEL", help=f"{options.MODEL_HELP}; the first is the baseline")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="the output directory")
    options.add_training(parser)
    parser.add_argument("--weights", help="for the zoo models among them: mnist, imagenet, a run, or a weights file")
    parser.add_argument("--seeds", type=options.parse_positive_integer, metavar="N", help="runs per model (default: 3)")
    parser.add_argument("--controls", action="store_true", help="add the controls of each model and each part")
    parser.add_argument(
        "--folds", type=options.parse_positive_integer, metavar="K", help="cross-validate, which tests every image"
    )
    _add_split_option(parser)
    options.add_conditions(parser)
    parser.add_argument("--no-images", dest="images", action="store_false", help="show no test images in the report")


def run_evaluate(args: argparse.Namespace) -> None:
    """score a trained model on clean, corrupted, shifted and attacked test images"""
    if args.out and (args.out.exists() or args.out == args.predictions):
        raise BiozooError(f"{args.out}: exists or is also --predictions; pass a new file as --out")
    keywords = {
        key: getattr(args, key)
        for key in ("weights", "split", "seed", "predictions", "unknown", "acceptance_rate", "calibrate")
    }
    keywords |= (
        options.get_condition_keywords(args) | options.get_metadata_keywords(args) | options.get_source_keywords(args)
    )
    quiet.import_keras()
    from biozoo.evaluation.evaluating import run_evaluation
    from biozoo.evaluation.predictions import write_csv
    from biozoo.evaluation.summary import format_summary

    evaluation = run_evaluation(args.model, args.data, **keywords)
    print(format_summary(evaluation))
    if args.out:
        write_csv(args.out, evaluation.to_table())


def run_compare(args: argparse.Namespace) -> None:
    """train models with several seeds, score them on the same images, and write a report"""
    from biozoo.zoo import catalog

    for model in args.models:  # a misspelt name is rejected before TensorFlow starts
        catalog.find_config(model)
    keys = "seeds", "controls", "folds", "split", "image_size", "weights", "images"
    keywords = {key: getattr(args, key) for key in keys}
    keywords |= options.get_condition_keywords(args) | options.get_overrides(args) | options.get_source_keywords(args)
    quiet.import_keras()
    biozoo.compare(args.models, args.data, args.out, **keywords)
    from biozoo.reports import summarise_comparison

    print(summarise_comparison(args.out))
    contents = " (it shows test images; --no-images omits them)" if args.images else ""
    print(f"\nReport: {args.out / 'report.html'}{contents}")


def _add_split_option(parser: argparse.ArgumentParser) -> None:
    """Add `--split`."""
    parser.add_argument(
        "--split",
        choices=("test", "all"),
        help="the images to score (default: the data's test split, or else all that no model was trained on)",
    )
