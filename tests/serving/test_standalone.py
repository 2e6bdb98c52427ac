"""Exports against Keras, all run by one process that cannot import biozoo."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import biozoo
from biozoo.zoo import catalog

NAMES = [
    name for name in biozoo.list_models() if not catalog.find_config(name).is_trained
]  # the others need a download

FORMATS = ("savedmodel", "onnx", "litert")
# Together they cover the LCL at distances 0 and 1, OOCS, SimpleCell, Angle, the cortex layers, and each family.
IN_EVERY_FORMAT = (
    "tiny_lateral_net",
    "tiny_lateral_net_d1",
    "oocsn",
    "v2network_v1_cut",
    "resnet34_oocs",
    "cortex_net",
)
CASES = [f"{name}.{format}" for name in NAMES for format in (FORMATS if name in IN_EVERY_FORMAT else FORMATS[:1])]


@pytest.fixture(scope="module")
def results(build_sensitive_model, generate_images, lateral_model, exports, tmp_path_factory):
    """The outputs of Keras and of the export, for each case."""
    root, expected = tmp_path_factory.mktemp("cases"), {}

    def record_case(case, model):
        images = generate_images(7, model.input_shape[1:]).astype("float32")
        np.save(root / case / "images.npy", images)
        expected[case] = model(images).numpy()

    for name in NAMES:
        model = build_sensitive_model(name)
        for case in (case for case in CASES if Path(case).stem == name):
            biozoo.export(model, root / case / "export", Path(case).suffix[1:])
            record_case(case, model)
    for format in FORMATS:
        shutil.copytree(exports[format], root / f"served.{format}" / "export")
        record_case(f"served.{format}", lateral_model)
    subprocess.run([sys.executable, Path(__file__).with_name("run_without_biozoo.py"), root], check=True, cwd=root)
    return {case: (expected[case], dict(np.load(root / case / "outputs.npz"))) for case in expected}


@pytest.mark.parametrize("case", [*CASES, *(f"served.{format}" for format in FORMATS)])
def test_an_export_matches_keras_at_batch_1_and_7(case, results):
    expected, outputs = results[case]
    assert expected.std(0).min() > 0.01 and expected.max() < 0.99
    np.testing.assert_allclose(outputs["one"], expected[:1], atol=1e-4, rtol=0)
    np.testing.assert_allclose(outputs["seven"], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_stores_its_class_names(format, results, lateral_model):
    assert tuple(results[f"served.{format}"][1]["names"]) == lateral_model.metadata.class_names
    assert list(results[f"oocsn.{format}"][1]["names"]) == ["0", "1", "2", "3"]


@pytest.mark.parametrize("signature", ["serving_default", "serving_bytes"])
def test_the_cpp_loader_runs_each_signature(signature, results, lateral_model):
    expected, outputs = results["served.savedmodel"]
    np.testing.assert_allclose(outputs[signature], expected, atol=1e-4, rtol=0)
    assert list(outputs[f"{signature}_labels"]) == [lateral_model.metadata.class_names[i] for i in expected.argmax(1)]


def test_the_cpp_loader_enforces_the_pixel_limit(results):
    assert "more than the limit" in str(results["served.savedmodel"][1]["error"])


def test_1000_requests_from_8_threads_change_nothing(results):
    _, outputs = results["served.savedmodel"]
    assert outputs["before"].size and (outputs["after"] == outputs["before"]).all()
    assert (outputs["concurrent"] == outputs["sequential"][np.arange(1000) % 7]).all()


def test_the_warmup_file_has_a_valid_request_for_each_signature(results):
    _, outputs = results["served.savedmodel"]
    assert list(outputs["warmup_signatures"]) == ["serving_default", "serving_bytes"]
    np.testing.assert_allclose(*outputs["warmup_probabilities"], atol=1e-6)  # Both send one black image.
