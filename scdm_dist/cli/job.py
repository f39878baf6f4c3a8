"""Run a job's commands on this machine, which on a cluster is the head."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
from pyarrow import ArrowException, fs

from scdm_dist.cluster.job import RESULTS_HOME, Job, Value
from scdm_dist.credentials import without_credentials
from scdm_dist.errors import InputError, RunError
from scdm_dist.files import atomic_path
from scdm_dist.tracking.tracker import RUN_ID_FILE, track

JOURNAL = "job.json"
JOURNAL_VERSION = 1
RESUMABLE = ("fit", "attribute")


def run_job(job: Job, out: str, resume: bool) -> None:
    """Ends with the exit code of the first command that fails."""
    with ExitStack() as stack:
        folder = stack.enter_context(_results_folder(out, resume))
        finished = _read_journal(folder)
        _write_journal(folder, finished)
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
                    _write_journal(folder, finished := [*finished, digest])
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


def _folder_name(point: dict[str, Value]) -> str:
    """Such as `seed=0,lag=3`. A value that had to be shortened or made safe gains a digest."""
    name = ",".join(f"{key}={value}" for key, value in point.items())
    safe = re.sub(r"[^\w.,=+-]", "_", name)[:100]
    return safe if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


@contextmanager
def _results_folder(out: str, resume: bool) -> Iterator[Path]:
    """Results for a URL gather in a local folder, and are copied there however the job ends."""
    remote = "://" in out
    staging = f"{RESULTS_HOME}/{hashlib.sha256(out.encode()).hexdigest()[:16]}"
    folder = Path(staging if remote else out).expanduser().absolute()
    shown = without_credentials(out)
    try:
        files, path = fs.FileSystem.from_uri(out) if remote else (fs.LocalFileSystem(), str(folder))
        present = [entry.base_name for entry in files.get_file_info(fs.FileSelector(path, True))]
        if present and not (resume and JOURNAL in present):
            raise InputError(
                f"{shown} is not empty. Choose another --out, or --resume a job that began there."
            )
        files.create_dir(path)
        if remote and not resume and (folder / JOURNAL).exists():
            raise InputError(
                f"A job for {shown} has begun in {folder}. --resume it, or choose another --out."
            )
        if remote and present and not folder.exists():
            _copy(files, path, fs.LocalFileSystem(), str(folder))
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, ArrowException) as error:
        raise InputError(f"Cannot put results in {shown}: {error}") from error
    try:
        yield folder
    finally:
        if remote:
            try:
                _copy(fs.LocalFileSystem(), str(folder), files, path)
            except (OSError, ArrowException) as error:
                raise RunError(
                    f"Cannot copy the results to {shown}. They are in {folder}: {error}"
                ) from error


def _copy(source_files: fs.FileSystem, source: str, target_files: fs.FileSystem, target: str) -> None:
    target_files.create_dir(target)
    fs.copy_files(source, target, source_filesystem=source_files, destination_filesystem=target_files)


def _read_journal(folder: Path) -> list[str]:
    """Digests of the commands that have finished."""
    if not (folder / JOURNAL).exists():
        return []
    journal = json.loads((folder / JOURNAL).read_bytes())
    if journal.get("version") != JOURNAL_VERSION:
        raise InputError(f"{folder / JOURNAL} was written by another version of scdm. Choose another --out.")
    return list(journal["finished"])


def _write_journal(folder: Path, finished: list[str]) -> None:
    with atomic_path(folder / JOURNAL) as scratch:
        scratch.write_text(json.dumps({"version": JOURNAL_VERSION, "finished": finished}))
