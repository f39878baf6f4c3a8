"""Graphs and other side tables that users give, from files or from memory."""

import io
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from scdm_dist.config.data import DataSettings
from scdm_dist.data.formats.formulas import unguard
from scdm_dist.data.formats.locations import NUMPY, PARQUET, Location, blaming, locate
from scdm_dist.data.layout.numerals import is_blank, is_number
from scdm_dist.data.read import open_content
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError

_ENDS = (("source", "target"), ("from", "to"), ("cause", "effect"), ("src", "dst"), ("parent", "child"))


def read_table(path: str | os.PathLike[str]) -> pd.DataFrame:
    """A CSV or Parquet table whose names stay text. It undoes what `write_table` does for spreadsheets."""
    location = locate(path)[0]
    with blaming(location.name):
        frame = open_content(location, DataSettings())[0]
        if not isinstance(frame, pd.DataFrame):
            return frame.to_frame()
    for name, dtype in frame.dtypes.items():
        if dtype.kind in "OSU":
            frame[name] = frame[name].map(lambda cell: unguard(cell) if isinstance(cell, str) else cell)
    return frame


def read_edges(graph: Any, names: Sequence[str] | None = None) -> pd.DataFrame:
    """An edge table with `source` and `target` as text, and whatever other columns it had.

    `graph` is an edge table, an adjacency matrix [source, target], a file of either, a list of pairs or a
    networkx graph. A matrix without labels takes `names` in order. Given `names`, any other name is refused.
    `attrs["matrix"]` is set when the graph came as a matrix.
    """
    if isinstance(graph, str | os.PathLike):
        graph = read_graph_file(graph)
    elif hasattr(graph, "is_directed"):
        graph = pd.DataFrame(
            [
                {**facts, "source": source, "target": target}
                for source, target, facts in graph.edges(data=True)
            ]
            or {"source": [], "target": []}
        )
    elif isinstance(graph, list | tuple) and (
        not graph or isinstance(graph[0], tuple) or isinstance(graph[0][0], str)
    ):
        graph = pd.DataFrame(graph, columns=["source", "target", "lag"][: len(graph[0]) if graph else 2])
    elif not isinstance(graph, pd.DataFrame | Mapping) and np.ndim(graph) != 2:
        raise InputError("A graph is a table of source and target, or a square matrix [source, target].")
    edges = _as_edges(
        pd.DataFrame(graph if isinstance(graph, pd.DataFrame | Mapping) else np.asarray(graph)), names
    )
    if edges[["source", "target"]].isna().any(axis=None):
        raise InputError("An edge of the graph lacks its source or its target.")
    edges = edges.astype({"source": str, "target": str}).reset_index(drop=True)
    if names is not None and (unknown := sorted({*edges["source"], *edges["target"]} - set(names))):
        raise InputError(f"The graph names {listing(unknown)}, but the variables are {listing(names)}.")
    return edges


def read_graph_file(path: str | os.PathLike[str]) -> pd.DataFrame:
    """An edge table with `source` and `target`, or a whole matrix with any row labels as its index."""
    frame = _from_file(locate(path)[0])
    if ends := _ends(frame.columns):
        return frame.rename(columns=dict(zip(ends, ("source", "target"), strict=True)))
    labelled = frame.shape[1] > 2 and frame.dtypes.iloc[0].kind in "OSU"
    return frame.set_index(frame.columns[0]).rename_axis(None) if labelled else frame


def _from_file(location: Location) -> pd.DataFrame:
    with blaming(location.name):
        if location.suffix in NUMPY:
            with location.seekable() as file:
                loaded = np.load(file, allow_pickle=False)
                if isinstance(loaded, np.ndarray):
                    return pd.DataFrame(loaded)
                if "A" not in loaded:
                    raise InputError(f"There is no adjacency matrix A among {listing(loaded)}.")
                labels = loaded["variable_names"].astype(str) if "variable_names" in loaded else None
                return pd.DataFrame(loaded["A"], index=labels, columns=labels)
        if location.suffix in PARQUET:
            return open_content(location, DataSettings())[0]
        return _from_text(location)


def _from_text(location: Location) -> pd.DataFrame:
    """Every cell is read as text first, since names may look like numbers or like missing values."""
    with io.TextIOWrapper(location.stream(), encoding="utf-8-sig") as stream:
        text = stream.read()
    separator = next((mark for mark in "\t;," if mark in text.lstrip().partition("\n")[0]), r"\s+")
    cells = pd.read_csv(
        io.StringIO(text), sep=separator, header=None, dtype=str, na_filter=False, skipinitialspace=True
    )
    head = [unguard(cell.strip()) for cell in cells.iloc[0]]
    if not _ends(head):
        if cells.shape[0] == cells.shape[1] and all(map(is_number, head)):
            return cells.astype(float)
        if cells.shape[1] <= 3 and cells.shape[0] - cells.shape[1] not in (0, 1) and head[0]:
            head = ["source", "target", "weight"][: cells.shape[1]]
            cells = pd.concat([cells.iloc[:1], cells])
    frame = cells.iloc[1:].set_axis(head, axis=1).reset_index(drop=True)
    labels = _ends(head) or (head[:1] if frame.shape[1] > frame.shape[0] or not head[0] else [])
    for name in head:
        column = frame[name].str.strip()
        if name not in labels and all(is_number(cell) or is_blank(cell) for cell in column.unique()):
            frame[name] = pd.to_numeric(
                column.str.lower().replace({"true": "1", "false": "0"}), errors="coerce"
            )
        else:
            frame[name] = column.map(unguard)
    return frame


def _ends(columns: Sequence[Any]) -> list[Any]:
    spelled = {str(column).lower(): column for column in columns}
    return next(([spelled[a], spelled[b]] for a, b in _ENDS if a in spelled and b in spelled), [])


def _as_edges(frame: pd.DataFrame, names: Sequence[str] | None) -> pd.DataFrame:
    if ends := _ends(frame.columns):
        return frame.rename(columns=dict(zip(ends, ("source", "target"), strict=True)))
    if frame.shape[1] == 2 and all(dtype.kind in "OSU" for dtype in frame.dtypes):
        return frame.set_axis(["source", "target"], axis=1)
    if frame.shape[1] == frame.shape[0] + 1:
        frame = frame.set_index(frame.columns[0])
    if frame.shape[0] != frame.shape[1] or any(dtype.kind not in "biuf" for dtype in frame.dtypes):
        raise InputError(
            f"A graph needs columns named source and target, or must be a square matrix of numbers. "
            f"This one has {len(frame):,} rows, and columns {listing(frame.columns)}."
        )
    targets, numbered = frame.columns.astype(str), pd.RangeIndex(len(frame)).astype(str)
    if targets.equals(numbered) and (names is None or set(names) != set(numbered)):
        if names is not None and len(names) != len(frame):
            raise InputError(
                f"The matrix has no names and {len(frame):,} rows, for {len(names):,} variables."
            )
        targets = pd.Index([f"x{i}" for i in numbered] if names is None else list(names))
    sources = targets if frame.index.astype(str).equals(numbered) else frame.index.astype(str)
    weights = np.nan_to_num(frame.to_numpy(np.float64))
    source, target = np.nonzero(weights)
    edges = pd.DataFrame(
        {"source": sources[source], "target": targets[target], "weight": weights[source, target]}
    )
    edges.attrs["matrix"] = True
    return edges
