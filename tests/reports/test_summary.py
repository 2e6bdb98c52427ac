"""The verdicts and caveats, as the terminal shows them."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, recall_score

from biozoo import corruptions, statistics
from biozoo.errors import BiozooError
from biozoo.reports import summarise_comparison
from biozoo.reports.findings import Findings
from biozoo.reports.thumbnails import select_disagreement_examples

BASE, CLOSE, HIGH, LOW = [0.80, 0.81, 0.82], [0.80, 0.82, 0.84], [0.90, 0.91, 0.92], [0.60, 0.61, 0.62]


@pytest.fixture
def summarise(write_comparison_files):
    """Return a function that writes a comparison, and returns each paragraph of its summary as one line."""

    def get_paragraphs(clean, corrupted=None, keys=(), **options):
        summary = summarise_comparison(write_comparison_files(clean, corrupted, keys, **options))
        return [" ".join(paragraph.split()) for paragraph in summary.split("\n\n")]

    return get_paragraphs


def draw_runs(seed, accuracy):
    return np.random.default_rng(seed).random((3, 1000)) < accuracy


def test_difference_is_candidate_minus_baseline_whichever_is_higher(summarise):
    keys = ["fog:5", "rotate:2"]
    table, clean, corrupted, _ = summarise({"base": BASE, "new": HIGH}, {"base": BASE, "new": LOW}, keys)
    assert (
        table == "Accuracy, % Clean Corrupted (MNIST-C) Parameters "
        "base 81.0 ± 1.0 81.0 ± 1.0 1,234 new 91.0 ± 1.0 61.0 ± 1.0 1,234"
    )
    assert clean == (
        "Accuracy without corruption, on 1,000 images: new is more accurate than base. new minus base: +10.0 points "
        "(91.0% against 81.0%), 95% interval +7.5 to +12.5, significant (p <0.001)."
    )
    assert corrupted == (
        "Accuracy under 2 MNIST-C corruptions: new is less accurate than base. new minus base: -20.0 points "
        "(61.0% against 81.0%), 95% interval -23.0 to -17.0, significant (p <0.001)."
    )


def test_each_suite_has_its_own_verdict(summarise):
    _, _, first, second, _ = summarise({"base": BASE}, keys=["imagenet-c/fog:1", "fog:5"])
    assert first.startswith("Accuracy under the ImageNet-C corruption fog: base scores 80.0% (95% interval")
    assert second.startswith("Accuracy under the MNIST-C corruption fog: base scores 76.0% (95% interval")


def test_low_seed_variance_on_few_images_is_not_significant(summarise):
    scores = {"base": [0.80, 0.80, 0.825], "new": [0.875, 0.9, 0.9]}
    assert statistics.welch(*scores.values()).p < 0.005
    clean = summarise(scores, labels=np.arange(40) % 2)[1]
    assert "new is not significantly different from base." in clean
    high = float(re.search(r"to \+([\d.]+),", clean)[1])
    assert float(re.search(r"up to ([\d.]+) points remains plausible", clean)[1]) == pytest.approx(
        high + 0.05, abs=0.051
    )
    assert "Twice as many test images would narrow" in clean


def test_high_seed_variance_suggests_more_seeds(summarise):
    assert "Twice as many seeds would narrow" in summarise({"base": BASE, "new": [0.7, 0.85, 0.95]})[1]


def test_difference_within_one_group_is_not_significant(summarise):
    clean = summarise({"base": BASE, "new": HIGH}, groups=np.arange(1000) // 125)[1]
    assert "on 1,000 images in 8 groups: new is not significantly different from base." in clean


def test_mixed_outcomes_are_all_named(summarise):
    clean = summarise({"base": BASE, "low": LOW, "close": CLOSE, "high": HIGH})[1]
    assert "high is more accurate than base. low is less accurate than base. close is not significantly" in clean


def test_many_models_are_abbreviated(summarise):
    clean = summarise(
        {"base": LOW, "a": BASE, "b": HIGH, "c": CLOSE, "d": BASE, "plain": BASE}, controls={"plain": None}
    )[1]
    assert "b and 4 other models are more accurate than base." in clean
    assert "b minus the control plain: +10.0 points" in clean
    assert clean.endswith("The report's tables have 1 more comparison.")


def test_control_is_tested_against_its_own_model(write_comparison_files):
    models = {"base": LOW, "a": HIGH, "b": HIGH, "a_plain": BASE, "base_plain": LOW}
    directory = write_comparison_files(models, keys=(), controls={"a_plain": "a", "base_plain": "base"})
    assert [pair for pair in Findings(directory).headline[0].contrasts if pair[1] != "base"] == [("a", "a_plain")]


def test_verdict_uses_the_corrected_p_value(summarise):
    clean = summarise({"base": BASE, "new": [0.83, 0.84, 0.85], "other": CLOSE}, keys=["fog:5"])[1]
    assert "more accurate" not in clean
    assert "not significant after the correction for multiple tests" in clean


def test_closed_gate_qualifies_a_null_result(summarise):
    table, clean, _ = summarise({"base": BASE, "new": BASE}, run_columns={"new": {"gate:attached_gate": 0.01}})
    assert table.endswith("Gate opening base 81.0 ± 1.0 1,234 new 81.0 ± 1.0 1,234 0.01")
    assert "In new the gate that admits the attached part stayed nearly closed" in clean


@pytest.mark.parametrize(
    ("clean", "fields", "expected"),
    [
        ({"base": [0.5], "new": [0.9]}, {}, "test images only. Only one seed of base and new was trained"),
        ({"base": [0.5], "new": HIGH}, {}, "and of seeds. Only one seed of base was trained"),
        ({"base": [0.5] * 3, "new": [0.9] * 3}, {}, "All seeds of base and new gave the same result"),
        ({"base": [0.5], "new": HIGH}, {"origins": {"base": "as it is", "new": "new head"}}, "training: base. Trained"),
        ({"base": LOW, "new": HIGH}, {"format": 1}, "stored only each run's accuracy"),
        ({"base": LOW, "new": HIGH}, {"data": {"left_out": 7}}, "Excluded test images: 7 used in training"),
        (
            {"base": LOW, "new": HIGH},
            {"data": {"grouping": {"excluded_counts": {"test": {"near_duplicate": 3}}}}},
            "3 nearly identical",
        ),
        (
            {"base": LOW, "new": HIGH},
            {"robust_models": ["new"], "keys": ["imagenet-c/fog:1"]},
            "training of new used random degradations that share families",
        ),
    ],
)
def test_caveats_follow_the_verdict(summarise, clean, fields, expected):
    table, verdict, *_, notes = summarise(clean, **fields)
    assert "new is more accurate than base" in verdict
    assert expected in notes
    assert "± 0.0" not in table


def test_warnings_precede_the_scores(summarise):
    grouping = {"kind": "inferred", "image_count": 600, "near_duplicate_count": 400}
    data, run_columns = {"grouping": grouping, "untested_classes": ["rust"]}, {"base": {"val_accuracy": 0.88}}
    groups, classes, gap, table, _, notes = summarise({"base": [0.1]}, data=data, run_columns=run_columns)
    assert groups.startswith("Warning: 400 of 600 images have a near duplicate")
    assert "--group" in groups
    assert classes.startswith("Warning: The scores do not cover 'rust'")
    assert gap.startswith("Warning: base has an accuracy of 88.0% on the validation images but 10.0% on the test")
    assert "chance" not in table + notes


def test_format_1_is_tested_as_unpaired_accuracies(write_comparison_files):
    findings = Findings(
        write_comparison_files({"base": [0.8], "new": [0.83]}, format=1, keys=["fog:1", "fog:3", "zigzag:5"])
    )
    assert findings.headline[1].scores["base"] == pytest.approx([76.5])
    mean, _, high, _ = findings.headline[0].contrasts["new", "base"].difference
    assert mean == pytest.approx(3)
    assert high - mean == pytest.approx(196 * np.sqrt((0.8 * 0.2 + 0.83 * 0.17) / 1000), rel=0.05)


def test_failed_seeds_are_counted_and_stay_in_the_mean(summarise):
    table, *_, failures = summarise({"base": BASE, "new": [0.9, 0.1, 0.11]}, diverged=[("new", 1)])
    assert "new 37.0 ±" in table
    assert "new: 1 of 3 seeds diverged: seed-1." in failures
    assert "new: 2 of 3 seeds scored near the chance level of 10% accuracy: seed-1 and seed-2." in failures
    assert "base" not in failures


@pytest.mark.parametrize(("version", "chance"), [(3, "50% balanced accuracy"), (1, "96% accuracy")])
def test_near_chance_on_classes_of_96_and_4_percent(summarise, version, chance):
    failures = summarise({"constant": [0.96], "good": [0.995]}, labels=np.arange(1000) // 960, format=version)[-1]
    assert failures.startswith(f"constant: 1 of 1 seeds scored near the chance level of {chance}: seed-0. All scores")


def test_imbalanced_classes_are_scored_by_balanced_accuracy(write_comparison_files):
    labels = np.arange(1000) // 800
    biased, unbiased = draw_runs(0, np.where(labels, 0.4, 0.99)), draw_runs(1, 0.8)
    assert biased.mean() > unbiased.mean() + 0.05
    findings = Findings(write_comparison_files({"biased": biased, "unbiased": unbiased}, keys=(), labels=labels))
    clean, predicted = findings.headline[0], np.where(unbiased[0], labels, 1 - labels)
    assert clean.contrasts["unbiased", "biased"].outcome == "better"
    assert clean.scores["unbiased"][0] == pytest.approx(100 * balanced_accuracy_score(labels, predicted))
    recalls = [recall.scores["unbiased"][0] for recall in findings.compute_recalls()]
    assert recalls == pytest.approx(100 * recall_score(labels, predicted, average=None))


def test_corruption_counts_once_whatever_its_severities(write_comparison_files):
    findings = Findings(write_comparison_files({"base": BASE}, keys=["fog:1", "fog:3", "fog:5", "zigzag:1"]))
    assert findings.headline[1].scores["base"] == pytest.approx([78, 79, 80])
    assert [(each.label, each.severities) for each in findings.corruptions] == [("fog", (1, 3, 5)), ("zigzag", (1,))]
    assert [each.scores["base"][0] for each in findings.severities] == pytest.approx([79, 77, 75, 79])
    curve = {severity: scores["base"][0] for severity, scores in findings.compute_severity_curve().items()}
    assert curve == pytest.approx({0: 80, 1: 79, 3: 77, 5: 75})


@pytest.mark.parametrize("suffix", ["", "/5"])
def test_corrupted_versions_of_an_image_are_one_sample(write_comparison_files, suffix):
    scores, keys = (
        {"base": draw_runs(0, 0.7), "new": draw_runs(1, 0.72)},
        [f"fog:{each}{suffix}" for each in range(1, 6)],
    )
    findings = Findings(write_comparison_files(scores, scores, [*keys, "zigzag:1"]))
    clean, corrupted = (measure.contrasts["new", "base"].difference for measure in findings.headline)
    assert corrupted == pytest.approx(clean)


def test_mce_is_given_for_imagenet_classes(write_comparison_files):
    names = corruptions.list_corruptions("imagenet-c")
    keys = [f"{name}:{severity}/5" for name in names for severity in range(1, 6)]
    findings = Findings(write_comparison_files({"net": [0.8]}, {"net": [0.7]}, keys, data={"imagenet": True}))
    expected = corruptions.mce(dict.fromkeys(names, 0.3), 0.2)
    assert [metric.scores["net"][0] for metric in findings.compute_mce()] == pytest.approx(expected)
    assert findings.compute_mce()[0].detail == "frost approximated"
    findings.corruptions.pop()
    assert findings.compute_mce() == []


def test_shifts_and_attacks_are_not_in_the_corrupted_mean(summarise):
    stages = {"clean": 0.8, "pgd": 0.5, "square": 0.2}
    notes = {"base": {"stages": stages, "masked": False}, "new": {"stages": stages, "masked": True}}
    others = {
        "shift:fog": (np.arange(300) // 250, {"base": [0.5] * 3, "new": [1] * 3}, {}),
        "attack:pgd:1/255": (np.arange(200) % 10, {"base": [0.2] * 3, "new": [0.2] * 3}, notes),
    }
    table, _, _, shift, attack, _ = summarise({"base": BASE, "new": BASE}, keys=["fog:5"], others=others)
    assert "fog (balanced) pgd:1/255 Parameters base 81.0 ± 1.0 76.0 ± 1.0 30.0 20.0 1,234" in table
    assert shift.startswith("Balanced accuracy on the shifted set fog, of 300 images: new is more accurate than base.")
    assert attack.startswith("Accuracy under the attack pgd:1/255, on 200 images: new is not significantly different")
    assert "On new the gradient-based attack missed images" in attack


def test_most_consistent_disagreements_are_selected(write_comparison_files):
    base, new = np.ones((2, 3, 100), bool)
    base[:, [7, 50]] = base[:2, 10:20] = base[0, 20:30] = False
    new[:, 90] = new[0, 91] = new[:, 50] = False
    directory = write_comparison_files({"base": base, "new": new}, keys=(), labels=np.arange(100) % 2)
    assert select_disagreement_examples(Findings(directory)) == [7, 10, 11, 90]


def test_model_names_that_look_like_values_stay_strings(summarise):
    table, clean, _ = summarise({"007": BASE, "NA": HIGH, "None": LOW})
    assert "007 81.0 ± 1.0 1,234 NA 91.0" in table
    assert "NA is more accurate than 007" in clean


@pytest.mark.parametrize("damaged_file", ["runs.csv", "new/seed-1/predictions/identity%3A0.npz"])
def test_a_damaged_file_is_named(write_comparison_files, damaged_file):
    directory = write_comparison_files({"base": BASE, "new": HIGH}, keys=())
    (directory / damaged_file).write_text("")
    with pytest.raises(BiozooError, match=f"{Path(damaged_file).name}: missing or damaged"):
        summarise_comparison(directory)


@pytest.mark.parametrize("version", [1, 2])
def test_stored_comparison_gives_its_report_without_keras_or_pyplot(version, tmp_path):
    directory = shutil.copytree(Path(__file__).parents[1] / f"stored/format-{version}/comparison", tmp_path / "old")
    script = "import sys, biozoo.reports as r; r.write_comparison(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script, directory], capture_output=True, text=True, check=True)
    assert not {"keras", "tensorflow", "matplotlib.pyplot"} & set(modules.stdout.split())
    assert "tiny_lateral_net scores 12.9%" in (directory / "report.html").read_text(encoding="utf-8")
