"""The output files of a search: the table of trials, the best config and the report."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from keras_tuner.engine.trial import Trial

from biozoo._util.files import escape_csv_cell, write_text
from biozoo._util.log import logger
from biozoo._util.yaml_text import to_yaml
from biozoo.errors import BiozooError
from biozoo.runs import directories
from biozoo.statistics import Difference, is_near_chance
from biozoo.tuning import oracles, space
from biozoo.tuning.scoring import TrialScore, compare_with_default
from biozoo.tuning.trials import RUN_DIRECTORY, TrialRunner
from biozoo.zoo.config import Config
from biozoo.zoo.model_signature import IMAGE_OPTIONS
from biozoo.zoo.weights import SOURCES

BEST_CONFIG_FILE, REPORT_FILE = "best.yaml", "report.html"
RESULT_COLUMNS = ["val_accuracy", "val_loss", "best_epoch", "trained_epochs", "seconds", "run", "cause"]
RESERVED_COLUMNS = {"trial", "status", "score", *RESULT_COLUMNS}


@dataclass(frozen=True)
class ResultWriter:
    """Writes the files of the search that `runner` and `oracle` carry out, on data loaded with `data_options`."""

    runner: TrialRunner
    oracle: oracles.Oracle
    data_options: Mapping[str, Any]

    def log_trial(self, trial: Trial) -> None:
        """Log the result of a trial that has just ended, and update trials.csv and best.yaml."""
        result, trials = self.runner.read_result(trial.trial_id), self.write_table()
        if result["status"] == "failed":
            outcome = f"failed: {result['cause']}"
        else:
            stopped = f" (stopped after epoch {result['trained_epochs']})" if result["status"] == "stopped" else ""
            outcome = f"{result['score']:.2%}{stopped}, best {trials.score.max():.2%}"
        total = f" of {self.oracle.max_trials}" if self.oracle.max_trials else ""
        logger.info(f"trial {int(trial.trial_id)} ({len(trials)}{total} done): {outcome}")

    def write_table(self) -> pd.DataFrame:
        """Write trials.csv and, once a trial has a score, best.yaml. Return the table of trials."""
        trials = self._tabulate_trials()
        text = trials.map(escape_csv_cell).to_csv(index=False, lineterminator="\n")
        write_text(self.runner.directory / directories.TRIALS_FILE, text)
        if trials.score.notna().any():
            best = trials.loc[trials.score.idxmax()]
            trial_id = self.oracle.start_order[best.trial]
            config = self.runner.get_trial_config(trial_id, self.oracle.trials[trial_id].hyperparameters.values)
            comment = f"# Trial {best.trial} scored {best.score:.2%} with {self._format_train_options()}\n"
            if pd.notna(best.trained_epochs) and best.trained_epochs < config.recipe.epochs:
                comment += f"# It ended after epoch {best.trained_epochs} of {config.recipe.epochs}.\n"
            write_text(self.runner.directory / BEST_CONFIG_FILE, comment + _serialize_config(config))
        return trials

    def write_report(self, record: Mapping[str, Any]) -> pd.DataFrame:
        """Write every file of a search that is over, and return the table of trials with its summary in `attrs`.

        Raises:
            BiozooError: if every trial failed.
        """
        from biozoo.reports import search as report  # It imports matplotlib, which a worker does not need.

        trials, directory = self.write_table(), self.runner.directory
        if trials.score.isna().all():
            raise BiozooError(f"{directory}: every trial failed; the first: {trials.cause[0]}")
        axes = [
            report.Axis(key, space.encode_choices(each), each.min, each.max, each.log, space.is_integer_range(each))
            for key, each in self.runner.config.search.items()
        ]
        summary = report.summarize_search(trials, self.runner.has_default_trial, self._test_improvement(trials))
        best_yaml = (directory / BEST_CONFIG_FILE).read_text(encoding="utf-8")
        report.write_search_report(directory / REPORT_FILE, record, axes, trials, best_yaml, summary)
        if is_near_chance(trials.score.max(), record["chance"]):
            logger.warning(
                f"even the best trial is near chance level: a constant prediction scores {record['chance']:.1%}. "
                "Check the labels, then try more epochs or other ranges"
            )
        trials.attrs["summary"] = summary
        return trials

    def _tabulate_trials(self) -> pd.DataFrame:
        """Return a row for each trial that has ended, in the order of their indices."""
        rows = []
        for trial_id in sorted(self.oracle.end_order):
            values = self.oracle.trials[trial_id].hyperparameters.values
            run = self.runner.get_trial_directory(trial_id) / RUN_DIRECTORY
            run_path = run.relative_to(self.runner.directory).as_posix() if run.exists() else None
            row = {"epochs": values.get("tuner/epochs")} | values | self.runner.read_result(trial_id)
            rows.append(row | {"trial": int(trial_id), "run": run_path})
        hyperband_columns = ["epochs"] if hasattr(self.oracle, "max_epochs") else []
        columns = ["trial", "status", "score", *self.runner.config.search, *hyperband_columns, *RESULT_COLUMNS]
        return pd.DataFrame(rows, columns=columns).astype(
            {"score": float, "best_epoch": "Int64", "trained_epochs": "Int64"}
        )

    def _test_improvement(self, trials: pd.DataFrame) -> Difference | None:
        """Test the best trial against the default one. Return None if that is the best, failed or does not exist."""
        best_index = trials.trial[trials.score.idxmax()]
        if not self.runner.has_default_trial or best_index == 0 or pd.isna(trials.score[0]):
            return None
        trial_ids = (self.oracle.start_order[index] for index in (best_index, 0))
        best, default = (TrialScore.read(self.runner.get_trial_directory(trial_id)) for trial_id in trial_ids)
        return compare_with_default(best, default, int(trials.score.count()) - 1)

    def _format_train_options(self) -> str:
        """Return the options that `biozoo train` needs, besides the config and the data, to repeat a trial."""
        height, width, _ = self.runner.dataset.image_shape
        options = {"seed": self.runner.seed, "image_size": f"{height}x{width}"}
        options |= {key: self.data_options[key] for key in IMAGE_OPTIONS if key in self.data_options}
        options |= {"outputs": self.runner.outputs} if self.runner.outputs else {}
        words = []
        for key, value in (options | self.runner.dataset.source_options.to_record()).items():
            if (key, value) == ("group", False):
                words.append("--no-groups")
                continue
            for item in value if isinstance(value, list) else [value]:
                words += [f"--{key.replace('_', '-')}", str(item)]
        return " ".join(shlex.join(words).splitlines())


def _serialize_config(config: Config) -> str:
    """Return `config` as the YAML text of best.yaml, which needs no base and works from any directory."""
    header = {"name": f"{config.name}_tuned", "description": f"{config.name} with the values of its best trial"}
    fields = config.model_dump(mode="json", exclude={*header, "aliases", "control", "published", "search"})
    fields["search"] = space.serialize_space(config)
    if config.weights and config.weights.partition(":")[0] not in SOURCES:  # a path
        fields["weights"] = str(Path(config.weights).resolve())
    return to_yaml(header | fields)
