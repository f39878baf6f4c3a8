"""Treating one block of columns after another, on threads or on workers."""

import os
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from scdm_dist.data.disk.lazy import Matrix, take
from scdm_dist.data.preparation.columns import Columns
from scdm_dist.data.preparation.loader import Loader
from scdm_dist.data.treatments.baseline import Baseline, Remover

_BLOCK_VALUES = 2**21
_BYTES_PER_VALUE = 100
"""While a block is treated."""
_MOST_THREADS, _DEFAULT_MEMORY = 8, 2**31


@dataclass(frozen=True, eq=False)
class RawBlock:
    columns: slice
    values: Matrix

    def __reduce__(self) -> tuple[Any, ...]:
        """It is read as it is sent, so a worker needs neither the source nor a shared folder."""
        return RawBlock, (self.columns, np.asarray(self.values))


class Treated(NamedTuple):
    values: np.ndarray
    facts: Columns
    baseline: Baseline
    digest: bytes


@dataclass(frozen=True)
class Treatment:
    loader: Loader
    remover: Remover

    def __call__(self, raw: RawBlock) -> Treated:
        block, facts, digest = self.loader.load(np.asarray(raw.values), raw.columns)
        baseline = self.remover.remove(block)
        return Treated(self.loader.finish(block, facts), facts, baseline, digest)


Mapper = Callable[[Treatment, Sequence[RawBlock]], Generator[Treated]]


def raw_blocks(values: Matrix, rows: int) -> list[RawBlock]:
    """For `rows` steps on the grid. The cuts depend on the shape alone, so memory never changes a sum."""
    width = max(1, _BLOCK_VALUES // rows)
    cuts = [slice(start, start + width) for start in range(0, values.shape[1], width)]
    return [RawBlock(columns, take(values, columns=columns)) for columns in cuts]


def on_threads(treat: Treatment, blocks: Sequence[RawBlock], memory: int | None = None) -> Generator[Treated]:
    """As many at once as fit in `memory` bytes."""
    fitting = (memory or _DEFAULT_MEMORY) // (_BYTES_PER_VALUE * max(_BLOCK_VALUES, len(blocks[0].values)))
    count = max(1, min(os.cpu_count() or 1, _MOST_THREADS, fitting))
    with ThreadPoolExecutor(count) as threads:
        due = deque[Future[Treated]]()
        for block in blocks:
            due.append(threads.submit(treat, block))
            if len(due) > 2 * count:
                yield due.popleft().result()
        yield from (each.result() for each in due)
