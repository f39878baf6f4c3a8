"""Two fits at once against one alone, on the same cores, with no thread variable set."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import scdm_dist as sd
from benchmarks.measure import machine, parser, print_table, verdict

TARGET = 2.2
FIT = """
{first}
import sys, time, scdm_dist as sd
sd.fit(sd.simulate("var", variables=5, length=200)[0], lag=2, progress=False)
print(flush=True)
sys.stdin.read()
started = time.perf_counter()
sd.fit(sys.argv[1], lag=3, device="cpu", progress=False)
print(time.perf_counter() - started)
"""
"""Loads all that it needs and waits, so that the fits start together and imports do not dilute the ratio."""
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_"))
}


def from_python(series: Path, count: int, first: str = "") -> float:
    command = [sys.executable, "-c", FIT.format(first=first), series]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    fits = [subprocess.Popen(command, env=ENVIRONMENT, **pipes) for _ in range(count)]
    for fit in fits:
        fit.stdout.readline()
    for fit in fits:
        fit.stdin.close()
    seconds = max(float(fit.stdout.read()) for fit in fits)
    assert [fit.wait() for fit in fits] == [0] * count
    return seconds


def after_torch(series: Path, count: int) -> float:
    return from_python(series, count, "import torch; torch.ones(10**6).sum()")


def from_the_command_line(series: Path, count: int) -> float:
    """The whole command, with its report and tracking."""
    command = [sys.executable, "-m", "scdm_dist", "fit", series, "--lag=3", "--device=cpu", "-q", "--out=run"]
    started = time.perf_counter()
    fits = [
        subprocess.Popen(command, cwd=mkdtemp(dir=series.parent), env=ENVIRONMENT, stdout=subprocess.DEVNULL)
        for _ in range(count)
    ]
    assert [fit.wait() for fit in fits] == [0] * count
    return time.perf_counter() - started


def main() -> None:
    quick = parser(__doc__).parse_args().quick
    ways = {"Python": from_python, "Python, torch first": after_torch, "scdm fit": from_the_command_line}
    ENVIRONMENT["PYTHONPATH"] = str(Path(sd.__file__).parents[1])
    ENVIRONMENT.pop("MLFLOW_TRACKING_URI", None)
    rows = []
    with TemporaryDirectory() as folder:
        series = Path(folder, "series.parquet")
        for variables in [20] if quick else [100, 1000]:
            sd.simulate("additive", variables=variables, length=1000, seed=0)[0].to_parquet(series)
            for name, way in ways.items():
                one, two = way(series, 1), way(series, 2)
                times = {"one, s": one, "two at once, s": two, "ratio": two / one}
                met = verdict(two / one, TARGET, at_most=True)
                rows.append({"variables": variables, "from": name, **times, f"at most {TARGET}": met})
    print_table("Two fits at once: 1,000 simulated steps, lag 3", rows, f"{machine()}.")


if __name__ == "__main__":
    main()
