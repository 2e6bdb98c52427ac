"""`biozoo tune`."""

import argparse
from pathlib import Path

import biozoo
from biozoo.cli import options
from biozoo.cli.options import Commands, create_command_parser

PRINTED_TRIAL_COUNT = 5


def add_commands(commands: Commands) -> None:
    """Add the `tune` command to `commands`."""
    parser = create_command_parser(commands, "tune", tune)
    options.add_model(parser, f"{options.MODEL_HELP}; `biozoo info` shows its search space")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="the search's directory")
    options.add_training(parser)
    parser.add_argument(
        "--trials",
        type=options.parse_positive_integer,
        metavar="N",
        help="at most this many (default: 30, or all of Hyperband's)",
    )
    parser.add_argument(
        "--tuner", choices=("bayesian", "random", "hyperband"), default="bayesian", help="default: bayesian"
    )
    options.add_corruptions(parser, default=None)
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="of the search and its trials (default: 0)")
    parser.add_argument(
        "--workers",
        type=options.parse_positive_integer,
        metavar="N",
        help="concurrent trials (default: one per GPU, or one per CPU core as far as memory allows)",
    )
    parser.add_argument(
        "--no-prune", dest="prune", action="store_false", help="train every trial to its end, however low it ranks"
    )


def tune(args: argparse.Namespace) -> None:
    """search a model's settings for the best accuracy on clean or corrupted validation images"""
    from biozoo.runs import directories
    from biozoo.tuning import processes

    processes.start_fork_server()  # It imports Keras while this process does.
    options.validate_model_keys(args)
    names = ("trials", "tuner", "corruptions", "severities", "seed", "image_size", "weights", "workers", "prune")
    keywords = {name: getattr(args, name) for name in names} | options.get_source_keywords(args)
    trials = biozoo.tune(args.model, args.data, args.out, **keywords, **options.get_overrides(args))
    if trials is None:  # on a worker, whose chief has the results
        return
    record = directories.read_record(args.out / directories.SEARCH_FILE)
    images = f"{record['val_images']:,} {'corrupted ' if record['conditions'] else ''}validation images"
    print(f"The best trials, by {record['metric'].replace('_', ' ')} on {images}\n")
    best = trials.dropna(subset="score").nlargest(PRINTED_TRIAL_COUNT, "score").loc[:, :"val_accuracy"]
    formatters = dict.fromkeys(["score", "val_accuracy"], "{:.2%}".format)
    print(best.to_string(index=False, formatters=formatters, float_format="{:.3g}".format))
    print(f"\n{trials.attrs['summary']}")
    if failed_count := trials.score.isna().sum():
        print(f"{failed_count} of {len(trials)} trials failed; {args.out / 'trials.csv'} has the causes")
    print(f"\nBest model: {args.out}\nBest config: {args.out / 'best.yaml'}\nReport: {args.out / 'report.html'}")
