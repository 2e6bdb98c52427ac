"""`biozoo.audit`: run every check on a data set, and write the results."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from biozoo._util import disk_cache, files
from biozoo._util.types import StrPath
from biozoo.auditing import findings as checks
from biozoo.auditing.features import choose_feature_source
from biozoo.auditing.page import AuditResult, render_audit_page
from biozoo.data import Dataset, SourceOptions
from biozoo.data.arrays import ArraySplit
from biozoo.data.dataset import concatenate_splits
from biozoo.data.loading import Loader, merge_options
from biozoo.data.partition import Partition
from biozoo.data.raw import RawData, RawSplit
from biozoo.data.sources import get_source_name, open_source
from biozoo.data.split_names import SPLITS
from biozoo.errors import BiozooError

FINDINGS_FILE = "findings.csv"
LEAKS_FILE = "leaks.csv"
PAGE_FILE = "report.html"
_MODEL_KEYWORDS = ("weights", "class_names", "pixel_range", "outputs", "pretrained")


def audit(data: Any, out: StrPath | None = None, *, model: Any = None, **keywords: Any) -> pd.DataFrame:
    """Find duplicates, near duplicates, conflicting and probably wrong labels, blank images and outliers.

    No file of the data is changed.

    Args:
        data: Any form of data that `biozoo.data.load` accepts.
        out: A directory for report.html, findings.csv and leaks.csv. It must be new, empty or an earlier audit's.
        model: The trained model whose features reveal wrong labels and outliers, or "pixels", which needs no download.
            By default "pixels" for images of up to 32 pixels a side, and otherwise `photo_small`.
        **keywords: The keywords of `biozoo.data.load`, such as `group` and `include`; and `weights` and `pixel_range`
            for `model`.

    Returns:
        A row for each finding, with the columns `file`, `finding`, `related_file` and `score`. Within each kind of
        finding, the strongest evidence comes first.

    Examples:
        >>> findings = biozoo.audit("photos/", out="audit")
        >>> findings[findings.finding == "suspect_label"].file.head()
    """
    output_directory = None if out is None else _check_output_directory(Path(out))
    disk_cache.start_job()
    result = _run_checks(data, model, keywords)
    names = result.images.names.tolist()
    rows = [
        (names[item.row], item.kind, None if item.related_row is None else names[item.related_row], item.score)
        for item in result.findings
    ]
    table = pd.DataFrame(rows, columns=["file", "finding", "related_file", "score"])
    table = table.astype({"file": "str", "finding": "str", "related_file": "str", "score": float})
    if output_directory:
        leak_rows = [(leak.name, leak.split, leak.reason, leak.related_name) for leak in result.leaks]
        page = render_audit_page(result)
        output_directory.mkdir(parents=True, exist_ok=True)
        _write_table(output_directory / FINDINGS_FILE, table)
        leaks = pd.DataFrame(leak_rows, columns=["file", "split", "reason", "related_file"])
        _write_table(output_directory / LEAKS_FILE, leaks)
        files.write_text(output_directory / PAGE_FILE, page)
    return table


def _check_output_directory(path: Path) -> Path:
    """Return `path` if it is new, empty or an earlier audit's directory, and otherwise raise."""
    if path.exists() and not path.is_dir():
        raise BiozooError(f"{path}: is a file; the output needs a directory")
    is_empty = all(entry.name.startswith(".") for entry in path.glob("*"))
    if not (is_empty or all((path / name).is_file() for name in (FINDINGS_FILE, LEAKS_FILE))):
        raise BiozooError(f"{path}: is not empty and contains no audit; pass a new or empty directory (--out)")
    return path


def _run_checks(source: Any, model: Any, keywords: dict[str, Any]) -> AuditResult:
    """Load all images of `source`, without excluding any, and return their findings."""
    name = source.name if isinstance(source, Dataset) else get_source_name(source)
    model_keywords = {key: keywords.pop(key) for key in _MODEL_KEYWORDS if key in keywords}
    source_options = SourceOptions.pop_from(keywords)
    if source_options.group is False:
        raise BiozooError("audit looks for near duplicates, so group=False (--no-groups) does not apply")
    data = _open_dataset(source) if isinstance(source, Dataset) else open_source(source, source_options)
    feature_source = choose_feature_source(model, data, model_keywords)
    options, _ = merge_options(feature_source.options, None, keywords)
    loader = Loader(name, data, options, source_options)
    inventory = loader.measure_splits(list(data.splits))
    partition = Partition(name, inventory)
    partition.exclude_leaks()
    _, splits = loader.prepare_splits(list(data.splits), partition, for_training=True)
    images = concatenate_splits(list(splits.values()))

    features = feature_source.extract_features(images)
    scores = checks.cross_validate_scores(features, images.labels, images.groups)
    blank_findings = checks.find_blank_images(images.images)
    blank_rows = {item.row for item in blank_findings}
    feature_findings = checks.find_suspect_labels(scores, features, images.labels)
    feature_findings += checks.find_outliers(features, inventory.clusters)
    findings = checks.find_copies(inventory) + blank_findings
    findings += [item for item in feature_findings if item.row not in blank_rows]
    findings.sort(key=lambda item: (checks.FINDING_KINDS.index(item.kind), -item.score, item.row))
    is_scored = ~np.isnan(scores[:, 0])
    accuracy = float((scores.argmax(axis=1) == images.labels)[is_scored].mean()) if is_scored.any() else None
    return AuditResult(
        name, images, loader.class_names, inventory, findings, partition.exclusions, feature_source.name, accuracy
    )


def _open_dataset(dataset: Dataset) -> RawData:
    """Return the splits of a loaded `dataset` as a source. The images that loading excluded are no longer in it."""
    splits: dict[str, RawSplit] = {}
    for split_name in SPLITS:
        if len(split := getattr(dataset, split_name)):
            groups = split.groups if dataset.grouping.kind == "given" else None
            labels = np.array(dataset.class_names)[split.labels]
            splits[split_name] = ArraySplit.from_arrays(split.images, labels, dataset.name, groups)
            splits[split_name].file_names = split.names
    return RawData(splits, dataset.class_names)


def _write_table(path: Path, table: pd.DataFrame) -> None:
    """Write `table` atomically as a CSV file, in which no cell is a spreadsheet formula."""
    with files.write_atomically(path) as temporary_path:
        table.map(files.escape_csv_cell).to_csv(temporary_path, index=False, float_format="%.4f", lineterminator="\n")
