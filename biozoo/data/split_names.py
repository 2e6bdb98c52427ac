"""Recognizing a split in the name of a directory, file, array or column."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from biozoo.errors import BiozooError, make_unknown_name_error

SPLITS = ("train", "val", "test")
STANDARD_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# "holdout" is the test split, or the validation split if another name stands for the test split.
SPLIT_WORDS = {
    **STANDARD_SPLIT_WORDS,
    **{"trn": "train", "dev": "val", "tst": "test"},
    **dict.fromkeys(("eval", "evaluation", "holdout"), "holdout"),
}
# Words that distinguish nothing, as in training_set, test-images and train_labels.csv.
STOP_WORDS = frozenset(
    {"set", "data", "dataset", "split", "dir", "folder", "files", "labels", "list", "v"}
    | {"image", "images", "img", "imgs", "photos", "pictures", "jpg", "jpeg", "png"}
)
_LABEL_FILE_WORDS = frozenset(
    {"label", "labels", "classes", "targets", "annotation", "annotations", "meta", "metadata", "manifest", "index"}
    | {"truth", "groundtruth", "gt", "splits"}
)
_PREDICTION_FILE_WORDS = frozenset({"submission", "sample", "prediction", "predictions", "predicted", "results"})
_COMPOUND_WORD = re.compile(f"([xy]?)({'|'.join(SPLIT_WORDS)})({'|'.join(STOP_WORDS)}|[xy]|)")


class SplitName(NamedTuple):
    """The split that a name mentions, and the name's other words apart from stop words and numbers."""

    split: str
    qualifiers: tuple[str, ...]


def tokenize_name(name: str) -> list[str]:
    """Return the lowercase words and numbers of `name`, as in training_set, TrainingSet, trainingset or train2017."""
    tokens: list[str] = []
    for token in re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()):
        compound = _COMPOUND_WORD.fullmatch(token)
        tokens += filter(None, compound.groups()) if compound else [token]
    return tokens


def get_significant_words(name: str) -> list[str]:
    """Return the tokens of `name` without stop words and numbers."""
    return [token for token in tokenize_name(name) if token not in STOP_WORDS and not token.isdecimal()]


def parse_split_name(name: str) -> SplitName | None:
    """Return the split that `name` mentions, or None unless it mentions exactly one."""
    words = get_significant_words(name)
    splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    if len(splits) != 1:
        return None
    return SplitName(splits.pop(), tuple(word for word in words if word not in SPLIT_WORDS))


def is_plain_split_name(name: str) -> bool:
    """Return whether `name` names a split and nothing else: test_images does, and test_tube does not."""
    parsed = parse_split_name(name)
    return parsed is not None and not parsed.qualifiers


def is_generic_name(name: str) -> bool:
    """Return whether `name` cannot be a class, as images, imgs_2 and train_images cannot."""
    has_only_stop_words = not get_significant_words(name) and not STOP_WORDS.isdisjoint(tokenize_name(name))
    return has_only_stop_words or is_plain_split_name(name)


def is_label_file_name(name: str) -> bool:
    """Return whether a file or directory may hold true labels: train and _classes may, and sample_submission not."""
    tokens = set(tokenize_name(name))
    mentions_labels = is_generic_name(name) or not tokens.isdisjoint(_LABEL_FILE_WORDS | set(SPLIT_WORDS))
    return mentions_labels and tokens.isdisjoint(_PREDICTION_FILE_WORDS)


def identify_splits(names: Iterable[str], *, allow_qualifiers: bool = False) -> dict[str, str]:
    """Map each of `names` that stands for a split to "train", "val" or "test".

    Unless `allow_qualifiers` is set, a name with other words counts only beside a training split that has the same
    ones: seg_test beside seg_train does, and test_tube beside freight_train does not.
    """
    parsed = {name: split_name for name in names if (split_name := parse_split_name(name))}
    training_qualifiers = {qualifiers for split, qualifiers in parsed.values() if split == "train"}
    shared_qualifiers = {qualifiers for split, qualifiers in parsed.values() if split != "train"} & training_qualifiers
    splits = {
        name: split
        for name, (split, qualifiers) in parsed.items()
        if allow_qualifiers or not qualifiers or qualifiers in shared_qualifiers
    }
    holdout_split = "val" if "test" in splits.values() else "test"
    return {name: holdout_split if split == "holdout" else split for name, split in splits.items()}


def prefer_standard_names(splits: dict[str, str]) -> dict[str, str]:
    """Return `splits` without names whose split also has a standard name: beside val, dev is not a split."""
    standard = {name: split for name, split in splits.items() if name.lower() in STANDARD_SPLIT_WORDS}
    return {name: split for name, split in splits.items() if name in standard or split not in standard.values()}


def make_unknown_split_error(name: object, location: str) -> BiozooError:
    """Return the error for a `name` at `location` that stands for no split."""
    return BiozooError(f"{location}: {make_unknown_name_error('split', name, SPLITS)}")
