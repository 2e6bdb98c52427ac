"""`biozoo audit`."""

import argparse
from pathlib import Path

from biozoo.cli import options
from biozoo.cli.options import Commands, create_command_parser


def add_commands(commands: Commands) -> None:
    """Register `biozoo audit`."""
    parser = create_command_parser(commands, "audit", run_audit)
    parser.add_argument("data", metavar="DATA", help=options.DATA_HELP)
    parser.add_argument("--out", type=Path, default=Path("audit"), metavar="DIRECTORY", help="default: audit")
    parser.add_argument(
        "--model",
        help="the trained model whose features are compared, or pixels, which needs no download (default: pixels for "
        "images of up to 32 px, and otherwise photo_small)",
    )
    parser.add_argument("--weights", help="of a zoo model")
    options.add_source_options(parser)
    options.add_metadata_options(parser)


def run_audit(args: argparse.Namespace) -> None:
    """find duplicates, leaks, wrong labels, blank images and outliers in a data set"""
    import pandas as pd

    from biozoo.auditing.audit import LEAKS_FILE, PAGE_FILE, audit
    from biozoo.auditing.findings import FINDING_KINDS

    keywords = options.get_source_keywords(args) | options.get_metadata_keywords(args)
    findings = audit(args.data, args.out, model=args.model, weights=args.weights, **keywords)
    counts = {kind: int((findings.finding == kind).sum()) for kind in FINDING_KINDS}
    counts["leak between splits"] = len(pd.read_csv(args.out / LEAKS_FILE))
    for kind, count in counts.items():
        print(f"{kind:<20}{count:>8,}")
    print(args.out / PAGE_FILE)
