"""Stopping unpromising trials early, by successive halving with a median rule.

At each rung, a trial continues only if it ranks in the upper half of itself and the earlier trials that reached that
rung. It waits for an earlier trial that is still running if that one's score could change the decision, so the decision
does not depend on timing. Trials exchange their scores through files, which also works between machines.
"""

import json
import math
import time
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from biozoo._util.files import write_text

RUNG_FRACTIONS = (1 / 8, 1 / 4, 1 / 2)  # of the epochs
MIN_BETTER_COUNT = 2  # a single better trial is too little evidence
POLL_SECONDS = 0.02
ORPHAN_TIMEOUT_SECONDS = 60  # after which an earlier trial that no process is running is ignored
LOCK_FILE, RESULT_FILE, RUNGS_FILE = ".lock", "result.json", "rungs.json"  # in a trial's directory


def list_rungs(epoch_count: int) -> list[int]:
    """Return the epochs after which a trial of `epoch_count` epochs may be stopped."""
    return sorted({math.ceil(fraction * epoch_count) for fraction in RUNG_FRACTIONS} - {epoch_count})


def is_below_median(score: float, other_scores: Sequence[float]) -> bool:
    """Return True if `score` ranks in the lower half of itself and `other_scores`. Ties count in its favour."""
    better_count = sum(other > score for other in other_scores)
    return better_count >= max(MIN_BETTER_COUNT, (len(other_scores) + 1) / 2)


class MedianPruner:
    """Decides whether one trial stops.

    Args:
        directory: the trial's directory.
        earlier_directories: those of all trials with a lower index.
    """

    def __init__(self, directory: Path, earlier_directories: Sequence[Path]) -> None:
        self._directory, self._earlier_directories = directory, earlier_directories

    @property
    def has_stopped(self) -> bool:
        """Whether `should_stop` has returned True, in this process or in one that was killed."""
        return _read_rungs(self._directory)["stopped"]

    def should_stop(self, epoch: int, score: float) -> bool:
        """Publish the trial's `score` at the rung `epoch`, and return True if the trial is to stop there."""
        rungs = _read_rungs(self._directory)
        rungs["scores"][str(epoch)] = score
        write_text(self._directory / RUNGS_FILE, json.dumps(rungs))
        deadline = time.monotonic() + ORPHAN_TIMEOUT_SECONDS
        while (decision := self._decide(epoch, score, skip_orphans=time.monotonic() > deadline)) is None:
            time.sleep(POLL_SECONDS)
        if decision:
            write_text(self._directory / RUNGS_FILE, json.dumps(rungs | {"stopped": True}))
        return decision

    def _decide(self, epoch: int, score: float, skip_orphans: bool) -> bool | None:
        """Return whether to stop, or None if that depends on an earlier trial that has yet to reach `epoch`."""
        scores, pending_count = [], 0
        for directory in self._earlier_directories:
            has_ended = (directory / RESULT_FILE).exists()  # before the scores, which are then final
            rungs = _read_rungs(directory)
            if str(epoch) in rungs["scores"]:
                scores.append(rungs["scores"][str(epoch)])
            elif not (has_ended or rungs["stopped"] or (skip_orphans and not _is_running(directory))):
                pending_count += 1
        decisions = {is_below_median(score, [*scores, *[bound] * pending_count]) for bound in (-math.inf, math.inf)}
        return decisions.pop() if len(decisions) == 1 else None


def _read_rungs(directory: Path) -> dict:
    """Return the trial's `scores` by epoch, and whether it has `stopped`."""
    path = directory / RUNGS_FILE
    return json.loads(path.read_bytes()) if path.exists() else {"scores": {}, "stopped": False}


def _is_running(directory: Path) -> bool:
    """Return True if a process holds the trial's lock."""
    try:
        with FileLock(directory / LOCK_FILE, blocking=False):
            return False
    except Timeout:
        return True
