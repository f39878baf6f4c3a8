"""What surrogate fits and attributions share: where they run, what they log, and how they resume."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from scdm_dist.api.session import left_open, local_workers, uses_ray, workspace
from scdm_dist.attribution.jobs.resume import check_free, saved_blocks
from scdm_dist.data.disk.lazy import LazyArray, Matrix
from scdm_dist.execution.events import Listener
from scdm_dist.execution.pool import LocalPool
from scdm_dist.execution.workspace import Workspace

LARGEST_ARTIFACT = 100 << 20
"""A larger file stays where it is, and MLflow gets its path."""


class Session(NamedTuple):
    workspace: Workspace
    metrics: dict[str, float]
    """Filled in by the work, and logged at its end."""


@dataclass(frozen=True)
class Batch:
    """The fields are those of `sd.fit`, except that `out` is a file."""

    out: Path | None = None
    resume: bool = False
    workers: int | None = None
    address: str | None = None
    device: str | None = None
    progress: bool = False
    track: bool | str = False
    parent_run: str | None = None
    listeners: Sequence[Listener] = ()

    def __post_init__(self) -> None:
        check_free(self.out, self.resume)
        uses_ray(self.workers, self.address, self.device)

    def for_workers(self, values: Matrix, workspace: Workspace) -> Matrix:
        """Workers on other nodes cannot open this machine's files."""
        local = isinstance(workspace.pool, LocalPool) or local_workers(
            self.workers, self.address, self.device
        )
        if local or not isinstance(values, LazyArray):
            return values
        from scdm_dist.cluster.object_store import stored_rows

        return stored_rows(values)

    @contextmanager
    def session(
        self,
        name: str,
        params: Mapping[str, Any],
        identity: Callable[[], Iterable[Any]],
        home: str | None = None,
        small: bool = False,
    ) -> Iterator[Session]:
        """`home` is the device for in-process work, unless one was asked for.

        `small` work stays in this process unless workers, an address or a GPU were asked for.
        """
        workers = 0 if small and left_open(self.workers, self.address, self.device) else self.workers
        device = self.device or (None if uses_ray(workers, self.address, None) else home)
        with ExitStack() as stack:
            folder = stack.enter_context(saved_blocks(self.out, identity))
            tracker, metrics = None, dict[str, float]()
            if self.track:
                from scdm_dist.tracking.tracker import RUN_ID_FILE, track

                uri, logged = None if self.track is True else str(self.track), {**params, "out": self.out}
                tracker = stack.enter_context(
                    track(uri, name, logged, folder and folder / RUN_ID_FILE, self.parent_run)
                )
            listeners: Sequence[Listener] = [*self.listeners, tracker] if tracker else self.listeners
            with workspace(workers, self.address, device, self.progress, folder, listeners) as space:
                yield Session(space, metrics)
            if tracker:
                tracker.log_metrics(metrics)
                if self.out and self.out.stat().st_size <= LARGEST_ARTIFACT:
                    tracker.log_artifact(self.out)
