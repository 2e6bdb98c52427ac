"""Class names: parsing labels of any type, validating them, ordering them and encoding them as indices."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from biozoo.errors import BiozooError

# Programs write these for a missing value.
_MISSING_MARKERS = frozenset({"nan", "NaN", "NAN", "<NA>", "N/A", "n/a", "null", "NULL"})
# These stand for a missing value only among numbers. Among words, NA can be North America.
_MISSING_NUMBER_MARKERS = frozenset({"na", "n/a", "nan", "none", "inf", "infinity", "null", "-", "?"})
_NUMBER = re.compile(r"-?\d+([.,]\d+)?([Ee]\+\d\d)?")
_NEGATIVE_INTEGER = re.compile(r"-\d+([.,]0+)?")
_QUOTED_LIST = re.compile(r"""\[\s*['"].*['"]\s*,\s*['"].*['"]\s*\]""")


def normalize_name(name: str) -> str:
    """Return `name` with single plain spaces and composed accents (NFC), which macOS decomposes in file names."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def sort_class_names(names: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct `names`, sorted by value if all are integers, and otherwise by code point."""
    ordered = sorted(set(map(str, names)))
    return tuple(sorted(ordered, key=int) if all(name.isdecimal() for name in ordered) else ordered)


def disambiguate_class_names(names: Iterable[str]) -> tuple[str, ...]:
    """Return the normalized `names`, with the index appended to any that repeats, as "crane" does in ImageNet."""
    normalized = [normalize_name(name) for name in names]
    counts = Counter(normalized)
    return tuple(name if counts[name] == 1 else f"{name} ({index})" for index, name in enumerate(normalized))


def encode_labels(labels: np.ndarray, class_names: Sequence[str]) -> np.ndarray:
    """Return the index of each of `labels` in `class_names`, as int32 (N,)."""
    indices = {name: index for index, name in enumerate(class_names)}
    return np.array([indices[label] for label in labels.tolist()], np.int32)


def find_invalid_label(labels: Collection[str]) -> tuple[str, str] | None:
    """Return a label that marks an unlabeled or multi-label image, and the cause for a message; or else None."""
    classes = set(labels)
    non_numbers = {label for label in classes if not _NUMBER.fullmatch(label)}
    negatives = {label for label in classes if _NEGATIVE_INTEGER.fullmatch(label)}
    missing = classes & _MISSING_MARKERS
    if non_numbers < classes and all(label.lower() in _MISSING_NUMBER_MARKERS for label in non_numbers):
        missing |= non_numbers
    # -1 and 1 are the two classes of a binary problem, and several negative labels are an ordinal scale.
    if len(negatives) == 1 and not all(re.fullmatch(r"\+?1([.,]0+)?", label) for label in classes - negatives):
        missing |= negatives
    if missing:
        return min(missing), "looks like a missing value; label or remove those images, or rename the class"
    for label in sorted(classes):
        if _is_label_list(label, classes):
            return label, "lists several classes, but an image has one; if it is one class, join its words with '_'"
    return None


def _is_label_list(label: str, classes: set[str]) -> bool:
    """Return whether `label` is a list of quoted names, or consists of two or more other members of `classes`."""
    for separator in (r"\s*[,;|/+&]\s*", r"\s+"):
        parts = {part.strip("'\"") for part in re.split(separator, label.strip("[]()"))}
        if len(parts) > 1 and (parts <= classes or all(f"['{part}']" in classes for part in parts)):
            return True
    return bool(_QUOTED_LIST.fullmatch(label))


def parse_labels(values: Any, source_name: str) -> tuple[np.ndarray, bool]:
    """Return the class names (N,) of labels (N,) or (N, 1) or of one-hot rows (N, K), and whether they were numbers."""
    try:
        labels = np.asarray(values)
        if labels.dtype.kind in "OT":
            labels = _convert_objects(labels, source_name)
        if labels.dtype.kind == "S":
            labels = np.char.decode(labels, "utf-8")
    except BiozooError:
        raise
    except ValueError as error:
        raise BiozooError(f"{source_name}: the labels are not an array of numbers or text ({error})") from None
    if labels.ndim == 2:
        labels = labels[:, 0] if labels.shape[1] == 1 else _decode_one_hot(labels, source_name)
    if labels.ndim != 1:
        raise BiozooError(
            f"{source_name}: labels must have shape (N,), or be one-hot rows, but have shape {labels.shape}"
        )
    if labels.dtype.kind != "U":
        return _format_integers(labels, source_name), True
    names = [normalize_name(label) for label in labels.tolist()]
    if "" in names:
        raise BiozooError(f"{source_name}: label {names.index('')} is empty")
    return np.array(names, str), False


def _convert_objects(labels: np.ndarray, source_name: str) -> np.ndarray:
    """Convert an object array to a native dtype. Refuse mixed types, since NumPy would make a NaN the class "nan"."""
    if len({isinstance(label, str | bytes) for label in labels.flat}) > 1:
        raise BiozooError(f"{source_name}: the labels mix text with numbers or missing values")
    return np.array(labels.tolist())


def _decode_one_hot(rows: np.ndarray, source_name: str) -> np.ndarray:
    """Return the class indices (N,) of one-hot `rows` (N, K)."""
    if not (np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all()):
        raise BiozooError(f"{source_name}: labels of shape {rows.shape} must be one-hot, with a single 1 in each row")
    return rows.argmax(axis=1)


def _format_integers(labels: np.ndarray, source_name: str) -> np.ndarray:
    """Return numeric `labels` as decimal strings. Refuse any that is not a non-negative integer."""
    if labels.dtype.kind not in "buif":
        raise BiozooError(f"{source_name}: labels must be integers or text, with none missing")
    # A negative label usually marks an unlabeled image, which must not become a class.
    is_invalid = ~np.isfinite(labels) | (labels < 0) | (labels != np.floor(labels.astype(np.float64)))
    if is_invalid.any():
        raise BiozooError(
            f"{source_name}: labels must be non-negative integers or text, but one is {labels[is_invalid][0]}"
        )
    return np.array([str(int(label)) for label in labels.tolist()], str)


def parse_groups(values: Any, image_count: int, source_name: str) -> np.ndarray:
    """Return the array `values`, which holds a group for each of `image_count` images, as strings (N,)."""
    groups = np.asarray(values, object)
    if groups.shape not in ((image_count,), (image_count, 1)):
        raise BiozooError(
            f"{source_name}: group must have shape ({image_count},), one value for each image, not {groups.shape}"
        )
    names = [
        normalize_group(group.decode(errors="replace") if isinstance(group, bytes) else str(group))
        for group in groups.flat
    ]
    if "" in names:
        raise BiozooError(f"{source_name}: the group of image {names.index('')} is missing")
    return np.array(names, str)


def normalize_group(text: str) -> str:
    """Return the canonical form of a group's name, in which P1 equals p1 and 7.0 equals 7; or "" if it is missing."""
    if text.strip() in _MISSING_MARKERS | {"None", "NaT"}:
        return ""
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", normalize_name(unicodedata.normalize("NFKC", text))).casefold()
