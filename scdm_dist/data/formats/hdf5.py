"""HDF5 files, through h5py alone: pandas and PyTables unpickle attributes as they open a file."""

import pickletools
import re
from contextlib import suppress
from typing import Any

import h5py
import numpy as np
import pandas as pd

from scdm_dist.config.data import DataSettings
from scdm_dist.data.disk.lazy import View
from scdm_dist.data.disk.scratch import Scratch
from scdm_dist.data.formats.containers import from_arrays
from scdm_dist.data.formats.locations import Location
from scdm_dist.data.layout.wide import WideTable, plain_numbers
from scdm_dist.data.series import Series
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError

_PICKLED_NONE = "N."


def read_hdf5(
    location: Location, settings: DataSettings, scratch: Scratch | None = None
) -> tuple[Series | pd.DataFrame | WideTable, list[str]]:
    """A pandas frame or plain arrays, and notes on what was left out."""
    key, notes = settings.key, list[str]()
    with location.seekable() as source, h5py.File(source, "r") as file:
        nodes: dict[str, Any] = {}
        file.visititems(nodes.__setitem__)  # follows no link to another file
        arrays = {name: node for name, node in nodes.items() if isinstance(node, h5py.Dataset)}
        if any(array.external or array.is_virtual for array in arrays.values()):
            raise InputError("Its values are stored in other files. Save them into one file.")
        frames = [name for name, node in nodes.items() if _attribute(node, "pandas_type").startswith("frame")]
        key = key.strip("/") if key else frames[0] if len(frames) == 1 else None
        if key is None and frames:
            raise InputError(f"It holds several frames. Set key to one of: {listing(frames)}.")
        if key not in frames:
            return from_arrays(arrays, key), notes
        parts = {
            name.removeprefix(f"{key}/"): array
            for name, array in arrays.items()
            if name.startswith(f"{key}/")
        }
        if scratch and (large := _large_frame(parts, settings, scratch)):
            return large, notes
        frame = _table_frame(parts["table"], nodes[key]) if "table" in parts else _fixed_frame(parts, notes)
        return frame, notes


def _attribute(node: Any, name: str) -> str:
    value = node.attrs.get(name, "")
    text = value.decode("latin-1") if isinstance(value, bytes) else value
    return text if isinstance(text, str) and text != _PICKLED_NONE else ""


def _literals(node: Any, name: str) -> list[Any]:
    """The strings and numbers in a pickled attribute, found by disassembling it, which runs nothing."""
    kinds = ("UNICODE", "STRING", "INT", "LONG", "FLOAT")
    found = []
    with suppress(ValueError):
        for opcode, argument, _ in pickletools.genops(_attribute(node, name).encode("latin-1")):
            if any(kind in opcode.name for kind in kinds):
                found.append(argument)
    return found


def _labels(values: np.ndarray, kind: str, zone: str = "") -> pd.Index:
    if values.dtype.kind == "S":
        return pd.Index(np.char.decode(values, "utf-8"))
    if not (time := re.fullmatch(r"(datetime64|timedelta64)(?:\[(\w+).*\])?", kind)):
        return pd.Index(values)
    labels = pd.Index(values.view(f"{time.group(1)}[{time.group(2) or 'ns'}]"))
    if zone:
        labels = labels.tz_localize("UTC")
        # A zone with no name is pickled. The instants hold without it.
        with suppress(ValueError, LookupError):
            labels = labels.tz_convert(zone)
    return labels


def _axis(parts: dict[str, Any], name: str) -> pd.Index:
    if name not in parts:
        levels = range(sum(part.startswith(f"{name}_level") for part in parts))
        return pd.MultiIndex.from_arrays(
            [_axis(parts, f"{name}_level{i}")[parts[f"{name}_label{i}"][:]] for i in levels]
        )
    node = parts[name]
    if node.dtype.kind == "O":
        raise InputError("Its labels are pickled, and are not loaded. Save the frame as Parquet.")
    labels = _labels(node[:], _attribute(node, "kind"), _attribute(node, "tz"))
    return labels.rename(_attribute(node, "name") or None)


def _fixed_frame(parts: dict[str, Any], notes: list[str]) -> pd.DataFrame:
    blocks = []
    for number in range(sum(name.endswith("_values") for name in parts)):
        node, columns = parts[f"block{number}_values"], _axis(parts, f"block{number}_items")
        if node.dtype.kind == "O":
            notes.append(f"Left out, as pickled text or objects: {listing(columns)}.")
        elif (kind := _attribute(node, "value_type")).startswith("datetime"):
            stamps = [_labels(np.ascontiguousarray(each), kind) for each in node[:].reshape(len(node), -1).T]
            blocks.append(pd.DataFrame(dict(zip(columns, stamps, strict=True))))
        else:
            blocks.append(pd.DataFrame(node[:], columns=columns, copy=False))
    if not blocks:
        raise InputError("Its columns are all pickled, and are not loaded. Save the frame as Parquet.")
    frame = pd.concat(blocks, axis=1)
    if len(blocks) > 1:
        frame = frame[[name for name in _axis(parts, "axis0") if name in frame.columns]]
    return frame.set_axis(_axis(parts, "axis1"))


def _large_frame(parts: dict[str, Any], settings: DataSettings, scratch: Scratch) -> WideTable | None:
    """A fixed frame of nothing but floats, if it does not fit in memory."""
    node = parts.get("block0_values")
    if node is None or "block1_values" in parts or node.dtype not in (np.float32, np.float64):
        return None
    if scratch.fits(node.nbytes):
        return None
    empty = pd.DataFrame(node[:0], columns=_axis(parts, "block0_items"))
    if not (stored := plain_numbers(empty, settings)).any():
        return None
    values = scratch.copied(node.__getitem__, node.shape, node.dtype)
    frame = pd.DataFrame(values[:, ~stored], _axis(parts, "axis1"), copy=False)
    return WideTable(empty.columns, stored, frame, View(values, columns=stored))


def _table_frame(table: Any, group: Any) -> pd.DataFrame:
    records, columns = table[:], {}
    for field in records.dtype.names[1:]:
        cells = records[field].reshape(len(records), -1)
        names = _literals(table, f"{field}_kind")
        if len(names) != cells.shape[1]:
            raise InputError(
                "Its column names are pickled objects, and are not loaded. Save the frame as Parquet."
            )
        for name, column in zip(names, cells.T, strict=True):
            columns[name] = _labels(np.ascontiguousarray(column), _attribute(table, f"{field}_dtype"))
    zone = "UTC" if "tz" in (info := _literals(group, "info")) else ""
    zone = next((each for each in info if isinstance(each, str) and "/" in each), zone)
    index = _labels(np.ascontiguousarray(records["index"]), _attribute(table, "index_kind"), zone)
    order = dict.fromkeys(name for name in _literals(group, "non_index_axes")[1:] if name in columns)
    return pd.DataFrame(order | columns).set_axis(index)
