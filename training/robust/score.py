"""Score `photo_small` with and without the retina and robust training. docs/studies/robust.md has the method.

    python -m training.robust.score DATA [trashnet-robust ...] [--seeds 3]

DATA holds trashnet/, daylight/, exdark/test/ and tiles/groups.csv, a manifest with a `group` column. An interrupted
command resumes, and a higher `--seeds` adds to the stored runs.
"""

import argparse
from pathlib import Path

import pandas as pd

import biozoo
from biozoo.corruptions import list_corruptions
from training.plan import RESULTS
from training.robust import SOURCES

SUITES = ("imagenet-c", "camera")
MODELS = {
    "plain": ("photo_small", {}),
    "retina": ("photo_small+retina", {}),
    "fine_tuned": ("photo_robust", {"robust": False}),  # the control: the same fine-tuning without degradations
    "robust": ("photo_robust", {}),
    "both": ("photo_robust+retina", {}),
}


def measure_model(name: str, data_directory: Path, output_directory: Path, seed_count: int) -> pd.DataFrame:
    """Return a row per seed for `DATA-MODEL`: its balanced accuracy on clean images and under each condition."""
    data, model_key = name.split("-")
    model, settings = MODELS[model_key]
    shifts = {"exdark": data_directory / "exdark" / "test"} if data == "daylight" else None
    results = biozoo.compare(
        [model],
        data_directory / SOURCES[data],
        output_directory / name,
        seeds=seed_count,
        corruptions=SUITES,
        shifts=shifts,
        **settings,
    )
    scores = results.pivot_table("balanced_accuracy", "seed", "corruption", sort=False)  # the mean over severities
    means = {suite: scores[list_corruptions(suite)].mean(axis=1) for suite in SUITES}
    runs = pd.read_csv(output_directory / name / "runs.csv", index_col="seed")[["epochs", "best_epoch"]]
    return runs.assign(**means).join(scores).reset_index()


def main() -> None:
    """Measure the models named on the command line, and write a CSV for each to training/results/robust."""
    names = [f"{data}-{model}" for data in SOURCES for model in MODELS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="*", choices=names, help="default: all of them")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/robust"))
    args = parser.parse_args()
    (RESULTS / "robust").mkdir(parents=True, exist_ok=True)
    for name in args.models or names:
        table = measure_model(name, args.data, args.out, args.seeds)
        table.round(5).to_csv(RESULTS / "robust" / f"{name}.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main()
