"""Text tables: find where the table is and how it is written, then let pandas parse it."""

import csv
import re
import warnings
from collections import Counter
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

from scdm_dist.config.data import ANY_ENCODING, DataSettings
from scdm_dist.data.formats.formulas import unguard
from scdm_dist.data.formats.headers import UNIT, stacked_names
from scdm_dist.data.formats.locations import Location, Text
from scdm_dist.data.layout.numerals import decimal_mark, is_blank, is_number
from scdm_dist.data.layout.roles import is_label_name, is_time_name
from scdm_dist.data.limits import check_text
from scdm_dist.data.names import joined_levels
from scdm_dist.data.series import require_distinct
from scdm_dist.data.wording import count
from scdm_dist.errors import InputError

_SAMPLE_LINES = 200
_SAMPLE_CELLS = 20_000
_STAMP = re.compile(
    r"\d[-/.:]\d+[-/.:]\d|\d:\d\d|\d{4}[-/]\d\d|\d[ -][A-Za-z]{3,9}[ -]\d|[A-Za-z]{3} \d+, \d{4}"
)
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A"]

Rows = list[list[str]]


@dataclass(frozen=True)
class Layout:
    separator: str
    decimal: str
    names: list[str] | None
    width: int
    skip: int
    """Lines above the first row of values."""
    labels: list[int]
    """Columns of names, which stay text even where they look like numbers."""
    notes: list[str]
    levels: pd.MultiIndex | None
    """The parts of `names`, where these take several rows."""

    @property
    def missing(self) -> list[str] | dict[int, list[str]]:
        """What pandas should read as missing. NA may be a name, and a list per column is slow."""
        if not self.labels or self.width > 100:
            return _MISSING
        return {i: [""] if i in self.labels else _MISSING for i in range(self.width)}


def read_delimited(location: Location | Text, settings: DataSettings) -> tuple[pd.DataFrame, list[str]]:
    """The table, and notes on what was skipped. Columns are numbered when there is no header."""
    layout = _find_layout(_opening_lines(location, settings.encoding), settings)
    if isinstance(location, Location):
        check_text(location.estimated_lines(), layout.width)
    with location.text(settings.encoding) as text, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # mixed columns are converted afterwards
        for _ in range(layout.skip):
            next(text, None)
        frame = pd.read_csv(
            text,
            sep=_pattern(layout.separator),
            decimal=layout.decimal,
            names=range(layout.width),
            dtype=dict.fromkeys(layout.labels, str),
            keep_default_na=False,
            na_values=layout.missing,
            skipinitialspace=True,
        )
    frame = _without_spare_columns(frame, layout.names)
    # Spreadsheets pad a table with empty rows. Beside a file of covariates, each row is a time step.
    if len(frame) and frame.iloc[-1].isna().all() and not settings.covariate_files:
        frame = frame.loc[: frame.last_valid_index()]
    if layout.levels is not None:
        frame.columns = layout.levels[frame.columns]
    elif layout.names is not None:
        frame.columns = [layout.names[i] or (f"column {i + 1}" if i else "") for i in frame.columns]
    frame.attrs["decimal"] = layout.decimal
    return frame, layout.notes


def read_cells(location: Location | Text) -> tuple[pd.DataFrame, str]:
    """Every cell of a file as text, titles and header included, and the separator."""
    lines = _opening_lines(location, ANY_ENCODING)
    separator = _find_separator(lines)
    width = max(map(len, _split(lines, separator)[0]))
    with location.text(ANY_ENCODING) as text:
        cells = pd.read_csv(
            text,
            sep=_pattern(separator),
            names=range(width),
            skiprows=int(bool(_DECLARED_SEPARATOR.fullmatch(lines[0]))),
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
        )
    return cells.map(str.strip), separator


def _opening_lines(location: Location | Text, encoding: str) -> list[str]:
    with location.text(encoding) as text:
        lines = list(islice(text, _SAMPLE_LINES))
    if not any(line.strip() for line in lines):
        raise InputError("The file is empty. Check that it was saved in full.")
    return lines


