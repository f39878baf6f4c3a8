"""One entry for every kind of input."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from scdm_dist.config.data import DataSettings
from scdm_dist.data.disk.lazy import take
from scdm_dist.data.disk.scratch import Scratch
from scdm_dist.data.formats import locations, others
from scdm_dist.data.formats.containers import from_arrays, read_numpy, read_parquet, read_parquet_parts
from scdm_dist.data.formats.delimited import read_delimited
from scdm_dist.data.formats.large import open_large
from scdm_dist.data.formats.locations import (
    HDF5,
    NUMPY,
    PARQUET,
    Location,
    blaming,
    files_at,
    locate,
    natural,
)
from scdm_dist.data.layout.covariates import beside
from scdm_dist.data.layout.subset import subset
from scdm_dist.data.layout.table import from_frame
from scdm_dist.data.layout.wide import WideTable
from scdm_dist.data.names import spelled_as
from scdm_dist.data.series import Series, join
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError

_READERS = {
    **dict.fromkeys(locations.SPREADSHEET, others.read_spreadsheet),
    **dict.fromkeys(locations.NETCDF, others.read_netcdf),
    **dict.fromkeys(locations.MATLAB, others.read_matlab),
    **dict.fromkeys(locations.JSON_LINES, others.read_json_lines),
    **dict.fromkeys(locations.ARROW, others.read_arrow),
}
_UNREAD = {
    **dict.fromkeys(
        (".pkl", ".pickle", ".pt"), "Loading one can run code. Save the table as Parquet or npy."
    ),
    ".json": "Save the table as JSON Lines (.jsonl), CSV or Parquet.",
    ".zip": "Unpack it, and give the files or their folder.",
    ".nii": "Extract a series per region or voxel, and save them as a table or an npy array.",
}


def read(data: Any, settings: DataSettings | None = None, **keywords: Any) -> Series:
    """Read a path, URL, DataFrame or array. A list of them, a folder or a pattern gives several sequences.

    Keywords are the fields of `DataSettings`.
    """
    if settings is None or keywords:
        given = {name: getattr(settings, name) for name in DataSettings.model_fields} if settings else {}
        try:
            settings = DataSettings(**given | keywords)
        except ValidationError as error:
            raise InputError(str(error)) from error
    return read_within(None, data, settings)


def read_within(scratch: Scratch | None, data: Any, settings: DataSettings) -> Series:
    """Values that `scratch` has no room for stay on disk."""
    series = _read(data, settings, scratch)
    unknown = [name for name in spelled_as(settings.ignore, series.ignored) if name not in series.ignored]
    if unknown and not isinstance(data, Series):
        raise InputError(f"ignore names {listing(unknown)}, but the variables are {listing(series.names)}.")
    if series.ignored and series is not data:
        series = series.noting(f"Left out, as asked: {listing(series.ignored)}.")
    if settings.keep:
        series = subset(series, settings.coordinates, settings.keep)
    if (most := settings.first_variables or len(series.names)) < len(series.names):
        note = f"Kept the first {most:,} of {len(series.names):,} variables, as asked."
        series = replace(
            series, names=series.names[:most], values=take(series.values, columns=slice(most))
        ).noting(note)
    return _with_covariates(series, data, settings) if settings.covariate_files else series


def _read(data: Any, settings: DataSettings, scratch: Scratch | None) -> Series:
    if isinstance(data, str | os.PathLike):
        return join([_read_location(location, settings, scratch) for location in locate(data)])
    if isinstance(data, list | tuple):
        if not data:
            raise InputError("The list of data is empty. Give at least one file, table or array.")
        if isinstance(data[0], str | os.PathLike | Series) or _is_table(data[0]):
            return join([_read(part, settings, scratch) for part in data])
    if isinstance(data, Series):
        return data.without(settings.ignore)
    return _as_series(_in_memory(data, settings), settings)


def _in_memory(data: Any, settings: DataSettings) -> Series | pd.DataFrame:
    if isinstance(data, pd.DataFrame | pd.Series):
        return pd.DataFrame(data)
    if hasattr(data, "coords") and hasattr(data, "dims"):
        return others.from_xarray(data, settings)
    if isinstance(data, Mapping):
        if not all(np.ndim(column) == 1 for column in data.values()):
            return from_arrays(data, settings.key)
        try:
            return pd.DataFrame(dict(data))
        except ValueError as error:
            raise InputError(f"The columns do not make a table: {error}.") from error
    if hasattr(data, "to_pandas"):
        return _in_memory(data.to_pandas(), settings)
    if not (isinstance(data, list | tuple) or hasattr(data, "__array__")):
        raise InputError(
            f"Cannot read a {type(data).__name__}. Give a path, a DataFrame, an array or a list of them."
        )
    return Series.of(data.detach().cpu().numpy() if hasattr(data, "detach") else data)


def _is_table(part: Any) -> bool:
    """Whether a list's item is a whole sequence, and not one row of numbers."""
    if isinstance(part, list | tuple):
        return bool(part) and np.ndim(part[0]) > 0
    return len(getattr(part, "shape", ())) >= 2


