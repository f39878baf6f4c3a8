"""A simulated system as files: its series, its true edges and any sensor metadata."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from scdm_dist.errors import InputError
from scdm_dist.files import atomic_path
from scdm_dist.simulators.system import System


def write_system(system: System, folder: Path, layout: str = "csv") -> list[Path]:
    """Write one file per sequence, `truth.csv` and perhaps `meta.csv`. No file is overwritten."""
    suffix, write_series = LAYOUTS[layout]
    if layout == "largest" and system.times is None:
        raise InputError("LargeST's layout needs time stamps, which only the traffic simulator has.")
    series = system.series()
    digits = len(str(len(series) - 1))
    writers: dict[str, Callable[[Path], object]] = {
        f"series{f'_{number:0{digits}}' if len(series) > 1 else ''}{suffix}": partial(write_series, table)
        for number, table in enumerate(series)
    }
    writers["truth.csv"] = partial(system.edges().to_csv, index=False)
    if system.metadata is not None:
        writers["meta.csv"] = partial(system.metadata.to_csv, index=False)
    if taken := [name for name in writers if (folder / name).exists()]:
        raise InputError(f"{folder} already holds {taken[0]}. Choose another folder.")
    for name, write in writers.items():
        with atomic_path(folder / name) as scratch:
            write(scratch)
    return [folder / name for name in writers]


def _write_csv(table: pd.DataFrame, path: Path) -> None:
    table.to_csv(path, index=isinstance(table.index, pd.DatetimeIndex), index_label="time")


def _write_largest(table: pd.DataFrame, path: Path) -> None:
    """pandas' fixed HDF5 format under key `t`. `to_hdf` would need PyTables, and pickles some attributes."""
    names = np.array(table.columns, dtype=bytes)
    stamps = table.index.to_numpy("datetime64[ns]").view(np.int64)
    with h5py.File(path, "w") as file:
        frame = file.create_group("t")
        frame.attrs.update(ndim=2, nblocks=1)
        for key, text in {"pandas_type": "frame", "pandas_version": "0.15.2", "encoding": "UTF-8"}.items():
            frame.attrs[key] = _text(text)
        for axis, labels, kind in (
            ("axis0", names, "string"),
            ("axis1", stamps, "datetime64"),
            ("block0_items", names, "string"),
        ):
            frame.attrs[f"{axis}_variety"] = _text("regular")
            frame.create_dataset(axis, data=labels).attrs["kind"] = _text(kind)
        frame.create_dataset("block0_values", data=table.to_numpy(np.float64)).attrs["transposed"] = 1


def _text(value: str) -> np.ndarray:
    """PyTables reads an attribute as text only if it has a fixed length and is marked UTF-8."""
    return np.array(value.encode(), h5py.string_dtype("utf-8", len(value)))


LAYOUTS: dict[str, tuple[str, Callable[[pd.DataFrame, Path], object]]] = {
    "csv": (".csv", _write_csv),
    "parquet": (".parquet", pd.DataFrame.to_parquet),
    "largest": (".h5", _write_largest),
}
