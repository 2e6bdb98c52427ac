"""The verdict on one measure in sentences, for the HTML report and the terminal.

Every difference is a candidate minus its reference, whichever is higher.
"""

import math
from typing import NamedTuple

import numpy as np

from biozoo import statistics
from biozoo.corruptions.registry import SUITES
from biozoo.evaluation.condition import Kind
from biozoo.reports.findings import Contrast, Findings, Measure
from biozoo.reports.formatting import format_count, format_interval, format_p_value, format_signed, join_words

MAX_LISTED_MODELS = 4  # in one verdict; the tables have all
MAX_CLOSED_GATE_OPENING = 0.05
MIN_WORTHWHILE_NARROWING = 0.05  # the fraction by which doubling the seeds or the images narrows an interval


class Verdict(NamedTuple):
    """The result of one measure: its `title`, a one-sentence `answer`, and the `details` that support it."""

    title: str
    answer: str
    details: list[str]


def make_verdict(findings: Findings, measure: Measure) -> Verdict:
    """Return the verdict on `measure`: a lone model's score, or how each candidate differs from its references."""
    title, baseline = _format_title(measure), findings.baseline
    if not findings.candidates:
        low, high = measure.estimate_interval(baseline)
        answer = f"{baseline} scores {measure.scores[baseline].mean():.1f}% (95% interval {low:.1f} to {high:.1f})."
        return Verdict(title, answer, _describe_masking(measure))
    contrasts = sorted(measure.contrasts.values(), key=lambda contrast: -contrast.difference.mean)
    against_baseline = [contrast for contrast in contrasts if contrast.reference == baseline]
    against_controls = [contrast for contrast in contrasts if contrast.reference != baseline]
    listed = against_baseline[:MAX_LISTED_MODELS] + against_controls[:MAX_LISTED_MODELS]
    details = [_describe_contrast(contrast, measure, findings) for contrast in listed]
    if len(listed) < len(contrasts):
        details.append(f"The report's tables have {format_count(len(contrasts) - len(listed), 'more comparison')}.")
    if not any(contrast.is_significant for contrast in against_baseline):
        details += _describe_uncertainty(against_baseline, measure, findings)
    return Verdict(title, _format_answer(against_baseline), details + _describe_masking(measure))


def find_closed_gates(findings: Findings) -> list[str]:
    """Return the candidates whose gates all stayed nearly closed, so that their parts had little effect."""
    openings = {model: findings.compute_gate_openings(model) for model in findings.candidates}
    return [model for model, gates in openings.items() if gates and max(gates.values()) < MAX_CLOSED_GATE_OPENING]


def _format_title(measure: Measure) -> str:
    """Return what `measure` scores, as in "Accuracy on 500 clean images"."""
    condition, metric = measure.condition, "Balanced accuracy" if measure.is_balanced else "Accuracy"
    images, group_count = format_count(len(measure.images), "image"), len(np.unique(measure.groups))
    if group_count < len(measure.images):
        images += f" in {format_count(group_count, 'group')}"
    if condition.kind == Kind.CLEAN:
        return f"{metric} without corruption, on {images}"
    if condition.kind == Kind.CORRUPTION:
        name_count, suite = len({each.name for each in measure.conditions}), SUITES[condition.suite].title
        names = f"corruption {condition.name}" if name_count == 1 else "corruptions"
        return f"{metric} under {'the' if name_count == 1 else name_count} {suite} {names}"
    if condition.kind == Kind.SHIFT:
        return f"{metric} on the shifted set {condition.name}, of {images}"
    return f"{metric} under the attack {condition.name}, on {images}"


def _format_answer(contrasts: list[Contrast]) -> str:
    """Return a sentence for each outcome of the corrected tests, with the candidates as its subject."""
    predicates = {
        "better": "more accurate than",
        "worse": "less accurate than",
        "not significant": "not significantly different from",
    }
    sentences = []
    for outcome, predicate in predicates.items():
        names = [contrast.model for contrast in contrasts if contrast.outcome == outcome]
        if len(names) > MAX_LISTED_MODELS:
            names = [names[0], f"{len(names) - 1} other models"]
        if names:
            verb = "is" if len(names) == 1 else "are"
            sentences.append(f"{join_words(names)} {verb} {predicate} {contrasts[0].reference}.")
    return " ".join(sentences)


def _describe_contrast(contrast: Contrast, measure: Measure, findings: Findings) -> str:
    """Return a sentence with both scores, their difference, its confidence interval and its significance."""
    model, reference, difference = contrast.model, contrast.reference, contrast.difference
    reference_name = reference if reference == findings.baseline else f"the control {reference}"
    scores = f"{measure.scores[model].mean():.1f}% against {measure.scores[reference].mean():.1f}%"
    significance = "significant" if contrast.is_significant else "not significant"
    if not contrast.is_significant and difference.p < statistics.ALPHA:
        significance += " after the correction for multiple tests"
    return (
        f"{model} minus {reference_name}: {format_signed(difference.mean)} points ({scores}), "
        f"95% interval {format_interval(difference)}, {significance} (p {format_p_value(contrast.corrected_p)})."
    )


def _describe_uncertainty(contrasts: list[Contrast], measure: Measure, findings: Findings) -> list[str]:
    """Return how large a difference remains plausible although none is significant, and what would narrow it most."""
    widest = max(contrasts, key=_get_largest_plausible_difference)
    bound = math.ceil(10 * _get_largest_plausible_difference(widest)) / 10
    sentences = [f"A difference of up to {bound:.1f} points remains plausible."]
    variance = measure.estimate_variance(widest)
    images = "groups" if len(np.unique(measure.groups)) < len(measure.groups) else "images"
    margins = {
        f"test {images}" + (" of the rare classes" if measure.is_balanced else ""): variance.extrapolate(1, 2).margin,
        "seeds": variance.extrapolate(2, 1).margin,
    }
    resource = min(margins, key=margins.__getitem__)
    if (narrowing := 1 - margins[resource] / variance.margin) >= MIN_WORTHWHILE_NARROWING:
        sentences.append(f"Twice as many {resource} would narrow the interval by about {narrowing:.0%}.")
    if closed := find_closed_gates(findings):
        sentences.append(
            f"In {join_words(closed)} the gate that admits the attached part stayed nearly closed, so the part had "
            "little effect. This does not show that it cannot help."
        )
    return [" ".join(sentences)]


def _get_largest_plausible_difference(contrast: Contrast) -> float:
    """Return the largest absolute value in the contrast's confidence interval."""
    return max(-contrast.difference.low, contrast.difference.high)


def _describe_masking(measure: Measure) -> list[str]:
    """Return a sentence on the models for which an attack's gradient stage was weaker than its later stages."""
    models = [model for model, runs in measure.notes.items() if any(notes.get("masked") for notes in runs)]
    if not models:
        return []
    cause = "FGSM takes one step only: try pgd" if measure.label.startswith("fgsm") else "The gradient may be masked"
    return [
        f"On {join_words(models)} the gradient-based attack missed images that the later stages broke, so a stronger "
        f"attack may lower the score. {cause}."
    ]
