"""A Ray that belongs to one run: on loopback, behind a fresh token, and gone afterwards."""

import logging
import os
import secrets
import signal
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any
from unittest import mock

import psutil
import ray
from ray._private import node, ray_constants, worker
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

from scdm_dist.errors import RunError

# Ray's sockets lie under its folder, and a socket's path is limited to about 100 bytes.
LONGEST_TEMP_ROOT = 20
SYSTEM_CONFIG = {
    # A training step's messages pass the default of 100 KB, beyond which each takes a trip through the store.
    "max_direct_call_object_size": 2**21,
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "worker_niceness": 0,  # By default workers yield to every other program on the machine.
}


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set variables for the block, and leave all others to whoever changes them."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def private_network() -> Iterator[Path]:
    """Nodes started in the block listen on loopback, ask for a new token and report no usage.

    Yields a scratch folder for them. A node's API server needs more: see `embedded_ray`.
    """
    root = tempfile.gettempdir()
    root = root if len(os.fsencode(root)) <= LONGEST_TEMP_ROOT or os.name == "nt" else "/tmp"
    with tempfile.TemporaryDirectory(prefix="scdm-", dir=root, ignore_cleanup_errors=True) as scratch:
        settings = {
            "RAY_TMPDIR": scratch,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1",
            ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
            "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        }
        try:
            with environment(settings), mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
                _reload_token()
                yield Path(scratch)
        finally:
            _reload_token()


@contextmanager
def embedded_ray(cpus: int, gpus: int) -> Iterator[None]:
    """Start a one-node Ray with these logical resources, and connect to it."""
    # The API server asks cloud metadata addresses where it is, whatever the settings, so it must not start.
    # Nothing here needs it or the two monitors. Should Ray rename one, this fails before anything starts.
    needless = dict.fromkeys(("start_api_server", "start_monitor", "start_log_monitor"), mock.DEFAULT)
    with private_network(), mock.patch.multiple(node.Node, **needless), ExitStack() as stack:
        session = driver(
            address="local",
            num_cpus=cpus,
            num_gpus=gpus,
            include_dashboard=False,
            _skip_env_hook=True,  # Under `uv run` the hook uploads the current folder.
            _system_config=dict(SYSTEM_CONFIG),
        )
        started: list[psutil.Process] = []
        stack.callback(end_all, started)
        try:
            stack.enter_context(session)
        except Exception as error:
            raise RunError(f"Ray did not start: {error} With 0 workers, it is not needed.") from error
        own_node = worker.global_worker.node
        try:
            yield
        finally:
            started += descendants([own_node])


def descendants(nodes: Iterable[node.Node]) -> list[psutil.Process]:
    """What a node's own processes started. Ray can leave these behind: a hung worker, or a fork server."""
    found = []
    for each in nodes:
        for _, process in each.live_processes():
            with suppress(psutil.NoSuchProcess):
                found += psutil.Process(process.pid).children(recursive=True)
    return found


def end_all(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@contextmanager
def driver(**options: Any) -> Iterator[None]:
    """Be a Ray driver for the block, without the changes that Ray makes to its host process."""
    with (
        environment({"PYTHONBREAKPOINT": os.environ.get("PYTHONBREAKPOINT", "")}),
        # Ray prints the news of a dead worker to standard output, which is for results.
        mock.patch.object(worker, "_worker_logs_enabled", False),
    ):
        try:
            with _sigterm_kept():
                ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)
            with _sigterm_heard():
                yield
        finally:
            with _sigterm_kept():
                ray.shutdown(wait_for_processes=True)


@contextmanager
def _sigterm_kept() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def _sigterm_heard() -> Iterator[None]:
    """Raise what the SIGTERM handler raised. Inside a wait, Ray swaps that for `SystemExit(1)`."""
    handler = signal.getsignal(signal.SIGTERM)
    raised: list[BaseException] = []

    def remembering(number: int, frame: FrameType | None) -> None:
        assert callable(handler)
        try:
            handler(number, frame)
        except BaseException as error:
            raised.append(error)
            raise

    with _sigterm_kept():
        if callable(handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, remembering)
        try:
            yield
        except SystemExit as stop:
            raise (raised[-1] if raised else stop) from None


def _reload_token() -> None:
    """Ray reads its authentication settings once per process unless told to read them again."""
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()