def _pattern(separator: str) -> str:
    return r"\s+" if separator == " " else separator


def _find_layout(lines: list[str], settings: DataSettings) -> Layout:
    separator = settings.separator or _find_separator(lines)
    rows, ends = _split(lines, separator)
    first = _first_values(rows)
    header = _find_header(rows, first, settings.header)
    first += header == first
    if not any(map(any, rows[first:])):
        raise InputError("The file has no rows of values. Give a row per time step.")
    body = [row for row in rows[first:] if any(row)]
    width = max(map(len, body))
    while first and _all_missing(rows[first - 1], width) and (header is not None or any(rows[first - 1])):
        first -= 1  # a recording may start with missing readings
    names = None if header is None else _names(rows, header, width)
    skipped = sum(any(row) for i, row in enumerate(rows[:first]) if i != header)
    notes = [f"Skipped {count(skipped, 'line')} of titles or units above the values."] if skipped else []
    filled, levels = [name for name in names or () if name], None
    if names and (len(set(filled)) < len(filled) or names[1:].count("") > 1):  # or cells are merged
        key = body[0][0] == "0" or bool(_STAMP.search(body[0][0]))
        if (levels := stacked_names(rows[:first], width, first_is_key=key)) is None:
            require_distinct(filled)
        else:
            names, notes = list(joined_levels(levels).index), [f"Joined {levels.nlevels} rows of names."]
    elif names and _filled(rows[first - 1]) == 1 and is_time_name(rows[first - 1][0]):
        names[0] = rows[first - 1][0]  # under several rows of names, pandas gives the index's its own row
    if names is None:
        notes.append("There is no row of names, so variables are numbered.")
    chosen = (settings.subject, settings.name_column)
    labels = [i for i, name in enumerate(names or ()) if name in chosen or is_label_name(name)]
    cells = islice((cell for row in body for cell in row), _SAMPLE_CELLS)
    decimal = settings.decimal or decimal_mark(cells, separator)
    skip = [0, *ends][first]
    return Layout(separator, decimal, names, len(names or "") or width, skip, labels, notes, levels)


