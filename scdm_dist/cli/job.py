"""Run a job's commands on this machine, which on a cluster is the head."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack

import click

from scdm_dist.cluster.job import Job
from scdm_dist.cluster.job_results import read_journal, results_folder, write_journal
from scdm_dist.credentials import without_credentials
from scdm_dist.tracking.tracker import RUN_ID_FILE, track

RESUMABLE = ("fit", "attribute")


def run_job(job: Job, out: str, resume: bool) -> None:
    """Ends with the exit code of the first command that fails."""
    with ExitStack() as stack:
        folder = stack.enter_context(results_folder(out, resume))
        finished = read_journal(folder)
        write_journal(folder, finished)
        uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{folder / 'mlflow.db'}"
        environment = {**os.environ, "MLFLOW_TRACKING_URI": uri}
        if job.sweep:
            sweep = stack.enter_context(track(uri, job.name, job.values | job.sweep, folder / RUN_ID_FILE))
            environment["SCDM_PARENT_RUN"] = sweep.run_id or ""
        for point in job.points():
            place = folder / _folder_name(point)
            place.mkdir(exist_ok=True)
            for words in job.arguments(point, place):
                shown = without_credentials(shlex.join(["scdm", *words]))
                digest = hashlib.sha256(json.dumps(words).encode()).hexdigest()
                click.echo(f"{'Already done' if digest in finished else 'Running'}: {shown}", err=True)
                if digest not in finished:
                    _run([*words, "--resume"] if resume and words[0] in RESUMABLE else words, environment)
                    write_journal(folder, finished := [*finished, digest])
    click.echo(f"Results: {without_credentials(out) if '://' in out else folder}")


def _run(words: list[str], environment: dict[str, str]) -> None:
    with subprocess.Popen([sys.executable, "-m", "scdm_dist", *words], env=environment) as command:
        try:
            code = command.wait()
        except BaseException:
            try:
                command.wait(1)  # Ctrl-C and Ray's stop reach the command too.
            except subprocess.TimeoutExpired:
                command.terminate()
            raise
    if code:
        raise click.exceptions.Exit(code if code > 0 else 128 - code)


def _folder_name(point: dict[str, str]) -> str:
    """Such as `seed=0,lag=3`. A value that had to be shortened or made safe gains a digest."""
    name = ",".join(f"{key}={value}" for key, value in point.items())
    safe = re.sub(r"[^\w.,=+-]", "_", name)[:100]
    return safe if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
