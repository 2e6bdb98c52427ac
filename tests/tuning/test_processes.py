import os
import signal
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from biozoo.tuning import processes
from biozoo.tuning.processes import ProcessDiedError, WorkerProcess, run_in_process


def test_each_task_gets_a_new_process_which_exits():
    process_ids = [run_in_process(os.getpid) for _ in range(2)]
    assert len({*process_ids, os.getpid()}) == 3
    survivors = [process for process in psutil.process_iter() if process.pid in process_ids]
    assert not psutil.wait_procs(survivors, timeout=60)[1]


@pytest.mark.parametrize("has_fork", [True, False])
def test_a_worker_keeps_its_state_and_reports_errors_and_its_death(has_fork, monkeypatch):
    if not has_fork:  # as on Windows
        monkeypatch.delattr(os, "fork")
        monkeypatch.delattr("socket.send_fds")
    with closing(WorkerProcess([], {"EXAMPLE": "value"})) as worker:
        for expected_count in (1, 2):
            worker.submit(lambda values: values.append(os.environ["EXAMPLE"]) or values)
            assert worker.get_result() == ["value"] * expected_count
        worker.submit(lambda values: values[5])
        with pytest.raises(IndexError):
            worker.get_result()
        worker.submit(lambda values: os.kill(os.getpid(), signal.SIGKILL))
        with pytest.raises(ProcessDiedError):
            worker.get_result()


def test_windows_gets_no_fork_server(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setattr(processes, "_server", None)
        processes.start_fork_server()
        assert processes._server is None


def test_the_fork_server_can_start_before_keras_is_imported():
    code = "import sys, biozoo; biozoo.tune; sys.exit('keras' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
