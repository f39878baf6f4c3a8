"""Time, memory and growth of a whole fit under the default preset."""

from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

import scdm_dist as sd
from benchmarks import measure, peers
from scdm_dist.simulators import build_system

Rows = Iterator[dict[str, Any]]
LAG = 3


class Fit(NamedTuple):
    seconds: float
    gigabytes: float
    auprc: float
    stages: str


class Bench(NamedTuple):
    quick: bool
    device: str

    def size(self, variables: int, length: int) -> dict[str, int]:
        shrink = 10 if self.quick else 1
        return {"variables": min(variables, 12) if self.quick else variables, "length": length // shrink}

    def fit(self, system: str, variables: int, length: int, lag: int = LAG) -> Fit:
        """In a fresh process, so that the simulator's memory is not counted."""
        simulated = build_system(system, **self.size(variables, length))
        with TemporaryDirectory() as folder:
            path, edges = Path(folder) / "series.npy", simulated.edges()
            np.save(path, simulated.values[:, :, 0])
            del simulated
            return measure.in_fresh_process(_fit, path, edges, lag, self.device).result


def _fit(path: Path, edges: Any, lag: int, device: str) -> Fit:
    import scdm_dist.api.fit
    import scdm_dist.api.session
    import scdm_dist.discovery.stages
    import scdm_dist.forecasting.stage  # noqa: F401  (times are after imports)

    seconds, run = measure.timed(lambda: sd.fit(path, lag, device=device, workers=0, progress=False))
    gigabytes = measure.peak_bytes() / measure.GB
    stages = ", ".join(f"{stage} {spent:.1f}" for stage, spent in run.timings.items())
    return Fit(seconds, gigabytes, sd.evaluate(run, edges).auprc, stages)


def figure(name: str, value: float, target: float | None = None, at_most: bool = False) -> dict[str, Any]:
    row = {"figure": name, "value": value}
    if target is None:
        return row
    return row | {
        "target": f"{'<=' if at_most else '>='} {target}",
        "verdict": measure.verdict(value, target, at_most),
    }


def small(bench: Bench) -> Rows:
    """5 variables x 1,000 steps"""
    yield figure("seconds after imports", bench.fit("var", 5, 1000).seconds, 3, at_most=True)


def pcmci(bench: Bench) -> Rows:
    """Additive, 100 variables x 1,000 steps, beside PCMCI+"""
    ours = bench.fit("additive", 100, 1000)
    yield from (figure("seconds", ours.seconds), figure("AUPRC", ours.auprc))
    if "pcmci_plus" not in peers.MISSING:
        system = build_system("additive", **bench.size(100, 1000))
        peers.pcmci_plus([system.series()[0].iloc[:, :3]], 1)  # loads and compiles
        seconds, scores = measure.timed(lambda: peers.pcmci_plus(system.series(), LAG))
        yield from (
            figure("PCMCI+ seconds", seconds),
            figure("PCMCI+ AUPRC", sd.evaluate(scores, system.truth()).auprc),
        )
        yield figure("times faster", seconds / ours.seconds, 50)


def large(bench: Bench) -> Rows:
    """Additive, 3,000 variables x 2,000 steps, beside 1,000 published steps done task by task"""
    from benchmarks.paper_step import per_task_step_seconds

    ours = bench.fit("additive", 3000, 2000)
    baseline = 1000 * per_task_step_seconds(bench.size(3000, 2000)["variables"], LAG, bench.device)
    yield figure(f"seconds ({ours.stages})", ours.seconds)
    yield figure("AUPRC", ours.auprc, 0.95)
    yield figure("peak GB", ours.gigabytes, 3, at_most=True)
    yield figure("per-task loop, seconds (one step x 1,000)", baseline)
    yield figure("times faster", baseline / ours.seconds, 10)


def rows(bench: Bench) -> Rows:
    """Additive, 200 variables: 2,000 and 20,000 steps"""
    short, long = (bench.fit("additive", 200, length).seconds for length in (2000, 20_000))
    yield from (figure("seconds, short", short), figure("seconds, long", long))
    yield figure("ratio", long / short, 10, at_most=True)


def wide(bench: Bench) -> Rows:
    """Linear, 30,000 variables x 1,000 steps"""
    ours = bench.fit("var", 30_000, 1000)
    yield from (figure(f"seconds ({ours.stages})", ours.seconds), figure("AUPRC", ours.auprc))
    yield figure("peak GB", ours.gigabytes, 8, at_most=True)


def year(bench: Bench) -> Rows:
    """Additive at the size of a LargeST year: 3,834 variables x 35,040 steps, lag 12"""
    ours = bench.fit("additive", 3834, 35_040, lag=12)
    yield figure(
        f"seconds ({ours.stages})", ours.seconds, None if bench.device == "cpu" else 15, at_most=True
    )
    yield from (figure("AUPRC", ours.auprc), figure("peak GB of main memory", ours.gigabytes))


SECTIONS: dict[str, Callable[[Bench], Rows]] = {
    section.__name__: section for section in (small, pcmci, large, rows, wide, year)
}


def main() -> None:
    parser = measure.parser(__doc__, SECTIONS)
    parser.set_defaults(only=None)
    parser.add_argument("--device", default="cpu", help="on a CPU, `year` runs only when named in --only")
    arguments = parser.parse_args()
    bench = Bench(arguments.quick, arguments.device)
    for name in arguments.only or [name for name in SECTIONS if name != "year" or bench.device != "cpu"]:
        measure.print_table(f"{name}: {SECTIONS[name].__doc__}", SECTIONS[name](bench))
    print(f"Device {bench.device}; {measure.machine()}.")


if __name__ == "__main__":
    main()
