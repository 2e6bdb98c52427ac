"""Loading the images on which a trained model is quantized, or its novelty statistics are fitted."""

from dataclasses import replace
from typing import Any

import numpy as np

from biozoo import data as datasets
from biozoo.data import Dataset, Preparation, SourceOptions
from biozoo.data.sources import open_source
from biozoo.errors import BiozooError
from biozoo.zoo.metadata import ModelMetadata


def load_calibration_data(
    data: Any, metadata: ModelMetadata, preparation: Preparation, source_options: SourceOptions
) -> Dataset:
    """Load `data` as for training. A sample of one image per class, which cannot be stratified, is split in half.

    Args:
        data: Any form of data. None loads that of the run which `metadata` describes, with the run's source options.
        metadata: Of the model.
        preparation: That of the model.
        source_options: The user's.
    """
    provenance = metadata.provenance
    if data is None:
        data = provenance.data_path or ("digits" if provenance.last_dataset == "digits" else None)
        if data is None:
            raise BiozooError("this needs labelled images, and the model records none; name them with --data (data)")
        source_options = SourceOptions.from_record(provenance.data_options).override(source_options)
    try:
        return datasets.load(data, preparation, source_options)
    except BiozooError:
        if set(open_source(data).splits) != {"train"}:
            raise
        sample = datasets.load_test(data, preparation, source_options, everything=True)
        if len(sample.test) < 2 or np.bincount(sample.test.labels).max() > 1:
            raise
    return replace(sample, train=sample.test.select(np.s_[::2]), val=sample.test.select(np.s_[1::2]))
