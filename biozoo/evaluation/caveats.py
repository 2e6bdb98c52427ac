"""What qualifies the scores on a test set, in sentences that `evaluate` and `compare` share."""

from collections.abc import Collection, Sequence

from biozoo.data import Grouping
from biozoo.errors import format_names

_EXCLUSION_PHRASES = {
    "duplicate": "identical to a training or validation image",
    "near_duplicate": "nearly identical to a training or validation image",
    "same_group": "in the same group as a training or validation image",
    "repeated": "identical to another test image, which is counted once",
}


def warn_about_test_set(grouping: Grouping, untested_classes: Sequence[str]) -> list[str]:
    """Return the warnings that precede all scores: missing groups, and classes without test images."""
    warnings = []
    if grouping.needs_groups:
        warnings.append(
            f"{grouping.near_duplicate_count:,} of {grouping.image_count:,} images have a near duplicate, and no "
            "groups were given. Near duplicates were kept in one split, but other images of the same subject may be in "
            "both training and test, which makes the scores too high. Name each image's subject with --group or "
            "--group-pattern."
        )
    if untested_classes:
        warnings.append(
            f"The scores do not cover {format_names(untested_classes)}: all test images of that class were excluded "
            "as duplicates of training images or as related to them."
        )
    return warnings


def describe_exclusions(grouping: Grouping, seen_count: int) -> list[str]:
    """Return a sentence on the test images that loading excluded, and the `seen_count` that a model was trained on."""
    counts = grouping.excluded_counts.get("test", {})
    phrases = [f"{count:,} {_EXCLUSION_PHRASES[reason]}" for reason, count in counts.items()]
    if seen_count:
        phrases.append(f"{seen_count:,} used in training, or in the same group as one that was")
    return [f"Excluded test images: {'; '.join(phrases)}."] if phrases else []


def describe_robust_training(robust_models: Sequence[str], suites: Collection[str]) -> list[str]:
    """Return a sentence on the overlap of robust training with the scored corruption `suites`, if there is any."""
    if not robust_models or not {"imagenet-c", "camera"} & set(suites):
        return []
    return [
        f"The training of {', '.join(robust_models)} used random degradations that share families (noise, blur, haze, "
        "compression) with ImageNet-C and, less, with the camera suite. Scores under these corruptions overstate "
        "robustness to unrelated shifts."
    ]
