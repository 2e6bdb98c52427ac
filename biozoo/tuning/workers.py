"""Running an oracle's trials on this machine, in a pool of worker processes."""

from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from operator import methodcaller
from typing import Any

import keras
import psutil
from joblib import cpu_count
from keras_tuner.engine.trial import Trial, TrialStatus

from biozoo._util import nvidia, runtime
from biozoo._util.log import logger
from biozoo.models import memory_limits
from biozoo.tuning import oracles
from biozoo.tuning.processes import ProcessDiedError, WorkerProcess
from biozoo.tuning.trials import TrialRunner

POLL_SECONDS = 0.5  # between requests to an oracle that is idle
# TensorFlow never frees what XLA has compiled: about 25 MB and 280 memory maps per trial, of Linux's limit of 65,530.
MAX_TRIALS_PER_PROCESS = 12
MAX_DEFAULT_WORKERS = 8
BASE_WORKER_BYTES = 1_500_000_000  # the libraries, the images and cached features
BYTES_PER_WEIGHT = 64  # eight float32 copies (gradient, optimizer, best epoch, checkpoint), in a model twice as large
BYTES_PER_ACTIVATION = 16  # the value and its gradient, in a model twice as large


def choose_worker_count(model: keras.Model, batch_size: int) -> int:
    """Return one worker per GPU, or else one per CPU core, as far as the available memory holds copies of `model`."""
    if gpus := runtime.list_gpus():
        return len(gpus)
    activation_bytes = BYTES_PER_ACTIVATION * batch_size * memory_limits.count_activations(model)
    worker_bytes = BASE_WORKER_BYTES + BYTES_PER_WEIGHT * model.count_params() + activation_bytes
    return max(1, min(cpu_count(), MAX_DEFAULT_WORKERS, psutil.virtual_memory().available // worker_bytes))


class WorkerPool:
    """Keeps one trial running for each of `worker_names`, which are the tuner IDs that `oracle` knows them by."""

    def __init__(self, oracle: Any, runner: TrialRunner, worker_names: Sequence[str]) -> None:
        self._oracle, self._runner, self._worker_names = oracle, runner, list(worker_names)
        self._processes: dict[str, WorkerProcess] = {}
        self._running_trials: dict[str, Trial] = {}
        self._retried_ids: set[str] = set()

    def run_trials(self) -> None:
        """Run trials until the oracle has no more. The worker processes end when this returns or raises."""
        logger.info(runtime.describe_device(len(self._worker_names)))
        free_names = list(self._worker_names)
        try:
            if len(free_names) > 1 and self._runner.config.recipe.transfers:  # or every worker would compute them
                self._cache_features()
            while free_names or self._running_trials:
                free_names = [name for name in free_names if self._start_trial(name) == TrialStatus.IDLE]
                names = {self._processes[name].connection: name for name in self._running_trials}
                for connection in wait(list(names), POLL_SECONDS if names or free_names else 0):
                    self._end_trial(names[connection])
                    free_names.append(names[connection])
        finally:
            for process in self._processes.values():
                process.close()

    def _cache_features(self) -> None:
        """Compute a pretrained body's features in the first worker, and wait for them."""
        process = self._get_process(self._worker_names[0])
        process.submit(methodcaller("cache_features"))
        with suppress(ProcessDiedError):  # the first trial tries again, and reports it
            process.get_result()

    def _start_trial(self, name: str) -> str:
        """Ask the oracle for the next trial of the worker `name`, start it if there is one, and return its status."""
        trial = self._oracle.create_trial(name)
        if trial.status == TrialStatus.RUNNING:
            self._get_process(name).submit(methodcaller("run_trial", trial.trial_id, trial.hyperparameters.values))
            self._running_trials[name] = trial
        return trial.status

    def _end_trial(self, name: str) -> None:
        """Report the result of the worker's trial to the oracle. A trial whose process died is retried once."""
        trial, process = self._running_trials.pop(name), self._processes[name]
        try:
            process.get_result()
        except ProcessDiedError:
            self._processes.pop(name).close()
            if trial.trial_id not in self._retried_ids:  # the oracle gives this worker the same trial again
                self._retried_ids.add(trial.trial_id)
                return
            cause = "its process died twice, perhaps for lack of memory"
            self._runner.write_result(trial.trial_id, status="failed", cause=cause)
        else:
            if process.task_count >= MAX_TRIALS_PER_PROCESS:
                self._processes.pop(name).close()
        report_result(self._oracle, trial, self._runner.read_result(trial.trial_id))

    def _get_process(self, name: str) -> WorkerProcess:
        """Return the worker's process, starting one if needed. Workers get one GPU each, in round-robin order."""
        if name not in self._processes:
            gpu_count, index = len(runtime.list_gpus()), self._worker_names.index(name)
            variables = nvidia.get_single_gpu_environment(index % gpu_count) if gpu_count else nvidia.NO_GPU_ENVIRONMENT
            self._processes[name] = WorkerProcess(self._runner, variables)
        return self._processes[name]


def report_result(oracle: Any, trial: Trial, result: dict[str, Any]) -> None:
    """End `trial` in the oracle: as completed if `result` has a score, and otherwise as failed."""
    if "score" in result:
        oracle.update_trial(trial.trial_id, {oracles.OBJECTIVE: result["score"]})
    trial.status = TrialStatus.COMPLETED if "score" in result else TrialStatus.FAILED
    trial.message = result.get("cause")
    oracle.end_trial(trial)
