"""What qualifies a comparison's verdicts, in sentences for the HTML report and the terminal."""

import math

import numpy as np

from biozoo.data import Grouping
from biozoo.evaluation.caveats import describe_exclusions, describe_robust_training, warn_about_test_set
from biozoo.reports.findings import Findings
from biozoo.reports.formatting import format_count, join_words
from biozoo.runs.directories import NEW_HEAD, UNCHANGED

MIN_VALIDATION_GAP = 0.1  # validation minus test accuracy that is reported, if it also exceeds `MIN_GAP_Z_SCORE`
MIN_GAP_Z_SCORE = 3


def list_warnings(findings: Findings) -> list[str]:
    """Return what could make the scores misleading. It is shown before them."""
    warnings = list(findings.record["warnings"])
    warnings += warn_about_test_set(Grouping(**findings.data["grouping"]), findings.data["untested_classes"])
    for model, (validation, test) in _find_validation_gaps(findings).items():
        warnings.append(
            f"{model} has an accuracy of {validation:.1%} on the validation images but {test:.1%} on the test images. "
            "The test images or their labels differ from the training data, or the validation images are related to "
            "training images (see --group)."
        )
    return warnings


def list_notes(findings: Findings) -> list[str]:
    """Return how the images were counted and excluded, and how the models were trained."""
    data, notes = findings.data, []
    if findings.is_balanced:
        notes.append("The classes differ in size, so the scores are balanced accuracies: each class counts equally.")
    if data["pooled"]:
        notes.append("Cross-validation pooled the data's own splits, so these are not scores on its test split.")
    if not findings.record["folds"]:
        notes += describe_exclusions(Grouping(**data["grouping"]), data["left_out"])
    suites = {measure.condition.suite for measure in findings.corruptions}
    return notes + describe_origins(findings) + describe_robust_training(findings.record["robust_models"], suites)


def describe_interval_scope(findings: Findings) -> str:
    """Return which sources of variance the confidence intervals cover."""
    single_seed = [model for model in findings.trained_models if len(findings.seeds[model]) == 1]
    constant = [model for model in findings.trained_models if model not in single_seed + findings.varying_models]
    sources = "test images and of seeds" if findings.varying_models else "test images only"
    sentences = [f"The intervals cover the choice of {sources}.", *findings.record["caveats"]]
    if single_seed:
        sentences.append(
            f"Only one seed of {join_words(single_seed)} was trained, and another could score differently."
        )
    if constant:
        sentences.append(f"All seeds of {join_words(constant)} gave the same result, so they count as one fit.")
    return " ".join(sentences)


def describe_origins(findings: Findings) -> list[str]:
    """Return a sentence for the models that were only scored, and one for those that got a new classifier head."""
    sentences = []
    for origin, phrase in {UNCHANGED: "Scored without training", NEW_HEAD: "Trained with a new last layer"}.items():
        if models := [model for model in findings.models if findings.origins[model] == origin]:
            sentences.append(f"{phrase}: {join_words(models)}.")
    return sentences


def describe_splits(findings: Findings) -> str:
    """Return how many images and seeds were used."""
    data, seeds = findings.data, format_count(findings.seed_count, "seed")
    if not findings.trained_models:
        return f"Tested on {format_count(data['test'], 'image')}."
    if folds := findings.record["folds"]:
        return f"Cross-validated in {folds} folds on {format_count(data['test'], 'image')}, with {seeds}."
    return (
        f"Trained on {format_count(data['train'], 'image')} with {seeds}, "
        f"validated on {data['val']:,} and tested on {data['test']:,}."
    )


def list_failures(findings: Findings) -> list[str]:
    """Return a sentence for each model with seeds that diverged, and for each with seeds that score near chance."""
    runs, sentences = findings.runs, []
    near_chance = f"near the chance level of {100 * findings.chance:.3g}% {findings.metric_name}"
    has_gap = runs.model.isin(list(_find_validation_gaps(findings)))  # such a model did learn, and has its own warning
    failures = {"diverged": runs.status == "diverged", f"scored {near_chance}": runs.near_chance & ~has_gap}
    for predicate, has_failed in failures.items():
        for model, seeds in runs[has_failed].groupby("model", sort=False).seed:
            if findings.origins[model] == UNCHANGED:
                sentences.append(f"{model} {predicate}.")
            else:
                names = join_words(f"seed-{seed}" for seed in seeds)
                sentences.append(f"{model}: {len(seeds)} of {len(findings.seeds[model])} seeds {predicate}: {names}.")
    return sentences


def _find_validation_gaps(findings: Findings) -> dict[str, tuple[float, float]]:
    """Return the validation and test accuracy of each model whose test accuracy is far below the other."""
    clean, gaps = findings.headline[0], {}
    for model in findings.trained_models:
        validation = findings.runs.val_accuracy[findings.runs.model == model].mean()
        test = clean.correct[model].mean()
        variance = validation * (1 - validation) / findings.data["val"] + test * (1 - test) / len(
            np.unique(clean.groups)
        )
        if validation - test > max(MIN_VALIDATION_GAP, MIN_GAP_Z_SCORE * math.sqrt(variance)):
            gaps[model] = validation, test
    return gaps
