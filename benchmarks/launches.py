"""The operations and host syncs that discovery would ask of a GPU, counted on a CPU."""

from collections import Counter
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import scdm_dist as sd
from benchmarks import measure
from scdm_dist import tensors

WAITS = {"_local_scalar_dense", "nonzero", "equal", "masked_select", "_unique2"}
"""Operations whose result, or its size, the host must wait for."""
TARGETS = {"operations": 15_000, "syncs": 300}


class Operations(TorchDispatchMode):
    def __init__(self, counts: Counter) -> None:
        super().__init__()
        self.counts = counts

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = operator.overloadpacket.__name__
        masked = (
            name.startswith("index")
            and isinstance(args[1], list)
            and any(index is not None and index.dtype == torch.bool for index in args[1])
        )
        self.counts.update(operations=1, kernels=not operator.is_view, syncs=name in WAITS or masked)
        return operator(*args, **kwargs or {})


class Downloads(TorchFunctionMode):
    def __init__(self, counts: Counter) -> None:
        super().__init__()
        self.counts = counts

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.counts["syncs"] += function in (torch.Tensor.cpu, torch.Tensor.tolist)
        return function(*args, **kwargs or {})


def main() -> None:
    quick = measure.parser(__doc__).parse_args().quick
    series, _ = sd.simulate("additive", *((20, 200) if quick else (2000, 1000)))
    counts: Counter = Counter()
    with (
        patch.object(tensors, "_TILE_VALUES", tensors._CUDA_TILE_VALUES),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        Downloads(counts),
        Operations(counts),
    ):
        sd.fit(series, 3, steps=0, memory="32GiB", device="cpu", progress=False)
    rows = [
        {"count": name, "value": value}
        | (
            {"target": TARGETS[name], "verdict": measure.verdict(value, TARGETS[name], True)}
            if name in TARGETS
            else {}
        )
        for name, value in counts.items()
    ]
    measure.print_table(
        f"{series.shape[1]:,} variables x {len(series):,} steps", rows, "Kernels leave out views."
    )


if __name__ == "__main__":
    main()
