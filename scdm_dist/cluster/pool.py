"""A `Pool` of Ray actors that replaces the ones it loses."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import ray
import torch
from ray.actor import ActorHandle
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from scdm_dist.cluster.actors import LostError, RemoteServer, Seat, ServerActor, WorkerActor, fetch
from scdm_dist.cluster.metrics import Metrics
from scdm_dist.cluster.placement import Placement
from scdm_dist.errors import RunError
from scdm_dist.execution.events import Listener, Noted, Recovered
from scdm_dist.execution.pool import Block, Result, Server, Worker

ATTEMPTS = 4
"""Of one block, or of starting one actor. What kills every process it meets must not be tried for ever."""
QUEUED_PER_WORKER = 2
"""The next block waits at the worker, so that it does not idle while the driver saves a result."""
LEAD_PER_WORKER = 4
"""How far work may run ahead of the result that is due, which bounds the results held."""


@dataclass(eq=False)
class Member:
    """A worker as the driver sees it."""

    rank: int
    actor: ActorHandle
    arrival: ray.ObjectRef
    failed_starts: int
    seat: Seat | None = None
    """None until it has started."""
    holds: dict[str, ray.ObjectRef | None] = field(default_factory=dict)
    server: RemoteServer | None = None


class CopyingServer:
    """The driver's way to the server."""

    def __init__(self, server: RemoteServer) -> None:
        self._server = server

    def call(self, method: str, *args: Any) -> Any:
        return _owned(self._server.call(method, *args))


