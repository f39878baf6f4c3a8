"""One entry for every kind of input."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from scdm_dist.config.data import DataSettings
from scdm_dist.data.formats.containers import from_arrays, read_numpy, read_parquet, read_parquet_parts
from scdm_dist.data.formats.delimited import read_delimited
from scdm_dist.data.formats.locations import HDF5, NUMPY, PARQUET, Location, blaming, locate
from scdm_dist.data.layout.table import from_frame
from scdm_dist.data.series import Series, join
from scdm_dist.errors import InputError

_UNREAD = (".xlsx", ".xls", ".ods", ".pkl", ".pickle", ".json", ".mat", ".zip", ".feather", ".pt", ".nii")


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
    series = _read(data, settings)
    if (most := settings.first_variables or len(series.names)) < len(series.names):
        note = f"Kept the first {most:,} of {len(series.names):,} variables, as asked."
        series = replace(series, names=series.names[:most], values=series.values[:, :most]).noting(note)
    return series


def _read(data: Any, settings: DataSettings) -> Series:
    if isinstance(data, Series):
        return data.without([name for name in settings.ignore if name in data.names])
    if isinstance(data, str | os.PathLike):
        return join([_read_location(location, settings) for location in locate(data)])
    if isinstance(data, pd.DataFrame | pd.Series):
        return from_frame(pd.DataFrame(data), settings)
    if isinstance(data, Mapping):
        if all(np.ndim(column) == 1 for column in data.values()):
            return from_frame(pd.DataFrame(dict(data)), settings)
        return _adjusted(from_arrays(data, settings.key), settings)
    if isinstance(data, list | tuple):
        if not data:
            raise InputError("The list of data is empty. Give at least one file, table or array.")
        if isinstance(data[0], str | os.PathLike | Series) or _is_table(data[0]):
            return join([_read(part, settings) for part in data])
    elif hasattr(data, "to_pandas"):
        return _read(data.to_pandas(), settings)
    elif hasattr(data, "detach"):
        data = data.detach().cpu().numpy()
    elif not hasattr(data, "__array__"):
        raise InputError(
            f"Cannot read a {type(data).__name__}. Give a path, a DataFrame, an array or a list of them."
        )
    return _adjusted(Series.of(data), settings)


def _is_table(part: Any) -> bool:
    """Whether a list's item is a whole sequence, and not one row of numbers."""
    if isinstance(part, list | tuple):
        return bool(part) and np.ndim(part[0]) > 0
    return len(getattr(part, "shape", ())) >= 2


def _read_location(location: Location, settings: DataSettings) -> Series:
    if location.is_folder:
        files = location.files()
        if not files:
            raise InputError(f"The folder {location.path} holds no CSV, Parquet, HDF5 or NumPy file.")
        if not all(file.suffix in PARQUET for file in files) or not _parts_of_one_table(files, location):
            return join([_read_location(file, settings) for file in files])
    with blaming(location.name):
        content, notes = open_content(location, settings)
        series = (
            _adjusted(content, settings) if isinstance(content, Series) else from_frame(content, settings)
        )
    return series.noting(*notes)


def _parts_of_one_table(files: list[Location], folder: Location) -> bool:
    """Spark, Dask and pyarrow name their parts alike. Other Parquet files are a sequence each."""
    inside = [file.path.removeprefix(folder.path).lstrip("/") for file in files]
    return folder.suffix in PARQUET or all(
        "=" in path or path.startswith(("part-", "part.", "part_", "data_")) for path in inside
    )


def open_content(location: Location, settings: DataSettings) -> tuple[Series | pd.DataFrame, list[str]]:
    """What a file holds, with no column given a role yet, and notes on what was skipped."""
    if location.is_folder:
        return read_parquet_parts(location), []
    if location.suffix in PARQUET:
        return read_parquet(location), []
    if location.suffix in NUMPY:
        return read_numpy(location, settings.key), []
    if location.suffix in HDF5:
        from scdm_dist.data.formats.hdf5 import read_hdf5

        return read_hdf5(location, settings.key)
    if location.suffix in _UNREAD:
        raise InputError(f"{location.suffix} files are not read. Save the table as CSV or Parquet.")
    return read_delimited(location, settings)


def _adjusted(series: Series, settings: DataSettings) -> Series:
    """Apply the settings that make sense for a bare array."""
    if settings.transpose:
        turned = series.values.reshape(len(series.bounds) - 1, -1, len(series.names)).swapaxes(1, 2)
        series = Series.of(turned).noting(*series.notes)
    return series.without(settings.ignore)
