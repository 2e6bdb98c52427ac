"""Worker processes that start quickly, need no `__main__` guard, and exit when their parent does.

A worker is forked from a server that has imported Keras and computed nothing, since importing Keras takes seconds. The
caller itself cannot be forked, as the threads of a backend that has computed do not survive a fork. Where there is no
`fork`, as on Windows, each worker is a new interpreter.

multiprocessing runs the caller's script again in each child, and each of loky's workers imports Keras again. This
module does not import Keras, so that the server can start before the caller has.
"""

import atexit
import operator
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from importlib import import_module
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any, NoReturn

import cloudpickle
from tqdm import tqdm

from biozoo._util import quiet

_server: tuple[subprocess.Popen, socket.socket] | None = None


class ProcessDiedError(Exception):
    """The worker process exited without returning a result."""


class WorkerProcess:
    """A process that holds a copy of `state`, and runs tasks on it one at a time.

    It gets the caller's working directory, `sys.path`, output streams and environment as they are now, and exits as
    soon as `connection` is closed, which includes the caller being killed.

    Args:
        state: any object that cloudpickle can serialize.
        environment: additional environment variables.
    """

    def __init__(self, state: Any, environment: Mapping[str, str]) -> None:
        self.task_count = 0
        self._interpreter: subprocess.Popen | None
        self.connection, self._interpreter = (_fork_worker(), None) if can_fork() else _spawn_worker()
        with suppress(ConnectionError):  # `get_result` reports it
            self.connection.send((Path.cwd(), sys.path, _get_environment() | {**environment}, cloudpickle.dumps(state)))

    def submit(self, task: Callable[[Any], Any]) -> None:
        """Start `task(state)` in the worker."""
        self.task_count += 1
        with suppress(ConnectionError):  # `get_result` reports it
            self.connection.send(cloudpickle.dumps(task))

    def get_result(self) -> Any:
        """Wait for the submitted task, and return its result or raise its exception."""
        try:
            succeeded, value = self.connection.recv()
        except (EOFError, ConnectionError):
            raise ProcessDiedError from None
        if not succeeded:
            raise value
        return value

    def close(self) -> None:
        """End the process, even in the middle of a task."""
        self.connection.close()
        if self._interpreter:
            _kill_process(self._interpreter)


def run_in_process(task: Callable[[], Any], environment: Mapping[str, str] | None = None) -> Any:
    """Return the result of `task()` from a new process with these additional environment variables.

    Raises:
        ProcessDiedError: if the process crashes or is killed.
    """
    with closing(WorkerProcess(task, environment or {})) as process:
        process.submit(operator.call)
        return process.get_result()


def can_fork() -> bool:
    """Return True if the platform has `fork`, which Windows lacks."""
    return sys.platform != "win32" and hasattr(os, "fork")


def start_fork_server() -> None:
    """Start the fork server in the background, unless it is running or the platform cannot fork."""
    global _server
    if can_fork() and (_server is None or _server[0].poll() is not None):
        requests, server_end = socket.socketpair()
        with server_end:
            process = _start_interpreter(f"serve_forks({server_end.fileno()})", pass_fds=[server_end.fileno()])
        _server = process, requests
        atexit.register(requests.close)
        atexit.register(_kill_process, process)


def serve_forks(descriptor: int) -> NoReturn:
    """Run the fork server: fork a worker for each connection that arrives on the socket `descriptor`."""
    quiet.import_keras()
    import_module("biozoo.tuning.trials")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # reaps the workers
    requests = socket.socket(fileno=descriptor)
    while descriptors := socket.recv_fds(requests, 1, 3)[1]:
        if os.fork() == 0:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.dup2(descriptors[1], 1)
            os.dup2(descriptors[2], 2)
            _serve_tasks(Connection(descriptors[0]))
        for each in descriptors:
            os.close(each)
    os._exit(0)


def serve_spawned(address: str) -> NoReturn:
    """Run a worker in a new interpreter, connected to the listener at `address` with the key on standard input."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    _serve_tasks(Client(address, authkey=sys.stdin.buffer.read()))


def _fork_worker() -> Any:
    """Ask the fork server for a worker, and return the connection to it."""
    start_fork_server()
    assert _server is not None
    parent_end, worker_end = socket.socketpair()
    with worker_end, suppress(ConnectionError):  # `get_result` reports it
        socket.send_fds(_server[1], [b"."], [worker_end.fileno(), 1, 2])
    return Connection(parent_end.detach())


def _spawn_worker() -> tuple[Any, subprocess.Popen]:
    """Start a worker as a new interpreter, and return the connection to it and its process."""
    authkey = os.urandom(32)
    with Listener(authkey=authkey) as listener:  # a named pipe on Windows, so no port is opened
        process = _start_interpreter(f"serve_spawned({listener.address!r})", stdin=subprocess.PIPE)
        assert process.stdin is not None
        with process.stdin:
            process.stdin.write(authkey)
        return listener.accept(), process


def _start_interpreter(call: str, stdin: int = subprocess.DEVNULL, **options: Any) -> subprocess.Popen:
    """Start a Python interpreter that evaluates `call` on this module, in a session that Ctrl-C does not reach."""
    command = [sys.executable, "-P", "-u", "-c", f"import {__name__} as module; module.{call}"]
    environment = _get_environment() | {"PYTHONPATH": os.pathsep.join(path or os.curdir for path in sys.path)}
    return subprocess.Popen(command, stdin=stdin, env=environment, start_new_session=True, **options)


def _get_environment() -> dict[str, str]:
    """Return this process's environment, with the Keras backend that it uses if Keras is already imported."""
    keras = sys.modules.get("keras")
    return dict(os.environ) | ({"KERAS_BACKEND": keras.backend.backend()} if keras else {})


def _kill_process(process: subprocess.Popen) -> None:
    """Kill `process`, and wait for it."""
    process.kill()
    process.wait()


def _serve_tasks(connection: Any) -> NoReturn:
    """Adopt the parent's environment, then run each task that arrives and send back its result or exception."""
    try:
        messages: queue.SimpleQueue = queue.SimpleQueue()
        threading.Thread(target=_receive_messages, args=(connection, messages), daemon=True).start()
        directory, sys.path[:], environment, serialized_state = messages.get()
        os.chdir(directory)
        os.environ.clear()
        os.environ.update(environment)
        tqdm.set_lock(threading.RLock())  # Its default lock is a named semaphore, which `os._exit` would leak.
        quiet.import_keras()
        state = None
        while serialized_task := messages.get():
            try:
                state = cloudpickle.loads(serialized_state) if state is None else state
                connection.send((True, cloudpickle.loads(serialized_task)(state)))
            except Exception as error:  # `get_result` raises it in the parent
                error.add_note(traceback.format_exc())
                connection.send((False, error))
    finally:
        os._exit(1)  # A forked worker must not return into the server's loop.


def _receive_messages(connection: Any, messages: queue.SimpleQueue) -> NoReturn:
    """Queue each message from the parent, and exit the process once the parent closes the connection."""
    with suppress(EOFError, OSError):
        while True:
            messages.put(connection.recv())
    os._exit(0)
