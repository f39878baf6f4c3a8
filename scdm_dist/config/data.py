"""Settings for reading and preparing data. `None` leaves the choice to the data."""

import json
import os
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from scdm_dist.config.base import Settings

ANY_ENCODING = "utf-8-sig"
"""The default, under which UTF-16 and Windows-1252 are read too."""


def _as_names(value: Any) -> Any:
    if value is None:
        return None
    if isinstance(value, str):
        return tuple(name.strip() for name in value.split(","))
    return tuple(map(str, value)) if hasattr(value, "__iter__") else (str(value),)


def _as_paths(value: Any) -> Any:
    paths = [value] if isinstance(value, str | os.PathLike) else value
    return tuple(map(str, paths)) if isinstance(paths, list | tuple) else value


def _as_table(value: Any) -> Any:
    """Paths stay paths. Tables in memory become plain columns, so that a run can save its settings."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | dict):
        return value
    if hasattr(value, "columns"):
        labelled = value.index.name is not None or value.index.dtype.kind != "i"
        if labelled or value.index.equals(value.columns):
            value = value.reset_index()
        return {
            str(name): json.loads(column.to_json(orient="values", double_precision=15))
            for name, column in value.items()
        }
    if hasattr(value, "dtype") and value.dtype.kind in "biuf" and value.ndim == 2:
        return {str(position): column for position, column in enumerate(value.T.tolist())}
    try:
        pairs = [(str(source), str(target)) for source, target in getattr(value, "edges", value)]
    except (TypeError, ValueError):
        raise ValueError("give a path, a table or a list of (source, target) pairs") from None
    return {"source": [pair[0] for pair in pairs], "target": [pair[1] for pair in pairs]}


Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]
Table = Annotated[str | dict[str, list[Any]] | None, BeforeValidator(_as_table)]


class DataSettings(Settings):
    time: str | Literal[False] | None = None
    """The column of time stamps. False takes rows as consecutive steps."""
    subject: str | Literal[False] | None = None
    """The column that says which sequence a row belongs to."""
    name_column: str | None = None
    """In a long table, the column that names each row's variable."""
    value_column: str | None = None
    """In a long table, the column of values."""
    ignore: Names = ()
    """Columns or variables to leave out."""
    keep: str | None = None
    """Keep only the variables with these values in a column of `coordinates`, as in District=7,8,12."""
    first_variables: int | None = Field(default=None, ge=2)
    """Keep only this many variables, from the left."""
    transpose: bool | None = None
    """True when rows are variables and columns are time steps."""
    key: str | None = None
    """Which sheet, array, frame or variable of a file holds the series."""
    header: bool | None = None
    """Whether a text table has a row of names."""
    separator: str | None = Field(default=None, min_length=1, max_length=1)
    """The character between the fields of a text table."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of a text table."""
    encoding: str = ANY_ENCODING
    """The encoding of a text table, if it is not UTF-8, UTF-16 or Windows-1252."""
    day_first: bool | None = None
    """Whether 01/02/2024 is the first of February."""
    timezone: str | None = None
    """The zone whose clock the stamps follow, such as Europe/Berlin."""
    resample: Annotated[str | None, Field(coerce_numbers_to_str=True)] = None
    """Average rows into steps of this length, such as 15min."""

    gaps: bool = True
    """Keep lags from bridging absent time steps."""
    outages: bool = True
    """Treat outages stored as zero, codes such as -999, and held or interpolated values as missing."""
    duplicates: bool = True
    """Fit one of each group of columns that are linear copies, and take no sum of columns as a cause."""
    offsets: bool = True
    """Remove each subject's own level and scale, where subjects differ."""
    trends: bool = True
    """Remove smooth trends."""
    cycles: bool = True
    """Remove daily, weekly and other strictly periodic cycles, and take columns such as the month as time."""

    targets: Names | None = None
    """Find the causes of these variables only."""
    covariates: Names = ()
    """Variables that every target is conditioned on, and that have no edges."""
    covariate_files: Annotated[tuple[str, ...] | None, BeforeValidator(_as_paths)] = None
    """A pattern, folder or list of files, one per sequence, that hold the `covariates`."""
    allowed: Table = None
    """The only edges that may exist: a table of source and target, or an adjacency matrix."""
    forbidden: Table = None
    """Edges that may not exist, in the same forms."""
    required: Table = None
    """Edges known to exist, in the same forms. More are still sought."""
    coordinates: Table = None
    """A table of variable names with latitude and longitude, or x, y and optionally z."""
    nearest: int | None = Field(default=None, ge=1)
    """Allow each target only this many nearest sources, by `coordinates`."""
