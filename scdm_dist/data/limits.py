"""What is too small to learn from, and too large to hold."""

from contextlib import suppress
from pathlib import Path
from tempfile import gettempdir
from typing import Annotated

import numpy as np
import psutil
from pydantic import ByteSize, Field, TypeAdapter, ValidationError

from scdm_dist.config import Config
from scdm_dist.data.dataset import Dataset
from scdm_dist.data.disk.lazy import Matrix
from scdm_dist.data.series import Series
from scdm_dist.data.wording import count, listing
from scdm_dist.errors import InputError

MOST_VARIABLES = 200_000
MOST_LAG = 1_000
MOST_ROWS = 10**8
FEWEST_WINDOWS = 20
LEAST_MEMORY = 2**20
_PROCESS_BYTES = 2**30
_BYTES_PER_ROW = 500
"""Preparation holds each row's time and a sample of whole columns."""
_BYTES_PER_CELL = 16
"""pandas parses text into float64, and copies that while it joins the pieces."""
_CHUNK_ROWS, _CHUNK_VALUES = 2048, 10**7
"""Discovery reads all variables at once, in this many rows, or up to this many values."""
_CHUNK_BYTES_PER_VALUE = 90
_TURN_IT = "If rows are variables, the table is on its side: transpose it, or set transpose=true."


def check_shape(series: Series, config: Config) -> None:
    """Refuse, before any work, data that cannot give a graph or is past the stated limits."""
    rows, variables = series.values.shape
    if not rows or not variables:
        raise InputError("The data is empty. Give a row per time step and a column per variable.")
    if variables == 1:
        remarks = "".join(f" {note}" for note in series.notes)
        raise InputError(
            f"There is only one column of numbers ({listing(series.names)}), and a graph needs at least two "
            f"variables. Add variables, or check separator and decimal.{remarks}"
        )
    for what, amount, most, remedy in (
        ("variables", variables, MOST_VARIABLES, f"Fit a subset. {_TURN_IT}"),
        ("rows", rows, MOST_ROWS, "Fit a shorter period."),
        ("steps of lag", config.lag or 1, MOST_LAG, "Set resample to get longer steps, and lower the lag."),
    ):
        if amount > most:
            raise InputError(f"{amount:,} {what} are past the limit of {most:,}. {remedy}")
    check_windows(series.bounds, variables, config.lag)
    if (
        config.transpose is None
        and series.times is None
        and variables >= 5 * rows
        and _on_its_side(series.values)
    ):
        raise InputError(
            f"In these {rows:,} rows and {variables:,} columns, time seems to run along the rows. {_TURN_IT} "
            "If not, set transpose=false."
        )


def check_windows(bounds: np.ndarray, variables: int, lag: int | None, resample: str | None = None) -> None:
    lengths = np.diff(bounds)
    windows = int(np.maximum(lengths - (lag or 1), 0).sum())
    if windows < FEWEST_WINDOWS:
        pieces = f" in {len(lengths):,} unbroken stretches" if len(lengths) > 1 else ""
        remedy = "Give a longer recording or a smaller lag."
        if resample:
            remedy += f" Check that resample={resample} is neither too long nor shorter than the data's step."
        raise InputError(
            f"Too few rows: {count(bounds[-1], 'time step')}{pieces} of {variables:,} variables leave "
            f"{windows} to learn from at lag {lag or 1}, and at least {FEWEST_WINDOWS} are needed. "
            f"{remedy}{f' {_TURN_IT}' if variables > bounds[-1] else ''}"
        )


