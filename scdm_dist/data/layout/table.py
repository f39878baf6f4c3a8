"""From a table of any shape to a `Series`."""

import unicodedata
from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from scdm_dist.config.data import DataSettings
from scdm_dist.data.disk.lazy import Matrix, take
from scdm_dist.data.formats.formulas import unguard
from scdm_dist.data.layout.cells import units_by_name, with_numbers, with_quantities
from scdm_dist.data.layout.ordering import in_time_order, pivot, restarts, steps_in
from scdm_dist.data.layout.roles import (
    Keys,
    find_keys,
    find_time,
    is_footer,
    text_columns,
)
from scdm_dist.data.layout.wide import WideTable
from scdm_dist.data.names import SEPARATOR, joined_levels, spelled_as
from scdm_dist.data.series import Series, require_distinct
from scdm_dist.data.timeline.stamps import holds_dates, joined, localise, parse_times
from scdm_dist.data.wording import count, listing
from scdm_dist.errors import InputError


def from_frame(table: pd.DataFrame | WideTable, settings: DataSettings) -> Series:
    notes: list[str] = []
    frame = (
        table.frame.set_axis(table.header[~table.stored], axis=1) if isinstance(table, WideTable) else table
    )
    decimal = settings.decimal or frame.attrs.get("decimal")
    frame = _upright(frame, settings.transpose)
    header = table.header if isinstance(table, WideTable) else frame.columns
    levels = joined_levels(header) if isinstance(header, pd.MultiIndex) else None
    if isinstance(frame.columns, pd.MultiIndex):
        frame = frame.set_axis(list(joined_levels(frame.columns).index), axis=1)
    named = header.dtype.kind != "i" or not header.equals(pd.RangeIndex(len(header)))
    frame, row_labels = _with_keys_as_columns(frame, notes)
    frame = _without_footer(frame, notes)
    unwanted = spelled_as(settings.ignore, frame.columns)
    ignored = {str(name): name for name in frame.columns if named and str(name) in unwanted}
    if ignored:  # now, so that none is taken for a time, a subject or a name
        frame = frame.drop(columns=list(ignored.values()))
    if frame.empty:
        raise InputError("The table has no values. Give a row per time step and a column per variable.")
    frame = with_numbers(frame, decimal, settings, notes)
    frame, times = _take_times(frame, settings, notes)
    frame, quantities = with_quantities(frame, times, settings, notes)

    keys = find_keys(frame, times, settings)
    if times is None and row_labels is not None and settings.time is None and not keys.variable:
        times = steps_in(row_labels[: len(frame)])
    used = {*keys.subject, *keys.variable, *keys.values}
    if unused := [name for name in frame.columns if name not in used]:
        reason = "neither names nor values" if keys.variable else "text"
        notes.append(f"Left out, as {reason}: {listing(unused)}.")
    if not keys.values:
        raise InputError(f"No column holds numbers: {listing(frame.columns)}. Check separator and decimal.")
    sequence, subjects = _codes(frame, keys.subject)
    variable, names = _with_one_spelling(*_codes(frame, keys.variable), notes)
    if keys.subject:
        notes.append(f"Each {' and '.join(map(str, keys.subject))} is a sequence of its own.")
    numbers = frame if len(keys.values) == frame.shape[1] else frame[keys.values]
    values: Matrix = _values(numbers)
    if isinstance(table, WideTable) and not (keys.variable and len(keys.values) == 1):
        values, measures = table.beside(np.asarray(values), keys.values)
        keys = replace(keys, values=measures)

    units = units_by_name(quantities, variable, names if keys.variable else None, keys.values)
    if units:
        notes.append(f"Units: {listing(f'{name} in {unit}' for name, unit in units.items())}.")

    if isinstance(times, pd.DatetimeIndex):
        times = localise(times, sequence * len(names) + variable, settings.timezone, notes)
    placed = (sequence >= 0) & (variable >= 0) & (True if times is None else times.notna())
    if not placed.all():
        if lost := np.count_nonzero(~np.isnan(values[~placed]).all(axis=1)):
            notes.append(f"Left out {count(lost, 'row')} without a usable time, subject or name.")
        values, sequence, variable = take(values, placed), sequence[placed], variable[placed]
        times = None if times is None else times[placed]
    if keys.variable:
        notes.append(f"Read as a long table, with variables named by {listing(keys.variable)}.")
        levels = _long_levels(frame, keys)
        if len(keys.values) > 1:
            names = [f"{name}{SEPARATOR}{measure}" for name in names for measure in keys.values]
        values, sequence, times = pivot(np.asarray(values), sequence, variable, times, names, notes)
    else:
        names = [str(name) for name in keys.values] if named else [f"x{i}" for i in range(values.shape[1])]
        if times is not None and not keys.subject:
            sequence = restarts(times, values, notes)
    values, sequence, times = in_time_order(values, sequence, times, names, notes)
    present, starts = np.unique(sequence, return_index=True)
    labels = tuple(subjects[code] for code in present) if keys.subject else None
    bounds, named = np.append(starts, len(values)), named or bool(keys.variable)
    return Series(
        tuple(names), values, bounds, times, labels, tuple(notes), named, tuple(ignored), levels, units
    )


