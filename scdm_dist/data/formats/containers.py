"""Binary formats: NumPy archives and Parquet. No pickle in them is loaded."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from scdm_dist.data.formats.locations import Location
from scdm_dist.data.series import Series, join
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError

_SPLITS = ("X_train", "X_val", "X_test")
_DATE_PARTS = ("year", "month", "week", "day", "hour", "date", "dt")
_PARQUET_BLOCK_CELLS = 2**23


def read_numpy(location: Location, key: str | None) -> Series | pd.DataFrame:
    with location.seekable() as file:
        loaded = np.load(file, allow_pickle=False)
        if not isinstance(loaded, np.ndarray):
            return from_arrays(loaded, key)
    return pd.DataFrame(loaded) if loaded.dtype.names else Series.of(loaded)


def from_arrays(arrays: Mapping[str, Any], key: str | None) -> Series:
    """The series among named arrays: in the SCDM authors' layout, in LargeST's, or the only table."""
    names, notes = None, []
    if label := next((each for each in ("variable_names", "names", "columns") if each in arrays), None):
        try:
            names = [_text(name) for name in arrays[label][:]]
        except ValueError:
            notes.append(f"{label} is pickled and was not loaded, so variables are numbered.")
    if key is None and {"data", "mean", "std"} <= set(arrays) and (data := arrays["data"]).ndim == 3:
        mean, deviation = np.asarray(arrays["mean"]), np.asarray(arrays["std"])
        flow = np.asarray(data[..., 0], np.float64) * deviation + mean
        flow[np.abs(flow) < 1e-5 * deviation] = 0  # undo the rounding, so that outages are zeros again
        return Series.of(flow, names).noting("Read as LargeST's [time, sensor, channel], keeping the flow.")
    if key is None and "X" not in arrays and (splits := [split for split in _SPLITS if split in arrays]):
        parts = [Series.of(np.asarray(arrays[split]), names) for split in splits]
        return join(parts).noting(*notes, f"Read {listing(splits)} as separate sequences.")
    if key is None and "X" not in arrays:
        tables = [name for name in arrays if name not in ("A", label) and arrays[name].ndim in (2, 3)]
        if len(tables) != 1:
            raise InputError(
                f"Cannot tell which array holds the series. Set key to one of: {listing(arrays)}."
            )
        key = tables[0]
    if (key := key or "X") not in arrays:
        raise InputError(f"There is no array {key}. Set key to one of: {listing(arrays)}.")
    return Series.of(np.asarray(arrays[key]), names).noting(*notes)


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def read_parquet_parts(folder: Location) -> pd.DataFrame:
    return parquet_parts(folder)[0].to_table().to_pandas(self_destruct=True, date_as_object=False)


def parquet_parts(folder: Location) -> tuple[Any, list[list[int]]]:
    """One Arrow dataset, and the lengths of each part's row groups.

    A folder like sensor=7 adds a column, unless it repeats the date.
    """
    import pyarrow.dataset as ds

    files, stored, groups = folder.files(), None, []
    for file in files:  # one at a time, as the footers of wide parts are large
        schema, lengths = parquet_footer(file)
        stored = (
            schema if stored is None else pa.unify_schemas([stored, schema], promote_options="permissive")
        )
        groups.append(lengths)
    assert stored is not None
    paths = [file.path for file in files]
    parts = ds.dataset(paths, filesystem=folder.system, partitioning="hive", partition_base_dir=folder.path)
    dated = any(pa.types.is_timestamp(field.type) or "time" in field.name.lower() for field in stored)
    names = set(stored.names)
    for field in parts.schema:
        if field.name not in names and not (dated and field.name.lower() in _DATE_PARTS):
            stored = stored.append(field)
    return parts.replace_schema(stored), groups


def parquet_footer(location: Location) -> tuple[pa.Schema, list[int]]:
    """The schema, and the length of each row group."""
    import pyarrow.parquet as pq

    with location.system.open_input_file(location.path) as source:
        file = pq.ParquetFile(source)
    return file.schema_arrow, [file.metadata.row_group(each).num_rows for each in range(file.num_row_groups)]


def read_parquet(location: Location) -> pd.DataFrame:
    import pyarrow.parquet as pq

    with location.system.open_input_file(location.path) as source:
        file = pq.ParquetFile(source)
        schema, rows = file.schema_arrow, file.metadata.num_rows
        floats = [field.name for field in schema if pa.types.is_floating(field.type)]
        indexed = [name for name in (schema.pandas_metadata or {}).get("index_columns", ()) if name in floats]
        if rows * len(floats) <= _PARQUET_BLOCK_CELLS or indexed:
            return file.read().to_pandas(date_as_object=False)
        # A few columns at a time, straight into the final array: the whole table would be a second copy.
        single = all(schema.field(name).type == pa.float32() for name in floats)
        values = np.empty((len(floats), rows), np.float32 if single else np.float64)
        width = max(1, _PARQUET_BLOCK_CELLS // rows)
        for start in range(0, len(floats), width):
            for row, column in enumerate(file.read(floats[start : start + width]).columns, start):
                values[row] = column.to_numpy()
        others = [field.name for field in schema if not pa.types.is_floating(field.type)]
        rest = file.read(others, use_pandas_metadata=True).to_pandas(date_as_object=False)
    numbers = pd.DataFrame(values.T, index=rest.index if others else None, columns=floats, copy=False)
    return pd.concat([rest, numbers], axis=1) if rest.shape[1] else numbers
