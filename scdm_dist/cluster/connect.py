"""Find or start a Ray for one run, and leave things as they were afterwards."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import ray
import torch
from ray.exceptions import AuthenticationError

from scdm_dist.cluster.addresses import require_listening
from scdm_dist.cluster.embedded import driver, embedded_ray
from scdm_dist.cluster.placement import on_cluster, on_this_machine
from scdm_dist.cluster.pool import RayPool
from scdm_dist.errors import InputError
from scdm_dist.execution.events import Listener


@contextmanager
def ray_pool(
    workers: int | None,
    address: str | None,
    device: str | None,
    listener: Listener,
    with_server: bool = False,
) -> Iterator[RayPool]:
    """Workers on the caller's Ray session, at `address`, on the cluster of this job, or on an embedded Ray.

    The first of these that exists is used. `workers=None` is one per GPU. `listener` hears of recoveries.
    """
    if device not in (None, "cpu", "cuda"):
        raise InputError(
            f"With workers, device is cpu or cuda, not {device!r}: Ray gives each worker its GPU. "
            "Choose among GPUs with CUDA_VISIBLE_DEVICES."
        )
    with ExitStack() as stack:
        if is_embedded(address):
            placement = on_this_machine(workers, device)
            # Ray starts a process per CPU ahead of time, and the server needs one too.
            gpus = torch.cuda.device_count() if placement.gpus else 0
            stack.enter_context(embedded_ray(placement.workers + with_server, gpus))
        else:
            if ray.is_initialized():
                _require_same_cluster(address)
            else:
                stack.enter_context(_joined(address or "auto"))
            placement = on_cluster(workers, device, listener)
        pool = RayPool(placement, listener)
        stack.callback(pool.close)
        pool.start(with_server)
        yield pool


def is_embedded(address: str | None) -> bool:
    """Whether workers would start on a Ray of their own, on this machine."""
    in_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    return not ray.is_initialized() and (address == "local" or (address is None and not in_job))


@contextmanager
def _joined(address: str) -> Iterator[None]:
    if address.startswith(("http://", "https://")):
        raise InputError(
            f"{address} is the address of Ray's job API, for `scdm submit`. "
            "To join the cluster from one of its nodes, give the head's HOST:6379."
        )
    if address != "auto":
        require_listening(address)
    with ExitStack() as stack:
        try:
            stack.enter_context(driver(address=address))
        except (ConnectionError, AuthenticationError) as error:
            raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from error
        yield


def _require_same_cluster(address: str | None) -> None:
    if address is None or address in ("auto", "local") or ray.util.client.ray.is_connected():
        return
    current = ray.get_runtime_context().gcs_address
    if address != current and _endpoint(address) != _endpoint(current):
        raise InputError(
            f"This process is connected to Ray at {current}, not {address}. "
            "Leave address out to use that session, or call ray.shutdown() first."
        )


def _endpoint(address: str) -> tuple[str, str]:
    """The IP address and port. To Ray, loopback means this node."""
    host, _, port = address.rpartition(":")
    with suppress(OSError, UnicodeError):
        host = socket.gethostbyname(host)
    return ray.util.get_node_ip_address() if host.startswith("127.") else host, port
