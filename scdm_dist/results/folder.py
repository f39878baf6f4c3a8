"""Who may write to a run folder: one process at a time, and never over someone else's files."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from scdm_dist.config import Config
from scdm_dist.errors import InputError, RunError
from scdm_dist.files import atomic_path
from scdm_dist.results.migrations import drop_outdated_checkpoints

FORMAT = 3
MANIFEST, REPORT, CHECKPOINTS, LOCK = "run.json", "report.html", "checkpoints", ".lock"
STARTED = f"{CHECKPOINTS}/fit.json"


def write_record(path: Path, record: dict[str, Any]) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps({"format": FORMAT, **record}, indent=1), encoding="utf-8")


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}). Copy the run again, or repeat the fit.") from error
    if record.get("format") not in range(1, FORMAT + 1):
        raise InputError(
            f"{path} has format {record.get('format')}, and this version of scdm reads up to {FORMAT}. "
            "Use the version that wrote it."
        )
    return record


def check_free(folder: Path, resume: bool) -> None:
    """Refuse a folder with anything in it, unless it is a run to resume."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Choose a new or empty folder for the run.")
    finished, started = (folder / MANIFEST).exists(), (folder / STARTED).exists()
    if resume and (finished or started):
        return
    if started and not finished:
        raise InputError(
            f"{folder} holds an unfinished run. Give --resume (resume=True), or choose another folder."
        )
    # A kill or a full disk may have left the checkpoint folder without its record.
    left_over = folder / CHECKPOINTS if not any((folder / CHECKPOINTS).glob("[!.]*")) else None
    if any(path not in (folder / LOCK, left_over) for path in folder.glob("*")):
        held = "already holds a run" if finished else "is not empty"
        raise InputError(f"{folder} {held}, and nothing is overwritten. Choose another folder.")


@contextmanager
def claim(folder: Path, resume: bool = False) -> Iterator[Path]:
    """Hold the folder for writing. The system drops the lock when its holder dies."""
    check_free(folder, resume)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another process is writing to {folder}. Wait for it, or choose another folder."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from error
    with held:
        check_free(folder, resume)  # another writer may have come and gone
        yield folder


@contextmanager
def fitting(folder: Path, settings: dict[str, Any], digests: dict[str, str], resume: bool) -> Iterator[None]:
    """Claim the folder for one fit, and see that an interrupted one can be resumed only as it began."""
    with claim(folder, resume):
        records = [path for path in (folder / MANIFEST, folder / STARTED) if path.exists()]
        record = read_record(records[0]) if records else None
        if record:
            _require_same(folder, record, settings, digests)
        try:
            outdated = record and record["format"] < FORMAT and not (folder / MANIFEST).exists()
            if outdated:
                drop_outdated_checkpoints(folder / CHECKPOINTS, settings)
            if outdated or not record:
                write_record(folder / STARTED, {"settings": settings, "digests": digests})
            yield
        except InputError:
            if not records and not (folder / MANIFEST).exists():
                _empty(folder)  # the corrected command should find the folder free
            raise
        except OSError as error:
            raise RunError(
                f"{error}. The work so far is in {folder}: finish it with --resume (resume=True)."
            ) from error
        finally:
            if (folder / MANIFEST).exists():
                shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)


def _require_same(
    folder: Path, record: dict[str, Any], settings: dict[str, Any], digests: dict[str, str]
) -> None:
    # A setting that the record lacks was added later, and so was at its default.
    before = Config.model_construct().model_dump(mode="json") | record["settings"]
    changes = [
        f"{name} was {before.get(name)!r:.60}" for name in settings if settings[name] != before.get(name)
    ]
    if changes:
        raise InputError(
            f"Cannot resume {folder} with other settings: {', '.join(changes)}. "
            "Restore them, or choose another folder."
        )
    for name, digest in record["digests"].items():
        if digests.get(name) != digest:
            raise InputError(
                f"Cannot resume {folder}: it was started on other {name}. "
                "Give the same, or choose another folder."
            )


def _empty(folder: Path) -> None:
    """Remove what a fit wrote before its input was refused."""
    shutil.rmtree(folder / CHECKPOINTS)
    (folder / "mlflow_run_id").unlink(missing_ok=True)
