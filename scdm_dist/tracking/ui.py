"""MLflow's own web pages, served to this machine alone."""

import json
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlencode

from scdm_dist.credentials import without_credentials
from scdm_dist.errors import InputError, RunError
from scdm_dist.tracking.address import database_file, experiment_name, quiet_environment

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


def serve(uri: str, port: int, announce: Callable[[str], None]) -> None:
    """Serve until interrupted, and `announce` the page of the runs once it answers.

    The server has no authentication, hence loopback.
    """
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise InputError(f"Cannot serve on port {port}: {error.strerror}. Choose another --port.") from error
    environment = quiet_environment() | {
        "MLFLOW_BACKEND_STORE_URI": uri,  # other users can read a command line
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    command = [
        sys.executable,
        "-P",
        "-m",
        "mlflow",
        "server",
        f"--host={HOST}",
        f"--port={port}",
        "--workers=1",
        "--uvicorn-opts=--log-level=warning",  # a line per request would bury the address
    ]
    with subprocess.Popen(command, env=environment, stdout=sys.stderr) as server:
        try:
            while server.poll() is None:
                with suppress(OSError, HTTPException):
                    page = _runs_page(port)
                    break
                time.sleep(0.2)
            if server.returncode is None:
                announce(f"http://{HOST}:{port}/#/{page}")
            if server.wait():
                raise RunError(f"MLflow's server ended with exit code {server.returncode}.")
        finally:
            server.terminate()


def _runs_page(port: int) -> str:
    """That of the experiment which fits log to, or else the list of all."""
    query = urlencode({"experiment_name": experiment_name()})
    with closing(HTTPConnection(HOST, port, timeout=60)) as server:
        server.request("GET", f"/api/2.0/mlflow/experiments/get-by-name?{query}")
        reply = server.getresponse()
        if reply.status != 200:
            return "experiments"
        return f"experiments/{json.load(reply)['experiment']['experiment_id']}/runs"
