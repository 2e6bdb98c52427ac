"""Suppression of TensorFlow's start-up messages, which would obscure a one-line error."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module


def import_keras() -> None:
    """Import Keras with standard error suppressed: TensorFlow writes to it before reading its log level."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if "tensorflow" not in sys.modules:  # TensorFlow reads this variable when it initializes its devices
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    with suppress_output(2):
        import_module("keras")


@contextmanager
def suppress_output(descriptor: int) -> Iterator[None]:
    """Discard writes to standard output (`descriptor` 1) or error (2), including native code and subprocesses."""
    _flush_streams()
    original, null_device = os.dup(descriptor), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(null_device, descriptor)
        yield
    finally:
        _flush_streams()
        os.dup2(original, descriptor)
        os.close(original)
        os.close(null_device)


def _flush_streams() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
