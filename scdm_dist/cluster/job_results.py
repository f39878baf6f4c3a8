"""Where a job's results go, and the journal of its finished commands."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from scdm_dist.cluster.job import RESULTS_HOME
from scdm_dist.credentials import without_credentials
from scdm_dist.errors import InputError, RunError
from scdm_dist.files import atomic_path

JOURNAL = "job.json"
JOURNAL_VERSION = 1


def results_folder(out: str, resume: bool) -> AbstractContextManager[Path]:
    """The local folder for the commands to write in."""
    if "://" in out:
        return _copied_to(out, resume)
    folder = Path(out).expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _require_free(out, [path.name for path in folder.iterdir()], resume)
    except OSError as error:
        raise InputError(f"Cannot put results in {out}: {error}") from error
    return nullcontext(folder)


@contextmanager
def _copied_to(url: str, resume: bool) -> Iterator[Path]:
    """Results gather in a local folder, and are copied to `url` however the job ends."""
    from pyarrow import ArrowException, fs

    folder = Path(RESULTS_HOME, hashlib.sha256(url.encode()).hexdigest()[:16]).expanduser()
    shown, local = without_credentials(url), fs.LocalFileSystem()
    try:
        remote, path = fs.FileSystem.from_uri(url)
        present = [entry.base_name for entry in remote.get_file_info(fs.FileSelector(path, True))]
        _require_free(shown, present, resume)
        if not resume and (folder / JOURNAL).exists():
            raise InputError(
                f"A job for {shown} has begun in {folder}. --resume it, or choose another --out."
            )
        remote.create_dir(path)
        began_elsewhere = present and not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        if began_elsewhere:
            fs.copy_files(path, str(folder), source_filesystem=remote, destination_filesystem=local)
    except (OSError, ArrowException) as error:
        raise InputError(f"Cannot put results in {shown}: {without_credentials(str(error))}") from error
    try:
        yield folder
    finally:
        try:
            fs.copy_files(str(folder), path, source_filesystem=local, destination_filesystem=remote)
        except (OSError, ArrowException) as error:
            raise RunError(f"Cannot copy the results to {shown}. They are in {folder}: {error}") from error


def _require_free(shown: str, present: list[str], resume: bool) -> None:
    if present and not (resume and JOURNAL in present):
        raise InputError(f"{shown} is not empty. Choose another --out, or --resume a job that began there.")


def read_journal(folder: Path) -> list[str]:
    """Digests of the commands that have finished."""
    if not (folder / JOURNAL).exists():
        return []
    journal = json.loads((folder / JOURNAL).read_bytes())
    if journal.get("version") != JOURNAL_VERSION:
        raise InputError(f"{folder / JOURNAL} was written by another version of scdm. Choose another --out.")
    return list(journal["finished"])


def write_journal(folder: Path, finished: list[str]) -> None:
    with atomic_path(folder / JOURNAL) as scratch:
        scratch.write_text(json.dumps({"version": JOURNAL_VERSION, "finished": finished}))
