"""No route through `train`, `evaluate` and `compare` scores a model on its training images without a warning."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import biozoo
from biozoo.data import SourceOptions, load
from biozoo.errors import BiozooError
from biozoo.evaluation import selection
from biozoo.runs.migrations import migrate_record
from biozoo.runs.provenance import Provenance
from biozoo.training.plan import create_object_plan
from biozoo.zoo.metadata import ModelMetadata, set_metadata
from biozoo.zoo.spec import resolve_model

IMAGES = np.random.default_rng(0).integers(0, 256, (100, 12, 12, 1), np.uint8)
LABELS = np.arange(100) % 2
PATTERN = "^(p[0-9]+)_"
ONE_EPOCH = {"epochs": 1, "min_steps": 0}
CLEAN_ONLY = {"corruptions": None, "images": False}


def build_classifier(use_bias=True):
    layers = [keras.layers.Rescaling(1 / 127.5, -1), keras.layers.Flatten()]
    head = keras.layers.Dense(2, "softmax", use_bias=use_bias)
    return keras.Sequential([keras.Input((12, 12, 1)), *layers, head], name="linear")


def build_memorizer(use_bias=True):
    """Return a classifier that was fitted outside biozoo to the random labels of all `IMAGES`."""
    model, kernel = build_classifier(use_bias), np.linalg.pinv(IMAGES.reshape(100, -1) / 127.5 - 1)
    model.set_weights([kernel @ (np.eye(2)[LABELS] * 10 - 5), np.array([0.01, 0])][: 1 + use_bias])
    return model


def write_images(directory, images, name_format):
    for index, image in enumerate(images):
        (directory / f"c{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(directory / f"c{index % 2}" / name_format.format(index // 5, index))
    return directory


def convert_to_format_2(directory):
    """Rewrite the record of a comparison without the keys by which the current format lists checked models."""
    record = json.loads((directory / "comparison.json").read_text())
    record = {key: value for key, value in record.items() if key not in ("unchecked_models", "outdated_models")}
    (directory / "comparison.json").write_text(json.dumps(record | {"format": 2}))


@pytest.fixture(scope="module")
def grouped_run(tmp_path_factory):
    """A run with groups, its data in a directory named like the bundled data, and a copy of its model file."""
    root = tmp_path_factory.mktemp("leaks")
    data = write_images(root / "digits", IMAGES, "p{}_{}.png")
    biozoo.train(build_classifier(), data, root / "run", group_pattern=PATTERN, **ONE_EPOCH)
    return root / "run", data, Path(shutil.copy(root / "run" / "model.keras", root / "copy.keras"))


@pytest.mark.parametrize(
    ("build", "pretrained", "expected_status", "keeps_weights"),
    [
        (build_classifier, None, "untrained", True),
        (build_memorizer, None, "unknown", True),
        (lambda: build_memorizer(use_bias=False), None, "unknown", True),
        (build_memorizer, False, "untrained", False),
        (lambda: build_memorizer(use_bias=False), False, "untrained", False),
    ],
)
def test_object_counts_as_untrained_only_if_it_is(build, pretrained, expected_status, keeps_weights):
    model = build()
    kernel = model.get_weights()[0]
    plan = create_object_plan(resolve_model(model, pretrained=pretrained), load((IMAGES, LABELS)), {})
    assert plan.build_model() is model
    assert model.metadata.provenance.status == expected_status
    assert np.array_equal(model.get_weights()[0], kernel) == keeps_weights


def test_copied_ungrouped_model_keeps_only_a_generated_split():
    model = build_memorizer()
    provenance = Provenance(datasets=("a.npz",), last_dataset="a.npz", data_options={"group": False})
    set_metadata(model, ModelMetadata(provenance=provenance))
    leaky = {"train": (IMAGES[:80], LABELS[:80]), "test": (IMAGES[60:], LABELS[60:])}
    assert biozoo.evaluate(model, leaky, None).images[0] == 20
    options = selection.add_recorded_source_options(SourceOptions(), [resolve_model(model)], (IMAGES, LABELS))
    assert options.group is False


def test_copied_file_needs_its_source_options_again(grouped_run):
    run, data, copy = grouped_run
    with pytest.raises(BiozooError, match="was trained with group_pattern"):
        biozoo.evaluate(copy, data, None, split="test")
    table = biozoo.evaluate(copy, data, None, split="test", group_pattern=PATTERN)
    assert (table.images[0], table.group_count[0]) == (20, 4)
    assert table.accuracy[0] == biozoo.evaluate(run, corruptions=None).accuracy[0]


def test_directory_named_digits_is_not_the_bundled_data(grouped_run):
    with pytest.raises(BiozooError, match="does not record where its data is"):
        biozoo.evaluate(grouped_run[2])


def test_compare_and_train_use_the_recorded_source_options(grouped_run, tmp_path):
    run, data, _ = grouped_run
    table = biozoo.compare([run], data, tmp_path / "comparison", split="test", **CLEAN_ONLY)
    assert (table.images[0], table.group_count[0]) == (20, 4)
    assert "--data ./digits" in json.loads((tmp_path / "comparison/comparison.json").read_text())["portable_command"]
    assert biozoo.train(run, data, **ONE_EPOCH).metadata.provenance.data_options == {"group_pattern": PATTERN}


def test_conflicting_recorded_options_need_an_explicit_one(grouped_run):
    run, data, _ = grouped_run
    other = biozoo.load(run)
    set_metadata(
        other, other.metadata.replace(provenance=other.metadata.provenance.replace(data_options={"group": "a"}))
    )
    specs = [resolve_model(run), resolve_model(other)]
    with pytest.raises(BiozooError, match="trained with different options"):
        selection.add_recorded_source_options(SourceOptions(), specs, data)
    assert selection.add_recorded_source_options(SourceOptions(group="b"), specs, data).to_record() == {"group": "b"}


def test_shifted_set_excludes_the_images_of_every_fold(tmp_path):
    data, shifts = (IMAGES[:90], LABELS[:90]), {"all": (IMAGES, LABELS)}
    table = biozoo.compare(
        build_classifier(), data, tmp_path, seeds=1, folds=2, shifts=shifts, **CLEAN_ONLY, **ONE_EPOCH
    )
    assert table.images.tolist() == [90, 10]


def test_shifted_sets_take_the_source_options_that_apply_to_them(tmp_path):
    directory = write_images(tmp_path / "night", IMAGES[:10], "{}_{}.png")
    rows = [f"night/{path.parent.name}/{path.name},{path.parent.name},other" for path in directory.glob("*/*")]
    (tmp_path / "night.csv").write_text("\n".join(["scan,finding,label", *rows]))
    write_images(directory, IMAGES[10:20], "{}_{}_mask.png")
    sources = {"files": directory, "table": tmp_path / "night.csv", "arrays": (IMAGES[:10], ["c0", "c1"] * 5)}
    options = SourceOptions(include="!*_mask*", path_column="scan", label_column="finding")
    splits, class_names = selection.load_shifts(selection.validate_shifts(sources), {}, ["c0", "c1"], [], options)
    assert ([len(split) for split in splits.values()], class_names) == ([10, 10, 10], ("c0", "c1"))


def test_resumed_format_2_comparison_warns_of_unknown_provenance(tmp_path):
    build_memorizer().save(tmp_path / "external.keras")
    arguments = [tmp_path / "external.keras"], (IMAGES, LABELS), tmp_path / "out"
    biozoo.compare(*arguments, split="test", group=False, **CLEAN_ONLY)
    convert_to_format_2(tmp_path / "out")
    for _ in range(2):
        assert biozoo.compare(*arguments, **CLEAN_ONLY).accuracy[0] == 1
        (warning,) = json.loads((tmp_path / "out/comparison.json").read_text())["warnings"]
        assert "may include training images" in warning and "external" in warning


def test_format_2_comparison_with_a_retina_opens_but_is_not_extended(tmp_path):
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
    model = keras.Sequential([keras.Input((32, 32, 1)), *layers])
    set_metadata(model, ModelMetadata(class_names=("0", "1")).as_pretrained())
    biozoo.save(model, tmp_path / "model.keras")
    data = {"test": (np.resize(IMAGES, (10, 32, 32, 1)), LABELS[:10])}
    arguments = [f"{tmp_path / 'model.keras'}+retina"], data, tmp_path / "out"
    expected = biozoo.compare(*arguments, group=False, **CLEAN_ONLY)
    convert_to_format_2(tmp_path / "out")
    assert biozoo.compare(*arguments, **CLEAN_ONLY).accuracy.tolist() == expected.accuracy.tolist()
    with pytest.raises(BiozooError, match="earlier release's retina"):
        biozoo.compare(*arguments, corruptions=["fog"])


def test_format_2_comparison_without_a_retina_has_no_outdated_model():
    path = Path(__file__).parents[1] / "stored/format-2/comparison/comparison.json"
    assert migrate_record(json.loads(path.read_text()), "comparison", path)["outdated_models"] == []
