"""Keeping MLflow's copies of a run's files up to date after its fit has ended."""

import shutil
import sqlite3
import subprocess
import sys
import warnings
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from scdm_dist.credentials import without_credentials
from scdm_dist.files import atomic_path
from scdm_dist.tracking.address import database_file, quiet_environment, store_name, tracking_uri
from scdm_dist.tracking.tracker import RUN_ID_FILE, STORE_FILE, TrackingWarning
from scdm_dist.tracking.writer import REQUEST_SECONDS

UPLOAD_SECONDS = 120


def update_copies(folder: Path, files: Sequence[Path], track: bool | str = True) -> None:
    """Replace `files` in the MLflow run that `folder` was logged as, if any. A failure is a warning.

    A run folder may come from anyone, so no server is contacted but the one that the user has chosen.
    """
    if not (folder / RUN_ID_FILE).exists():
        return None
    run_id = (folder / RUN_ID_FILE).read_text("utf-8").strip()
    chosen = tracking_uri(track if isinstance(track, str) else None)
    noted = folder / STORE_FILE
    store = noted.read_text("utf-8").strip() if noted.exists() else store_name(chosen)
    try:
        if database := database_file(store):
            moved = database_file(chosen) or database  # the database may have been moved since the fit
            location = _artifact_location(database, run_id) or _artifact_location(moved, run_id)
            if location is None:
                return None
            if Path(location).is_dir() and Path(location).parent.name == run_id:
                return _copy(files, Path(location))
        if not track or store != store_name(chosen):
            raise OSError("this command was not given that store")
        _upload(chosen, run_id, files)
    except (OSError, sqlite3.Error) as error:
        warnings.warn(
            f"MLflow's copy of the report is out of date ({without_credentials(str(error))}). "
            f"Update it with: scdm log {folder} --tracking-uri {store}",
            TrackingWarning,
            stacklevel=2,
        )


def _artifact_location(database: Path, run_id: str) -> str | None:
    """Read without MLflow, which takes longer to import than most commands take to run."""
    if not database.exists():
        return None
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as store:
        query = "SELECT artifact_uri FROM runs WHERE run_uuid = ? AND lifecycle_stage = 'active'"
        return next((location for (location,) in store.execute(query, [run_id])), None)


def _copy(files: Sequence[Path], artifacts: Path) -> None:
    for file in files:
        with atomic_path(artifacts / file.name) as scratch:
            shutil.copyfile(file, scratch)


def _upload(uri: str, run_id: str, files: Sequence[Path]) -> None:
    """In a child, as all tracking is. The URI goes by the environment, as others can read a command line."""
    environment = {
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
        "MLFLOW_HTTP_REQUEST_TIMEOUT": str(REQUEST_SECONDS),
        **quiet_environment(),
        "MLFLOW_TRACKING_URI": uri,
    }
    command = [sys.executable, "-P", "-m", __name__, run_id, *map(str, files)]
    try:
        subprocess.run(command, env=environment, capture_output=True, timeout=UPLOAD_SECONDS, check=True)
    except subprocess.SubprocessError as error:
        raise OSError("the store did not take it") from error


def main() -> None:
    from mlflow import MlflowClient

    client, (run_id, *files) = MlflowClient(), sys.argv[1:]
    for file in files:
        client.log_artifact(run_id, file)


if __name__ == "__main__":
    main()
