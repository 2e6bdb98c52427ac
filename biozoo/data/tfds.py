"""Reading data sets of tensorflow-datasets by name. No host is contacted unless the data set must be downloaded."""

import os
import sys
from contextlib import redirect_stdout, suppress
from difflib import get_close_matches
from types import ModuleType
from typing import Any

import numpy as np

from biozoo._util.log import logger
from biozoo._util.types import Size
from biozoo.data import storage
from biozoo.data.arrays import share_training_scale
from biozoo.data.cached_split import CachedSplit
from biozoo.data.image_stats import hash_bytes
from biozoo.data.labels import disambiguate_class_names
from biozoo.data.preparation import Preparation
from biozoo.data.raw import ImageCollector, PreparedImages, RawData, collect_examples
from biozoo.data.split_names import identify_splits, prefer_standard_names
from biozoo.data.streams import StreamSplit
from biozoo.errors import BiozooError, format_names, summarize_error


def open_tfds(name: str) -> RawData:
    """Return the labeled splits of the TFDS data set `name`, after downloading it if necessary."""
    builder = find_builder(name)
    feature_keys = _find_feature_keys(name, builder.info)
    if not builder.is_prepared():
        _download_dataset(name, builder)
    class_names = disambiguate_class_names(builder.info.features[feature_keys[1]].names)
    known_splits = prefer_standard_names(identify_splits(builder.info.splits))
    splits = {}
    for tfds_split_name, split_name in known_splits.items():
        split = TfdsSplit(name, builder, tfds_split_name, feature_keys, class_names)
        if split.has_labels():
            splits[split_name] = split
        else:
            logger.info(f"{name}: skipped the {tfds_split_name} split, which has no labels")
    if unknown_splits := [split_name for split_name in builder.info.splits if split_name not in known_splits]:
        logger.info(f"{name}: skipped the split(s) {format_names(unknown_splits)}")
    share_training_scale(splits)
    return RawData({split_name: split.wrap_in_cache() for split_name, split in splits.items()}, class_names)


def find_builder(name: str) -> Any:
    """Return the builder of a data set that TFDS ships or that is prepared locally, without contacting a host."""
    tfds = _import_tfds_offline(name)
    try:
        return tfds.builder(name, try_gcs=False)
    except tfds.core.registered.DatasetNotFoundError:
        matches = get_close_matches(name, ["digits", *tfds.list_builders(with_community_datasets=False)], 1, 0.75)
        hint = f": did you mean {matches[0]}?" if matches else ""
        raise BiozooError(f"{name}: no such file or directory, and no such TFDS data set{hint}") from None
    except Exception as error:  # TFDS raises many types for an unknown config or version.
        raise BiozooError(f"{name}: no such file or directory, and TFDS reports: {summarize_error(error)}") from error


def _import_tfds_offline(name: str) -> ModuleType:
    """Import and return TFDS, with its requests to the cloud metadata service and to Cloud Storage disabled."""
    os.environ.setdefault("NO_GCE_CHECK", "true")
    try:
        import tensorflow  # TFDS imports it lazily, and would fail only after the download.

        _limit_gpu_memory(tensorflow)
        import tensorflow_datasets as tfds
        from tensorflow_datasets.core.utils import gcs_utils
    except ImportError as error:
        raise BiozooError(f"{name}: no such file or directory, and a TFDS name needs {error.name} installed") from None
    gcs_utils._is_gcs_disabled = True  # No public option prevents fetching a data set's description.
    return tfds


def _limit_gpu_memory(tf: ModuleType) -> None:
    """Prevent TFDS's first op from reserving all GPU memory: enable growth, or hide the GPUs on another backend."""
    keras = sys.modules.get("keras")
    backend = keras.backend.backend() if keras else os.environ.get("KERAS_BACKEND", "tensorflow")
    with suppress(RuntimeError, ValueError):  # The caller has already configured the devices.
        if backend != "tensorflow":
            tf.config.set_visible_devices([], "GPU")
        for gpu in tf.config.get_visible_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)


def _find_feature_keys(name: str, info: Any) -> tuple[str, str]:
    """Return the keys of the image and of its label in the DatasetInfo `info`."""
    from tensorflow_datasets import features

    candidates: list[Any] = [info.supervised_keys or (), ("image", "label")]
    for keys in candidates:
        found = [info.features[key] for key in keys if isinstance(key, str) and key in info.features]
        if len(found) == 2 and isinstance(found[0], features.Image) and isinstance(found[1], features.ClassLabel):
            return keys[0], keys[1]
    raise BiozooError(f"{name}: this TFDS data set is not for image classification")


def _download_dataset(name: str, builder: Any) -> None:
    """Download and prepare the data set of `builder`."""
    from tensorflow_datasets import download

    logger.info(f"{name}: downloading to {builder.data_dir}")
    try:
        with redirect_stdout(sys.stderr):  # TFDS prints its progress, and standard output is for results.
            builder.download_and_prepare(download_config=download.DownloadConfig(try_download_gcs=False))
    except Exception as error:  # The network, the disk and the data set's own code raise different types.
        raise BiozooError(f"{name}: TFDS could not download it: {summarize_error(error)}") from error


class TfdsSplit(StreamSplit):
    """One split of a TFDS builder, whose DatasetInfo usually makes the first pass unnecessary."""

    def __init__(
        self, name: str, builder: Any, split_name: str, feature_keys: tuple[str, str], class_names: tuple[str, ...]
    ) -> None:
        from tensorflow_datasets import ReadConfig

        image_key, label_key = feature_keys
        self._builder = builder
        self._split_name = split_name
        self._class_names = class_names
        self._image_feature = builder.info.features[image_key]
        # With autocaching, TFDS would keep its own copy in memory, and warn when `has_labels` stops early.
        examples = builder.as_dataset(split_name, read_config=ReadConfig(try_autocache=False))
        self._pairs = examples.map(lambda example: (example[image_key], example[label_key]))
        super().__init__(self._pairs, f"{name} ({split_name})")
        if self._image_feature.np_dtype == np.uint8:
            self.white_level = 255

    def wrap_in_cache(self) -> CachedSplit:
        """Return this split with its decoded images cached until the builder's files change."""
        directory = self._builder.data_path  # This is TFDS's own path type, and may be in a bucket.
        files = sorted((file.name, file.stat().length, file.stat().mtime) for file in directory.iterdir())
        state = hash_bytes(ascii((files, self._builder.info.as_json)).encode())
        return CachedSplit(self, (str(directory), self._split_name), state)

    def has_labels(self) -> bool:
        """Return whether the first label is valid. A competition's test split has the label -1 throughout."""
        return any(label >= 0 for _, label in self._pairs.take(1))

    def get_classes(self) -> set[str]:
        return set(self._class_names)

    def iterate_sizes(self) -> set[Size]:
        height, width, _ = self._image_feature.shape
        return {(height, width)} if height and width else super().iterate_sizes()

    def may_have_color(self) -> bool:
        return self._image_feature.shape[2] != 1

    def read_images(
        self, preparation: Preparation, collect_images: ImageCollector = storage.collect_images
    ) -> PreparedImages:
        class_names = np.array(self._class_names)
        image_count = self._builder.info.splits[self._split_name].num_examples
        batches = ((images, class_names[labels.astype(int)]) for images, labels in self.iterate_batches())
        examples = self.iterate_examples(batches, preparation)
        return collect_examples(examples, image_count, preparation.shape, collect_images)
