"""Two one-thread Ray workers against one, on a default fit of 3,000 variables, start-up aside."""

import time

import numpy as np
import torch

import scdm_dist as sd
from benchmarks.measure import machine, parser, print_table, verdict
from scdm_dist.cluster.embedded import environment

TARGET = 1.8


def stage_seconds(series: object, workers: int) -> tuple[dict[str, float], np.ndarray]:
    """`all stages` runs from the first stage's start to the last one's end, so the driver's work counts."""
    moments: list[float] = []
    with environment({"OMP_NUM_THREADS": "1"}):
        listeners = [lambda _: moments.append(time.perf_counter())]
        run = sd.fit(series, lag=3, workers=workers, device="cpu", progress=False, listeners=listeners)
    on_workers = {
        stage: seconds for stage, seconds in run.timings.items() if stage not in ("read", "prepare")
    }
    whole = moments[-1] - moments[0]
    return on_workers | {
        "driver alone": whole - sum(on_workers.values()),
        "all stages": whole,
    }, run.scores().to_numpy()


def main() -> None:
    variables, length = (30, 300) if parser(__doc__).parse_args().quick else (3000, 2000)
    torch.set_num_threads(1)
    series, _ = sd.simulate("additive", variables=variables, length=length, seed=0)
    (one, expected), (two, scores) = (stage_seconds(series, workers) for workers in (1, 2))
    rows = [
        {
            "stage": stage,
            "1 worker, s": one[stage],
            "2 workers, s": two[stage],
            "ratio": one[stage] / two[stage],
        }
        for stage in one
    ]
    rows[-1][f"at least {TARGET}"] = verdict(one["all stages"] / two["all stages"], TARGET)
    difference = np.abs(scores - expected).max() / np.abs(expected).max()
    note = (
        f"{machine()}, shared with the driver. The scores differ by at most {difference:.1g} of the largest."
    )
    print_table(f"Two workers against one: {variables:,} variables, {length:,} steps, lag 3", rows, note)


if __name__ == "__main__":
    main()
