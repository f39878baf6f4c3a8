"""Reading and preparing a LargeST-sized year, beside pandas reading the same file."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import GB, in_fresh_process, machine, parser, print_table, timed, verdict
from scdm_dist.config import Config
from scdm_dist.data.preparation.fit import prepare
from scdm_dist.data.read import read

TIME_TARGET, MEMORY_TARGET = 5, 3
DAY = 96


def write_year(folder: Path, rows: int, sensors: int) -> None:
    """Flows with rush hours, quiet weekends and outages stored as zero, so that treatments have work."""
    random = np.random.default_rng(0)
    index = pd.date_range("2019-01-01", periods=rows, freq="15min")
    hour = np.arange(rows) % DAY / 4
    rush = np.exp(-((hour - 8) ** 2) / 4) + np.exp(-((hour - 17) ** 2) / 6)
    demand = 150 + 300 * rush * np.where(index.day_of_week < 5, 1, 0.4) + 20 * np.arange(rows) / rows
    flow, size, noise = np.empty((rows, sensors)), random.uniform(0.8, 1.5, sensors), np.zeros(sensors)
    for row in range(rows):
        noise = 0.7 * noise + 12 * random.standard_normal(sensors)
        flow[row] = np.round(demand[row] * size + noise)
    for start, sensor in random.integers(0, [rows, sensors], (rows * sensors // 2000, 2)):
        flow[start : start + 40, sensor] = 0
    frame = pd.DataFrame(flow, index, [str(700_000 + sensor) for sensor in range(sensors)], copy=False)
    frame.to_hdf(folder / "year.h5", key="t")
    frame.to_parquet(folder / "year.parquet")


def bare_read(path: Path) -> float:
    return timed(lambda: (pd.read_hdf if path.suffix == ".h5" else pd.read_parquet)(path).shape, repeats=2)[0]


def read_and_prepare(path: Path) -> float:
    return timed(lambda: prepare(read(path), Config(lag=12))[0].variables, repeats=2)[0]


def main() -> None:
    rows, sensors = (30 * DAY, 100) if (quick := parser(__doc__).parse_args().quick) else (365 * DAY, 3834)
    array_bytes, table = 8 * rows * sensors, []
    with tempfile.TemporaryDirectory() as folder:
        in_fresh_process(write_year, Path(folder), rows, sensors)
        for name, file in (("HDF5", "year.h5"), ("Parquet", "year.parquet")):
            bare, ours = (
                in_fresh_process(work, Path(folder) / file) for work in (bare_read, read_and_prepare)
            )
            time, memory = ours.result / bare.result, ours.peak_bytes / array_bytes
            table.append(
                {
                    "Format": name,
                    "pandas read (s)": bare.result,
                    "Read and prepare (s)": ours.result,
                    "Ratio": time,
                    f"Within {TIME_TARGET}x": None if quick else verdict(time, TIME_TARGET, at_most=True),
                    "Peak memory (GB)": ours.peak_bytes / GB,
                    "Over the array": memory,
                    f"Within {MEMORY_TARGET}x": None
                    if quick
                    else verdict(memory, MEMORY_TARGET, at_most=True),
                }
            )
    print_table(
        f"Loading {rows:,} x {sensors:,}",
        table,
        f"The array is {array_bytes / GB:.2f} GB of float64. Peak memory includes Python and its imports. "
        f"Times are the better of two, with the file in the page cache. {machine()}.",
    )


if __name__ == "__main__":
    main()
