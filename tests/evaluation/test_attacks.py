import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import ops
from scipy.special import softmax

from biozoo import data
from biozoo.errors import BiozooError
from biozoo.evaluation import attacks
from biozoo.evaluation.attacks import Attack, parse_attack, run_attack
from biozoo.inference.predictor import Predictor

SHAPE = (6, 5, 3)


class LinearClassifier:
    """A classifier whose worst case is known. `preprocess` acts on the pixels first, and may mask the gradient."""

    batch_size = 32

    def __init__(self, weights, preprocess=lambda pixels: pixels):
        self.weights, self.preprocess, self.queries = weights.astype("float32"), preprocess, []

    def compute_logits(self, pixels):
        return ops.reshape(self.preprocess(pixels) - 127.5, (-1, len(self.weights))) @ self.weights

    def __call__(self, images):
        self.queries.append(np.array(images, "float32"))
        return softmax((self.queries[-1].reshape(len(images), -1) - 127.5) @ self.weights, axis=1)


def make_problem(classes=2, count=100):
    rng = np.random.default_rng(0)
    weights, images = rng.normal(0, 0.003, (90, classes)), rng.integers(0, 256, (count, *SHAPE), "uint8")
    targets = LinearClassifier(weights)(images).argmax(1)
    targets[:10] = (targets[:10] + 1) % classes
    return weights, images, targets


def compute_worst_case(weights, images, targets, radius):
    """The probabilities at the worst corner of each image's box, over every other class."""
    pixels, rows = images.reshape(len(images), 1, -1).astype(float), np.arange(len(images))
    directions = weights.T[None] - weights.T[targets][:, None]  # (images, classes, pixels)
    corners = np.clip(pixels + radius * np.sign(directions), 0, 255) - 127.5
    gains = np.where(np.eye(weights.shape[1], dtype=bool)[targets], -np.inf, (corners * directions).sum(2))
    return softmax(corners[rows, gains.argmax(1)] @ weights, axis=1)


@pytest.mark.parametrize(
    ("text", "attack", "name"),
    [
        ("pgd:1/255", Attack("pgd", 1, 10), "pgd:1/255"),
        (" PGD:4.0/255:10", Attack("pgd", 4, 10), "pgd:4/255"),
        ("pgd:0.5/255:40", Attack("pgd", 0.5, 40), "pgd:0.5/255:40"),
        ("pgd:.03", Attack("pgd", 7.65, 10), "pgd:0.03"),
        ("pgd:51/255", Attack("pgd", 51, 10), "pgd:0.2"),
        ("pgd:1e-5", Attack("pgd", 0.00255, 10), "pgd:1e-05"),
        ("fgsm:2/255", Attack("fgsm", 2, 1), "fgsm:2/255"),
    ],
)
def test_attack_name_is_canonical(text, attack, name):
    assert parse_attack(text) == parse_attack(name) == attack
    assert attack.name == name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *[(text, "as in pgd:1/255") for text in ("pgd", "cw:1/255", "pgd:-1/255", "pgd:nan", "pgd:1/0", None)],
        ("pgd:4", "ambiguous; write 4/255"),
        ("pgd:1", "ambiguous; write 1/255"),
        ("pgd:0", "above 0"),
        ("pgd:300/255", "under 255/255"),
        ("pgd:1/255:0", "steps must be an integer from 1 to 1000"),
        ("fgsm:1/255:3", "single step"),
    ],
)
def test_a_bad_attack_is_refused(text, message):
    with pytest.raises(BiozooError, match=message):
        parse_attack(text)


def test_parsing_needs_no_keras():
    script = "import sys, biozoo.evaluation.attacks as a; a.parse_attack('pgd:1/255'); sys.exit('keras' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("method", ["fgsm", "pgd"])
def test_binary_linear_model_matches_the_closed_form(method):
    weights, images, targets = make_problem()
    expected = compute_worst_case(weights, images, targets, 6)
    robust = expected.argmax(1) == targets
    actual, notes = run_attack(LinearClassifier(weights), parse_attack(f"{method}:6/255"), images, targets, 0)
    assert 0.2 < robust.mean() < 0.7
    np.testing.assert_array_equal(actual.argmax(1) == targets, robust)
    np.testing.assert_allclose(actual[robust], expected[robust], atol=1e-5)
    assert notes["stages"] == {"clean": 0.9, method: robust.mean(), "square": robust.mean()}
    assert notes["masked"] is False


def test_multiclass_linear_model_is_bounded_by_the_closed_form():
    weights, images, targets = make_problem(classes=5)
    robust = compute_worst_case(weights, images, targets, 3).argmax(1) == targets
    actual_robust = (
        run_attack(LinearClassifier(weights), parse_attack("pgd:3/255"), images, targets, 0)[0].argmax(1) == targets
    )
    assert actual_robust[robust].all()
    assert 0.2 < robust.mean() <= actual_robust.mean() <= robust.mean() + 0.02


