"""The processes that hold a `Worker` and the served object. They only pass calls on and time them."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import ray
import torch
from ray import exceptions
from ray.actor import ActorHandle

from scdm_dist.allocator import keep_freed_memory
from scdm_dist.execution.computing import computing
from scdm_dist.execution.pool import ServerLostError, Worker

LOSSES = (
    exceptions.RayActorError,
    exceptions.ActorUnschedulableError,
    exceptions.ObjectLostError,
    exceptions.OutOfMemoryError,
    exceptions.NodeDiedError,
    exceptions.WorkerCrashedError,
)
"""How Ray says that a process, or the node that held its answer, is gone."""


class LostError(Exception):
    """An actor died before its answer arrived."""


def fetch(answer: ray.ObjectRef) -> Any:
    """Wait for an actor's answer. What its code raised is raised as itself."""
    try:
        return ray.get(answer)
    except exceptions.RayTaskError as failure:
        raise failure.cause from failure
    except LOSSES as loss:
        raise LostError(str(loss)) from loss


class Seat(NamedTuple):
    """Where a worker runs."""

    node: str
    gpus: str
    """As in CUDA_VISIBLE_DEVICES."""
    device: str
    has_gpu: bool
    """Whether a CUDA build of PyTorch sees a real GPU there, even one whose driver is too old for it."""


class Usage(NamedTuple):
    """What one block cost."""

    seconds: float
    server_seconds: float
    """The part of `seconds` spent waiting for the server."""
    server_calls: int
    gpu_bytes: int


@dataclass
class RemoteServer:
    actor: ActorHandle
    generation: int
    seconds: float = 0.0
    calls: int = 0

    def call(self, method: str, *args: Any) -> Any:
        started = time.perf_counter()
        try:
            return fetch(self.actor.call.remote((self.generation, method, args)))
        except LostError as loss:
            raise ServerLostError(f"The parameter server was lost: {loss}") from loss
        finally:
            self.seconds += time.perf_counter() - started
            self.calls += 1


Order = tuple[Any, dict[str, ray.ObjectRef | None], RemoteServer | None]
"""A block, with the shared values and the server that are new to the worker. Ray charges per argument."""


def _set_up_process(threads: int) -> ExitStack:
    """The settings last as long as the result is kept."""
    keep_freed_memory()
    torch.set_num_threads(threads)
    settings = ExitStack()
    settings.enter_context(computing())
    return settings


class WorkerActor:
    def __init__(self, threads: int) -> None:
        self._settings = _set_up_process(threads)
        self._gpus = ",".join(map(str, ray.get_gpu_ids()))
        self._worker = Worker(torch.device("cuda" if self._gpus and torch.cuda.is_available() else "cpu"))
        self._server: RemoteServer | None = None

    def seat(self) -> Seat:
        node = ray.get_runtime_context().get_node_id()
        return Seat(node, self._gpus, self._worker.device.type, torch.cuda.device_count() > 0)

    def run(self, work: Callable[[Worker, Any], Any], order: Order) -> tuple[Any, Usage]:
        block, shared, server = order
        started = time.perf_counter()
        if server:
            self._server = self._worker.server = server
        for name, stored in shared.items():
            self._worker.receive(name, None if stored is None else ray.get(stored))
        if self._server:
            self._server.seconds, self._server.calls = 0.0, 0
        result = work(self._worker, block)
        waited, calls = (self._server.seconds, self._server.calls) if self._server else (0.0, 0)
        gpu_bytes = torch.cuda.memory_reserved() if self._worker.device.type == "cuda" else 0
        return result, Usage(time.perf_counter() - started, waited, calls, gpu_bytes)


class ServerActor:
    def __init__(self, threads: int, gpus: str) -> None:
        """`gpus` is a worker's GPU to share: the two take turns, so reserving another would waste it."""
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus
        self._settings = _set_up_process(threads)
        self._device = torch.device("cuda" if gpus else "cpu")
        self._generation = -1
        self._served: object = None

    def host(self, generation: int, build: Callable[[torch.device], object] | None) -> None:
        self._generation, self._served = generation, None
        self._served = build(self._device) if build else None

    def call(self, request: tuple[int, str, tuple[Any, ...]]) -> Any:
        generation, method, args = request
        if generation != self._generation:
            raise ServerLostError("This parameter server has been replaced.")
        return getattr(self._served, method)(*args)
