"""Opening an MLflow store. A new SQLite store is built in memory, then linked into place."""

import os
import sqlite3
from contextlib import closing, suppress
from functools import cache
from importlib import import_module
from pathlib import Path

from mlflow import MlflowClient

from scdm_dist.tracking.address import SQLITE, database_file


def connect(uri: str) -> MlflowClient:
    database = database_file(uri)
    if database and not database.exists():
        _create(database)
    return MlflowClient(uri)


def warm_up(uri: str) -> None:
    """Do the slow part of `connect` for a local store, and write nothing."""
    database = database_file(uri)
    if database and database.exists():
        with suppress(ImportError):  # MLflow does not promise this name
            import_module("mlflow.store.tracking.sqlalchemy_store")
    elif database:
        _empty_store()


@cache
def _empty_store() -> sqlite3.Connection:
    """On disk, each of MLflow's migrations would wait for a write, and two fits could run them at once."""
    address = "file:scdm-empty-store?mode=memory&cache=shared"
    store = sqlite3.connect(address, uri=True)
    MlflowClient(f"{SQLITE}{address}&uri=true").search_experiments()
    return store


def _create(database: Path) -> None:
    scratch = database.with_name(f".{os.getpid()}.{database.name}")
    database.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(scratch)) as saved:
            _empty_store().backup(saved)
        # Unlike a rename, a link never replaces another fit's store. Without links, MLflow makes it itself.
        with suppress(OSError):
            database.hardlink_to(scratch)
    finally:
        scratch.unlink(missing_ok=True)
