"""MLflow's own web pages, served to this machine alone."""

import os
import sys
from typing import NoReturn

from scdm_dist.credentials import without_credentials
from scdm_dist.errors import InputError
from scdm_dist.tracking.address import database_file, quiet_environment

HOST = "127.0.0.1"


def check_store(uri: str) -> None:
    if uri.startswith(("http://", "https://")):
        raise InputError(
            f"Runs are tracked by a server with pages of its own: open {without_credentials(uri)}"
        )
    database = database_file(uri)
    if database and not database.exists():
        raise InputError(
            f"There is no store at {database}. Run this where you fitted, or give --tracking-uri."
        )


def serve(uri: str, port: int) -> NoReturn:
    """Become the server, so that signals reach it directly. It has no authentication, hence loopback."""
    environment = quiet_environment() | {
        "MLFLOW_BACKEND_STORE_URI": uri,  # other users can read a command line
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    command = ["-P", "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    os.execve(sys.executable, [sys.executable, *command], environment)
