"""The fit's end of the pipe to the process that talks to MLflow (see `writer`)."""

import json
import subprocess
import sys
import threading
import time
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from scdm_dist.tracking.address import quiet_environment

STARTUP_SECONDS = 120.0
"""For importing MLflow, which depends on this machine's load and not on the server."""


class Channel:
    """Sends without ever blocking, and waits no longer than the writer said that it would need."""

    def __init__(self) -> None:
        self.run_id: str | None = None
        self.problem: str | None = None
        self._deadline = time.monotonic() + STARTUP_SECONDS
        self._over = False
        self._news = threading.Condition()
        self._outbox: SimpleQueue[str | None] = SimpleQueue()
        self._writer = subprocess.Popen(
            [sys.executable, "-P", "-m", "scdm_dist.tracking.writer"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            # MLflow's own retries block for minutes. The writer retries instead.
            env={"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", **quiet_environment(), "OMP_NUM_THREADS": "1"},
            start_new_session=True,  # so that it outlives Ctrl-C and can record it
        )
        for job in (self._write, self._read):
            threading.Thread(target=job, daemon=True).start()

    def send(self, action: str, **arguments: Any) -> None:
        """Ask for `Recorder.<action>(**arguments)`."""
        self._outbox.put(json.dumps([action, arguments], default=str) + "\n")

    def wait_for_run_id(self) -> str | None:
        with self._news:
            while not (self.run_id or self.problem or self._over) and self._await_news():
                pass
        return self.run_id

    def close(self) -> None:
        """Wait until all that was sent is stored, or until the store has stopped answering."""
        self._outbox.put(None)
        try:
            with self._news:
                while not self._over and self._await_news():
                    pass
                if not self._over:
                    self.problem = "it did not answer in time"
        finally:
            self.abandon()

    def abandon(self) -> None:
        self._outbox.put(None)
        self._writer.kill()
        self._writer.wait()

    def _await_news(self) -> bool:
        return self._news.wait(self._deadline - time.monotonic())

    def _write(self) -> None:
        assert self._writer.stdin
        with suppress(BrokenPipeError), self._writer.stdin as pipe:
            for line in iter(self._outbox.get, None):
                pipe.write(line)
                pipe.flush()

    def _read(self) -> None:
        assert self._writer.stdout
        done = False
        with self._writer.stdout as pipe:
            for state in map(json.loads, pipe):
                with self._news:
                    self.run_id, self.problem, done = state["run_id"], state["problem"], state["done"]
                    self._deadline = time.monotonic() + state["seconds"]
                    self._news.notify_all()
        with self._news:
            if not done:
                self.problem = self.problem or "the tracking process ended early"
            self._over = True
            self._news.notify_all()
