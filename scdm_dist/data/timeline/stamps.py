"""Time stamps in their usual spellings, and clocks that change for the summer."""

import re
import warnings
from datetime import timezone

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from scdm_dist.config.data import DataSettings
from scdm_dist.data.wording import count
from scdm_dist.errors import InputError

# One zone for each widespread pattern of offsets and clock changes.
COMMON_ZONES = (
    *("Europe/Berlin", "Europe/London", "Europe/Helsinki", "America/New_York", "America/Chicago"),
    *("America/Denver", "America/Los_Angeles", "America/Anchorage", "America/Halifax", "America/Santiago"),
    *("Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland", "Asia/Jerusalem", "Africa/Cairo"),
)
_OFFSET = r"(?<=:\d\d)(\.\d+)?\s*(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"
_ZONE_NAME = r" [A-Z]{2,3}T$"  # CST names several zones, so such stamps are read as local time
_TIME_OF_DAY = re.compile(r"\d{1,3}:\d\d(:\d\d([.,]\d+)?)?(\s*[AaPp][Mm])?")
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NAME = "|".join(f"{name}|{name[:3]}" for name in _MONTHS.split())
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?)(?![.\d])|\d{4}[-/]\d\d$|\d\d?/\d{4}$|"
    rf"\d{{4}}-?Q\d$|\d{{8}}[T ]\d|(.*\W)?(\d+\W?)?({_MONTH_NAME}|sept)\W*\d",
    re.IGNORECASE,
)
_PART_RANGES = {
    "year": (1678, 2261),
    "quarter": (1, 4),
    "month": (1, 12),
    "week": (1, 53),
    "dayofyear": (1, 366),
}
_DAY_OR_MONTH_FIRST = re.compile(r"\d{1,2}([-/.])\d{1,2}[-/.]\d")


def opening_cells(column: pd.Series, number: int) -> pd.Series:
    """The first cells that are not missing, seldom at the cost of a pass over the whole column."""
    head = column.iloc[:number]
    return column.dropna().iloc[:number] if head.hasnans else head


def _mostly(column: pd.Series, match: re.Pattern[str], whole: bool) -> bool:
    cells = [str(cell).strip() for cell in opening_cells(column, 50)]
    return sum(bool(match.fullmatch(cell) if whole else match.match(cell)) for cell in cells) > len(cells) / 2


def holds_dates(column: pd.Series) -> bool:
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return True
    return column.dtype.kind in "OSU" and _mostly(column, _DATE, whole=False)


def holds_times_of_day(column: pd.Series) -> bool:
    return column.dtype.kind == "m" or (column.dtype.kind in "OSU" and _mostly(column, _TIME_OF_DAY, True))


def joined(parts: pd.DataFrame) -> pd.Series:
    """One column of stamps, from columns named date and clock, or year, month and so on."""
    if "date" in parts:
        minutes = ":00" if parts["clock"].dtype.kind in "iu" else ""
        return parts["date"].astype(str) + " " + parts["clock"].astype(str) + minutes
    fields = {part: as_date_part(column, part) for part, column in parts.items()}
    month, days = 3 * fields.pop("quarter", 1) - 2, fields.pop("dayofyear", 1) - 1
    week = fields.pop("week", None)
    stamps = pd.to_datetime(pd.DataFrame({"month": month, "day": 1} | fields), errors="coerce")
    if week is not None:  # ISO weeks: the first is the one with the fourth of January
        days = 3 - (stamps.dt.day_of_week + 3) % 7 + 7 * (week - 1)
    return stamps + pd.to_timedelta(days, unit="D")


def as_date_part(column: pd.Series, part: str) -> pd.Series:
    """Numbers, also from Jan or Q1. NaN for a cell that cannot be such a part."""
    if column.dtype.kind not in "iuf":
        words = {name[:3]: number for number, name in enumerate(_MONTHS.split(), 1)}
        words |= {f"q{number}": number for number in range(1, 5)}
        column = column.astype(str).str.strip().str.lower().str[:3].map(words)
    column = column.astype(np.float64)
    return column.where(column.between(*_PART_RANGES.get(part, (0, 60))))


