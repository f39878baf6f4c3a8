"""Opening an MLflow store. A new SQLite store appears whole and at once."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from mlflow import MlflowClient

from scdm_dist.tracking.address import SQLITE, database_file


def connect(uri: str) -> MlflowClient:
    database = database_file(uri)
    if database and not database.exists():
        _create(database)
    return MlflowClient(uri)


def _create(database: Path) -> None:
    """Let MLflow migrate an empty database in memory, then save it.

    On disk each of its many migrations waits for the disk, and two fits that start together collide.
    """
    in_memory = "file:scdm-new-store?mode=memory&cache=shared"
    scratch = database.with_name(f".{os.getpid()}.{database.name}")
    database.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(in_memory, uri=True)) as source:
            MlflowClient(f"{SQLITE}{in_memory}&uri=true").search_experiments()
            with closing(sqlite3.connect(scratch)) as saved:
                source.backup(saved)
        # Unlike a rename, a link never replaces another fit's store. Without links, MLflow makes it itself.
        with suppress(OSError):
            database.hardlink_to(scratch)
    finally:
        scratch.unlink(missing_ok=True)
