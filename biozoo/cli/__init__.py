"""The `biozoo` command. Each module adds its commands, and imports the library only when one runs."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from biozoo import __version__
from biozoo._util import quiet
from biozoo.cli import audit, cache, doctor, experiments, models, plots, probe, serving, training, tuning
from biozoo.errors import BiozooError, summarize_error


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of the `biozoo` command and all its subcommands."""
    parser = _Parser(prog="biozoo", description="Does a brain-inspired layer make your classifier better?")
    parser.add_argument("--version", action="version", version=f"biozoo {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for module in (models, audit, training, experiments, tuning, serving, plots, probe, cache, doctor):
        module.add_commands(commands)
    _add_import_option(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (by default `sys.argv[1:]`), and return its exit status."""
    parser = build_parser()
    args = parser.parse_args(argv)
    if "run" not in args:
        parser.print_help()
        return 0
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # TensorFlow's start-up messages would obscure an error
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show is no error
    try:
        for module_name in vars(args).pop("import_modules", ()):
            _import_user_module(module_name)
        args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `biozoo list | head`; Python would fail again when it flushes on exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (BiozooError, OSError) as error:
        file = getattr(error, "filename", None)
        print(f"biozoo: {file}: {summarize_error(error)}" if file else f"biozoo: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("biozoo: interrupted; train, compare and tune resume when run again", file=sys.stderr)
        return 130
    return 0


def _add_import_option(parser: argparse.ArgumentParser) -> None:
    """Add `--import` to every command under `parser`, at any depth."""
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    if not groups:
        parser.add_argument(
            "--import",
            dest="import_modules",
            action="append",
            default=[],
            metavar="MODULE",
            help="first import this module or .py file, which registers custom layers, models, parts or corruptions",
        )
    for group in groups:
        for subparser in group.choices.values():
            _add_import_option(subparser)


def _import_user_module(name: str) -> None:
    """Import a `.py` file, or a module from the environment or the working directory."""
    path = Path(name)
    directory, module_name = (path.parent, path.stem) if path.suffix == ".py" else (Path(), name)
    sys.path.append(str(directory.resolve()))  # last, so that the user's files cannot shadow a library
    quiet.import_keras()
    try:
        module = import_module(module_name)
    except (ImportError, SyntaxError, TypeError, ValueError) as error:
        raise BiozooError(f"--import {name}: {summarize_error(error)}") from error
    if path.suffix == ".py" and Path(module.__file__ or "").resolve() != path.resolve():
        raise BiozooError(f"--import {name}: an installed module is also named {module_name!r}; rename the file")
