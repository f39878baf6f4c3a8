"""The peak memory of a fit from Parquet parts, as the record grows.

Five years of California's sensors: --rows 175296 --variables 8600 --lag 12 --parts DIR
"""

import argparse
import re
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import pyarrow.dataset

import scdm_dist as sd
from benchmarks.measure import GB, in_fresh_process, machine, parser, print_table

WEIGHTS = np.array([0.3, 0.1, 0.04])
DAY, PART_VALUES = 96, 2**25


def parents(variables: int, lag: int) -> tuple[np.ndarray, np.ndarray]:
    """Sources and delays, each [weight, target]."""
    random = np.random.default_rng(0)
    steps = np.array(
        [1 + random.choice(variables - 1, len(WEIGHTS), replace=False) for _ in range(variables)]
    ).T
    return (np.arange(variables) + steps) % variables, random.integers(1, lag + 1, steps.shape)


def write_parts(folder: Path, rows: int, variables: int, lag: int) -> None:
    """A linear system under a daily cycle, with outages stored as zero."""
    random, (sources, delays) = np.random.default_rng(1), parents(variables, lag)
    weights = (WEIGHTS[:, None] * random.choice([-1, 1], sources.shape)).astype(np.float32)
    places, length = (lag - delays) * variables + sources, max(lag, PART_VALUES // variables)
    times, x = pd.date_range("2017-01-01", periods=rows, freq="15min"), np.zeros((lag, variables), np.float32)
    for start in range(0, rows, length):
        index = times[start : start + length]
        x = np.vstack([x[-lag:], random.standard_normal((len(index), variables), np.float32)])
        for row in range(lag, len(x)):
            x[row] += 0.5 * x[row - 1] + (weights * x[row - lag : row].take(places)).sum(axis=0)
        flow = x[lag:] + (50 + 10 * np.sin(2 * np.pi / DAY * np.arange(start, start + len(index))))[
            :, None
        ].astype(np.float32)
        for row, sensor in random.integers(0, flow.shape, (flow.size // 4000, 2)):
            flow[row : row + 40, sensor] = 0
        frame = pd.DataFrame(flow, index.rename("time"), copy=False).add_prefix("x")
        frame.to_parquet(folder / f"part-{start // length}.parquet", use_dictionary=False, compression=None)


def watch_workers(peaks: list[int], done: threading.Event) -> None:
    while not done.wait(0.5):
        for child in psutil.Process().children(recursive=True):
            with suppress(OSError):
                status = Path(f"/proc/{child.pid}/status").read_text()
                peaks[0] = max(
                    [peaks[0], *(1024 * int(each) for each in re.findall(r"VmHWM:\s*(\d+)", status))]
                )


def fit(folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    peaks, done = [0], threading.Event()
    threading.Thread(target=watch_workers, args=(peaks, done), daemon=True).start()
    run = sd.fit(folder, options.lag, memory=options.memory, workers=options.workers, progress=False)
    done.set()
    found = set(zip(*(run.edges()[end].str[1:].astype(int) for end in ("source", "target")), strict=True))
    true = [
        {(source, target) for target, source in enumerate(each)}
        for each in parents(len(run.names), run.lag)[0].tolist()
    ]
    return {
        "Largest worker (GB)": peaks[0] / GB if options.workers else None,
        **{f"{stage.title()} (s)": run.timings[stage] for stage in ("read", "prepare", "screen", "decoys")},
        "Weakest edges found": len(found & true[-1]) / len(true[-1]),
        "Precision": len(found & set().union(*true)) / max(len(found), 1),
    }


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rows", type=int, nargs="+", default=[35_040, 350_400], help="a fit for each")
    arguments.add_argument("--variables", type=int, default=200)
    arguments.add_argument("--lag", type=int, default=3)
    arguments.add_argument("--memory", help="by default, the fit's own default")
    arguments.add_argument("--parts", type=Path, help="keep the parts in this folder, or use those in it")
    arguments.add_argument("--workers", type=int, default=0)
    options, table = arguments.parse_args(), []
    if options.quick:
        options.rows, options.variables, options.memory = [4000], 20, "1MiB"
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as temporary:
            folder = options.parts or Path(temporary)
            folder.mkdir(parents=True, exist_ok=True)
            if not any(folder.iterdir()):
                in_fresh_process(write_parts, folder, rows, options.variables, options.lag)
            parts = pyarrow.dataset.dataset(folder)
            if (parts.count_rows(), len(parts.schema) - 1) != (rows, options.variables):
                arguments.error(f"{folder} does not hold {rows} rows of {options.variables} variables")
            seconds, peak, facts = in_fresh_process(fit, folder, options)
        size = 4 * rows * options.variables / GB
        table.append(
            {"Rows": rows, "Data (GB)": size, "Driver (GB)": peak / GB} | facts | {"Total (s)": seconds}
        )
    print_table(
        f"{options.variables:,} simulated variables at lag {options.lag}, with memory={options.memory}",
        table,
        f"Peak resident memory, with Python and its imports. {machine()}.",
    )


if __name__ == "__main__":
    main()