def _read_location(location: Location, settings: DataSettings, scratch: Scratch | None = None) -> Series:
    if location.is_folder:
        files = location.files()
        if not files:
            raise InputError(f"The folder {location.path} holds no CSV, Parquet or other data file.")
        if not all(file.suffix in PARQUET for file in files) or not _parts_of_one_table(files, location):
            return join([_read_location(file, settings, scratch) for file in files])
    with blaming(location.name):
        content, notes = open_content(location, settings, scratch)
        series = _as_series(content, settings).noting(*notes)
    return replace(series, values=scratch.keep(series.values)) if scratch else series


def _parts_of_one_table(files: list[Location], folder: Location) -> bool:
    """Spark, Dask and pyarrow name their parts alike. Other Parquet files are a sequence each."""
    inside = [file.path.removeprefix(folder.path).lstrip("/") for file in files]
    return folder.suffix in PARQUET or all(
        "=" in path or path.startswith(("part-", "part.", "part_", "data_")) for path in inside
    )


def open_content(
    location: Location, settings: DataSettings, scratch: Scratch | None = None
) -> tuple[Series | pd.DataFrame | WideTable, list[str]]:
    """What a file holds, with no column given a role yet, and notes on what was skipped."""
    if scratch and (large := open_large(location, settings, scratch)):
        return large, []
    if location.is_folder:
        return read_parquet_parts(location), []
    if location.suffix in PARQUET:
        return read_parquet(location), []
    if location.suffix in NUMPY:
        return read_numpy(location, settings.key), []
    if location.suffix in HDF5:
        from scdm_dist.data.formats.hdf5 import read_hdf5

        return read_hdf5(location, settings, scratch)
    if location.suffix in _UNREAD:
        raise InputError(f"{location.suffix} files are not read. {_UNREAD[location.suffix]}")
    return _READERS.get(location.suffix, read_delimited)(location, settings)


def _as_series(content: Series | pd.DataFrame | WideTable, settings: DataSettings) -> Series:
    if not isinstance(content, Series):
        content = from_frame(content, settings)
    elif settings.transpose:
        turned = (
            np.asarray(content.values).reshape(len(content.bounds) - 1, -1, len(content.names)).swapaxes(1, 2)
        )
        content = Series.of(turned).noting(*content.notes)
    return content.without(settings.ignore)


def _with_covariates(series: Series, data: Any, settings: DataSettings) -> Series:
    """Set each sequence's file of covariates beside it, row by row."""
    lacking = [name for name in spelled_as(settings.covariates, series.names) if name not in series.names]
    if settings.covariates and not lacking:  # the series was read with them before
        return series
    places = settings.covariate_files or ()
    files = [file for where in places for file in files_at(where)]
    listed = isinstance(data, list | tuple) and all(isinstance(each, str | os.PathLike) for each in data)
    if listed and len(places) == 1 and len(data) == len(files):
        # A pattern is in natural order, and a list made by a shell or by glob need not be.
        paths = [natural(locate(each)[0].path) for each in data]
        files = [files[rank] for rank in np.argsort(np.argsort(paths))]
    plain = DataSettings(encoding=settings.encoding, covariate_files=settings.covariate_files)
    tables = [(file.name, _read_location(file, plain)) for file in files]
    return beside(series, tables, lacking)
