"""How much memory a worker uses, and going on with fewer targets at a time when its GPU runs out."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch

from scdm_dist.errors import RunError
from scdm_dist.execution.pool import Pool, Result, Worker
from scdm_dist.files import Arrays

CPU_MEMORY, GPU_SHARE = 2**30, 0.4
SUM = "sum_"
_ADVICE = "Free the GPU, lower `lag`, or use device='cpu'."


def in_halves(
    compute: Callable[[slice], Result], stop: int, join: Callable[[Result, Result], Result], start: int = 0
) -> tuple[Result, bool]:
    """`compute(slice(start, stop))`, joined from halves if need be, and whether it came to that."""
    try:
        return compute(slice(start, stop)), False
    except torch.OutOfMemoryError as error:
        if stop - start < 2:
            raise RunError(f"The GPU has too little memory for even one target. {_ADVICE}") from error
    # Only outside the handler are the failed attempt's tensors let go.
    torch.cuda.empty_cache()
    middle = (start + stop) // 2
    return join(in_halves(compute, middle, join, start)[0], in_halves(compute, stop, join, middle)[0]), True


def block_in_halves(work: Callable[[Worker, Any], Arrays], worker: Worker, block: Any) -> tuple[Arrays, bool]:
    """`work(worker, block)`. An array of targets can be halved if its results can be `joined`."""
    if not isinstance(block, np.ndarray) or block.ndim != 1:
        return work(worker, block), False

    def compute(part: slice) -> Arrays:
        arrays, count = work(worker, block[part]), len(block[part])
        by_target = (
            array.shape[:1] == (count,) for name, array in arrays.items() if not name.startswith(SUM)
        )
        if count < len(block) and not all(by_target):
            raise RunError(f"The GPU ran out of memory in a stage that cannot be split. {_ADVICE}")
        return arrays

    return in_halves(compute, len(block), lambda *halves: joined(halves))


def joined(parts: Sequence[Arrays]) -> Arrays:
    """Results whose names start with `sum_` are added up. The others are stacked, and padded to one shape.

    Arrays named `sources` are padded with -1, and all others with 0.
    """
    whole = {}
    for name in parts[0]:
        arrays = [part[name] for part in parts]
        if name.startswith(SUM) or len(arrays) == 1:
            whole[name] = reduce(np.add, arrays)
            continue
        shape = np.max([array.shape for array in arrays], 0)[1:]
        whole[name] = np.full((sum(map(len, arrays)), *shape), -(name == "sources"), arrays[0].dtype)
        for start, array in zip(np.cumsum([0, *map(len, arrays)]), arrays, strict=False):
            whole[name][(slice(start, start + len(array)), *map(slice, array.shape[1:]))] = array
    return whole


def working_memory(pool: Pool, asked: int | None) -> int:
    """Bytes that each worker may use for chunks and blocks."""
    return asked or next(pool.map(_default_memory, [None]))


def _default_memory(worker: Worker, _: None) -> int:
    if worker.device.type == "cuda":
        return int(GPU_SHARE * torch.cuda.get_device_properties(worker.device).total_memory)
    return CPU_MEMORY