def _long_levels(frame: pd.DataFrame, keys: Keys) -> pd.DataFrame | None:
    """Where several columns name a variable, each is a level. So is the measure, if there are several."""
    measures = [(str(measure),) for measure in keys.values] if len(keys.values) > 1 else [()]
    parts = [*map(str, keys.variable), "measure"][: len(keys.variable) + len(measures[0])]
    if len(parts) < 2:
        return None
    rows = frame[keys.variable].drop_duplicates().itertuples(index=False)
    labels = dict.fromkeys((*map(_label, row), *measure) for row in rows for measure in measures)
    return joined_levels(pd.MultiIndex.from_tuples(labels, names=parts))


def _upright(frame: pd.DataFrame, transpose: bool | None) -> pd.DataFrame:
    if frame.empty or transpose is False:
        return frame
    first = frame.iloc[:, 0]
    names_in_rows = first.dtype.kind in "OSU" and first.is_unique and not holds_dates(first)
    if transpose:
        turned = (frame.set_index(frame.columns[0]) if names_in_rows else frame).T.infer_objects()
        return turned.rename_axis(columns=None)
    labels = pd.Series(frame.columns.get_level_values(-1)[1:])
    if len(labels) > 5 and holds_dates(labels):
        raise InputError(
            "The table is on its side: its columns are dates. "
            "Give a row per time step and a column per variable, or set transpose=true."
        )
    return frame


def _with_keys_as_columns(frame: pd.DataFrame, notes: list[str]) -> tuple[pd.DataFrame, pd.Index | None]:
    """Move an index of stamps or subjects into the columns. Row numbers are handed back, as a last resort."""
    require_distinct(frame.columns)
    if frame.shape[1] and frame.columns[0] in ("", "Unnamed: 0") and _holds_row_numbers(frame.iloc[:, 0]):
        notes.append("The first column holds row numbers, and is not a variable.")
        frame = frame.set_index(frame.columns[0]).rename_axis(None)
    index = frame.index
    if index.nlevels == 1 and index.name is None and index.dtype.kind in "iuf":
        return frame, None if index.equals(pd.RangeIndex(len(index))) else index
    defaults = (
        ["subject", "time"] if index.nlevels == 2 else ["time" if index.dtype.kind in "Mm" else "index"]
    )
    levels = index.set_names([None] * index.nlevels).to_frame(index=False)
    levels.columns = [name or defaults[i % len(defaults)] for i, name in enumerate(index.names)]
    levels = levels.rename(columns=lambda name: f"{name} (index)" if name in frame.columns else name)
    return pd.concat([levels, frame.reset_index(drop=True)], axis=1), None


