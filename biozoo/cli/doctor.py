"""`biozoo doctor`: a diagnostic report that contains no private names."""

import argparse
import os
import platform
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module, metadata
from pathlib import Path

from biozoo import __version__
from biozoo._util import nvidia, quiet
from biozoo.cli.options import Commands, create_command_parser
from biozoo.errors import BiozooError, summarize_error

PACKAGES = ("keras", "tensorflow", "jax", "keras-tuner", "keras-hub", "numpy", "onnxruntime", "ai-edge-litert")


def add_commands(commands: Commands) -> None:
    create_command_parser(commands, "doctor", run_doctor)


def run_doctor(args: argparse.Namespace) -> None:
    """show the versions and devices, and check that training, tuning and export give correct results"""
    system = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"biozoo {__version__}, Python {platform.python_version()}, {system}")
    print(", ".join(_list_versions()) + "\n", flush=True)  # first, in case Keras crashes as it starts
    with _use_temporary_directory() as directory:
        passed = {"device": _run_check("device", _check_device), "imports": _run_check("imports", _check_imports)}
        if passed["imports"]:
            from biozoo.cli.doctor_checks import CHECKS, get_skip_reason

            for name, check in CHECKS.items():
                if reason := get_skip_reason(name):
                    _print_status("skipped", name, reason)
                else:
                    passed[name] = _run_check(name, partial(check, directory / name))
    if failed := [name for name in passed if not passed[name]]:
        raise BiozooError(f"doctor: {len(failed)} of {len(passed)} checks failed: {', '.join(failed)}")


def _list_versions() -> Iterator[str]:
    """Yield `NAME VERSION` for each installed package of `PACKAGES`, and for the NVIDIA driver."""
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            yield f"{package} {metadata.version(package)}"
    if drivers := nvidia.list_driver_versions():
        yield f"NVIDIA driver {drivers[0]}"


def _check_device() -> str:
    """Return the backend's device name and, without a GPU, the reason."""
    quiet.import_keras()
    from biozoo._util import runtime

    count = len(runtime.list_gpus())
    return runtime.get_device_name(count) + ("" if count else f"; no GPU is used: {runtime.explain_missing_gpu()}")


def _check_imports() -> str:
    """Import the libraries that the other checks need."""
    import_module("biozoo.cli.doctor_checks")
    return "the libraries for training and tuning load"


def _run_check(name: str, check: Callable[[], str]) -> bool:
    """Run `check` with its output suppressed, print its status line, and return whether it passed."""
    start = time.perf_counter()
    try:
        with quiet.suppress_output(1), quiet.suppress_output(2):
            passed, text = True, check()
    except Exception as error:  # reported as a failed check; the remaining checks still run
        kind = "" if isinstance(error, BiozooError) else f"{type(error).__name__}: "
        passed, text = (
            False,
            kind + summarize_error(Exception(redact_private_names(str(error)))),
        )  # before truncation splits a path
    _print_status("ok" if passed else "FAILED", name, f"{text} ({time.perf_counter() - start:.0f} s)")
    return passed


def _print_status(status: str, name: str, text: str) -> None:
    print(f"{status:<9}{name:<12}{text}", flush=True)


def redact_private_names(text: str) -> str:
    """Return `text` without directory names, the hostname and the username."""
    text = re.sub(r"""(?<![\w)])/(?:[^\s/'":]+(?: [^\s/'":]+)*/)+""", "…/", text)  # a directory's name may have spaces
    host = platform.node()
    for name in filter(None, (host, host.partition(".")[0], Path.home().name, os.environ.get("USER"))):
        text = re.sub(rf"\b{re.escape(name)}\b", "…", text)
    return text


@contextmanager
def _use_temporary_directory() -> Iterator[Path]:
    """Yield a temporary directory, and redirect all libraries' caches and temporary files to it."""
    environment, temporary = dict(os.environ), tempfile.gettempdir()
    with tempfile.TemporaryDirectory(prefix="biozoo-doctor-") as directory:
        os.environ.update(dict.fromkeys(("TMPDIR", "BIOZOO_CACHE", "MPLCONFIGDIR", "CUDA_CACHE_PATH"), directory))
        os.environ["MPL_IGNORE_SYSTEM_FONTS"] = "1"  # listing them anew can take a minute
        if not Path("~/.keras").expanduser().exists():  # Keras makes it, but one that is there may choose the backend
            os.environ.setdefault("KERAS_HOME", directory)
        tempfile.tempdir = directory
        try:
            yield Path(directory)
        finally:
            tempfile.tempdir = temporary
            os.environ.clear()
            os.environ.update(environment)
