"""Workers and one stateful server. Ray changes only where they live."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import torch

from scdm_dist.errors import RunError

Block = TypeVar("Block")
Result = TypeVar("Result")


class ServerLostError(RunError):
    """The server and its state are gone. Call `Pool.serve` again, from a checkpoint."""


class Server(Protocol):
    def call(self, method: str, *args: Any) -> Any:
        """Call a method of the served object and wait for its result."""


class Worker:
    """What a piece of work may use besides its block."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.shared: dict[str, Any] = {}
        self.server: Server | None = None
        self._built: dict[str, Any] = {}

    def receive(self, name: str, value: Any) -> None:
        """Hold `value` under `name`, or drop it if None. Its arrays may be read-only."""
        self._built.pop(name, None)
        self.shared.pop(name, None)
        if value is not None:
            self.shared[name] = value

    def built(self, name: str) -> Any:
        """`shared[name].build(worker)`, made once: the form of a shared value that lives on the device."""
        if name not in self._built:
            self._built[name] = self.shared[name].build(self)
        return self._built[name]


class Pool(Protocol):
    """Work is a pure function of its block and the shared values, so a lost piece is simply run again."""

    @property
    def size(self) -> int:
        """How many workers there are."""

    def share(self, name: str, value: Any) -> None:
        """Give every worker, present or future, `value` (see `Worker.receive`). Send numpy, not tensors."""

    def serve(self, build: Callable[[torch.device], object]) -> Server:
        """Host `build(device)` as the server, in place of any earlier one. Workers see it as `server`."""

    def map(self, work: Callable[[Worker, Block], Result], blocks: Sequence[Block]) -> Iterator[Result]:
        """Run `work` on each block, at least once. Results come in the order of `blocks`."""


class LocalServer:
    def __init__(self, served: object) -> None:
        self._served = served

    def call(self, method: str, *args: Any) -> Any:
        return getattr(self._served, method)(*args)


class LocalPool:
    """One worker and the server, in this process."""

    size = 1

    def __init__(self, device: torch.device) -> None:
        self._worker = Worker(device)

    def share(self, name: str, value: Any) -> None:
        self._worker.receive(name, value)

    def serve(self, build: Callable[[torch.device], object]) -> Server:
        self._worker.server = LocalServer(build(self._worker.device))
        return self._worker.server

    def map(self, work: Callable[[Worker, Block], Result], blocks: Sequence[Block]) -> Iterator[Result]:
        return (work(self._worker, block) for block in blocks)
