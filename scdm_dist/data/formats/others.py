"""Spreadsheets, NetCDF, MATLAB, JSON and Arrow files, each through its usual library."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from scdm_dist.config.data import DataSettings
from scdm_dist.data.formats.containers import from_arrays
from scdm_dist.data.formats.delimited import read_delimited
from scdm_dist.data.formats.locations import Location, Text
from scdm_dist.data.names import SEPARATOR
from scdm_dist.data.series import Series
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError

Content = tuple[Series | pd.DataFrame, list[str]]


def sheet_as_text(location: Location, key: str | None) -> tuple[Text, list[str]]:
    """The cells of a sheet as a text table, in which titles and headers are found as in any other."""
    from python_calamine import CalamineError

    try:
        with location.seekable() as file, pd.ExcelFile(file, engine="calamine") as book:
            names = book.sheet_names
            if key is not None and key not in names:
                raise InputError(f"There is no sheet {key}. Set key to one of: {listing(names)}.")
            cells = pd.read_excel(book, key or names[0], header=None, dtype=object, na_filter=False)
    except CalamineError as error:
        raise InputError(f"It is not a whole spreadsheet ({error}). Save it again.") from error
    chosen = f"Read the sheet {names[0]}. Set key for another: {listing(names[1:])}."
    text = Text(cells.to_csv(sep="\t", header=False, index=False))
    return text, [chosen] if key is None and names[1:] else []


def read_spreadsheet(location: Location, settings: DataSettings) -> Content:
    text, notes = sheet_as_text(location, settings.key)
    frame, skipped = read_delimited(text, settings.model_copy(update={"separator": "\t"}))
    return frame, notes + skipped


def read_netcdf(location: Location, settings: DataSettings) -> Content:
    try:
        import h5netcdf  # noqa: F401
        import xarray
    except ImportError as error:
        raise InputError("NetCDF needs an extra: pip install 'scdm-dist[netcdf]'.") from error
    with location.seekable() as file, xarray.open_dataset(file) as dataset:
        return from_xarray(dataset, settings), []


def from_xarray(dataset: Any, settings: DataSettings) -> pd.DataFrame:
    """A column for each variable that runs in time, at each place along its other dimensions."""
    if not hasattr(dataset, "data_vars"):
        dataset = dataset.to_dataset(name=dataset.name or "value")
    dated = [name for name in dataset.dims if dataset[name].dtype.kind == "M" or str(name).lower() == "time"]
    time = settings.time if settings.time in dataset.dims else next(iter(dated or dataset.dims), None)
    bounds = {each.attrs.get("bounds") for each in dataset.coords.values()}
    arrays = {
        str(name): array
        for name, array in dataset.data_vars.items()
        if time in array.dims and array.dtype.kind in "biuf" and name not in bounds
    }
    if not arrays or settings.key not in (None, *arrays):
        raise InputError(
            f"No variable {settings.key or 'runs in time'}. It has {listing(dataset.data_vars)}."
        )
    arrays = {settings.key: arrays[settings.key]} if settings.key else arrays
    others = list(dict.fromkeys(each for array in arrays.values() for each in array.dims if each != time))
    labels, columns = [], []
    for name, array in arrays.items():
        places = [dataset.get_index(each).astype(str) if each in array.dims else [""] for each in others]
        labels.append(pd.MultiIndex.from_product([[name], *places], names=["variable", *others]))
        columns.append(
            array.transpose(time, *others, missing_dims="ignore").values.reshape(array.sizes[time], -1)
        )
    names = labels[0].append(labels[1:])
    if len(arrays) == 1 and others:
        names = names.droplevel(0)
    names = names if names.nlevels > 1 else names.get_level_values(0)
    return pd.DataFrame(np.hstack(columns), dataset.get_index(time), names, copy=False)


def read_matlab(location: Location, settings: DataSettings) -> Content:
    from scipy.io import matlab

    try:
        with location.seekable() as file:
            stored = matlab.loadmat(file, simplify_cells=True)
    except NotImplementedError as error:
        raise InputError("It is in MATLAB's format 7.3. Save it with -v7, or with writetable.") from error
    except (matlab.MatReadError, TypeError) as error:
        raise InputError(f"It is not a whole MATLAB file ({error}). Save it again.") from error
    arrays = {}
    for name, value in pd.json_normalize(stored, sep=".").iloc[0].items():  # the fields of structs too
        if isinstance(value, np.ndarray) and value.ndim and not name.startswith("__"):
            arrays[name] = np.char.strip(value) if value.dtype.kind == "U" else value  # rows are padded
    if {array.shape for array in arrays.values()} == {(max(map(len, arrays.values()), default=0),)}:
        return pd.DataFrame(arrays), []
    return from_arrays(arrays, settings.key), []


def read_json_lines(location: Location, settings: DataSettings) -> Content:
    with location.text(settings.encoding) as lines:
        records = [_record(line, number) for number, line in enumerate(lines, 1) if line.strip()]
    frame = pd.json_normalize(records, sep=SEPARATOR)
    nested = [name for name in frame if frame[name].dtype == object and list in set(map(type, frame[name]))]
    return frame.drop(columns=nested), [f"Left out, as lists: {listing(nested)}."] if nested else []


def _record(line: str, number: int) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(record := json.loads(line), dict):
            return record
    raise InputError(f"Line {number:,} is not one JSON object of names and values: {line.strip()!r:.60}")


def read_arrow(location: Location, settings: DataSettings) -> Content:
    with location.seekable() as file:
        return pa.ipc.open_file(file).read_all().to_pandas(date_as_object=False), []
