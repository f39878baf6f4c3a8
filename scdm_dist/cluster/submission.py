"""Hand a job to Ray's job API, and follow it to its true end."""

import os
import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ray.exceptions import AuthenticationError
from ray.job_submission import JobStatus, JobSubmissionClient

from scdm_dist.cluster.addresses import require_listening
from scdm_dist.cluster.embedded import environment
from scdm_dist.cluster.job import JOB_FILE, Job, pack
from scdm_dist.credentials import without_credentials
from scdm_dist.errors import InputError, RunError

FORWARDED = ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME")
"""All that a job gets of the submitter's environment."""
SILENCE_SECONDS = 120
"""How long the job API may be out of reach before following ends."""
SHORTEST_PAUSE, LONGEST_PAUSE, PAUSE_SHARE = 0.1, 5.0, 0.01
"""Between two looks at a job: seconds, and a share of the time that it has run."""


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
            raise InputError(
                without_credentials(f"Cannot use Ray's job API at {address}: {error}")
            ) from error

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
        """Pass on the job's output until it ends, through short losses of the connection.

        It polls, because Ray's own stream of logs sleeps for seconds at the start and the end of every job.
        """
        written = 0
        began = answered = time.monotonic()
        while True:
            try:
                info = self._client.get_job_info(job_id)  # First, so that an ended job's log is whole.
                log = self._client.get_job_logs(job_id)
            except (OSError, RuntimeError) as error:
                if time.monotonic() - answered > SILENCE_SECONDS:
                    raise RunError(f"Lost sight of the job {job_id}, which may still run: {error}") from error
            else:
                write(log[written:])
                written, answered = max(written, len(log)), time.monotonic()
                if info.status.is_terminal():
                    return _outcome(info.status, info.driver_exit_code, info.message)
            time.sleep(min(SHORTEST_PAUSE + PAUSE_SHARE * (time.monotonic() - began), LONGEST_PAUSE))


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
