"""Parquet, Arrow and npy files that do not fit in memory, copied to disk a few columns or rows at a time."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from scdm_dist.config.data import DataSettings
from scdm_dist.data.disk.lazy import pieces
from scdm_dist.data.disk.scratch import Scratch
from scdm_dist.data.formats.containers import parquet_footer, parquet_parts
from scdm_dist.data.formats.locations import ARROW, PARQUET, Location
from scdm_dist.data.layout.wide import WideTable, plain_numbers
from scdm_dist.data.series import Series

_BATCH_ROWS = 2**16
"""Small row groups are read together, up to about this many rows."""
_MOST_THREADS = 8
_COPIES = 3
"""A table that is read whole is held by Arrow, by pandas and as the series, and Arrow keeps what it frees."""


class Batch(NamedTuple):
    names: set[str]
    read: Callable[[list[str]], Any]
    """Gives these of its `names`, as an Arrow table."""
    constants: dict[str, Any]
    """The columns that its folders stand for."""


def open_large(location: Location, settings: DataSettings, scratch: Scratch) -> WideTable | Series | None:
    """None for a file that fits, or that can only be read whole."""
    if location.codec or settings.transpose:
        return None
    if location.is_folder or location.suffix in PARQUET:
        return _parquet(location, settings, scratch)
    if location.suffix in ARROW:
        return _arrow(location, settings, scratch)
    return _npy(location, scratch) if location.suffix == ".npy" else None


def _parquet(location: Location, settings: DataSettings, scratch: Scratch) -> WideTable | None:
    import pyarrow.dataset as ds
    import pyarrow.parquet as pq

    if location.is_folder:
        parts, groups = parquet_parts(location)
        schema = parts.schema
        files = {
            part.path: ds.get_partition_keys(part.partition_expression) for part in parts.get_fragments()
        }
    else:
        schema, lengths = parquet_footer(location)
        files, groups = {location.path: {}}, [lengths]

    @contextmanager
    def opened(path: str, numbers: list[int]) -> Iterator[Batch]:
        with location.system.open_input_file(path) as source:
            file = pq.ParquetFile(source)
            yield Batch(set(file.schema_arrow.names), partial(file.read_row_groups, numbers), files[path])

    cuts = [(path, *cut) for path, lengths in zip(files, groups, strict=True) for cut in _together(lengths)]
    batches = [opened(path, numbers) for path, numbers, _ in cuts]
    return _table(schema, [rows for *_, rows in cuts], batches, settings, scratch)


def _together(lengths: list[int]) -> Iterator[tuple[list[int], int]]:
    """The numbers of neighbouring row groups, and how many rows they hold."""
    batch = np.cumsum([0, *lengths])[:-1] // _BATCH_ROWS
    for each in np.unique(batch):
        numbers = np.flatnonzero(batch == each).tolist()
        yield numbers, sum(lengths[number] for number in numbers)


def _arrow(location: Location, settings: DataSettings, scratch: Scratch) -> WideTable | None:
    with location.system.open_input_file(location.path) as source:
        file = pa.ipc.open_file(source)
        schema = file.schema

        def read(number: int, names: list[str]) -> Any:
            wanted = pa.ipc.IpcReadOptions(included_fields=[schema.get_field_index(name) for name in names])
            return pa.ipc.open_file(source, options=wanted).get_batch(number)

        if len(set(schema.names)) < max(len(schema), 1):
            return None
        sizes = [len(read(number, schema.names[:1])) for number in range(file.num_record_batches)]
        names = set(schema.names)
        batches = [nullcontext(Batch(names, partial(read, number), {})) for number in range(len(sizes))]
        return _table(schema, sizes, batches, settings, scratch)


def _table(
    schema: pa.Schema,
    sizes: list[int],
    batches: Sequence[AbstractContextManager[Batch]],
    settings: DataSettings,
    scratch: Scratch,
) -> WideTable | None:
    narrow = all(field.type == pa.float32() for field in schema if pa.types.is_floating(field.type))
    if scratch.fits(_COPIES * sum(sizes) * len(schema) * (4 if narrow else 8)):
        return None
    empty = schema.empty_table().to_pandas(date_as_object=False)
    if not (stored := plain_numbers(empty, settings)).any():
        return None
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    names = np.array([name for name in schema.names if name not in index], object)[stored].tolist()
    plain, fields = set(names), [schema.field(name) for name in names]
    rest = pa.schema([field for field in schema if field.name not in plain])
    dtype = np.float32 if all(each == np.float32 for each in empty.dtypes[stored]) else np.float64
    numbers = scratch.on_disk(sizes, len(names), dtype)

    def store(opening: AbstractContextManager[Batch], rows: int, stop: int) -> pa.Table:
        """Writes a batch's plain numbers, and returns its other columns."""
        with opening as batch:
            for piece in pieces(len(names), rows):
                values = np.empty((len(names[piece]), rows), dtype)
                for place, column in enumerate(_columns(batch, rows, fields[piece])):
                    values[place] = column.to_numpy(zero_copy_only=False)
                numbers[stop - rows : stop, piece] = values.T
            return pa.table(_columns(batch, rows, list(rest)), rest.names).cast(rest)

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as threads:
        others = list(threads.map(store, batches, sizes, accumulate(sizes)))
    frame = pa.concat_tables(others).replace_schema_metadata(schema.metadata).to_pandas(date_as_object=False)
    del others
    pa.default_memory_pool().release_unused()
    return WideTable(empty.columns, stored, frame, numbers)


def _columns(batch: Batch, rows: int, fields: list[pa.Field]) -> list[Any]:
    """A column that the batch lacks is its folder's constant, or is missing."""
    table = batch.read([field.name for field in fields if field.name in batch.names])
    found = dict(zip(table.schema.names, table.columns, strict=True))
    return [
        found[field.name]
        if field.name in found
        else pa.repeat(pa.scalar(batch.constants.get(field.name), field.type), rows)
        for field in fields
    ]


def _npy(location: Location, scratch: Scratch) -> Series | None:
    with location.seekable() as file:
        if np.lib.format.read_magic(file) != (1, 0):  # later versions are for records with many fields
            return None
        shape, by_column, dtype = np.lib.format.read_array_header_1_0(file)
        kept = dtype if dtype in (np.float32, np.float64) else np.dtype(np.float64)
        known = dtype.kind in "biuf" and len(shape) in ((2,) if by_column else (2, 3))
        if not known or scratch.fits(math.prod(shape) * kept.itemsize):
            return None
        rows, columns = math.prod(shape[:-1]), shape[-1]

        def read_next(length: int, piece: slice) -> np.ndarray:
            count = piece.stop - piece.start
            if len(content := file.read(size := count * length * dtype.itemsize)) < size:
                raise EOFError("it ends before its last row")
            return np.frombuffer(content, dtype).reshape(count, length)

        if by_column:
            values = scratch.on_disk([rows], columns, kept)
            for piece in pieces(columns, rows):
                values[:, piece] = read_next(rows, piece).T
        else:
            values = scratch.copied(partial(read_next, columns), (rows, columns), kept)
    bounds = np.arange(0, rows + 1, shape[-2])
    return replace(Series.of(np.empty((0, columns))), values=values, bounds=bounds)
