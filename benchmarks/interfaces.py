"""Each feature through Python, the command line and a Ray job, with default options, and start-up."""

import compileall
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import yaml

import scdm_dist as sd
from benchmarks import measure
from benchmarks.query_cases import LAG, Network
from scdm_dist.report.page import write_report

SIZES = {"small": 10, "usual": 50, "ten times usual": 500}
ROWS, WINDOWS, MISSING = 1000, 32, 0.01
SCDM = [sys.executable, "-m", "scdm_dist"]
COMMANDS = {
    "fit": "fit {data} --lag {lag} --out {run}",
    "edges": "edges {run} --out {home}/edges.csv",
    "forecast": "forecast {run} {data} --out {home}/forecast.parquet",
    "attribute": "attribute {run} {data} --target x0 --last {windows}",
    "attribute, no gradients": "attribute {run} {data} --target x0 --last 1 --no-gradients --out {home}/a",
    "surrogate": "attribute {run} {data} --target x0 --last 1 --surrogate fit --out {home}/b",
    "root cause": "root-cause {run} {data} --target x0",
    "effects": "effects {run} x1",
    "what if": "what-if {run} {data} --add x1=1",
    "compare": "compare {home}/labelled.csv --by shift --run {run}",
    "changes": "changes {data} --run {run}",
    "check_graph": "evaluate {run} --data {data}",
    "report": "report {run}",
}
Seconds = Iterator[tuple[str, float]]
Clock = Callable[[], float]


def write_plant(variables: int, home: Path) -> None:
    """Hourly readings with curved links, heavy tails, a daily cycle, mixed units, gaps and an incident."""
    random = np.random.default_rng(variables)
    network = Network.random(random, variables, curved=True, heavy_tails=True)
    noise = network.noise(random, ROWS)
    noise[-10, 0] += 15
    times = pd.date_range("2025-03-01", periods=ROWS, freq="h", name="time")
    table = network.table(network.run(np.zeros((LAG, 1, 1)), noise)).set_axis(times)
    table += np.sin(2 * np.pi * (times.hour.to_numpy()[:, None] / 24 + random.random(variables)))
    table = (table + 20) * random.lognormal(0, 1, variables)
    table = table.mask(random.random(table.shape) < MISSING).round(4)
    table.to_csv(home / "series.csv")
    table.assign(shift=np.where(times.hour < 8, "night", "day")).to_csv(home / "labelled.csv")


def python_steps(home: Path) -> dict[str, Callable[[], Any]]:
    """Like the commands, each opens the run and reads the file anew."""
    data, run = home / "series.csv", partial(sd.load, home / "run")

    def attribute(count: int, **options: Any) -> Any:
        fitted = run()
        values = np.nan_to_num(fitted.preparation.apply(data).values)
        windows = values[-3 * LAG * count :].reshape(count, 3 * LAG, -1)
        return sd.attribute(fitted.forecaster(), windows, fitted, target=0, **options)

    return {
        "fit": lambda: sd.fit(data, LAG, out=home / "run", progress=False),
        "edges": lambda: run().export(home / "edges.csv"),
        "forecast": lambda: run().forecast(data),
        "attribute": lambda: attribute(WINDOWS),
        "attribute, no gradients": lambda: attribute(1, gradients=False),
        "surrogate": lambda: sd.fit_surrogate(data, run()),
        "root cause": lambda: run().root_causes(data, "x0"),
        "effects": lambda: run().effects("x1"),
        "what if": lambda: run().what_if(data, add={"x1": 1}),
        "compare": lambda: sd.compare(home / "labelled.csv", "shift", run=run(), progress=False),
        "changes": lambda: sd.changes(data, run=run(), progress=False),
        "check_graph": lambda: sd.check_graph(run(), data, progress=False),
        "report": lambda: write_report(run(), home / "report.html"),
    }


def command_lines(home: Path) -> dict[str, str]:
    paths = {"home": home, "data": home / "series.csv", "run": home / "run"}
    values = {name: shlex.quote(str(path)) for name, path in paths.items()}
    return {name: line.format(lag=LAG, windows=WINDOWS, **values) for name, line in COMMANDS.items()}


