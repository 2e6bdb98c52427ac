"""Runs of earlier formats are read as complete records, and can be loaded, resumed and trained further."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import biozoo
from biozoo import BiozooError
from biozoo.runs import directories
from biozoo.runs.migrations import FORMAT
from biozoo.zoo.config import Recipe

SETTINGS = {"epochs": 1, "image_size": 16, "dense": 4, "filters": 2}


@pytest.fixture(params=[1, 2], ids="format {}".format)
def stored_run(request, tmp_path):
    source = Path(__file__).parents[1] / f"stored/format-{request.param}/comparison/tiny_lateral_net/seed-0"
    return shutil.copytree(source, tmp_path / "run")


def test_migrated_record_has_every_current_key(stored_run, digit_run):
    record, current = (directories.read_record(run / "run.json") for run in (stored_run, digit_run))
    assert record["format"] == FORMAT
    assert record.keys() == current.keys() | {"unrecorded_keys"}
    assert record["config"]["recipe"].keys() == Recipe.model_fields.keys()


def test_only_a_run_with_image_hashes_has_known_provenance(stored_run):
    provenance = biozoo.load(stored_run).metadata.provenance
    assert (provenance.datasets, provenance.last_dataset) == (("digits",), "digits")
    assert provenance.is_unknown != (stored_run / "seen.npz").exists()


def test_unfinished_run_resumes_to_the_stored_weights(stored_run):
    expected = biozoo.load(stored_run).get_weights()
    with pytest.raises(BiozooError, match="seed was 0, now 1"):
        biozoo.train("tiny_lateral_net", "digits", stored_run, seed=1, **SETTINGS)
    record = json.loads((stored_run / "run.json").read_text())
    (stored_run / "run.json").write_text(json.dumps(record | {"status": "training"}))
    (stored_run / "model.keras").unlink()
    actual = biozoo.train("tiny_lateral_net", "digits", stored_run, **SETTINGS).get_weights()
    assert directories.read_record(stored_run / "run.json")["status"] == "finished"
    if keras.backend.backend() == "tensorflow":  # Another backend draws other initial weights.
        np.testing.assert_allclose(actual[0], expected[0], atol=1e-3)