def test_a_saturated_softmax_masks_nothing():
    weights, images, targets = make_problem()
    robust = compute_worst_case(weights, images, targets, 6).argmax(1) == targets
    assert (
        run_attack(LinearClassifier(1000 * weights), parse_attack("pgd:6/255"), images, targets, 0)[1]["stages"]["pgd"]
        == robust.mean()
    )


@pytest.mark.parametrize(
    "preprocess",
    [ops.stop_gradient, lambda x: 2 * ops.stop_gradient(x) - x, lambda x: x + ops.sqrt(x - x)],
    ids=["no gradient", "a misleading gradient", "a gradient of NaN"],
)
def test_gradient_masking_is_detected(preprocess):
    weights, images, targets = make_problem()
    expected_accuracy = np.mean(compute_worst_case(weights, images, targets, 6).argmax(1) == targets)
    notes = run_attack(LinearClassifier(weights, preprocess), parse_attack("pgd:6/255"), images, targets, 0)[1]
    assert notes["stages"]["pgd"] > 0.85
    assert expected_accuracy <= notes["stages"]["square"] <= expected_accuracy + 0.05
    assert notes["masked"] is True


def test_rounding_pixels_does_not_increase_robust_accuracy():
    weights, images, targets = make_problem()
    expected_accuracy = np.mean(compute_worst_case(weights, images, targets, 6).argmax(1) == targets)
    notes = {}
    for preprocess in (ops.copy, ops.round):
        pixels, head = keras.Input(SHAPE), keras.layers.Dense(2, "softmax", use_bias=False)
        model = keras.Model(pixels, head(keras.layers.Flatten()(preprocess(pixels) - 127.5)))
        head.set_weights([weights])
        notes[preprocess] = run_attack(Predictor(model, SHAPE, 128), parse_attack("pgd:6/255"), images, targets, 0)[1]
    assert notes[ops.copy]["stages"]["pgd"] == expected_accuracy
    assert notes[ops.round]["stages"]["pgd"] > 0.85
    assert notes[ops.round]["stages"]["square"] == pytest.approx(expected_accuracy, abs=0.05)
    assert [each["masked"] for each in notes.values()] == [False, True]


def test_transfer_works_with_permuted_source_classes():
    weights, images, targets = make_problem()
    expected_accuracy = np.mean(compute_worst_case(weights, images, targets, 6).argmax(1) == targets)
    masked, source = LinearClassifier(weights, ops.stop_gradient), LinearClassifier(weights[:, ::-1])
    stages = run_attack(masked, parse_attack("pgd:6/255"), images, targets, 0, source)[1]["stages"]
    assert list(stages) == ["clean", "pgd", "transfer", "square"]
    assert stages["pgd"] > stages["transfer"] == expected_accuracy


def test_every_query_stays_in_the_box_and_in_the_budget():
    weights, images, targets = make_problem()
    model, rows = (
        LinearClassifier(weights),
        compute_worst_case(weights, images, targets, 6).max(1).argmax(keepdims=True),
    )
    targets = model(images[rows]).argmax(1)
    notes = run_attack(model, parse_attack("pgd:1/255"), images[rows], targets, 0, LinearClassifier(weights))[1]
    queries = np.concatenate(model.queries)
    assert np.abs(queries - images[rows]).max() == 1
    assert 0 <= queries.min() <= queries.max() <= 255
    assert notes["queries"] <= len(queries) <= notes["queries"] + 5


def test_result_depends_on_the_seed_but_not_on_storage(tmp_path, monkeypatch):
    monkeypatch.setattr(attacks, "CHUNK_VALUES", 1)
    monkeypatch.setattr(attacks, "SMALL_IMAGE_QUERIES", 20)
    weights, images, targets = make_problem(classes=3)
    model, attack, stored = (
        LinearClassifier(weights),
        parse_attack("pgd:4/255"),
        data.write_store(tmp_path / "a.npy", images.shape, [images]),
    )
    first, same, other = (
        run_attack(model, attack, x, targets, s)[0] for x, s in ((images, 0), (stored, 0), (images, 1))
    )
    np.testing.assert_array_equal(first, same)
    assert not np.array_equal(first, other)


def test_nan_model_has_zero_robust_accuracy():
    weights, images, targets = make_problem()
    notes = run_attack(LinearClassifier(weights * np.nan), parse_attack("pgd:1/255"), images, targets, 0)[1]
    assert notes["stages"] == {"clean": 0, "pgd": 0, "square": 0}
