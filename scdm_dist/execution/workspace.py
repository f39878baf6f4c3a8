"""A pool, its listeners and its checkpoint folder: all that a stage needs to run, report and resume."""

import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from scdm_dist.execution.events import Event, Listener, Recovered, StageAdvanced, StageFinished, StageStarted
from scdm_dist.execution.memory import block_in_halves, joined
from scdm_dist.execution.pool import Block, Pool, Worker
from scdm_dist.files import Arrays, is_whole, load_arrays, save_arrays


@dataclass
class Workspace:
    pool: Pool
    listeners: Sequence[Listener] = ()
    checkpoints: Path | None = None
    timings: dict[str, float] = field(default_factory=dict)
    checkpoint_seconds: float = 20.0
    """Least time between two checkpoints of the outer loop."""
    memory: int | None = None
    """Working memory of each process, in bytes. None leaves it to the device."""

    def emit(self, event: Event) -> None:
        for listener in self.listeners:
            listener(event)

    @contextmanager
    def stage(self, name: str, total: int = 1) -> Iterator[None]:
        """Report and time a stage. A stage entered again adds to its time; stages inside it do not."""
        self.emit(StageStarted(name, total))
        started, counted = time.perf_counter(), sum(self.timings.values())
        yield
        inner = sum(self.timings.values()) - counted
        self.timings[name] = self.timings.get(name, 0.0) + time.perf_counter() - started - inner
        self.emit(StageFinished(name, self.timings[name]))

    def map_blocks(
        self,
        stage: str,
        work: Callable[[Worker, Block], Arrays],
        blocks: Sequence[Block],
        part: str | None = "",
    ) -> Iterator[Arrays]:
        """Run `work` on every block that has no saved result, and yield all results in order.

        `part` tells apart several passes of one stage, and None saves nothing. A block that is an array of
        targets is saved under its contents, and is halved when the GPU runs out of memory. Any other block is
        saved under its number, and so must not depend on the number of workers.
        """
        folder = None if part is None else self.checkpoints and self.checkpoints / f"{stage}{part}"
        paths = [
            folder and folder / f"{_name(index, block)}.safetensors" for index, block in enumerate(blocks)
        ]
        saved = [path if path and is_whole(path) else None for path in paths]
        with self.stage(stage, len(blocks)):
            fresh = self.pool.map(
                partial(block_in_halves, work),
                [block for block, done in zip(blocks, saved, strict=True) if not done],
            )
            for index, (path, done) in enumerate(zip(paths, saved, strict=True)):
                result, halved = (load_arrays(done), False) if done else next(fresh)
                if halved:
                    self.emit(Recovered("memory"))
                if path and not done:
                    save_arrays(path, result)
                self.emit(StageAdvanced(stage, index + 1))
                yield result

    def gather(
        self,
        stage: str,
        work: Callable[[Worker, Block], Arrays],
        blocks: Sequence[Block],
        part: str | None = "",
    ) -> Arrays:
        """`map_blocks`, with the results `joined`."""
        return joined(list(self.map_blocks(stage, work, blocks, part)))

    def map_targets(
        self,
        stage: str,
        work: Callable[[Worker, np.ndarray], Arrays],
        blocks: Sequence[np.ndarray],
        variables: int,
        part: str = "",
    ) -> Arrays:
        """`map_blocks` over blocks of targets, gathered into a row per variable (NaN or 0 if in none)."""
        whole: Arrays = {}
        for result, block in zip(self.map_blocks(stage, work, blocks, part), blocks, strict=True):
            for name, rows in result.items():
                if name not in whole:
                    empty = np.nan if rows.dtype.kind == "f" else 0
                    whole[name] = np.full((variables, *rows.shape[1:]), empty, rows.dtype)
                whole[name][block] = rows
        return whole


def _name(index: int, block: object) -> str:
    return f"{index}-{zlib.crc32(block.tobytes()):08x}" if isinstance(block, np.ndarray) else str(index)
