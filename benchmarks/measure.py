"""Timing, peak memory and Markdown tables, shared by all benchmarks."""

import argparse
import multiprocessing
import os
import platform
import re
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

GB = 1e9


class Measurement(NamedTuple):
    seconds: float
    peak_bytes: int
    """The most that the process ever held, imports included."""
    result: Any


def parser(description: str | None, sections: Iterable[str] = ()) -> argparse.ArgumentParser:
    """The options that all benchmarks share. With `sections`, `--only` picks among them."""
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--quick", action="store_true", help="tiny sizes: checks that the benchmark runs")
    arguments.add_argument("--data", type=Path, metavar="DIR", help="folder of public benchmark data")
    if names := list(sections):
        arguments.add_argument("--only", nargs="+", choices=names, default=names, help="run only these")
    return arguments


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The seconds of the fastest of `repeats` calls, and the last call's result."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    return min(times), result


def in_fresh_process(work: Callable[..., Any], *args: Any) -> Measurement:
    """Run `work(*args)`, a module-level function, where no earlier work has raised the peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, work, args).result()


def _measure(work: Callable[..., Any], args: tuple[Any, ...]) -> Measurement:
    seconds, result = timed(lambda: work(*args))
    return Measurement(seconds, peak_bytes(), result)


def peak_bytes() -> int:
    """This process's peak resident memory, on Linux. `ru_maxrss` would start from the parent's."""
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024


def matmul_rate(device: str = "cpu", dtype: Any = None, size: int = 2048) -> float:
    """Operations a second in a large matrix product, by default in float32: the ceiling for any stage."""
    import torch

    from scdm_dist.tensors import product

    matrix = torch.randn(size, size, device=device).to(dtype or torch.float32)
    ways = [torch._int_mm] if dtype == torch.int8 else [torch.matmul, product]
    seconds = min(timed(lambda way=way: way(matrix, matrix.T)[0, 0].item(), repeats=4)[0] for way in ways)
    return 2 * size**3 / seconds


def machine() -> str:
    return f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"


def verdict(value: float, target: float, at_most: bool = False) -> str:
    """For a table's last column."""
    return "met" if (value <= target if at_most else value >= target) else "MISSED"


def print_table(title: str, rows: Iterable[Mapping[str, Any]], note: str = "") -> None:
    """Print rows as Markdown. Columns come in order of first use, and a missing cell is a dash."""
    rows = list(rows)
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([_cell(row.get(name)) for name in columns] for row in rows)]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    print(f"### {title}\n\n{table}\n" + (f"\n{note}\n" if note else ""), flush=True)


def _cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.3g}".rstrip(".")
    return f"{value:,}" if isinstance(value, int) else str(value)
