"""Lehmann's Table 4.3 under its published protocol, with controls and the thesis's future work.

    python -m training.lehmann --data mnist

The data is all of MNIST: the TFDS name, or an .npz file. Models of the zoo also get their shipped weights.
"""

from pathlib import Path

import pandas as pd

from biozoo.runs.directories import get_run_directory
from biozoo.zoo import catalog
from training import batch_scaling, study
from training.plan import LEHMANN_SEED_COUNTS, PUBLISHED, SOURCE_MODEL_COUNTS


def list_source_runs(out: Path) -> dict[int, str]:
    """Return the run directories of tiny_cnn by seed, in order of increasing validation loss."""
    seeds = pd.read_csv(out / "tiny_cnn" / "runs.csv").sort_values("val_loss").seed
    return {seed: str(get_run_directory(out / "tiny_cnn", "tiny_cnn", seed)) for seed in seeds}


def measure_other_sources(name: str, data: str, out: Path) -> pd.DataFrame:
    """Return the results of one seed of a frozen network on each of the next best source models' convolutions."""
    return pd.concat(
        study.compare_seeds(name.removesuffix("_donors"), data, out / name / str(seed), 1, convolution_from=run).assign(
            donor=seed
        )
        for seed, run in list(list_source_runs(out).items())[1 : 1 + SOURCE_MODEL_COUNTS[name]]
    )


def measure_model(name: str, data: str, out: Path) -> pd.DataFrame:
    """Return the results of one model, a row per seed and LCL scaling. Zoo models also get shipped weights."""
    if name in SOURCE_MODEL_COUNTS:
        return measure_other_sources(name, data, out)
    overrides = {"convolution_from": next(iter(list_source_runs(out).values()))} if name.endswith("_frozen") else {}
    table = study.compare_seeds(name, data, out / name, LEHMANN_SEED_COUNTS[name], **overrides).assign(
        scaled_by="training"
    )
    if catalog.is_zoo_name(name):
        study.save_shipped_weights(name, out / name, table)
    if name in PUBLISHED and catalog.find_config(name).architecture.get("scaling") == "mean":
        scores = batch_scaling.score_runs([get_run_directory(out / name, name, seed) for seed in table.seed], data)
        by_batch = table[study.RUN_COLUMNS].merge(study.pivot_by_seed(scores), on="seed")
        table = pd.concat([table, by_batch.assign(scaled_by="test batch")])
    return table


if __name__ == "__main__":
    study.run_study("lehmann", __doc__, LEHMANN_SEED_COUNTS | SOURCE_MODEL_COUNTS, measure_model)