def _holds_row_numbers(column: pd.Series) -> bool:
    return (
        column.dtype.kind in "iu"
        and column.max() < 100 * len(column) + 10_000
        and column.index.dtype.kind == "i"
    )


def _without_footer(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    texts = text_columns(frame)
    while len(frame) > 1:
        cells = [(name, str(frame[name].iloc[-1]).strip()) for name in texts]
        footer = [cell for name, cell in cells if is_footer(cell) and (frame[name] == cell).sum() < 2]
        if not footer:
            break
        notes.append(f"Left out the last row, marked {footer[0]}.")
        frame = frame.iloc[:-1]
    return frame


def _take_times(
    frame: pd.DataFrame, settings: DataSettings, notes: list[str]
) -> tuple[pd.DataFrame, pd.Index | None]:
    found = find_time(frame, settings)
    if not found:
        return frame, None
    first = next(iter(found))
    column, label = frame[first], " and ".join(str(name or "the first column") for name in found)
    if len(found) > 1:
        column = joined(frame[list(found)].set_axis(list(found.values()), axis=1))
    frame = frame.copy(deep=False)
    for name in found:
        del frame[name]  # unlike drop, this copies no values
    if settings.time is False:
        notes.append(f"Left out {label}: rows are taken as consecutive steps.")
        return frame, None
    times = parse_times(column, settings, notes).rename(str(first) or None)
    unread = column[times.isna() & column.notna().to_numpy()]
    if len(unread) > max(3, len(times) / 100) or times.isna().all():
        example = f"{unread.iloc[0]!r} in {label}" if len(unread) else label
        raise InputError(f"Cannot read {example} as a time. Write times like 2024-01-31 13:45, or set time.")
    if not isinstance(times, pd.DatetimeIndex):
        notes.append(f"Rows are ordered by {label}, which is not a variable.")
    elif len(found) > 1:
        notes.append(f"The time is made of {label}, which are not variables.")
    return frame, times


def _codes(frame: pd.DataFrame, columns: list[Hashable]) -> tuple[np.ndarray, list[str]]:
    """Number the distinct combinations in `columns` as they first appear. A blank gets -1."""
    if not columns:
        return np.zeros(len(frame), np.int64), [""]
    if len(columns) > 1:
        codes, combinations = pd.MultiIndex.from_frame(frame[columns]).factorize()
        return codes, [SEPARATOR.join(map(_label, combination)) for combination in combinations]
    codes, distinct = pd.factorize(frame[columns[0]])
    merged, labels = pd.factorize(pd.Index([_label(each) for each in distinct]))
    return np.append(merged, -1)[codes], list(labels)


def _with_one_spelling(codes: np.ndarray, names: list[str], notes: list[str]) -> tuple[np.ndarray, list[str]]:
    """A name in another normal form, or now and then in another case or with a stop, is the usual one."""
    counts = np.bincount(codes[codes >= 0], minlength=len(names))
    meant, usual = np.arange(len(names)), dict[str, int]()
    for code in np.argsort(-counts, kind="stable"):
        common = usual.setdefault(unicodedata.normalize("NFKC", names[code]).casefold().rstrip("."), code)
        if counts[code] <= counts[common] / 10 or spelled_as([names[code]], [names[common]]) == [
            names[common]
        ]:
            meant[code] = common
    if not len(strays := np.flatnonzero(meant != np.arange(len(names)))):
        return codes, names
    notes.append(f"Took {listing(f'{names[code]} for {names[meant[code]]}' for code in strays)}.")
    kept, renumbered = np.unique(meant, return_inverse=True)
    return np.append(renumbered, -1)[codes], [names[code] for code in kept]


def _label(cell: object) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else unguard(str(cell).strip())


def _values(numbers: pd.DataFrame) -> np.ndarray:
    dtypes = set(numbers.dtypes)
    if dtypes in ({np.dtype(np.float32)}, {np.dtype(np.float64)}):
        return numbers.to_numpy()
    try:
        return numbers.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"The values must be numbers: {error}.") from error
