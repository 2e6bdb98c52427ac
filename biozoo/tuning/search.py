"""`biozoo.tune`. This module does not import Keras, so that the fork server can import it at the same time."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from biozoo._util import quiet
from biozoo._util.types import StrPath
from biozoo.errors import BiozooError, make_unknown_name_error, validate_integer
from biozoo.tuning import processes

if TYPE_CHECKING:
    import pandas as pd

    from biozoo.zoo.config import Config

TUNERS = ("bayesian", "random", "hyperband")
DEFAULT_TRIAL_COUNT = 30


def tune(
    model: "StrPath | Config",
    data: Any = "digits",
    out: StrPath = "runs/tune",
    *,
    trials: int | None = None,
    tuner: str = "bayesian",
    corruptions: str | Sequence[str] | None = None,
    severities: Sequence[int] | None = None,
    seed: int = 0,
    image_size: int | tuple[int, int] | None = None,
    weights: StrPath | None = None,
    workers: int | None = None,
    prune: bool = True,
    **settings: Any,
) -> "pd.DataFrame | None":
    """Search the space in the model's config, starting with its default settings. See docs/tuning.md.

    Args:
        model: Any name of a model.
        data: Any form of data in docs/data.md. Its test images are not used.
        out: The directory for trials.csv, best.yaml, report.html and the trials. Repeating a call resumes it.
        trials: The maximum number of trials. By default 30, or for Hyperband one pass through its brackets.
        tuner: "bayesian", "random" or "hyperband".
        corruptions: Score a trial on the validation images under these corruptions, and not on the clean ones. The
            score is the accuracy, or for uneven classes the balanced accuracy.
        severities: Some of 1 to 5. By default the benchmark's own for each corruption.
        seed: The seed of the search, and of every trial's training.
        image_size: As in `train`.
        weights: As in `train`.
        workers: The number of concurrent trials, which does not affect the results. By default one per GPU, or else
            one per CPU core as far as memory allows.
        prune: Stop a trial early if it ranks in the lower half of the earlier ones.
        **settings: Keys of the model's config, each of which is fixed and leaves the search space, and options of the
            data and of an external model, as in `train`.

    Returns:
        The table of trials, whose `attrs["summary"]` compares the best trial with the default settings. None on a
        worker of a chief in another process.

    Examples:
        >>> trials = biozoo.tune("photo_small", "photos/", "runs/search", trials=6, group="patient")
        >>> model = biozoo.load("runs/search")
    """
    if tuner not in TUNERS:
        raise make_unknown_name_error("tuner", tuner, TUNERS)
    if not isinstance(prune, bool):
        raise BiozooError(f"prune must be True or False, not {prune!r}")
    trials = DEFAULT_TRIAL_COUNT if trials is None and tuner != "hyperband" else trials
    trial_count = None if trials is None else validate_integer("trials", trials)
    worker_count = None if workers is None else validate_integer("workers", workers)
    seed = validate_integer("seed", seed, 0)
    processes.start_fork_server()
    quiet.import_keras()
    from biozoo.tuning.job import SearchJob, SearchOptions

    options = SearchOptions(tuner, trial_count, corruptions, severities, seed, image_size, weights, prune)
    return SearchJob(model, data, Path(out), options, settings).run(worker_count)
