"""Choosing where work runs, and setting that up for the length of one call."""

import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path

import torch

from scdm_dist.api.progress import show_progress
from scdm_dist.errors import InputError
from scdm_dist.execution.computing import computing
from scdm_dist.execution.devices import choose_device
from scdm_dist.execution.events import Event, Listener
from scdm_dist.execution.pool import LocalPool
from scdm_dist.execution.workspace import Workspace


def uses_ray(workers: int | None, address: str | None, device: str | None) -> bool:
    """Checks the three. Left open, Ray is used inside a Ray job and where there are several GPUs."""
    if workers is not None and not (isinstance(workers, Integral) and workers >= 0):
        raise InputError(f"workers is a count, with 0 for this process alone, not {workers!r}.")
    if workers == 0 and address:
        raise InputError("workers=0 runs in this process. Leave out either it or the address.")
    in_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    if workers or (workers is None and (address or in_job)):
        if not find_spec("ray"):
            raise InputError("Workers need Ray, which is not installed. Install it, or ask for 0 workers.")
        return True
    choose_device(device)
    several_gpus = device in (None, "cuda") and torch.cuda.device_count() > 1
    return workers is None and several_gpus and find_spec("ray") is not None


def local_workers(workers: int | None, address: str | None, device: str | None) -> int:
    """How many workers would share this machine's memory. A cluster's have their own."""
    if not uses_ray(workers, address, device):
        return 0
    from scdm_dist.cluster.connect import is_embedded

    return (workers or torch.cuda.device_count() or 1) if is_embedded(address) else 0


def left_open(workers: int | None, address: str | None, device: str | None) -> bool:
    """Whether small work may stay in this process: no workers, cluster or GPU were asked for."""
    return not (workers or address or device == "cuda")


@contextmanager
def workspace(
    workers: int | None = None,
    address: str | None = None,
    device: str | None = None,
    progress: bool = False,
    checkpoints: Path | None = None,
    listeners: Sequence[Listener] = (),
    trains: bool = False,
) -> Iterator[Workspace]:
    """If the work `trains`, the parameter server starts along with the workers, and not on first use."""
    hearing = list(listeners)

    def tell(event: Event) -> None:
        for listener in hearing:
            listener(event)

    with ExitStack() as stack:
        stack.enter_context(_exit_on_sigterm())
        stack.enter_context(computing())
        if progress:
            hearing.append(stack.enter_context(show_progress()))
        if uses_ray(workers, address, device):
            from scdm_dist.cluster.connect import ray_pool

            pool = stack.enter_context(ray_pool(workers, address, device and str(device), tell, trains))
            hearing.append(pool.listener)
            yield Workspace(pool, hearing, checkpoints)
        else:
            yield Workspace(LocalPool(choose_device(device)), hearing, checkpoints)


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Unwind as for Ctrl-C, so that workers end and tracking is told. A caller's own handler stays."""
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
    ):
        yield
        return

    def leave(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
