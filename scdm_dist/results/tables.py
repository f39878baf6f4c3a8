"""Result tables on disk or stdout: safe to open in a spreadsheet, and read back with their names intact."""

import os
import sys
from collections.abc import Iterator

import pandas as pd
import pyarrow as pa

from scdm_dist.data.formats.formulas import guard
from scdm_dist.errors import InputError
from scdm_dist.files import atomic_path, local_path

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".csv.gz": ",", ".tsv.gz": "\t"}
SUFFIXES = (*_SEPARATORS, ".parquet")
_CELLS_PER_WRITE = 2**22


def table_format(path: str | os.PathLike[str], known: tuple[str, ...] = SUFFIXES) -> str:
    """Which of the `known` suffixes `path` ends in."""
    name = local_path(path).name
    if suffix := next((suffix for suffix in known if name.lower().endswith(suffix)), None):
        return suffix
    raise InputError(f"Cannot tell the format of {name}. End its name in one of {', '.join(known)}.")


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str] | None, index: bool = False) -> None:
    """Write CSV, TSV or Parquet by suffix, or CSV on stdout when there is no path."""
    if path is None:
        sys.stdout.writelines(_lines(frame, index, ","))
        return
    suffix = table_format(path)
    with atomic_path(local_path(path)) as scratch:
        if suffix == ".parquet":
            frame.rename(columns=str).to_parquet(scratch, index=index)
            return
        with pa.output_stream(scratch, compression="gzip" if suffix.endswith(".gz") else None) as file:
            for lines in _lines(frame, index, _SEPARATORS[suffix]):
                file.write(lines.encode())


def _lines(frame: pd.DataFrame, index: bool, separator: str) -> Iterator[str]:
    """The header, then many rows at a time."""
    frame = _guarded(frame, index)
    options = {"sep": separator, "index": False, "lineterminator": "\n"}
    if not all(dtype.kind in "iufM" for dtype in frame.dtypes):
        yield frame.to_csv(**options)
        return
    # Arrow writes numbers many times faster than pandas, but it would put every text in quotes.
    from pyarrow import csv

    yield frame.head(0).to_csv(**options)
    columns = [pa.array(each.astype(str) if each.dtype.kind == "M" else each) for _, each in frame.items()]
    table = pa.table(columns, names=list(map(str, range(len(columns)))))
    plain = csv.WriteOptions(include_header=False, delimiter=separator, quoting_style="none")
    for rows in table.to_batches(max(1024, _CELLS_PER_WRITE // max(len(columns), 1))):
        csv.write_csv(rows, written := pa.BufferOutputStream(), plain)
        yield written.getvalue().to_pybytes().decode()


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
