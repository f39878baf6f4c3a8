"""Find or start a Ray for one run, and leave things as they were afterwards."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import ray
import torch
from ray._private.services import canonicalize_bootstrap_address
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
    if address is None and "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:
        address = "auto"
    with ExitStack() as stack:
        if ray.is_initialized():
            _require_same_cluster(address)
            placement = on_cluster(workers, device)
        elif address in (None, "local"):
            placement = on_this_machine(workers, device)
            # Ray starts a process per CPU ahead of time, and the server needs one too.
            gpus = torch.cuda.device_count() if placement.gpus else 0
            stack.enter_context(embedded_ray(placement.workers + with_server, gpus))
        else:
            stack.enter_context(_joined(str(address)))
            placement = on_cluster(workers, device)
        pool = RayPool(placement, listener)
        stack.callback(pool.close)
        pool.start(with_server)
        yield pool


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
    if address != current and canonicalize_bootstrap_address(address) != current:
        raise InputError(
            f"This process is connected to Ray at {current}, not {address}. "
            "Leave address out to use that session, or call ray.shutdown() first."
        )
