"""The processor time of a default fit on one core, by part, and a projection from it to several GPUs.

Parts that pass over all rows are scaled up to five years, with any fixed work in them.
With N workers, each with one core and one GPU:

    seconds = driver + decoding / DRIVER_CORES + workers' cores / N + reading chunks
              + (building chunks + targets / N) / GPU_SPEEDUP

Every worker reads and builds every chunk, so more workers do not shorten those. It leaves out Ray's start
and messages, copies between host and GPU, and kernel launches, and assumes that a GPU keeps no more chunks
than the core did.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np

import scdm_dist as sd
from benchmarks.measure import in_fresh_process, verdict
from benchmarks.memory import write_parts
from scdm_dist.api import loading
from scdm_dist.data.dataset import Dataset
from scdm_dist.data.preparation.blocks import RawBlock
from scdm_dist.discovery.chunk import Chunk
from scdm_dist.discovery.sharding import Sharding
from scdm_dist.execution.pool import LocalPool
from scdm_dist.forecasting import stage

FIVE_YEARS, LAG = 175_296, 12
DRIVER_CORES = 8
LEAST_EFFICIENCY = 0.8
"""Of 8 GPUs."""
DRIVER, DECODING, CORES, READING, BUILDING, TARGETS = PARTS = (
    "driver",
    "decoding",
    "workers' cores",
    "reading chunks",
    "building chunks",
    "targets",
)


class Ledger:
    """Charges processor time to the innermost part, times `growth` while all rows are being passed over."""

    def __init__(self, growth: float) -> None:
        self.seconds: Counter[str] = Counter()
        self.part, self._growth, self._grows, self._since = DRIVER, growth, False, time.process_time()

    @contextmanager
    def charging(self, part: str | None = None, grows: bool = False) -> Iterator[None]:
        outer = self.part, self._grows
        self._switch(part or self.part, grows or self._grows)
        try:
            yield
        finally:
            self._switch(*outer)

    def _switch(self, part: str, grows: bool) -> None:
        now = time.process_time()
        self.seconds[self.part] += (now - self._since) * (self._growth if self._grows else 1)
        self.part, self._grows, self._since = part, grows, now


def measured_parts(rows: int, variables: int) -> Counter[str]:
    """Seconds by part for five years, from a fit of so many `rows` of Parquet parts."""
    with TemporaryDirectory() as folder, ExitStack() as patches:
        in_fresh_process(write_parts, Path(folder), rows, variables, LAG)
        sd.fit(sd.simulate("var", variables=4, length=100)[0], 1, progress=False)  # for the imports
        ledger = Ledger(FIVE_YEARS / rows)

        def charge(owner: Any, name: str, account: Callable[..., tuple[str | None, bool]]) -> None:
            original = getattr(owner, name)

            def charged(*args: Any, **keywords: Any) -> Any:
                with ledger.charging(*account(**keywords)):
                    return original(*args, **keywords)

            patches.enter_context(patch.object(owner, name, charged))

        def treat_all(_memory: Any, _where: Any, treat: Any, blocks: list[RawBlock]) -> Iterator[Any]:
            for block in blocks:
                sent = RawBlock(block.columns, np.asarray(block.values))
                with ledger.charging(CORES):
                    treated = treat(sent)
                yield treated

        def map_blocks(pool: LocalPool, work: Any, blocks: Any) -> Iterator[Any]:
            for block in blocks:
                with ledger.charging(TARGETS):
                    result = work(pool._worker, block)
                yield result

        patches.enter_context(patch.object(loading, "_treat_all", treat_all))
        patches.enter_context(patch.object(LocalPool, "map", map_blocks))
        charge(loading, "read_within", lambda: (DECODING, True))
        charge(loading, "prepare", lambda: (None, True))
        charge(stage, "lowest_values", lambda: (None, True))
        charge(Sharding, "map", lambda all_rows=False, **_: (None, all_rows))
        charge(Dataset, "read", lambda **_: ({BUILDING: READING, TARGETS: CORES}.get(ledger.part), False))
        for name in ("__init__", "apply", "scanned"):
            charge(Chunk, name, lambda: (BUILDING, False))
        with ledger.charging():
            # So little memory that the data goes to disk, as five years would.
            sd.fit(
                folder,
                LAG,
                memory=max(2**20, min(2**30, 15 * rows * variables)),
                workers=0,
                device="cpu",
                progress=False,
            )
    return ledger.seconds


def projected(seconds: Counter[str], speedup: float) -> list[dict[str, Any]]:
    def on(gpus: int) -> dict[str, float]:
        divisors = 1, DRIVER_CORES, gpus, 1, speedup, speedup * gpus
        return {f"{part}, s": seconds[part] / by for part, by in zip(PARTS, divisors, strict=True)}

    table = [{"workers": "one core"} | {f"{part}, s": seconds[part] for part in PARTS}]
    table[0]["total, s"] = seconds.total()
    for gpus in (1, 8, 64):
        total = sum(on(gpus).values())
        efficiency = sum(on(1).values()) / (gpus * total)
        table.append({"workers": f"GPUs: {gpus}"} | on(gpus) | {"total, s": total, "efficiency": efficiency})
        if gpus == 8:
            table[-1][f"at least {LEAST_EFFICIENCY}"] = verdict(efficiency, LEAST_EFFICIENCY)
    return table
