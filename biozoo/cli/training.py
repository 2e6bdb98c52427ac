"""`biozoo train`."""

import argparse
from pathlib import Path

import biozoo
from biozoo.cli import options
from biozoo.cli.options import Commands, create_command_parser


def add_commands(commands: Commands) -> None:
    """Add the `train` command."""
    parser = create_command_parser(commands, "train", train)
    options.add_model(parser)
    parser.add_argument("--out", required=True, type=Path, metavar="RUN", help="the run directory")
    options.add_training(parser)
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="default: 0")
    parser.add_argument("--distribute", action="store_true", help="use the workers of TF_CONFIG, or else all GPUs")


def train(args: argparse.Namespace) -> None:
    """train a model, or resume an interrupted run"""
    from biozoo.runs import directories

    options.validate_model_keys(args)
    from biozoo.training.loop import format_accuracy  # Imports Keras, which a misspelt key need not wait for.

    keywords = {key: getattr(args, key) for key in ("seed", "image_size", "weights", "distribute")}
    model = biozoo.train(
        args.model, args.data, args.out, **keywords, **options.get_source_keywords(args), **options.get_overrides(args)
    )
    record = directories.read_record(args.out / directories.RUN_FILE)
    if record["status"] == "finished":  # a worker can get here before its chief has written
        epoch = f"epoch {record['best_epoch']}" if record["best_epoch"] else "its linear head"
        device = f", trained on {record['device']}" if record["device"] else ""
        print(f"{args.out}: {model.name}, {epoch}, {format_accuracy(record)} on validation{device}")