def parse_times(column: pd.Series, settings: DataSettings, notes: list[str]) -> pd.Index:
    """Stamps where the column holds any, else plain numbers. A cell that holds neither is missing."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind in "iuf":
        return _from_numbers(column, notes)
    if column.dtype.kind == "m":
        return pd.DatetimeIndex(pd.Timestamp(0) + column)
    if column.dtype.kind == "M":
        return pd.DatetimeIndex(column)
    codes, distinct = pd.factorize(column)
    texts = pd.Index(distinct.astype(str)).str.strip().str.replace(_ZONE_NAME, "", regex=True)
    if holds_times_of_day(column):
        return _from_times_of_day(texts, codes)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # pandas warns of each format that it has to guess
        stamps = _from_text(texts, settings.day_first, notes)
    return stamps.take(codes, allow_fill=True, fill_value=pd.NaT)


def _from_times_of_day(texts: pd.Index, codes: np.ndarray) -> pd.Index:
    stamps = pd.to_datetime("1970-01-01 " + texts.str.replace(",", "."), format="mixed", errors="coerce")
    stamps = stamps.take(codes, allow_fill=True, fill_value=pd.NaT)
    midnights = np.cumsum(
        np.diff(stamps.to_numpy(), prepend=stamps.to_numpy()[:1]) < np.timedelta64(-20, "h")
    )
    return stamps + pd.to_timedelta(midnights, unit="D")


def _from_numbers(column: pd.Series, notes: list[str]) -> pd.Index:
    numbers = pd.Index(column.to_numpy(np.float64, na_value=np.nan) if column.hasnans else column.to_numpy())
    low, high = numbers.min(), numbers.max()
    for spelling, digits in (
        ("%Y%m", 6),
        ("%Y%m%d", 8),
        ("%Y%m%d%H", 10),
        ("%Y%m%d%H%M", 12),
        ("%Y%m%d%H%M%S", 14),
    ):
        if 1900 <= low / 10 ** (digits - 4) <= high / 10 ** (digits - 4) < 2100:
            stamps = pd.to_datetime(
                numbers.fillna(0).astype(np.int64).astype(str), format=spelling, errors="coerce"
            )
            if (stamps.isna() == numbers.isna()).all():
                return stamps
    for unit, per_second in (("s", 1), ("ms", 1e3), ("us", 1e6), ("ns", 1e9)):
        if 1e8 <= low / per_second <= high / per_second < 5e9:
            notes.append("Times are in Unix time.")
            stamps = pd.to_datetime(numbers, unit=unit)
            return stamps.round("us") if numbers.dtype.kind == "f" else stamps
    if 20_000 <= low < high < 80_000:
        seconds = np.median(np.diff(np.unique(numbers.dropna()))) * 86_400
        whole_minutes = 30 < seconds < 86_400 and abs(seconds - 60 * round(seconds / 60)) < 1
        if "date" in str(column.name).lower() or whole_minutes:
            notes.append("Times are spreadsheet serial numbers.")
            return pd.to_datetime(numbers, unit="D", origin="1899-12-30").round("s")
    return numbers


def _from_text(texts: pd.Index, day_first: bool | None, notes: list[str]) -> pd.DatetimeIndex:
    sample = next((text for text in texts if _DATE.match(text)), "")
    order = _DAY_OR_MONTH_FIRST.match(sample)
    if not order:
        return _parse(texts, sample, day_first=False)
    if day_first is not None or order.group(1) == ".":
        return _parse(texts, sample, day_first is not False)
    fields = texts.str.extract(r"^(\d+)\D(\d+)").astype(float).max()
    if fields.max() > 12:
        return _parse(texts, sample, day_first=bool(fields[0] > 12))
    readings = [_parse(texts, sample, first) for first in (False, True)]
    month_steps, day_steps = (np.diff(np.unique(reading.dropna().asi8)) for reading in readings)
    if np.array_equal(month_steps, day_steps):
        day_first = False
    elif _evenness(month_steps) != _evenness(day_steps):
        day_first = _evenness(day_steps) > _evenness(month_steps)
    else:
        raise InputError(
            f"The date {sample} may have its day or its month first. Set day_first to true or false."
        )
    notes.append(
        f"Read dates like {sample} with the {'day' if day_first else 'month'} first (see day_first)."
    )
    return readings[day_first]


def _evenness(steps: np.ndarray) -> float:
    """The share of the whole span that ordinary steps cover. The wrong order of day and month makes leaps."""
    return float(np.minimum(steps, 1.15 * np.median(steps)).sum() / steps.sum())


def _parse(texts: pd.Index, sample: str, day_first: bool) -> pd.DatetimeIndex:
    has_offset = bool(re.search(_OFFSET, sample))
    iso = re.match(r"\d{4}-\d\d-\d\d", sample)
    spelling = "ISO8601" if iso else guess_datetime_format(sample, dayfirst=day_first)
    if spelling and _DAY_OR_MONTH_FIRST.match(sample) and spelling.startswith("%d") != day_first:
        spelling = None
    options = {"dayfirst": day_first, "errors": "coerce", "utc": True}
    stamps = pd.to_datetime(texts, format=spelling or "mixed", **options).as_unit("us")
    if stamps.hasnans and spelling:  # spreadsheets drop the time at midnight, and people mix spellings
        others = pd.to_datetime(texts.where(stamps.isna(), ""), format="mixed", **options)
        stamps = stamps.where(stamps.notna(), others.as_unit("us"))
    if not has_offset:
        return stamps.tz_localize(None)
    local = texts.str.replace(re.compile(_OFFSET), r"\1", regex=True)
    wall = _parse(local, re.sub(_OFFSET, r"\1", sample), day_first)
    return _in_own_zone(stamps, wall)


def _in_own_zone(stamps: pd.DatetimeIndex, wall: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Daily cycles follow the local clock, so find a zone that has the offsets that were written."""
    offsets = (wall - stamps.tz_localize(None)).dropna().unique()
    if len(offsets) == 1:
        return stamps.tz_convert(timezone(offsets[0]))
    zone = next(
        (zone for zone in COMMON_ZONES if stamps.tz_convert(zone).tz_localize(None).equals(wall)), "UTC"
    )
    return stamps.tz_convert(zone)


