"""Graphs that users give, from files or from memory."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from scdm_dist.data.formats.containers import read_parquet
from scdm_dist.data.formats.locations import NUMPY, PARQUET, Location, blaming, locate
from scdm_dist.data.formats.side_tables import SideTable
from scdm_dist.data.layout.numerals import is_blank, is_number
from scdm_dist.data.layout.roles import is_footer
from scdm_dist.data.names import spelled_as
from scdm_dist.data.series import require_distinct
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError

_ENDS = (("source", "target"), ("from", "to"), ("cause", "effect"), ("src", "dst"), ("parent", "child"))
_FACTS = ("lag", "score", "weight", "hidden")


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
    for end in ("source", "target") if names is not None else ():
        edges[end] = pd.Series(spelled_as(edges[end], names or ()), dtype=edges[end].dtype)
    if names is not None and (unknown := sorted({*edges["source"], *edges["target"]} - set(names))):
        raise InputError(f"The graph names {listing(unknown)}, but the variables are {listing(names)}.")
    return edges


def edge_positions(graph: Any, names: Sequence[str], levels: pd.DataFrame | None) -> np.ndarray:
    """int64 [edge, 2]: the positions in `names` of each edge's source and target.

    Where names have `levels`, an end may be a tuple of them, or only the first, such as a service. An edge
    between services joins their variables whose other levels are the same or, if none are, all of them.
    """
    members: dict[str, dict[tuple[str, ...], int]] = {}
    for position, parts in enumerate(() if levels is None else levels.itertuples(index=False, name=None)):
        members.setdefault(parts[0], {})[parts[1:]] = members.setdefault(str(parts), {})[()] = position
    members |= {name: {(): position} for position, name in enumerate(names)}
    try:
        edges = read_edges(graph, names)
    except InputError:
        if levels is None:
            raise
        edges = _past_silent_services(read_edges(graph), set(members), list(levels.iloc[:, 0].unique()))
    pairs: list[tuple[int, int]] = []
    for source, target in zip(edges["source"], edges["target"], strict=True):
        sources, targets = members[source], members[target]
        alike = [(position, targets[rest]) for rest, position in sources.items() if rest in targets]
        pairs += alike or product(sources.values(), targets.values())
    return np.array(pairs, np.int64).reshape(-1, 2)


def _past_silent_services(edges: pd.DataFrame, known: set[str], services: list[str]) -> pd.DataFrame:
    """A call graph often lists a few services that have no metrics. Their neighbours are joined instead."""
    named, edges = {*edges["source"], *edges["target"]}, edges[["source", "target"]]
    silent = sorted(named - known)
    if silent and len(named.intersection(services)) <= len(silent):
        raise InputError(f"The graph names {listing(silent)}, but the variables are of {listing(services)}.")
    for service in silent:
        into, out = edges["target"] == service, edges["source"] == service
        bridges = edges.loc[into & ~out, ["source"]].merge(edges.loc[out & ~into, ["target"]], how="cross")
        edges = pd.concat([edges[~into & ~out], bridges], ignore_index=True)
    if silent:
        warnings.warn(f"The graph names {listing(silent)}, of which there are no variables.", stacklevel=2)
    return edges


def read_graph_file(path: str | os.PathLike[str]) -> pd.DataFrame:
    """An edge table with `source` and `target`, or a whole matrix with any row labels as its index."""
    frame = _from_file(locate(path)[0])
    if _ends(frame.columns):
        return _with_usual_names(frame)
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
        return read_parquet(location) if location.suffix in PARQUET else _from_text(SideTable(location))


def _from_text(table: SideTable) -> pd.DataFrame:
    if (header := table.find_row(_ends)) is not None:
        names = table.row(header)
        require_distinct(filter(None, names))
        source, target = map(names.index, _ends(names))
        body = table.cells.iloc[header + 1 :]
        sources, targets = body.iloc[:, source], body.iloc[:, target]
        units_or_totals = (targets == "") & ((sources == "") | sources.map(is_footer))
        return table.frame(body[~units_or_totals], names, text=(source, target))
    first = table.find_row(_spans_the_table) or 0
    head, rows, width = table.row(first), len(table.cells) - first, table.cells.shape[1]
    if rows == width and all(map(is_number, head)):
        return table.frame(table.cells[first:], range(width))
    if width in (2, 3) and head[0]:
        second_column = table.cells.iloc[first + 1 :, 1]
        if rows - width not in (0, 1) or not all(is_number(cell) or is_blank(cell) for cell in second_column):
            return table.frame(table.cells[first:], ["source", "target", "weight"][:width], text=(0, 1))
    require_distinct(head)
    matrix = table.frame(table.cells[first + 1 :], head, text=(0,) if not head[0] or width >= rows else ())
    last = table.row(-1)[0]
    return matrix.iloc[:-1] if is_footer(last) and last not in head else matrix


def _spans_the_table(row: list[str]) -> bool:
    """Unlike a title, or a heading that is repeated over a group of columns."""
    return all(row[1:2]) if len(row) <= 3 else all(row[1:]) and (len({*row[1:]}) > 1 or is_number(row[1]))


def _ends(columns: Iterable[Any]) -> list[Any]:
    spelled = {str(column).lower(): column for column in columns}
    return next(([spelled[a], spelled[b]] for a, b in _ENDS if a in spelled and b in spelled), [])


def _with_usual_names(edges: pd.DataFrame) -> pd.DataFrame:
    facts = {name: word for name in edges if (word := str(name).lower()) in _FACTS and word not in edges}
    return edges.rename(columns=facts | dict(zip(_ends(edges.columns), _ENDS[0], strict=True)))


def _as_edges(frame: pd.DataFrame, names: Sequence[str] | None) -> pd.DataFrame:
    if _ends(frame.columns):
        return _with_usual_names(frame)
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
    weights = np.nan_to_num(frame.to_numpy(np.float64), posinf=np.inf, neginf=-np.inf)
    source, target = np.nonzero(weights)
    edges = pd.DataFrame(
        {"source": sources[source], "target": targets[target], "weight": weights[source, target]}
    )
    edges.attrs["matrix"] = True
    return edges
