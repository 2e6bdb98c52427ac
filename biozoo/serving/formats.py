"""The export formats, and the numbered version directories that a model server watches: DIR/1, DIR/2, ..."""

import os
import shutil
import threading
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import numpy as np

from biozoo._util import quiet
from biozoo.errors import BiozooError, summarize_error
from biozoo.serving.classifier import Classifier

# Converting and loading redirect the process's output streams, and converting changes the model's precision.
CONVERSION_LOCK = threading.Lock()


@dataclass(frozen=True)
class Format:
    """An export format.

    Attributes:
        name: The value of `--format`, and the name of the extra that installs its packages.
        file_name: The file that identifies a version directory of this format.
        module_name: The module of this package that defines `write_model` and `load_classifier`.
        runtime: The package that runs an export.
        converters: The packages that writing one needs, besides TensorFlow.
        has_int8: Whether the module also defines `quantize_activations`, `quantize_weights` and `write_content`.
    """

    name: str
    file_name: str
    module_name: str
    runtime: str
    converters: tuple[str, ...] = ()
    has_int8: bool = False

    def require_packages(self, packages: Iterable[str]) -> None:
        """Raise `BiozooError` with the install command if any of `packages` is not installed."""
        for package in packages:
            if find_spec(package) is None:
                target = "." if self.runtime == "tensorflow" else f".[{self.name}]"
                raise BiozooError(
                    f'the {self.name} format needs {package}: run pip install "{target}" in biozoo\'s clone'
                )

    @property
    def module(self) -> ModuleType:
        """The format's implementation, imported on first use."""
        self.require_packages([self.runtime])
        if self.runtime == "tensorflow":
            quiet.import_keras()
        return import_module(f"biozoo.serving.{self.module_name}")

    def load_classifier(self, path: Path) -> Classifier:
        """Load the export at `path`, and run it on one black image so that a corrupt file fails here."""
        try:
            classifier = self.module.load_classifier(path)
            probabilities = classifier.classify(np.zeros((1, *classifier.metadata.preparation.shape), np.uint8))
        except BiozooError:
            raise
        except Exception as error:  # The runtimes' exceptions have no narrower common base.
            raise BiozooError(f"{path}: damaged, or not exported by biozoo ({summarize_error(error)})") from error
        if probabilities.shape != (1, class_count := len(classifier.metadata.class_names)):
            raise BiozooError(f"{path}: has {class_count} class names for {probabilities.size} outputs")
        return classifier


FORMATS = {
    format.name: format
    for format in (
        Format("savedmodel", "saved_model.pb", "saved_model_format", "tensorflow"),
        Format("onnx", "model.onnx", "onnx_format", "onnxruntime", ("onnx", "tf2onnx"), has_int8=True),
        Format("litert", "model.tflite", "litert_format", "ai_edge_litert", has_int8=True),
    )
}


def get_next_version(output_directory: Path, format: Format) -> Path:
    """Return the path after the highest version in `output_directory`.

    Raises:
        BiozooError: If the directory contains anything but versions in `format`, which a server would try to load.
    """
    if output_directory.exists() and not output_directory.is_dir():
        raise BiozooError(f"{output_directory}: is a file; an export needs a directory")
    entries = list(output_directory.glob("[!.]*"))
    for entry in entries:
        if not (_is_version(entry) and (entry / format.file_name).is_file()):
            raise BiozooError(
                f"{output_directory}: contains {entry.name}, which is not a version in the {format.name} format; "
                "pass a new or empty directory"
            )
    return output_directory / str(max((int(entry.name) for entry in entries), default=0) + 1)


def publish_version(output_directory: Path, format: Format, write_file: Callable[[Path], None]) -> Path:
    """Call `write_file` on a path in a hidden directory, rename that atomically to the next version, and return it."""
    staging_directory = output_directory / f".partial-{uuid.uuid4().hex}"
    staging_directory.mkdir(parents=True)  # not mkdtemp, whose directory a server under another user could not read
    try:
        write_file(staging_directory / format.file_name)
        for path in filter(Path.is_file, staging_directory.rglob("*")):
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        while True:
            version_directory = get_next_version(output_directory, format)
            try:
                return staging_directory.rename(version_directory)
            except OSError:
                if not version_directory.exists():  # Otherwise a concurrent export has taken the number.
                    raise
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def find_export(path: Path) -> tuple[Format, Path] | None:
    """Return the format and file of an export, given that file, its version directory, or that one's parent."""
    newest_version = max(filter(_is_version, path.glob("*")), key=lambda entry: int(entry.name), default=path)
    for format in FORMATS.values():
        for candidate in (path, path / format.file_name, newest_version / format.file_name):
            if candidate.suffix == Path(format.file_name).suffix and candidate.is_file():
                return format, candidate
    return None


def _is_version(path: Path) -> bool:
    """Return True if the last component of `path` is a version number."""
    return path.name.isascii() and path.name.isdecimal()
