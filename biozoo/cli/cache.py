"""`biozoo cache`."""

import argparse

from biozoo.cli.options import Commands, create_command_parser


def add_commands(commands: Commands) -> None:
    """Register `biozoo cache`."""
    parser = create_command_parser(commands, "cache", run_cache)
    parser.add_argument("--clear", action="store_true", help="delete its contents, which are recomputed when needed")


def run_cache(args: argparse.Namespace) -> None:
    """show or clear the cache of decoded images and features"""
    from biozoo._util import disk_cache

    usage = disk_cache.measure_usage()
    if args.clear:
        disk_cache.clear_cache()
        print(f"{usage.directory}: deleted {usage.size_bytes / 1e6:,.1f} MB")
    else:
        print(
            f"{usage.directory}: {usage.size_bytes / 1e6:,.1f} MB of at most {usage.limit_bytes / 1e6:,.0f} MB "
            "(set BIOZOO_CACHE and BIOZOO_CACHE_GB to change these)"
        )