def _split(lines: list[str], separator: str) -> tuple[Rows, list[int]]:
    """Each record's cells, and the number of lines up to its end."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, ends, cells = [], [], 0
    for row in reader:
        rows.append(list(map(str.strip, row)))
        ends.append(reader.line_num)
        cells += len(row)
        if cells > _SAMPLE_CELLS and len(rows) > 12:
            break
    return rows, ends


def _find_separator(lines: list[str]) -> str:
    """The first separator that most lines agree on. Commas come late, because numbers hold them too."""
    if declared := _DECLARED_SEPARATOR.fullmatch(lines[0]):
        return declared.group(1)
    filled = [line for line in lines if line.strip()][-20:]
    for separator in "\t;|, ":
        if sum(separator in line.strip("\n") for line in filled) <= len(filled) / 2:
            continue
        try:
            widths = Counter(len(row) > 1 for row in _split(filled, separator)[0])
        except csv.Error:  # with the wrong separator, a wide line is one overlong field
            continue
        if widths[True] > widths[False]:
            return separator
    return ","


def _is_value(cell: str) -> bool:
    return is_number(cell) or bool(_STAMP.search(cell))


def _filled(row: list[str]) -> int:
    """The number of cells up to the last that is not empty."""
    return next((i for i in range(len(row), 0, -1) if row[i - 1]), 0)


def _all_missing(row: list[str], width: int) -> bool:
    return len(row) == width > 1 and all(map(is_blank, row))


def _first_values(rows: Rows) -> int:
    """The first row that is like the last ones: as wide, and without words where they have numbers."""
    tail = [row for row in rows if any(row)]
    tail = tail[len(tail) // 2 :][-9:]
    width = Counter(map(len, tail)).most_common(1)[0][0]
    tail = [row for row in tail if len(row) == width]
    valued = [i for i in range(min(width, 100)) if sum(_is_value(row[i]) for row in tail) > len(tail) / 2]
    if not valued:
        return 1 + next(i for i, row in enumerate(rows) if len(row) == width and any(row))
    headed = False
    for i, row in enumerate(rows):
        cells = [row[j] for j in valued if j < len(row) and not is_blank(row[j])]
        if not cells or len(row) < width - 1:
            continue
        # Unless a header came before, "time,101,102" is one. Otherwise its first cell is a stray word.
        titled = not headed and valued[0] == 0 and not is_blank(row[0]) and not _is_value(row[0])
        if sum(map(_is_value, cells)) > len(cells) / 2 and not titled:
            return i
        headed = len(cells) == len(valued) and not any(map(_is_value, cells))
    return len(rows)


def _find_header(rows: Rows, first: int, stated: bool | None) -> int | None:
    if stated is False:
        return None
    body = [row for row in rows[first:] if any(row)]
    width = max(map(_filled, body[:20]), default=1)
    above = [i for i in range(first) if _filled(rows[i]) >= max(width - 1, min(width, 2))]
    above = [i for i in above if sum(map(bool, rows[i])) > width / 2 or width < 3]
    above = [i for i in above if not all(map(is_blank, rows[i]))]
    if above:
        nearest = [i for i in above if i >= above[-1] - 2]
        return max(nearest, key=lambda i: _name_quality(rows[i]))
    return first if stated or _numbers_are_names(body) else None


def _name_quality(row: list[str]) -> int:
    """Names are all there and all differ. Group titles repeat or are blank, and units look like units."""
    return len({cell for cell in row if cell and not UNIT.fullmatch(cell)}) + len({*row} - {""})


def _numbers_are_names(body: Rows) -> bool:
    """Whether the first row holds sensor IDs or column numbers, which are unlike the values below."""
    if len(body) < 2:
        return False
    head = body[0][: _filled(body[0])]
    names = head[1:] if len(head) > 1 and not head[0].isdigit() else head
    if len(set(names)) < len(names):
        return False
    if len(names) > 2 and all(_STAMP.search(name) for name in names):
        return True
    if not all(name.isdigit() for name in names):
        return not any(_is_value(cell) for cell in head) and not all(map(is_blank, head))
    below = [cell for row in body[1:] for cell in row[len(head) - len(names) : len(head)] if is_number(cell)]
    whole = [abs(int(cell)) for cell in below if cell.lstrip("-").isdecimal()]
    ids = np.array([float(name) for name in names])
    if len(whole) < len(below) / 2 or (len(ids) > 2 and ids[0] < 2 and (np.diff(ids) == 1).all()):
        return True
    return ids.min() > 2 * max(whole, default=0) or any(len(name) > 1 and name[0] == "0" for name in names)


def _names(rows: Rows, header: int, width: int) -> list[str]:
    names = [unguard(cell) for cell in rows[header]]
    if len(names) > 1 and all(re.fullmatch(r"#\w+", name) for name in names if name):
        names = [name.removeprefix("#") for name in names]  # as C-PAC labels regions
    elif names[0].startswith("#") and names[0] != "#":  # as numpy.savetxt writes a header
        names[0] = names[0].lstrip("# ")
    elif names[0] == "#" and len(names) > width:
        del names[0]
    if len(names) == width - 1 and all(row[-1] for row in rows[header + 1 :][:20] if len(row) == width):
        names.insert(0, "")  # R leaves the column of row names out of the header
    return names + [""] * (width - len(names))


def _without_spare_columns(frame: pd.DataFrame, names: list[str] | None) -> pd.DataFrame:
    """A separator at the end of each line makes a nameless, empty column."""
    nameless = [i for i in frame.columns if not names[i]] if names else frame.columns[-1:]
    for empty in [i for i in nameless if frame[i].isna().all()]:
        del frame[empty]
    return frame
