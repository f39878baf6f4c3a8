"""What each column of a table is for: time, subject, variable name, or values."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import product, takewhile

import numpy as np
import pandas as pd

from scdm_dist.config.data import DataSettings
from scdm_dist.data.names import spelled_as
from scdm_dist.data.timeline.stamps import as_date_part, holds_dates, holds_times_of_day, opening_cells
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError

NARROW_TABLE = 8
"""A long table has at most about this many columns."""
_TIME = re.compile(
    r"(unix|epoch|utc|local)?(date|time|datetime|timestamp|ts|ds|epoch|unix)(s|ms|us|ns|sec|utc)?"
)
_COUNTER = re.compile(r"|t|n|no|id|idx|index|row|(time)?(step|point)|frame|sample|tick|tr|year|day")
_WAVE = re.compile(
    r"(t|(time)?(step|point|period)|.*(wave|visit|year)|round|occasion|session|trial|day|week|month|quarter)"
    r"(no|num|number|id)?"
)
_SUBJECT = re.compile(
    r"(subject|subj|sub|participant|patient|sequence|seq|session|trial|run|episode|trajectory|experiment)(id|no)?|id"
)
_IDENTIFIER = re.compile(
    r"(person|respondent|individual|household|firm|country|animal|user|unit|case|p)?id|person|firm"
)
_PARTS = {"yr": "year", "qtr": "quarter", "doy": "dayofyear", "weekofyear": "week"}
_CLOCK_PARTS = ("hour", "minute", "second")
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


def is_time_name(name: str) -> bool:
    return bool(_TIME.fullmatch(_word(name)))


def is_label_name(name: str) -> bool:
    return bool(_VARIABLE.fullmatch(_word(name)) or _word(name) in ("source", "target", "id"))


def is_value_name(name: Hashable) -> bool:
    return bool(_VALUE.fullmatch(_word(name))) or _word(name) == "state"


def has_key_name(name: Hashable) -> bool:
    """Whether its name alone could make a column of numbers something other than a variable."""
    patterns = (_TIME, _COUNTER, _WAVE, _SUBJECT, _IDENTIFIER, _VARIABLE, _VALUE)
    word = _word(name)
    return word in (*_PARTS, *_PARTS.values(), *_CLOCK_PARTS) or any(
        each.fullmatch(word) for each in patterns
    )


def is_footer(cell: str) -> bool:
    return bool(_FOOTER.fullmatch(cell))


def column_named(frame: pd.DataFrame, name: str, setting: str) -> Hashable:
    (name,) = spelled_as([name], frame.columns)
    for column in frame.columns:
        if str(column) == name:
            return column
    raise InputError(f"{setting} is {name}, but the columns are {listing(frame.columns)}.")


def text_columns(frame: pd.DataFrame) -> list[Hashable]:
    return [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]


def find_time(frame: pd.DataFrame, settings: DataSettings) -> dict[Hashable, str]:
    """The column of times, or the columns that hold its parts, each with the part that it holds."""
    if isinstance(settings.time, str):
        return {column_named(frame, settings.time, "time"): "time"}
    texts = sorted(text_columns(frame), key=lambda name: not _TIME.fullmatch(_word(name)))
    numeric = {_word(name): name for name in frame.columns.difference(texts, sort=False)}
    dates = [name for name in texts if holds_dates(frame[name])]
    clocks = [name for name in texts if holds_times_of_day(frame[name])]
    if dates:
        date = max(dates, key=lambda name: frame[name].nunique()) if len(dates) > 1 else dates[0]
        has_clock = opening_cells(frame[date], 100).astype(str).str.contains(":").any()
        hours = [numeric["hour"]] if "hour" in numeric and frame[date].duplicated().any() else []
        return {date: "date"} | dict.fromkeys([] if has_clock else (clocks + hours)[:1], "clock")
    if clocks:
        return {clocks[0]: "time"}
    return _date_parts(frame, settings) or dict.fromkeys(_counter(frame, numeric, settings), "time")


def _date_parts(frame: pd.DataFrame, settings: DataSettings) -> dict[Hashable, str]:
    """A year with its finer parts. Two parts alone must tell a sequence's rows apart."""
    columns = {_PARTS.get(_word(name), _word(name)): name for name in frame.columns}
    for chain in (("month", "day"), ("dayofyear",), ("week",), ("quarter",)):
        finer = _CLOCK_PARTS if "day" in chain[-1] else ()
        parts = list(takewhile(columns.__contains__, ("year", *chain, *finer)))
        if len(parts) < 2 or any(
            as_date_part(frame[columns[part]], part).isna().mean() > 0.5 for part in parts
        ):
            continue
        found = {columns[part]: part for part in parts}
        labels = [name for name in _label_columns(frame, settings) if name not in found]
        if len(parts) > 2 or not frame.duplicated([*found, *labels]).any():
            return found
    return {}


def _label_columns(frame: pd.DataFrame, settings: DataSettings) -> list[Hashable]:
    """The columns that may say whose row it is."""
    chosen = [name for name in frame.columns if str(name) in (settings.subject, settings.name_column)]
    named = [
        *_matching(frame.columns, _SUBJECT),
        *_matching(frame.columns, _IDENTIFIER),
        *text_columns(frame),
    ]
    return list(
        dict.fromkeys([*chosen, *(name for name in named if frame[name].nunique() <= len(frame) / 2)])
    )


def _waves(frame: pd.DataFrame, numeric: dict[str, Hashable], settings: DataSettings) -> list[Hashable]:
    """In a panel, the column that numbers each subject's rows, however few they are and in any order."""
    named = [word for pattern in (_TIME, _WAVE) for word in numeric if pattern.fullmatch(word)]
    labels = _label_columns(frame, settings) if named else []
    for word, keys in product(named, (labels[:1], labels)):
        column, others = frame[numeric[word]], [name for name in keys if name != numeric[word]]
        if not others or str(column.name) == settings.subject or not 1 < column.nunique() <= len(frame) / 3:
            continue
        moves = frame.groupby(others, observed=True)[column.name].diff().dropna()
        wraps = word in ("day", "week", "month", "quarter") and 0 < (moves > 0).mean() < 1
        if len(moves) >= 10 and not wraps and frame.duplicated([*others, column.name]).mean() < 0.01:
            return [column.name]
    return []


def _counter(frame: pd.DataFrame, numeric: dict[str, Hashable], settings: DataSettings) -> list[Hashable]:
    """The column of plain numbers that orders the rows, if there is one."""
    for word, name in numeric.items():
        if _TIME.fullmatch(word) and (_runs_on(frame[name]) or _fills_a_lattice(frame[name], repeats=True)):
            return [name]
    if waves := _waves(frame, numeric, settings):
        return waves
    keyed = any(
        _VALUE.fullmatch(_word(name)) or _SUBJECT.fullmatch(_word(name))
        for name in frame.columns[:NARROW_TABLE]
    )
    for word in sorted(filter(_COUNTER.fullmatch, numeric), key=lambda word: word in ("", "id", "index")):
        column = frame[numeric[word]]
        if _fills_a_lattice(column, repeats=keyed and word != "id") or (
            word in ("", "t") and _runs_on(column)
        ):
            return [numeric[word]]
    first = next((name for name in frame.columns if frame[name].dtype.kind in "biuf"), None)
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
        if repeated and not subject and settings.subject is None:
            numbered = [name for name in _label_columns(frame, settings) if name not in (*texts, *variable)]
            subject = _telling_apart(frame, times, [], numbered)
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
