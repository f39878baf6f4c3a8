"""Keeping the variables that a table of their properties picks, such as the sensors of one district."""

from dataclasses import replace
from typing import Any

import pandas as pd

from scdm_dist.data.formats.containers import read_parquet
from scdm_dist.data.formats.locations import PARQUET, blaming, locate
from scdm_dist.data.formats.side_tables import SideTable
from scdm_dist.data.series import Series, require_distinct
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError


def subset(series: Series, table: Any, condition: str) -> Series:
    """`condition` is COLUMN=A,B. The table's column that holds most of the names identifies its rows."""
    column, equals, values = (part.strip() for part in condition.partition("="))
    if not equals or table is None:
        raise InputError("keep takes a column of coordinates and its values, as in keep=District=7,8.")
    frame = _as_text(table, column)
    if column not in frame:
        raise InputError(f"keep names the column {column}, but coordinates has {listing(frame.columns)}.")
    names = pd.Index(series.names)
    key = max(frame.columns, key=lambda each: names.isin(frame[each]).sum())
    wanted = [value.strip() for value in values.split(",")]
    if absent := [value for value in wanted if not (frame[column] == value).any()]:
        raise InputError(f"No row of coordinates has {column} {listing(absent)}.")
    if not (kept := tuple(names[names.isin(frame.loc[frame[column].isin(wanted), key])])):
        raise InputError(f"No variable of the data has {column} {listing(wanted)} in coordinates.")
    note = f"Kept the {len(kept):,} of {len(names):,} variables with {column} {listing(wanted)}, as asked."
    return replace(series, names=kept, values=series.select(kept)).noting(note)


def _as_text(table: Any, column: str) -> pd.DataFrame:
    if isinstance(table, dict):
        return pd.DataFrame(table).convert_dtypes().astype(str)
    location = locate(table)[0]
    with blaming(location.name):
        if location.suffix in PARQUET:
            return read_parquet(location).reset_index().convert_dtypes().astype(str)
        side = SideTable(location)
        header = side.find_row(lambda row: column in row) or 0
        require_distinct(names := side.row(header))
        return side.frame(side.cells[header + 1 :], names, text=range(len(names)))