def localise(
    stamps: pd.DatetimeIndex, groups: np.ndarray, zone: str | None, notes: list[str]
) -> pd.DatetimeIndex:
    """Put stamps in `zone`, or in one that explains a repeated hour. Rows of one group share a clock."""
    try:
        pd.Timestamp(0, tz=zone)
    except (LookupError, ValueError) as error:
        raise InputError(f"There is no time zone {zone}. Give a name such as Europe/Berlin.") from error
    if stamps.tz is not None:
        return stamps.tz_convert(zone) if zone else stamps
    if zone is None:
        zone = _zone_of_repeats(stamps, groups)
        if zone is None:
            return stamps
        notes.append(
            f"An hour repeats where clocks go back, so stamps were read as local time, as in {zone}."
        )
    placed = stamps.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    unsure = np.flatnonzero(placed.isna() & stamps.notna())
    summer, settled = np.zeros(len(stamps), bool), placed.notna()
    sure = pd.Series(stamps.asi8[settled])
    in_order = (sure.groupby(groups[settled]).diff() < 0).mean() < 0.01
    for _, rows in pd.Series(unsure).groupby([groups[unsure], stamps[unsure].normalize()]):
        turns = np.flatnonzero(np.diff(stamps.asi8[rows]) <= 0)
        if in_order and len(turns) == 1:
            summer[rows[: turns[0] + 1]] = True
            settled[rows] = True
    if lost := np.count_nonzero(~settled[unsure]):
        notes.append(f"Could not tell on which side of a clock change {count(lost, 'row')} fell.")
    return stamps.tz_localize(zone, ambiguous=summer, nonexistent="NaT").where(settled)


def _zone_of_repeats(stamps: pd.DatetimeIndex, groups: np.ndarray) -> str | None:
    early = np.flatnonzero((stamps.hour < 4) | (stamps.hour == 23))
    repeats = stamps[early][pd.MultiIndex.from_arrays([groups[early], stamps.asi8[early]]).duplicated()]
    if repeats.empty:
        return None
    distinct = stamps.dropna().unique()
    for zone in COMMON_ZONES:
        if repeats.tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward").hasnans:
            summer = np.ones(len(distinct), bool)
            if not distinct.tz_localize(zone, ambiguous=summer, nonexistent="NaT").hasnans:
                return zone
    return None
