"""Reading and preparing the data of a fit within its memory."""

import time
from collections.abc import Generator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from scdm_dist.config import Config
from scdm_dist.data.dataset import Dataset
from scdm_dist.data.disk.lazy import LazyArray
from scdm_dist.data.disk.scratch import Scratch
from scdm_dist.data.limits import room_for_data
from scdm_dist.data.preparation import Preparation
from scdm_dist.data.preparation.blocks import RawBlock, Treated, Treatment, on_threads
from scdm_dist.data.preparation.fit import prepare
from scdm_dist.data.read import read_within
from scdm_dist.presets import load_preset

if TYPE_CHECKING:
    from scdm_dist.execution.pool import Worker

WORKERS_FROM_VALUES = 2**28
"""Below this, preparation is over in about the time that workers take to start."""
TREATMENT = "treatment"
Where = tuple[int | None, str | None, str | None]
"""`workers`, `address` and `device`."""


def scratch_for(memory: int | None) -> Scratch:
    return Scratch(room_for_data(memory))


def load(
    data: Any, config: Config, memory: int | None, where: Where
) -> tuple[Dataset, Preparation, dict[str, float]]:
    """The dataset, how it was made, and the seconds that it took."""
    started = time.perf_counter()
    series = read_within(scratch_for(memory), data, config)
    timings = {"read": time.perf_counter() - started}
    preset = load_preset(config.preset)
    started = time.perf_counter()
    scratch = None if config.preset == "paper" else scratch_for(memory)  # it draws its rows at random
    mapper = partial(_treat_all, memory, where if series.values.size >= WORKERS_FROM_VALUES else None)
    dataset, preparation = prepare(series, config, preset.train_share, scratch, mapper)
    preset.check(dataset, config)
    return dataset, preparation, timings | {"prepare": time.perf_counter() - started}


def for_cluster(dataset: Dataset) -> Dataset:
    """Workers on other nodes cannot open this machine's files."""
    from scdm_dist.cluster.object_store import in_object_store

    return in_object_store(dataset) if isinstance(dataset.values, LazyArray) else dataset


def _treat_all(
    memory: int | None, where: Where | None, treatment: Treatment, blocks: Sequence[RawBlock]
) -> Generator[Treated]:
    if where:
        from scdm_dist.api.session import uses_ray, workspace

        if uses_ray(*where):
            with workspace(*where) as space:
                space.pool.share(TREATMENT, treatment)
                yield from space.pool.map(_treat, blocks)
            return
    yield from on_threads(treatment, blocks, memory)


def _treat(worker: "Worker", block: RawBlock) -> Treated:
    return worker.shared[TREATMENT](block)
