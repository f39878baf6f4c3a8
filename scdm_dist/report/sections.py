"""One answer in a report, and its file in the run's folder."""

import hashlib
import json
import time
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from scdm_dist.data.wording import duration, file_names
from scdm_dist.files import atomic_path
from scdm_dist.report.figures import Bars, Chart, short_labels

FOLDER, FORMAT = "sections", 1
MOST_ROWS = 30
EDGE = {"source": "The cause", "target": "What it acts on"}
DIRECTED = {
    "directed": "Whether the data shows which way the link runs. If not, source and target may be swapped"
}


@dataclass(frozen=True)
class Column:
    name: str
    meaning: str
    numeric: bool
    cells: list[str]


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    total_rows: int


@dataclass(frozen=True)
class Section:
    kind: str
    """Lower case with hyphens, such as `root-causes`. Sections of one kind stand together, newest first."""
    title: str
    """Names the question, so that the answer to another one does not replace this one."""
    conclusion: str
    """The answer, in a sentence or two."""
    data: str = ""
    target: str = ""
    time: str = ""
    figures: list[Chart | Bars] = field(default_factory=list)
    table: Table | None = None
    notes: list[str] = field(default_factory=list)


def defined_table(frame: pd.DataFrame, meanings: Mapping[str, str], rows: int = MOST_ROWS) -> Table:
    """The first rows of the columns that `meanings` defines, in its order. Blank columns are left out."""
    columns = []
    for name, meaning in meanings.items():
        values = frame[name].head(rows)
        dated = values.dtype.kind == "M" and values.notna().all()
        cells = short_labels(pd.DatetimeIndex(values)) if dated else list(map(number, values))
        if any(cells):
            columns.append(Column(spaced(str(name)), meaning, values.dtype.kind in "fium", cells))
    return Table(columns, len(frame))


def number(value: Any) -> str:
    """A value as the report prints it. A float has three digits, and a missing value is blank."""
    if pd.isna(value) is True:
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, pd.Timedelta):
        return duration(value)
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if 999.5 <= np.abs(value) < 1e15 else f"{value + 0.0:.3g}"
    return str(value)


def spaced(name: str) -> str:
    return name.replace("_", " ")


def data_name(data: Any) -> str:
    """What to call the data that a command or verb was given."""
    return file_names(data) or "given in Python"


def span(index: pd.Index) -> str:
    """The first and last label of some rows."""
    if index.empty:
        return ""
    ends = dict.fromkeys(short_labels(index[[0, -1]]))
    return " to ".join(ends)


def times(index: pd.Index) -> str:
    """`span`, in words where the labels are numbers: row 2016 would otherwise read as a year."""
    words = span(index)
    if not words or not pd.api.types.is_numeric_dtype(index):
        return words
    return f"time{'s' if index[0] != index[-1] else ''} {words}"


def arrows(edges: pd.DataFrame) -> list[str]:
    """Each edge as `source -> target`, or as `source -- target` if its direction is unknown."""
    return [
        f"{source} {'->' if known else '--'} {target}"
        for source, target, known in edges[["source", "target", "directed"]].to_numpy()
    ]


def save_section(section: Section, folder: Path) -> None:
    """Each has a file of its own, so that commands which run at once lose nothing."""
    name = hashlib.sha256(json.dumps([section.kind, section.title]).encode()).hexdigest()[:16]
    record = {"format": FORMAT, "written": time.time(), "section": asdict(section)}
    with atomic_path(folder / FOLDER / f"{name}.json") as scratch:
        scratch.write_text(json.dumps(record, allow_nan=False), encoding="utf-8")


def load_sections(folder: Path) -> list[Section]:
    """Newest first. A file that cannot be read costs its section, and not the whole report."""
    dated, sections = [], TypeAdapter(Section)
    for path in sorted((folder / FOLDER).glob("[!.]*.json")):
        try:
            record = json.loads(path.read_bytes())
            if record["format"] != FORMAT:
                raise ValueError(f"its format is {record['format']}, and this version reads {FORMAT}")
            dated.append((float(record["written"]), sections.validate_python(record["section"])))
        except (OSError, KeyError, TypeError, ValueError) as error:
            reason = str(error).splitlines()[0]
            warnings.warn(f"The report leaves out {path} ({reason}). Delete that file.", stacklevel=2)
    return [section for _, section in sorted(dated, key=lambda pair: -pair[0])]
