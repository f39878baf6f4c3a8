"""The process that talks to MLflow. It reads requests on stdin and reports its state on stdout."""

import gc
import json
import math
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from scdm_dist.credentials import without_credentials
from scdm_dist.tracking.address import database_file

REQUEST_SECONDS = 10
"""Silence after which MLflow gives up on an HTTP request."""
ACTION_SECONDS = 12.0
"""How long the fit waits for one request to a server or remote database."""
RETRY_SECONDS = 3.0
"""How long it waits once that store has failed."""
LOCAL_SECONDS = 120.0
"""How long it waits for a SQLite file, which is slow only when the machine is busy."""
SLOWEST_UPLOAD = 1e6
"""Bytes a second."""
LAST_TRIES_SECONDS = 1.0
"""How long a failing request is still retried after the fit has ended."""
RETRY_PAUSE_SECONDS = 0.4
GATHER_SECONDS = 1.0
"""How long metrics may wait for others to share a request with."""

UPLOADS = ("artifacts", "text", "model")
"""These go to the artifact store, which can fail or hang while the tracking store works."""

BATCH = 1000
"""Metrics that one request may hold."""

Request = tuple[str, dict[str, Any]]


class Writer:
    """Carries out requests in order. While the fit goes on, it waits for a store that is down."""

    def __init__(self, requests: Iterable[str], reports: TextIO) -> None:
        self._reports = reports
        self._backlog: deque[Request] = deque()
        self._urgent = threading.Event()
        self._closed = threading.Event()
        self._ended = False
        self._local = False
        self._run_id: str | None = None
        self._refusal: str | None = None
        self._outage: str | None = None
        threading.Thread(target=self._listen, args=(requests,), daemon=True).start()

    def work(self) -> None:
        try:
            self._record()
        except ImportError as error:
            self._refusal = f"{error}. Install mlflow"
        self._report(ACTION_SECONDS, done=True)

    def _listen(self, requests: Iterable[str]) -> None:
        with suppress(json.JSONDecodeError):  # a killed fit may leave half a line
            for action, arguments in map(json.loads, requests):
                self._backlog.append((action, arguments))
                if action == "end":  # the pipe itself stays open if the fit has forked
                    self._ended = True
                    break
                if action != "metrics":
                    self._urgent.set()
        if not self._ended:
            self._backlog.append(("end", {"status": "KILLED"}))
        self._closed.set()
        self._urgent.set()

    def _record(self) -> None:
        from scdm_dist.tracking.recorder import Recorder, is_refusal

        recorder = Recorder()
        failing_since = math.inf
        while self._backlog or not self._closed.is_set():
            if not self._backlog:
                self._report(ACTION_SECONDS)
                self._urgent.wait(GATHER_SECONDS)
                self._urgent.clear()
                continue
            action, arguments = self._next()
            if not self._run_id and self._closed.is_set() and not self._ended:
                return  # the fit was killed, and its resumption may be opening a run by now
            started, allowance = time.monotonic(), self._allowance(arguments)
            self._report(allowance + (LAST_TRIES_SECONDS if action in UPLOADS else 0))
            try:
                perform = partial(getattr(recorder, action), **arguments)
                if action in UPLOADS:
                    _within(allowance, perform)
                else:
                    perform()
            except Exception as error:
                cause = _describe(error)
                if action == "open" or not is_refusal(error):
                    self._outage, failing_since = cause, min(failing_since, started)
                    if not (self._closed.is_set() and time.monotonic() - failing_since > LAST_TRIES_SECONDS):
                        self._backlog.appendleft((action, arguments))
                        self._report(ACTION_SECONDS)
                        time.sleep(RETRY_PAUSE_SECONDS)
                        continue
                    if action not in UPLOADS:
                        return
                    # The run can still get its status.
                    self._backlog = deque(each for each in self._backlog if each[0] not in UPLOADS)
                    self._refusal = cause
                    continue
                self._refusal = cause
            self._run_id, self._outage, failing_since = recorder.run_id or None, None, math.inf

    def _allowance(self, arguments: dict[str, Any]) -> float:
        """How long the fit should wait for a request, once it has nothing else to do."""
        if "uri" in arguments:
            self._local = database_file(arguments["uri"]) is not None
        seconds = LOCAL_SECONDS if self._local else RETRY_SECONDS if self._outage else ACTION_SECONDS
        return seconds + _size(arguments.get("paths", ())) / SLOWEST_UPLOAD

    def _next(self) -> Request:
        action, arguments = self._backlog.popleft()
        while action == "metrics" and self._backlog and self._backlog[0][0] == "metrics":
            if len(arguments["rows"]) >= BATCH:
                break
            arguments["rows"] += self._backlog.popleft()[1]["rows"]
        return action, arguments

    def _report(self, seconds: float, done: bool = False) -> None:
        """Tell the fit how things stand, and within how many `seconds` it will hear more."""
        state = {"run_id": self._run_id, "problem": self._outage or self._refusal, "done": done}
        with suppress(BrokenPipeError):
            print(json.dumps({**state, "seconds": seconds}), file=self._reports, flush=True)


def _within(seconds: float, perform: Callable[[], None]) -> None:
    """Cloud clients retry for minutes and cannot be interrupted, so one that is late is left behind."""
    try:
        ThreadPoolExecutor(1).submit(perform).result(seconds)
    except TimeoutError as error:
        raise TimeoutError(str(error) or "its artifact store did not answer in time") from error


def _describe(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = "boto3" if error.name == "botocore" else error.name
        return f"the store needs the package {package}, which is not installed"
    return without_credentials(str(error) or repr(error)).splitlines()[0]


def _size(paths: Iterable[str]) -> int:
    files = (file for path in map(Path, paths) for file in (path, *path.rglob("*")))
    return sum(file.stat().st_size for file in files if file.is_file())


def main() -> None:
    if hasattr(os, "nice"):
        os.nice(5)  # training comes first
    gc.set_threshold(500_000)  # loading MLflow and its store makes many objects and little garbage
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", str(REQUEST_SECONDS))
    reports = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # MLflow prints links
    Writer(sys.stdin, reports).work()
    os._exit(0)  # nothing is left to flush, and unloading MLflow takes time


if __name__ == "__main__":
    main()