class RayPool:
    def __init__(self, placement: Placement, notify: Listener) -> None:
        self.listener = Metrics()
        """Feeds Prometheus. Give it the run's events."""
        self.members: list[Member] = []
        self.server_actor: ActorHandle | None = None
        self._placement = placement
        self._notify = notify
        self._worker_class: Any = ray.remote(WorkerActor)
        self._server_class: Any = ray.remote(ServerActor)
        self._shared: dict[str, ray.ObjectRef | None] = {}
        self._server: RemoteServer | None = None

    @property
    def size(self) -> int:
        """Constant through losses, so that work is cut up as in an undisturbed run."""
        return self._placement.workers

    def start(self, with_server: bool) -> None:
        """Wait for all workers. On a cluster that is growing one will do, and the others join later."""
        for rank in range(self.size):
            self.members.append(self._hire(rank))
        if with_server and not self._placement.gpus:
            self.server_actor = self._start_server()  # Loads PyTorch while the workers do.
        while len(self._seated()) < (1 if self._placement.growing else self.size):
            self._next_answer([])
        if with_server:
            self._host(0, None)

    def close(self) -> None:
        for actor in [self.server_actor, *(member.actor for member in self.members)]:
            if actor is not None:
                ray.kill(actor)
        self.members.clear()
        self._shared.clear()

    def share(self, name: str, value: Any) -> None:
        self._shared[name] = None if value is None else ray.put(value)

    def serve(self, build: Callable[[torch.device], object]) -> Server:
        generation = self._server.generation + 1 if self._server else 1
        self._server = RemoteServer(self._host(generation, build), generation)
        return CopyingServer(self._server)

    def map(self, work: Callable[[Worker, Block], Result], blocks: Sequence[Block]) -> Iterator[Result]:
        # Storing costs more than sending once, and less than sending again and again.
        sent_work = ray.put(work) if len(blocks) > self.size else work
        waiting = list(range(len(blocks)))
        running: dict[ray.ObjectRef, tuple[int, Member]] = {}
        results: dict[int, Result] = {}
        errors: dict[int, Exception] = {}
        losses: Counter[int] = Counter()

        def hand_out(limit: int) -> None:
            while waiting and waiting[0] < limit and not (errors and waiting[0] > min(errors)):
                member = self._least_loaded(Counter(member for _, member in running.values()), len(waiting))
                if member is None:
                    return
                index = heapq.heappop(waiting)
                running[self._send(member, sent_work, blocks[index])] = index, member

        def collect(answer: ray.ObjectRef) -> None:
            index, member = running.pop(answer)
            try:
                result, usage = fetch(answer)
            except LostError as loss:
                losses[index] += 1
                # A lost node takes several workers along, and a blameless block may meet each of them.
                if (lost := losses[index]) == ATTEMPTS + self.size:
                    raise RunError(f"{lost} workers died on one block of work. The last: {loss}") from loss
                heapq.heappush(waiting, index)
                self._replace(member, loss)
            except Exception as error:
                errors[index] = error
                member.holds, member.server = {}, None  # It may have failed while taking them in.
            else:
                results[index] = _owned(result)
                self.listener.record(member.rank, usage)

        for due in range(len(blocks)):
            hand_out(limit := due + LEAD_PER_WORKER * self.size)
            while due not in results:
                if due in errors:
                    raise errors[due]
                if answer := self._next_answer(list(running)):
                    collect(answer)
                hand_out(limit)
            yield results.pop(due)

    def _least_loaded(self, loads: Counter[Member], waiting: int) -> Member | None:
        """The last blocks are not queued: each goes to whichever worker comes free."""
        seated = self._seated()
        depth = QUEUED_PER_WORKER if waiting >= len(seated) else 1
        return min((each for each in seated if loads[each] < depth), key=loads.__getitem__, default=None)

    def _send(self, member: Member, work: Any, block: Any) -> ray.ObjectRef:
        """What the worker has not yet seen travels with the block, so a new worker needs no other set-up."""
        news = {name: ref for name, ref in self._shared.items() if member.holds.get(name, ...) is not ref}
        server = None if member.server is self._server else self._server
        member.holds.update(news)
        member.server = self._server
        return member.actor.run.remote(work, (block, news, server))

    def _seated(self) -> list[Member]:
        return [member for member in self.members if member.seat]

    def _next_answer(self, answers: list[ray.ObjectRef]) -> ray.ObjectRef | None:
        """Wait for one of `answers`, or for a worker to arrive (None)."""
        starting = {member.arrival: member for member in self.members if not member.seat}
        if len(answers) == 1 and not starting:
            return answers[0]
        patience = None if answers else self._placement.patience
        ready, _ = ray.wait([*starting, *answers], timeout=patience)
        if not ready:
            raise RunError(
                f"No worker started within {patience} s. `ray status` shows what the cluster lacks."
            )
        if ready[0] not in starting:
            return ready[0]
        self._admit(starting[ready[0]])
        return None

    def _hire(self, rank: int, failed_starts: int = 0) -> Member:
        options = self._worker_class.options(
            num_cpus=1, num_gpus=self._placement.gpus, enable_task_events=False
        )
        actor = options.remote(self._placement.threads)
        return Member(rank, actor, actor.seat.remote(), failed_starts)

    def _admit(self, member: Member) -> None:
        try:
            member.seat = seat = fetch(member.arrival)
        except LostError as loss:
            self._replace(member, loss)
            return
        if seat.gpus and seat.device != "cuda":
            problem = f"Worker {member.rank} was given GPU {seat.gpus}, which its PyTorch cannot use"
            # On a cluster it would keep a real GPU from others, and compute on one CPU thread.
            if self._placement.needs_cuda or (seat.has_gpu and not self._placement.embedded):
                raise RunError(
                    f"{problem}. Install a PyTorch for that node's CUDA driver, or ask for device cpu."
                )
            self._notify(Noted(f"{problem}: it runs on the CPU."))

    def _replace(self, member: Member, loss: LostError) -> None:
        """The others go on meanwhile, and for good if the cluster has no room for the replacement."""
        if member not in self.members:
            return
        failed_starts = 0 if member.seat else member.failed_starts + 1
        if failed_starts == ATTEMPTS:
            raise RunError(f"A worker failed to start {ATTEMPTS} times. The last: {loss}") from loss
        ray.kill(member.actor)  # It may be only out of reach.
        self.members[member.rank] = self._hire(member.rank, failed_starts)
        self._notify(Recovered("worker"))

    def _start_server(self) -> ActorHandle:
        """Beside a worker that has a GPU, or else beside the driver, whose node the run needs anyway."""
        seat = next((each.seat for each in self.members if each.seat and each.seat.device == "cuda"), None)
        if seat:
            where = NodeAffinitySchedulingStrategy(seat.node, soft=False)
        else:
            where = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
        options = self._server_class.options(num_cpus=0, scheduling_strategy=where, enable_task_events=False)
        return options.remote(self._placement.threads, seat.gpus if seat else "")

    def _host(self, generation: int, build: Callable[[torch.device], object] | None) -> ActorHandle:
        for _ in range(ATTEMPTS):
            if self.server_actor is None:
                self.server_actor = self._start_server()
            try:
                fetch(self.server_actor.host.remote(generation, build))
            except LostError as loss:
                ray.kill(self.server_actor)
                self.server_actor, last = None, loss
                self._replace_those_on_lost_nodes(loss)
            else:
                return self.server_actor
        raise RunError(f"The parameter server failed to start {ATTEMPTS} times. The last: {last}") from last

    def _replace_those_on_lost_nodes(self, loss: LostError) -> None:
        alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
        for member in self._seated():
            if member.seat and member.seat.node not in alive:
                self._replace(member, loss)
        while not self._seated():
            self._next_answer([])


def _owned(value: Any) -> Any:
    """Received arrays are views of the object store, which may reuse that memory once the driver leaves."""
    return deepcopy(value)
