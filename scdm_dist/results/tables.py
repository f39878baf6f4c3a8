"""Result tables on disk or stdout: safe to open in a spreadsheet, and read back with their names intact."""

import os
import sys
from pathlib import Path

import pandas as pd

from scdm_dist.data.formats.formulas import guard
from scdm_dist.errors import InputError
from scdm_dist.files import atomic_path

_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str] | None, index: bool = False) -> None:
    """Write CSV, TSV or Parquet by suffix, or CSV on stdout when there is no path."""
    if path is None:
        _guarded(frame, index).to_csv(sys.stdout, index=False, lineterminator="\n")
        return
    path = Path(path)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in (*_SEPARATORS, ".parquet"):
        raise InputError(f"Cannot tell the format of {path.name}. End its name in .csv, .tsv or .parquet.")
    with atomic_path(path) as scratch:
        if suffix == ".parquet":
            frame.rename(columns=str).to_parquet(scratch, index=index)
        else:
            _guarded(frame, index).to_csv(scratch, sep=_SEPARATORS[suffix], index=False)


def _guarded(frame: pd.DataFrame, index: bool) -> pd.DataFrame:
    if index:
        labels = [name or "" for name in frame.index.names]
        frame = frame.reset_index(names=labels, allow_duplicates=True)
    frame = frame.rename(columns=lambda name: guard(str(name)))
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind in "OSU":
            cells = frame.iloc[:, position].astype(object)
            frame.isetitem(position, cells.map(lambda cell: guard(cell) if isinstance(cell, str) else cell))
    return frame