def in_python(clock: Clock, home: Path) -> Seconds:
    for name, step in python_steps(home).items():
        started = clock()
        step()
        yield name, clock() - started


def on_command_line(clock: Clock, home: Path) -> Seconds:
    for name, line in command_lines(home).items():
        started = clock()
        _execute([*SCDM, *shlex.split(line)])
        yield name, clock() - started


def as_job(address: str, home: Path) -> Seconds:
    """One job runs all commands. Each is timed from its line in the job's log to the next one's."""
    job, commands = home / "job.yaml", [f"scdm {line}" for line in command_lines(home).values()]
    job.write_text(yaml.safe_dump({"name": "features", "commands": commands}))
    words = [*SCDM, "submit", str(job), "--address", address, "--out", str(home / "job")]
    times, log = [time.perf_counter()], []
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as submit:
        for line in submit.stdout or ():
            log.append(line)
            if line.startswith(("Running: ", "Results: ")):
                times.append(time.perf_counter())
    if submit.returncode:
        raise RuntimeError(f"The job failed:\n{''.join(log)}")
    return zip(["starting the job", *COMMANDS], np.diff(times).tolist(), strict=True)


def _execute(words: list[str]) -> None:
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{shlex.join(words)} failed:\n{done.stdout}{done.stderr}")


def cpu_seconds() -> float:
    """Of this process and the commands that it waited for."""
    spent = os.times()
    return time.process_time() + spent.children_user + spent.children_system


def features(interface: str, sizes: dict[str, int], clock: Clock) -> Iterator[dict[str, Any]]:
    table: dict[str, dict[str, float]] = {}
    with ExitStack() as stack:
        stack.enter_context(chdir(stack.enter_context(TemporaryDirectory())))
        timings = partial(in_python if interface == "python" else on_command_line, clock)
        if interface == "job":
            from benchmarks.local_cluster import local_cluster

            cluster = stack.enter_context(local_cluster({"num_cpus": 2}, job_api=True))
            timings = partial(as_job, f"http://{cluster.webui_url}")
        warm_up = {"": 5} if interface == "python" else {}  # the commands show what imports cost
        for size, variables in (warm_up | sizes).items():
            (home := Path(str(variables)).absolute()).mkdir()
            write_plant(variables, home)
            for name, seconds in timings(home):
                table.setdefault(name, {}).update({f"{size} ({variables:,})": seconds} if size else {})
    return ({"feature": name, **seconds} for name, seconds in table.items())


def start_up() -> Iterator[dict[str, Any]]:
    for name, words in {
        "scdm --help": [*SCDM, "--help"],
        "import scdm_dist": [sys.executable, "-c", "import scdm_dist"],
    }.items():
        seconds, _ = measure.timed(partial(_execute, words), repeats=3)
        yield {
            "command": name,
            "seconds": seconds,
            "target": 0.5,
            "verdict": measure.verdict(seconds, 0.5, at_most=True),
        }


def main() -> None:
    parser = measure.parser(__doc__, ["start", "python", "cli", "job"])
    parser.add_argument("--variables", type=int, nargs="+", help="other sizes")
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine. Not for jobs")
    arguments = parser.parse_args()
    sizes = {"tiny": 6} if arguments.quick else SIZES
    sizes = {f"size {n}": each for n, each in enumerate(arguments.variables or (), 1)} or sizes
    compileall.compile_dir(Path(sd.__file__).parent, quiet=1)  # as an installed package is
    for section in arguments.only:
        if section == "start":
            measure.print_table("Start-up", start_up())
        else:
            cpu = arguments.cpu and section != "job"
            title = f"{'CPU seconds' if cpu else 'Seconds'} through {section}, by variables, at {ROWS:,} rows"
            measure.print_table(title, features(section, sizes, cpu_seconds if cpu else time.perf_counter))
    print(f"Simulated data. `compare` and `changes` reuse the run. {measure.machine()}.")


if __name__ == "__main__":
    main()