def _on_its_side(values: Matrix) -> bool:
    """Whether each column resembles the next, while a row says nothing of the next."""
    corner = np.nan_to_num(values[:200, :2000].astype(np.float64), posinf=0, neginf=0)
    corner -= corner.mean(axis=1, keepdims=True)
    corner /= corner.std(axis=1, keepdims=True) + 1e-300
    corner -= corner.mean(axis=0)
    energy = np.square(corner).mean() + 1e-300
    across, down = (
        (corner[:, 1:] * corner[:, :-1]).mean() / energy,
        (corner[1:] * corner[:-1]).mean() / energy,
    )
    unlike_rows = np.median(np.abs(np.diff(np.nan_to_num(values[:200, :2000]), axis=0)))
    unlike_columns = np.median(np.abs(np.diff(np.nan_to_num(values[:200, :2000]), axis=1)))
    return bool(across > 0.3 and abs(down) < 0.1 and unlike_columns < unlike_rows)


def memory_bytes(memory: int | str | None) -> int | None:
    try:
        return TypeAdapter(Annotated[ByteSize, Field(ge=LEAST_MEMORY)] | None).validate_python(memory)
    except ValidationError:
        raise InputError(f'memory is a size of at least 1MiB, such as "2GiB", not {memory!r}.') from None


def room_for_data(memory: int | None) -> int:
    """The bytes up to which data stays in memory, as read and again as prepared."""
    return memory // 4 if memory else min(2**30, _machine_memory() // 8)


def estimate_memory(dataset: Dataset, config: Config, workers: int = 0, memory: int | None = None) -> int:
    """Bytes that a fit needs on one machine, beyond the dataset itself."""
    size = dataset.values.nbytes
    if config.preset == "paper":
        work, per_worker = 6 * 4 * dataset.variables**2 * config.gates_per_edge + 2 * size, 2 * size
    else:
        chunk = _CHUNK_BYTES_PER_VALUE * min(
            dataset.values.size, max(_CHUNK_ROWS * dataset.variables, _CHUNK_VALUES)
        )
        work = per_worker = max(chunk + min(memory or 2**30, 12 * size), _BYTES_PER_ROW * dataset.rows)
    return int(work + _PROCESS_BYTES + max(workers - 1, 0) * (per_worker + _PROCESS_BYTES))


def check_size(dataset: Dataset, config: Config, workers: int = 0, memory: int | None = None) -> str:
    """The memory estimate as a line for the summary, or a refusal. `workers` are those on this machine."""
    needed = estimate_memory(dataset, config, workers, memory)
    job = f"Preset {config.preset} on {len(dataset.values):,} rows of {dataset.variables:,} variables"
    other = "use preset screened" if config.preset == "paper" else "lower memory"
    check_memory(
        needed, job, f"Fit fewer variables or rows, {other}, or use fewer workers or a larger machine."
    )
    on_disk = (
        ""
        if isinstance(dataset.values, np.ndarray)
        else f", and keeps {dataset.values.nbytes / 1e9:.1f} GB in {gettempdir()}"
    )
    return f"The fit should need about {needed / 1e9:.1f} GB of memory{on_disk}."


def check_preparation(values: Matrix, rows: int, in_memory: bool) -> None:
    """`rows` are those of the grid. `in_memory` is where the dataset will be."""
    held = values.nbytes * isinstance(values, np.ndarray) + 4 * rows * values.shape[1] * in_memory
    check_memory(held + _BYTES_PER_ROW * rows, f"Preparing {rows:,} rows of {values.shape[1]:,} variables")


def check_text(lines: int, columns: int) -> None:
    check_memory(
        _BYTES_PER_CELL * lines * columns,
        f"A text table is read whole, and one of about {lines:,} rows and {columns:,} columns",
        "Save it as Parquet, which is read in pieces, or cut it into several files.",
    )


def check_memory(needed: int, job: str, remedy: str = "Read fewer variables or a shorter period.") -> None:
    if needed > (total := _machine_memory()):
        raise InputError(
            f"{job} needs about {needed / 1e9:.1f} GB, and this machine has {total / 1e9:.1f} GB. {remedy}"
        )


def _machine_memory() -> int:
    """All memory and not what is free just now, so that the same job is always accepted or refused."""
    total = int(psutil.virtual_memory().total)
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # absent outside a container, or "max"
            total = min(total, int(Path(limit).read_text()))
    return total
