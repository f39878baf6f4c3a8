"""Reading data together with the label of each row."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from scdm_dist.config import Config
from scdm_dist.data.disk.scratch import Scratch
from scdm_dist.data.formats.locations import Location, blaming, locate
from scdm_dist.data.read import open_content, read, read_within
from scdm_dist.data.series import Series
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError

CODE = "\0group"
"""A column of group numbers, which goes through sorting and merging with the rows."""
ALL_COLUMNS = {"keep": None, "first_variables": None, "covariate_files": None}
MOST_GROUPS, FEWEST_GROUP_ROWS = 64, 20


def read_labelled(
    data: Any, by: Any, config: Config, scratch: Scratch
) -> tuple[Series, np.ndarray, pd.Index]:
    """The series, each of its rows' group or -1, and the groups' labels."""
    if isinstance(by, str):
        tables, series = _tables(data, config), None
        if not tables:
            raise InputError(
                f"by names the column {by}, but the data is no table. Give the labels themselves."
            )
        labels = pd.concat([_column(table, by) for table in tables], ignore_index=True)
        tables = [_without(table, by, config) for table in tables]
    else:
        series = read_within(scratch, data, config)
        if (by_row := _spread(by, series)) is not None:
            return series, *_numbered(by_row)
        tables, labels = _tables(data, config), _flat(by)
        if len(labels) != (rows := sum(map(len, tables)) or len(series.values)):
            raise InputError(
                f"by has {len(labels):,} labels. Give one for each of the {rows:,} rows or of the "
                f"{len(series.bounds) - 1:,} sequences, or a column's name."
            )
        if not tables:
            return series, *_numbered(labels)
    groups, names = _numbered(labels)
    if series is None:
        series = read(tables if len(tables) > 1 else tables[0], config)
    return series, _as_read(tables, groups, series, config), names


def _tables(data: Any, config: Config) -> list[pd.DataFrame]:
    """The tables of `data` before their columns get roles. Empty unless all of it is tables."""

    def opened(location: Location) -> list[Any]:
        if location.is_folder and not any(
            "=" in file.path.removeprefix(location.path) for file in location.files()
        ):
            return [table for file in location.files() for table in opened(file)]
        with blaming(location.name):
            return [open_content(location, config)[0]]

    tables = []
    for part in data if isinstance(data, list | tuple) else [data]:
        if isinstance(part, str | os.PathLike):
            tables += [table for location in locate(part) for table in opened(location)]
        else:
            tables.append(part.to_pandas() if hasattr(part, "to_pandas") else part)
    return tables if all(isinstance(table, pd.DataFrame) for table in tables) and not config.transpose else []


def _column(table: pd.DataFrame, name: str) -> pd.Series:
    if name in table.index.names:
        return pd.Series(table.index.get_level_values(name))
    if name not in map(str, table.columns):
        raise InputError(f"by is {name}, but the columns are {listing(table.columns)}.")
    return table.iloc[:, list(map(str, table.columns)).index(name)]


def _without(table: pd.DataFrame, name: str, config: Config) -> pd.DataFrame:
    """Drop numeric labels, which would become a variable. Text labels stay: they may mark the sequences."""
    if name in table.index.names or name == config.subject or name in config.ignore:
        return table
    column = _column(table, name)
    worded = (
        column.dtype.kind not in "biuf" and pd.to_numeric(column.astype(object), errors="coerce").isna().all()
    )
    return table if worded else table.drop(columns=column.name)


def _spread(by: Any, series: Series) -> pd.Series | None:
    """Labels by sequence, or a function of the times, as a label per row of `series`. Else None."""
    lengths = np.diff(series.bounds)
    if callable(by):
        labels = _flat(by(pd.RangeIndex(len(series.values)) if series.times is None else series.times))
        if len(labels) != len(series.values):
            raise InputError(
                f"by was given {len(series.values):,} times, and returned {len(labels):,} labels."
            )
        return labels
    subjects = series.subjects or tuple(map(str, range(len(lengths))))
    # A Series may be indexed by subject. One with three or more labels per sequence is taken to be by row.
    named = (
        isinstance(by, pd.Series) and series.subjects and by.index.is_unique and len(by) < 3 * len(lengths)
    )
    if isinstance(by, Mapping) or (named and set(subjects) <= set(map(str, by.index))):
        given = {str(subject): label for subject, label in by.items()}
        if absent := [subject for subject in subjects if subject not in given]:
            raise InputError(f"by has no label for {listing(absent)}. Give None to leave a sequence out.")
        by = [given[subject] for subject in subjects]
    labels = _flat(by)
    return labels.repeat(lengths) if len(labels) == len(lengths) else None


def _flat(by: Any) -> pd.Series:
    """One list, from one with a list for each sequence too."""
    if not pd.api.types.is_list_like(by):
        raise InputError(f"by takes a label per row or per sequence, or a column's name, not {by!r}.")
    nested = not isinstance(by, pd.Series | pd.Index | pd.Categorical) and all(
        np.ndim(each) for each in list(by)[:1]
    )
    return pd.Series(
        np.concatenate([np.ravel(each) for each in by]) if nested and len(by) else by
    ).reset_index(drop=True)


def _numbered(labels: pd.Series) -> tuple[np.ndarray, pd.Index]:
    groups, names = pd.factorize(labels.mask(labels.astype(object) == ""), sort=True)
    if not 2 <= len(names) <= MOST_GROUPS:
        raise InputError(
            f"A comparison takes 2 to {MOST_GROUPS} groups, and by has {len(names):,}: {listing(names, 5)}."
        )
    if small := list(names[np.bincount(groups[groups >= 0]) < FEWEST_GROUP_ROWS]):
        raise InputError(
            f"Fewer than {FEWEST_GROUP_ROWS} rows have the label {listing(small)}. Merge or blank it."
        )
    return groups, pd.Index(names.tolist())


def _as_read(tables: list[pd.DataFrame], groups: np.ndarray, series: Series, config: Config) -> np.ndarray:
    """The `groups` of the tables' rows, for the rows of the `series` that was read from them."""
    # The reader could take a column of whole numbers for IDs, so the codes get a half added.
    parts = np.split(groups + 0.5, np.cumsum([len(table) for table in tables])[:-1])
    coded = [table.copy().assign(**{CODE: part}) for table, part in zip(tables, parts, strict=True)]
    settings = config.model_copy(update=ALL_COLUMNS)
    carried = read(coded, settings)
    if found := [name for name in carried.names if name.startswith(CODE)]:
        codes = carried.select(found)
    else:  # a long table, whose every variable now holds the codes
        codes = read(coded, settings.model_copy(update={"value_column": CODE})).values
    if len(codes) != len(series.values):
        raise InputError(
            "The labels cannot be matched to the table's rows. Give a function of the times as by."
        )
    highest, lowest = np.fmax.reduce(codes, 1), np.fmin.reduce(codes, 1)
    return np.where(highest == lowest, np.floor(highest), -1).astype(np.int64)
