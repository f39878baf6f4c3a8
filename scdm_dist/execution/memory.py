"""Going on with fewer targets at a time when the GPU runs out of memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from scdm_dist.errors import RunError
from scdm_dist.execution.pool import Result, Worker
from scdm_dist.files import Arrays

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
    """`work(worker, block)`. An array of targets can be halved if each result has one row per target."""
    if not isinstance(block, np.ndarray) or block.ndim != 1:
        return work(worker, block), False

    def compute(part: slice) -> Arrays:
        arrays, count = work(worker, block[part]), len(block[part])
        if count < len(block) and any(array.shape[:1] != (count,) for array in arrays.values()):
            raise RunError(f"The GPU ran out of memory in a stage that cannot be split. {_ADVICE}")
        return arrays

    return in_halves(
        compute, len(block), lambda a, b: {name: np.concatenate([a[name], b[name]]) for name in a}
    )
