"""Each feature through Python, the command line and a Ray job, and start-up."""

import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import yaml

import scdm_dist as sd
from benchmarks import measure
from scdm_dist.report.page import write_report
from scdm_dist.simulators import build_system
from scdm_dist.simulators.write import write_system

SIZES = {"small": 10, "usual": 100, "ten times usual": 1000}
LENGTH, LAG, WINDOWS = 1000, 3, 32
SCDM = [sys.executable, "-m", "scdm_dist"]
COMMANDS = {
    "simulate": "simulate var --variables {variables} --length {length} --out {home}",
    "fit": "fit {home}/series.csv --lag {lag} --out {home}/run",
    "edges": "edges {home}/run --out {home}/edges.csv",
    "forecast": "forecast {home}/run {home}/series.csv --out {home}/forecast.parquet",
    "evaluate": "evaluate {home}/run --truth {home}/truth.csv",
    "check": "evaluate {home}/run --data {home}/series.csv",
    "attribute": "attribute {home}/run {home}/series.csv --target x0 --last {windows}",
    "root-cause": "root-cause {home}/run {home}/series.csv --target x0",
    "report": "report {home}/run",
}


def in_python(variables: int, home: Path) -> dict[str, Callable[[], Any]]:
    data, folder = home / "series.csv", home / "run"

    def attribute() -> Any:
        run = sd.load(folder)
        windows = torch.randn(WINDOWS, 3 * LAG, variables)
        return sd.attribute(run.forecaster(), windows, run, target=0)

    return {
        "simulate": lambda: write_system(build_system("var", variables=variables, length=LENGTH), home),
        "fit": lambda: sd.fit(data, LAG, out=folder, progress=False),
        "edges": lambda: sd.load(folder).export(home / "edges.csv"),
        "forecast": lambda: sd.load(folder).forecast(data),
        "evaluate": lambda: sd.evaluate(folder, home / "truth.csv"),
        "check": lambda: sd.check_graph(sd.load(folder), data, progress=False),
        "attribute": attribute,
        "root-cause": lambda: sd.load(folder).root_causes(data, "x0"),
        "report": lambda: write_report(sd.load(folder), folder / "report.html"),
    }


def _command_lines(variables: int, home: Path) -> dict[str, str]:
    values = {"variables": variables, "length": LENGTH, "lag": LAG, "windows": WINDOWS}
    return {name: line.format(home=shlex.quote(str(home)), **values) for name, line in COMMANDS.items()}


def _execute(words: list[str]) -> None:
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{shlex.join(words)} failed:\n{done.stdout}{done.stderr}")


def on_command_line(variables: int, home: Path) -> dict[str, Callable[[], Any]]:
    lines = _command_lines(variables, home)
    return {name: partial(_execute, [*SCDM, *shlex.split(line)]) for name, line in lines.items()}


def as_job(address: str, variables: int, home: Path) -> dict[str, Callable[[], Any]]:
    def submit(name: str, line: str) -> None:
        job = home / f"{name}.yaml"
        job.write_text(yaml.safe_dump({"name": name, "commands": [f"scdm {line}"]}))
        _execute([*SCDM, "submit", str(job), "--address", address, "--out", str(home / f"job-{name}")])

    return {name: partial(submit, name, line) for name, line in _command_lines(variables, home).items()}


def features(interface: str, sizes: dict[str, int]) -> Iterator[dict[str, Any]]:
    seconds: dict[str, dict[str, float]] = {name: {} for name in COMMANDS}
    with ExitStack() as stack:
        steps: Any = in_python if interface == "python" else on_command_line
        if interface == "job":
            from benchmarks.local_cluster import local_cluster

            cluster = stack.enter_context(local_cluster({"num_cpus": 2}, job_api=True))
            steps = partial(as_job, f"http://{cluster.webui_url}")
        warm_up = {"": 5} if interface == "python" else {}  # imports are timed under `start`
        for size, variables in (warm_up | sizes).items():
            with TemporaryDirectory() as home, chdir(home):
                for name, step in steps(variables, Path(home)).items():
                    spent, _ = measure.timed(step)
                    seconds[name] |= {f"{size} ({variables:,})": spent} if size else {}
    return ({"feature": name, **spent} for name, spent in seconds.items())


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
    arguments = parser.parse_args()
    for section in arguments.only:
        if section == "start":
            measure.print_table("Start-up", start_up())
        else:
            title = f"Seconds through {section}, by variables, at {LENGTH:,} steps"
            measure.print_table(title, features(section, {"tiny": 6} if arguments.quick else SIZES))
    print(f"{measure.machine()}.")


if __name__ == "__main__":
    main()
