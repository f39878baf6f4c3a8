"""Where MLflow's store is, the environment that MLflow runs in, and how addresses are shown."""

import os
import re
import sys
from pathlib import Path

SQLITE = "sqlite:///"


def tracking_uri(uri: str | None = None) -> str:
    """`uri`, else MLFLOW_TRACKING_URI, else the file mlflow.db in the current folder."""
    return uri or os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}{Path('mlflow.db').absolute()}"


def database_file(uri: str) -> Path | None:
    """The file of a plain SQLite store."""
    plain = uri.startswith(SQLITE) and "?" not in uri
    return Path(uri.removeprefix(SQLITE)).absolute() if plain else None


def without_credentials(text: str) -> str:
    """`text` with the user, password and query of every URI in it hidden."""
    text = re.sub(r"(?<=://)[^\s?]*\?\S*@\S*", "***", text)  # either could hold the other's mark
    text = re.sub(r"(?<=://)[^/\s]\S*@", "***@", text)
    return re.sub(r"(://[^\s?]*\?)[^\s'\"]+", r"\1***", text)


def quiet_environment() -> dict[str, str]:
    """For a Python child that imports what this process would, and whose MLflow calls only its store."""
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(sys.path),
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
    }
