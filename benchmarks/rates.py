"""How near each stage of a fit comes to this machine's matrix-product rate."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import scdm_dist as sd
from benchmarks import measure
from scdm_dist.execution.events import Event, StageFinished, StageStarted

FACTORS = {"mm": 0, "bmm": 0, "_int_mm": 0, "_linear_pointwise": 0, "addmm": 1, "baddbmm": 1, "baddbmm_": 1}
"""The matrix products, and which argument of each is its left factor."""


class Products(TorchDispatchMode):
    """Counts their operations by stage and number type. It is also the fit's listener."""

    def __init__(self) -> None:
        super().__init__()
        self.stages, self.operations = ["outside"], defaultdict(Counter)

    def __call__(self, event: Event) -> None:
        if isinstance(event, StageStarted):
            self.stages.append(event.stage)
        elif isinstance(event, StageFinished):
            self.stages.pop()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **kwargs or {})
        if (place := FACTORS.get(operator.overloadpacket.__name__)) is not None:
            self.operations[self.stages[-1]][args[place].dtype] += 2 * result.numel() * args[place].shape[-1]
        return result


def rates(variables: int, length: int, device: str) -> Iterator[dict[str, Any]]:
    series, _ = sd.simulate("additive", variables, length)
    peaks = {torch.float32: measure.matmul_rate(device)}
    for preset, settings in (("screened", {"horizon": 12, "steps": 4}), ("paper", {"steps": 50})):
        fit = partial(sd.fit, series, 3, preset=preset, device=device, workers=0, progress=False, **settings)
        with Products() as counted:
            fit(listeners=[counted])
        for stage, seconds in fit().timings.items():
            if operations := counted.operations[stage]:
                peaks |= {
                    kind: measure.matmul_rate(device, kind) for kind in operations.keys() - peaks.keys()
                }
                share = operations.total() / seconds / peaks[torch.float32]
                yield {
                    "stage": f"{preset}: {stage}",
                    "seconds": seconds,
                    "G operations/s": operations.total() / seconds / 1e9,
                    "share of the float32 rate": share,
                    "share of each type's own rate": sum(n / peaks[kind] for kind, n in operations.items())
                    / seconds,
                } | ({"target": 0.5, "verdict": measure.verdict(share, 0.5)} if stage == "screen" else {})
    for kind, peak in peaks.items():
        yield {"stage": f"one large product, {kind}", "G operations/s": peak / 1e9}


def main() -> None:
    parser = measure.parser(__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--variables", type=int, default=3000)
    arguments = parser.parse_args()
    variables, length = (20, 400) if arguments.quick else (arguments.variables, 2000)
    title = f"Rates at {variables:,} variables x {length:,} steps"
    measure.print_table(title, rates(variables, length, arguments.device), f"{measure.machine()}.")


if __name__ == "__main__":
    main()
