"""Hand a job to Ray's job API, and follow it to its true end."""

import asyncio
import os
import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import aiohttp
from ray.exceptions import AuthenticationError
from ray.job_submission import JobStatus, JobSubmissionClient

from scdm_dist.cluster.addresses import require_listening
from scdm_dist.cluster.embedded import environment
from scdm_dist.cluster.job import JOB_FILE, Job, pack
from scdm_dist.errors import InputError, RunError

FORWARDED = ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME")
"""All that a job gets of the submitter's environment."""
SILENCE_SECONDS = 120
"""How long the job API may be out of reach before following ends."""


class Outcome(NamedTuple):
    exit_code: int
    description: str


class Submitter:
    def __init__(self, address: str) -> None:
        if not address.startswith(("http://", "https://")):
            raise InputError(f"The address of Ray's job API looks like http://HOST:8265, not {address}.")
        require_listening(address)
        try:
            # Ray lets its variables overrule the address that it is given, unless this one is set.
            with environment({"RAY_API_SERVER_ADDRESS": address}):
                self._client = JobSubmissionClient(address)
        except (OSError, RuntimeError, AuthenticationError) as error:
            raise InputError(f"Cannot use Ray's job API at {address}: {error}") from error

    def submit(self, job: Job, job_id: str, options: list[str]) -> None:
        """Have the head run `scdm submit JOB --here` with `options`."""
        forwarded = {name: os.environ[name] for name in FORWARDED if os.environ.get(name)}
        variables = forwarded | job.runtime_env.get("env_vars", {})
        command = shlex.join(["scdm", "submit", JOB_FILE, "--here", *options])
        # A head on this machine may have been started without activating the environment.
        path = f'"$PATH":{shlex.quote(str(Path(sys.executable).parent))}'
        with TemporaryDirectory() as folder:
            pack(job, Path(folder))
            try:
                self._client.submit_job(
                    entrypoint=f"export PATH={path}; exec {command}",
                    submission_id=job_id,
                    runtime_env=job.runtime_env | {"working_dir": folder, "env_vars": variables},
                )
            except (OSError, RuntimeError, TypeError, ValueError) as error:
                raise RunError(f"Ray did not accept the job: {error}") from error

    def follow(self, job_id: str, write: Callable[[str], None]) -> Outcome:
        """Pass on the job's output until it ends. A dropped connection is made again."""
        written = 0

        async def relay() -> None:
            nonlocal written
            position = 0
            async for text in self._client.tail_job_logs(job_id):  # Starts from the top each time.
                write(text[max(0, written - position) :])
                position += len(text)
                written = max(written, position)

        silent_since = None
        while True:
            try:
                self._client.get_job_status(job_id)
                silent_since = None
                asyncio.run(relay())
                info = self._client.get_job_info(job_id)
                if info.status.is_terminal():
                    return _outcome(info.status, info.driver_exit_code, info.message)
            except (OSError, RuntimeError, aiohttp.ClientError) as error:
                silent_since = silent_since or time.monotonic()
                if time.monotonic() - silent_since > SILENCE_SECONDS:
                    raise RunError(f"Lost sight of the job {job_id}, which may still run: {error}") from error
            time.sleep(1)


def _outcome(status: JobStatus, exit_code: int | None, message: str | None) -> Outcome:
    """`ray job submit` reports a stopped job as a success, and every failure as 1."""
    if status == JobStatus.SUCCEEDED:
        return Outcome(0, "succeeded")
    if status == JobStatus.STOPPED:
        return Outcome(1, "was stopped")
    if not exit_code:
        return Outcome(1, f"failed: {message}")
    code = exit_code if exit_code > 0 else 128 - exit_code
    return Outcome(code, f"failed with exit code {code}")
