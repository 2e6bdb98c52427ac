"""The audit's self-contained HTML page."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from biozoo.auditing.findings import FINDING_KINDS, Finding
from biozoo.data import Exclusion, Split
from biozoo.data.grouping import MANY_NEAR_DUPLICATES
from biozoo.data.images import convert_to_pillow
from biozoo.data.inventory import Inventory
from biozoo.reports import page

MAX_CARDS = 36  # in each section
_IMAGE_SIDE = 160
_LEAK_REASONS = {"duplicate": "identical", "near_duplicate": "near duplicate", "same_group": "same group"}
_SCORE_FORMATS = {
    "duplicate": "identical",
    "near_duplicate": "correlation {:.2f}",
    "label_conflict": "correlation {:.2f}",
    "suspect_label": "margin {:.2f}",
    "blank": "",
    "outlier": "z-score {:.1f}",
}


@dataclass(frozen=True, eq=False)
class AuditResult:
    """All that an audit found.

    Attributes:
        images: Every image, in the order of `inventory`.
        leaks: The images of the source's validation and test splits that loading excludes.
        feature_name: The model that gave the features, or "pixels".
        accuracy: The cross-validated accuracy on those features, or None if the classes are too small to measure it.
    """

    source_name: str
    images: Split
    class_names: tuple[str, ...]
    inventory: Inventory
    findings: list[Finding]
    leaks: list[Exclusion]
    feature_name: str
    accuracy: float | None


class _Figure(NamedTuple):
    """One image on the page, with its caption's fields."""

    data_uri: str
    name: str
    label: str
    split: str


class _Card(NamedTuple):
    """One finding on the page: its image, any related image, and a note on the evidence."""

    figures: list[_Figure]
    note: str


class _Section(NamedTuple):
    """The number of findings of one kind, and the cards of the first few."""

    finding_count: int
    cards: list[_Card]


def render_audit_page(result: AuditResult) -> str:
    """Return the HTML page of `result`."""
    inventory = result.inventory
    rows_by_name = {name: row for row, name in enumerate(inventory.names.tolist())}
    leak_cards = [
        _create_card(result, [rows_by_name[leak.name], rows_by_name[leak.related_name]], _LEAK_REASONS[leak.reason])
        for leak in result.leaks[:MAX_CARDS]
    ]
    sections = {"leak": _Section(len(result.leaks), leak_cards)}
    for kind in FINDING_KINDS:
        findings = [item for item in result.findings if item.kind == kind]
        cards = [
            _create_card(result, [item.row, item.related_row], _SCORE_FORMATS[kind].format(item.score))
            for item in findings[:MAX_CARDS]
        ]
        sections[kind] = _Section(len(findings), cards)
    class_counts = {
        split_name: np.bincount(result.images.labels[rows], minlength=len(result.class_names)).tolist()
        for split_name, rows in inventory.rows_by_split.items()
    }
    near_duplicate_count = inventory.count_near_duplicates()
    return page.render_page(
        "audit.html",
        name=Path(result.source_name).resolve().name,
        result=result,
        image_count=len(result.images),
        group_count=len(np.unique(inventory.groups)),
        near_duplicate_count=near_duplicate_count,
        needs_groups=inventory.kind != "given" and near_duplicate_count > MANY_NEAR_DUPLICATES * len(result.images),
        class_counts=class_counts,
        sections=sections,
    )


def _create_card(result: AuditResult, rows: list[int | None], note: str) -> _Card:
    """Return the card that shows the images at `rows`, skipping None."""
    return _Card([_create_figure(result, row) for row in rows if row is not None], note)


def _create_figure(result: AuditResult, row: int) -> _Figure:
    """Return the image at `row` as a small JPEG, with its name, its class, and its split if the source has several."""
    inventory = result.inventory
    image = convert_to_pillow(result.images.images[row])
    image.thumbnail((_IMAGE_SIDE, _IMAGE_SIDE))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85)
    split_name = next(name for name, rows in inventory.rows_by_split.items() if row <= rows[-1])
    return _Figure(
        page.encode_data_uri(file.getvalue(), "image/jpeg"),
        str(inventory.names[row]),
        str(inventory.labels[row]),
        split_name if len(inventory.rows_by_split) > 1 else "",
    )
