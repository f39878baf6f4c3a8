"""A quick answer to a wrong address. Ray itself would try it for minutes."""

import socket
from urllib.parse import urlsplit

from scdm_dist.credentials import without_credentials
from scdm_dist.errors import InputError

CONNECT_SECONDS = 5
DEFAULT_PORTS = {"http": 80, "https": 443, "ray": 10001}


def require_listening(address: str) -> None:
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        port = parts.port or DEFAULT_PORTS.get(parts.scheme)
        if not parts.hostname or not port:
            raise ValueError("an address has a host and a port")
        socket.create_connection((parts.hostname, port), CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(f"No Ray cluster answers at {without_credentials(address)}: {error}") from error
