"""Where MLflow's store is, and the environment that MLflow runs in."""

import os
import sys
from pathlib import Path

from scdm_dist.credentials import without_credentials

SQLITE = "sqlite:///"


def tracking_uri(uri: str | None = None) -> str:
    """`uri`, else MLFLOW_TRACKING_URI, else the file mlflow.db in the current folder."""
    return uri or os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}{Path('mlflow.db').absolute()}"


def experiment_name() -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or "scdm"


def database_file(uri: str) -> Path | None:
    """The file of a plain SQLite store."""
    plain = uri.startswith(SQLITE) and "?" not in uri
    return Path(uri.removeprefix(SQLITE)).absolute() if plain else None


def store_name(uri: str) -> str:
    """`uri` as it may be written down: without credentials, and meaning the same from any folder."""
    database = database_file(uri)
    return f"{SQLITE}{database}" if database else without_credentials(uri)


def quiet_environment() -> dict[str, str]:
    """For a Python child that imports what this process would, and whose MLflow calls only its store."""
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(sys.path),
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
    }
