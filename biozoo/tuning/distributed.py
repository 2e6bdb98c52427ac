"""Searching on several machines, over KerasTuner's gRPC protocol between a chief and its workers."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import grpc
from keras_tuner.src import protos
from keras_tuner.src.distribute import oracle_chief, oracle_client

from biozoo._util.log import logger
from biozoo.errors import BiozooError
from biozoo.tuning import oracles
from biozoo.tuning.trials import IMAGES_DIRECTORY, TrialRunner
from biozoo.tuning.workers import POLL_SECONDS, WorkerPool

ROLE_VARIABLES = ("KERASTUNER_TUNER_ID", "KERASTUNER_ORACLE_IP", "KERASTUNER_ORACLE_PORT")
TIMEOUT_SECONDS = 5  # for a chief's response, and for its workers to learn that the search is over


class Role(NamedTuple):
    """This process's tuner ID, and the chief's address."""

    name: str
    address: str

    @property
    def is_chief(self) -> bool:
        """Whether this process is the chief, by KerasTuner's rule."""
        return "chief" in self.name


def get_role() -> Role | None:
    """Return the role that KerasTuner's environment variables give this process, or None if they are unset."""
    name, host, port = values = [os.environ.get(variable, "") for variable in ROLE_VARIABLES]
    if not any(values):
        return None
    if not all(values):
        missing = ROLE_VARIABLES[values.index("")]
        raise BiozooError(f"{missing} is not set; a chief or worker needs {', '.join(ROLE_VARIABLES)}")
    if not (port.isdecimal() and 0 < int(port) < 2**16):
        raise BiozooError(f"{ROLE_VARIABLES[2]}: expected a port from 1 to 65535, got {port!r}")
    return Role(name, f"{host}:{port}")


@contextmanager
def serve_trials(oracle: oracles.Oracle, address: str) -> Iterator[None]:
    """Serve the oracle at `address` only. The block runs once all trials have ended, while the server still responds.

    KerasTuner's own server loop sleeps for 20 seconds at a time, and shares a port that is in use.
    """
    service = oracle_chief.OracleServicer(oracle)
    server = grpc.server(ThreadPoolExecutor(1), options=[("grpc.so_reuseport", 0)])
    protos.get_service_grpc().add_OracleServicer_to_server(service, server)
    try:
        server.add_insecure_port(address)
    except RuntimeError:
        raise BiozooError(f"cannot listen on {address}: it is in use, or no address of this machine") from None
    server.start()
    logger.info(f"waiting for workers at {address}")
    try:
        while not service.stop_triggered or oracle.ongoing_trials:
            time.sleep(POLL_SECONDS)
        yield
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while oracle.tuner_ids and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
    finally:
        server.stop(TIMEOUT_SECONDS).wait()


def run_remote_trials(
    address: str, runner: TrialRunner, worker_names: Sequence[str], is_search_over: Callable[[], bool]
) -> None:
    """Wait for the chief at `address`, and run its trials unless `is_search_over` returns True first."""
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 1000)]
    with grpc.insecure_channel(address, options) as channel:
        client, deadline = oracle_client.OracleClient(None), time.monotonic() + oracle_client.TIMEOUT
        client.stub = protos.get_service_grpc().OracleStub(channel)
        logger.info(f"waiting for the chief at {address}")
        while not (is_search_over() or _is_reachable(client)):
            if time.monotonic() > deadline:
                raise BiozooError(f"no chief responds at {address}")
            time.sleep(POLL_SECONDS)
        if is_search_over():
            return
        if not (runner.directory / IMAGES_DIRECTORY).is_dir():
            raise BiozooError(f"{runner.directory}: not the chief's directory; chief and workers must share `out`")
        try:
            WorkerPool(client, runner, worker_names).run_trials()
        except grpc.RpcError as error:
            raise BiozooError(f"the chief at {address} failed: {error.details()}") from None


def _is_reachable(client: oracle_client.OracleClient) -> bool:
    """Return True if the chief responds to a request within `TIMEOUT_SECONDS`."""
    try:
        client.stub.GetSpace(protos.get_service().GetSpaceRequest(), timeout=TIMEOUT_SECONDS)
    except grpc.RpcError:
        return False
    return True
