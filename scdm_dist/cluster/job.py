"""A job file: `scdm` commands with named blanks, run once or for each point of a sweep."""

import itertools
import math
import shlex
import shutil
from pathlib import Path
from string import Template
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from scdm_dist.errors import InputError

MOST_SWEEP_POINTS = 10_000
MOST_UPLOAD_BYTES = 500 * 2**20
JOB_FILE = ".scdm-job.yaml"
RESULTS_HOME = "~/scdm-results"
"""On the machine that runs the commands."""


class Job(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    version: Literal[1] = 1
    name: str = Field(pattern=r"^[\w.-]+$")
    commands: list[str] = Field(min_length=1)
    """Run in order. `$out` is the results folder, and any other `$name` is a value or a sweep's."""
    values: dict[str, str | None] = {}
    """One left empty must be given with `--set`."""
    sweep: dict[str, list[str]] = {}
    """The commands run for every combination, each with its own `$out` and a nested MLflow run."""
    files: list[Path] = []
    """Small files or folders, relative to the job file, that the commands find in their working folder."""
    runtime_env: dict[str, Any] = {}
    """Passed to Ray: `env_vars`, `pip` and so on."""

    def points(self) -> list[dict[str, str]]:
        """Without a sweep there is one, which is empty."""
        return [dict(zip(self.sweep, each, strict=True)) for each in itertools.product(*self.sweep.values())]

    def arguments(self, point: dict[str, str], out: Path) -> list[list[str]]:
        """Each command's words after `scdm`. Blanks are filled last, so a value is never split or run."""
        values = {**self.values, **point, "out": out}
        return [
            [Template(word).substitute(values) for word in shlex.split(command)[1:]]
            for command in self.commands
        ]


def load_job(path: Path, assignments: tuple[str, ...] = ()) -> Job:
    """Read and check a job file. An assignment is `name=value`, or `name=a,b,c` for a sweep's name."""
    try:
        job = Job.model_validate(_parse(path.read_bytes()))
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the job file {path}: {error}") from error
    except ValidationError as error:
        faults = "; ".join(f"{'.'.join(map(str, e['loc'])) or 'file'}: {e['msg']}" for e in error.errors())
        raise InputError(f"{path} is not a job file. {faults}") from error
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if equals and name in job.sweep:
            job.sweep[name] = value.split(",")
        elif equals and name in job.values:
            job.values[name] = value
        else:
            known = ", ".join([*job.values, *job.sweep]) or "none"
            raise InputError(f"--set {assignment} is not NAME=VALUE for a name of this job ({known}).")
    _check(job)
    return job.model_copy(update={"files": [path.parent / file for file in job.files]})


def _parse(text: bytes) -> Any:
    """Values and sweeps stay as they were typed. YAML would read 010 as 8, and 12:30 as 750."""
    fields, typed = yaml.safe_load(text), yaml.load(text, yaml.BaseLoader)
    for key in ("values", "sweep"):
        if isinstance(fields, dict) and isinstance(fields.get(key), dict):
            blank = {name: None for name, value in fields[key].items() if value is None}
            fields[key] = typed[key] | blank
    return fields


def _check(job: Job) -> None:
    if empty := [name for name, value in job.values.items() if value is None]:
        raise InputError(f"The job {job.name} needs " + " ".join(f"--set {name}=..." for name in empty))
    if not 1 <= math.prod(map(len, job.sweep.values())) <= MOST_SWEEP_POINTS:
        raise InputError(f"A sweep has from 1 to {MOST_SWEEP_POINTS:,} combinations.")
    if "working_dir" in job.runtime_env:
        raise InputError("List what the commands need under `files`, instead of runtime_env.working_dir.")
    if stray := [command for command in job.commands if command.split()[:1] != ["scdm"]]:
        raise InputError(f"A job's commands start with scdm, and this does not: {stray[0]}")
    try:
        job.arguments(job.points()[0], Path())
    except KeyError as name:
        raise InputError(f"A command uses {name}, which is not under `values` or `sweep`.") from None
    except ValueError as error:
        raise InputError(f"A command of the job {job.name} cannot be read: {error}") from error


def pack(job: Job, folder: Path) -> None:
    """Fill the job's working folder. From the user's own, Ray would leave out what a .gitignore names."""
    if missing := [str(path) for path in job.files if not path.exists()]:
        raise InputError(f"The job lists files that do not exist: {', '.join(missing)}")
    if len({path.name for path in job.files}) < len(job.files):
        raise InputError("Two of the job's files have the same name, and they go into one folder.")
    contents = [file for path in job.files for file in (path, *path.rglob("*")) if file.is_file()]
    if sum(file.stat().st_size for file in contents) > MOST_UPLOAD_BYTES:
        raise InputError("A job's files are limited to 500 MiB. Put large data at a shared path or a URL.")
    for path in job.files:
        if path.is_dir():
            shutil.copytree(path, folder / path.name, ignore=shutil.ignore_patterns(".gitignore"))
        else:
            shutil.copy(path, folder)
    described = job.model_dump(exclude={"files", "runtime_env"})
    (folder / JOB_FILE).write_text(yaml.safe_dump(described, sort_keys=False))
