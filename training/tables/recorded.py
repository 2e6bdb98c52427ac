"""The tables of the benchmarks' stored results."""

from collections.abc import Iterable

from benchmarks import timing
from training.tables.formatting import format_table

# The rows that docs/speed.md opens with: for each benchmark, their names.
LEADING = {
    "photo_job": ("TrashNet to a report, MobileNetV3 at 224 px", "TrashNet to a report, resnet18 at 160 px"),
    "backbones": tuple(
        f"{name}, {work}, per image"
        for name in ("resnet18", "resnet34", "mobilenetv3_large_100")
        for work in ("inference", "fine-tuning at batch 32")
    ),
    "photo_corruptions": ("ImageNet-C's 19 at 224 px, CPU time per image",),
    "int8": ("resnet18 as int8 ONNX, an image at batch 1",),
    "retina": ("resnet18 behind the retina, per image at 224 px",),
    "tiny": (
        "tiny_lateral_net, training step at batch 10",
        "tiny_lateral_net, training step in stock `fit`",
        "tiny_lateral_net, prediction at batch 500",
        "a later seed of a comparison, 1 epoch",
    ),
    "command": ("`biozoo train tiny_lateral_net`, 16 epochs",),
    "large": ("oocsn, training step at 192 px and batch 32", "an epoch from 3,000 JPEGs at 192 px"),
    "cortex": ("cortex_net, training step at batch 64",),
}


def _read_rows(part: str) -> dict[str, timing.Row]:
    """Return a benchmark's rows by name, without those that have only a target."""
    rows = [row for row in timing.read_results(part) if row.cost]
    by_name = {row.work: row for row in rows}
    if len(by_name) < len(rows):
        raise ValueError(f"benchmarks/results/{part}.md: each row needs a name of its own")
    return by_name


def _format_rows(rows: Iterable[tuple[str, timing.Row]]) -> str:
    """Return a Markdown table of (benchmark name, row) pairs, without the target column."""
    header, *lines = (
        [row.work, row.cost, row.baseline, row.baseline_cost, row.ratio, row.first_call, part]
        for part, row in [("Benchmark", timing.HEADER), *rows]
    )
    return format_table(header, lines)


def format_speed_findings() -> str:
    """Return the table of the rows in `LEADING`."""
    return _format_rows(
        (part, rows[name]) for part, names in LEADING.items() if (rows := _read_rows(part)) for name in names
    )


def format_speed() -> str:
    """Return the table of all other rows."""
    rows = ((part, row) for part in [*timing.PHOTO_PARTS, *timing.PARTS] for row in _read_rows(part).values())
    return _format_rows((part, row) for part, row in rows if row.work not in LEADING.get(part, ()))


def format_step_ratio() -> str:
    return _read_rows("tiny")["tiny_lateral_net, training step at batch 10"].ratio.split()[0]


def format_job_ratio() -> str:
    return _read_rows("photo_job")[LEADING["photo_job"][0]].ratio.split()[0]


def format_agreement() -> str:
    return (timing.RESULTS / "serving_agreement.md").read_text().strip()


PARTS = (format_speed_findings, format_speed, format_step_ratio, format_job_ratio, format_agreement)
