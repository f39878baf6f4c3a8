"""What each column of a table is for: time, subject, variable name, or values."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import pandas as pd

from scdm_dist.config.data import DataSettings
from scdm_dist.data.timeline.stamps import holds_dates, holds_times_of_day, opening_cells
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError

_TIME = re.compile(
    r"(unix|epoch|utc|local)?(date|time|datetime|timestamp|ts|ds|epoch|unix)(s|ms|us|ns|sec|utc)?"
)
_COUNTER = re.compile(r"|t|n|no|id|idx|index|row|(time)?(step|point)|frame|sample|tick|tr|year|day")
_SUBJECT = re.compile(
    r"(subject|subj|sub|participant|patient|sequence|seq|session|trial|run|episode|trajectory|experiment)(id|no)?|id"
)
_VARIABLE = re.compile(
    r"(name|variable|var|metric|sensor|series|station|channel|signal|tag|unique)(id|name)?"
)
_DECORATION = re.compile(r"[\[(].*[\])]|[\W_]")
_FOOTER = re.compile(r"(grand |sub)?totals?|sum|summe|mean|average|```", re.IGNORECASE)
_VALUE = re.compile(r"values?|val|reading|measurement")


@dataclass(frozen=True)
class Keys:
    """The columns that say whose value a cell is."""

    subject: list[Hashable]
    variable: list[Hashable]
    """Empty for a wide table."""
    values: list[Hashable]


def _word(name: Hashable) -> str:
    """A name without case, punctuation or a unit in brackets."""
    return _DECORATION.sub("", str(name).lower())


def is_label_name(name: str) -> bool:
    return bool(_VARIABLE.fullmatch(_word(name)) or _word(name) in ("source", "target", "id"))


def is_footer(cell: str) -> bool:
    return bool(_FOOTER.fullmatch(cell))


def column_named(frame: pd.DataFrame, name: str, setting: str) -> Hashable:
    for column in frame.columns:
        if str(column) == name:
            return column
    raise InputError(f"{setting} is {name}, but the columns are {listing(frame.columns)}.")


def text_columns(frame: pd.DataFrame) -> list[Hashable]:
    return [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]


def find_time(frame: pd.DataFrame, settings: DataSettings) -> list[Hashable]:
    """The column of times, or the columns that hold its parts."""
    if isinstance(settings.time, str):
        return [column_named(frame, settings.time, "time")]
    texts = sorted(text_columns(frame), key=lambda name: not _TIME.fullmatch(_word(name)))
    numeric = {_word(name): name for name in frame.columns.difference(texts, sort=False)}
    dates = [name for name in texts if holds_dates(frame[name])]
    clocks = [name for name in texts if holds_times_of_day(frame[name])]
    if dates:
        date = max(dates, key=lambda name: frame[name].nunique()) if len(dates) > 1 else dates[0]
        has_clock = opening_cells(frame[date], 100).astype(str).str.contains(":").any()
        hours = [numeric["hour"]] if "hour" in numeric and frame[date].duplicated().any() else []
        return [date] if has_clock else [date, *(clocks + hours)[:1]]
    if clocks:
        return clocks[:1]
    parts = list(takewhile(numeric.__contains__, ("year", "month", "day", "hour", "minute", "second")))
    monthly = len(parts) == 2 and not frame.duplicated([numeric[part] for part in parts]).any()
    if len(parts) >= 3 or monthly:
        return [numeric[part] for part in parts]
    for word, name in numeric.items():
        if _TIME.fullmatch(word) and (_runs_on(frame[name]) or _fills_a_lattice(frame[name], repeats=True)):
            return [name]
    keyed = any(
        _VALUE.fullmatch(_word(name)) or _SUBJECT.fullmatch(_word(name)) for name in frame.columns[:8]
    )
    for word in sorted(filter(_COUNTER.fullmatch, numeric), key=lambda word: word in ("", "id", "index")):
        column = frame[numeric[word]]
        if _fills_a_lattice(column, repeats=keyed and word != "id") or (
            word in ("", "t") and _runs_on(column)
        ):
            return [numeric[word]]
    first = next((name for name in frame.columns if name not in texts), None)
    return [first] if first is not None and _counts_rows(frame[first]) else []


def _runs_on(column: pd.Series) -> bool:
    """Whether numbers run one way or are Unix times, unlike a measurement that is named "time"."""
    values = column.dropna().to_numpy(np.float64)
    moves = np.diff(values)
    return len(moves) > 0 and (max(np.mean(moves > 0), np.mean(moves < 0)) > 0.85 or values.min() > 1e8)


def _fills_a_lattice(column: pd.Series, repeats: bool) -> bool:
    """Whether numbers are evenly spaced, and each comes once or, with `repeats`, about equally often."""
    values = column.dropna().to_numpy(np.float64)
    distinct, counts = np.unique(values, return_counts=True)
    steps, moves = np.diff(distinct), np.diff(values)
    if len(steps) < 2 or np.isclose(steps, np.median(steps), rtol=1e-3, atol=0).mean() <= 0.5:
        return False
    evenly = len(distinct) >= 10 and counts.max() <= 1.5 * np.median(counts)
    in_runs = np.mean(moves > 0) > 0.85 or (repeats and (evenly or (moves >= 0).all()))
    return bool(in_runs or len(distinct) > 0.9 * len(values))


def _counts_rows(column: pd.Series) -> bool:
    moves = np.diff(column.to_numpy(np.float64, na_value=np.nan))
    even = len(moves) > 4 and np.isclose(moves, np.median(moves), rtol=1e-4, atol=0).mean() > 0.7
    return bool(even and (moves > 0).all())


def find_keys(frame: pd.DataFrame, times: pd.Index | None, settings: DataSettings) -> Keys:
    """Tell a wide table, one with subjects and a long one apart by what explains repeated times."""
    texts = set(text_columns(frame))
    repeated = times is not None and times.nunique() < 0.75 * len(times)
    variable = [column_named(frame, settings.name_column, "name_column")] if settings.name_column else []
    if isinstance(settings.subject, str):
        subject = [column_named(frame, settings.subject, "subject")]
    else:
        named = [] if settings.subject is False else _matching(frame.columns, _SUBJECT)
        subject = [name for name in named if name not in variable and _groups_rows(frame[name], times)]
    rest = [name for name in frame.columns if name not in (*subject, *variable)]
    if settings.value_column:
        values = [column_named(frame, settings.value_column, "value_column")]
    else:
        values = [name for name in rest if name not in texts]
    if not (repeated or variable) and len(values) == 1:  # each variable was stamped at its own instants
        labels = [name for name in rest if name in texts and 1 < frame[name].nunique() <= len(frame) / 3]
        variable = labels[:1]
    if repeated and not variable:
        whole = (
            [name for name in rest if frame[name].dtype.kind in "iu"] if len(rest) == 2 and not texts else []
        )
        candidates = dict.fromkeys(
            [*_matching(rest, _VARIABLE), *(n for n in rest if n in texts), *whole[:1]]
        )
        variable = _telling_apart(frame, times, subject, list(candidates))
        values = [name for name in values if name not in variable]
    if variable and _matching(values, _VALUE):
        values = _matching(values, _VALUE)[:1]
    if settings.name_column:
        return Keys(subject, variable, values)
    if repeated and len(values) == 1 and not variable and settings.subject is None:
        return Keys(subject[:-1], subject[-1:], values)
    if len(values) > 1 and settings.subject is None and not _matching(variable, _VARIABLE):
        return Keys([*subject, *variable], [], values)
    return Keys(subject, variable, values)


def _matching(names: Sequence[Hashable], pattern: re.Pattern[str]) -> list[Hashable]:
    return [name for name in names if pattern.fullmatch(_word(name))]


def _groups_rows(column: pd.Series, times: pd.Index | None) -> bool:
    """Whether a column labels stretches of rows, or rows that share their times with other subjects."""
    codes, labels = pd.factorize(column)
    if not 0 < len(labels) <= len(codes) / 3:
        return False
    if np.count_nonzero(np.diff(codes)) < max(len(labels), len(codes) / 20):
        return True
    if times is None or not times.has_duplicates:
        return column.dtype.kind not in "biuf" or _word(column.name).startswith(
            ("subj", "participant", "patient")
        )
    return len(labels) < len(codes) / 10 and times.nunique() < 0.75 * len(times)


def _telling_apart(
    frame: pd.DataFrame, times: pd.Index, given: list[Hashable], candidates: list[Hashable]
) -> list[Hashable]:
    """The candidates needed, beside the given columns, to tell rows with the same time apart."""

    def refined(key: np.ndarray, name: Hashable) -> np.ndarray:
        codes, labels = pd.factorize(frame[name], use_na_sentinel=False)
        return pd.factorize(key * len(labels) + codes)[0]

    key = pd.factorize(times, use_na_sentinel=False)[0]
    for name in given:
        key = refined(key, name)
    chosen = []
    for name in candidates:
        if key.max() + 1 > 0.9 * len(key):
            break
        finer = refined(key, name)
        if finer.max() > 1.2 * key.max() and frame[name].nunique() <= len(frame) / 2:
            key = finer
            chosen.append(name)
    return chosen
