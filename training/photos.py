"""Pretrained networks on photographs. docs/studies/photos.md has the method.

    python -m training.photos --data trashnet heads oocs fine_tuning
    python -m training.photos --data photos-test attack

`trashnet` is TrashNet with its authors' splits, and `photos-test` 1,000 photographs in ImageNet class directories.
"""

import json
from pathlib import Path

import pandas as pd

import biozoo
from biozoo.evaluation import metrics
from biozoo.reports import summarise_comparison
from training import study
from training.plan import RESULTS

MOBILENET, RESNET = "hf://timm/mobilenetv3_large_100.ra_in1k", "hf://timm/resnet50.tv_in1k"
FINE_TUNING = [
    ("photo_small", {"fine_tune": 0.6, "flip": True, "learning_rate": 3e-4}),
    ("photo_best", {"fine_tune": 0.2, "flip": True, "learning_rate": 2e-5, "epochs": 2}),
]


def summarize_runs(results: pd.DataFrame, output_directory: Path) -> pd.DataFrame:
    """Return a row per model and seed: its clean and corrupted balanced accuracy, and its parameter count."""
    rows = [
        {
            "model": model,
            "seed": seed,
            "clean": table.balanced_accuracy.iloc[0],
            "corrupted": metrics.average_by_corruption(table, "balanced_accuracy").mean(),
        }
        for (model, seed), table in results.groupby(["model", "seed"], sort=False)
    ]
    return pd.DataFrame(rows).merge(pd.read_csv(output_directory / "runs.csv")[["model", "seed", "parameters"]])


def compare_heads(data: str, output_directory: Path) -> pd.DataFrame:
    """Compare linear heads on the three pretrained networks."""
    results = biozoo.compare(["photo_small", "photo_medium", "photo_best"], data, output_directory)
    return summarize_runs(results, output_directory)


def compare_oocs(data: str, output_directory: Path) -> pd.DataFrame:
    """Compare MobileNetV3 with and without OOCS and its control, and store the printed summary."""
    results = biozoo.compare([MOBILENET, f"{MOBILENET}+oocs"], data, output_directory, controls=True)
    (RESULTS / "photos" / "oocs.txt").write_text(summarise_comparison(output_directory) + "\n")
    return summarize_runs(results, output_directory)


def compare_fine_tuning(data: str, output_directory: Path) -> pd.DataFrame:
    """Train each recipe of `FINE_TUNING`, and test only the one with the best validation score."""
    rows = []
    for index, (model, settings) in enumerate(FINE_TUNING):
        biozoo.train(model, data, run := output_directory / str(index), **settings)
        record = json.loads((run / "run.json").read_bytes())
        scores = {"best_epoch": record["best_epoch"], "validation": record["val_balanced_accuracy"]}
        rows.append({"model": model, "keys": json.dumps(settings), **scores, "run": run})
    table = pd.DataFrame(rows)
    best = table.validation.idxmax()
    table.loc[best, "test"] = biozoo.evaluate(table.run[best], data, None).balanced_accuracy[0]
    return table.drop(columns="run")


def attack_resnet(data: str, output_directory: Path) -> pd.DataFrame:
    """Return ResNet-50's accuracy on clean images and under PGD."""
    return biozoo.evaluate(RESNET, data, None, attacks=["pgd:4/255"])[["corruption", "images", "accuracy"]]


STUDIES = {"heads": compare_heads, "oocs": compare_oocs, "fine_tuning": compare_fine_tuning, "attack": attack_resnet}

if __name__ == "__main__":
    study.run_study("photos", __doc__, STUDIES, lambda name, data, directory: STUDIES[name](data, directory / name))
