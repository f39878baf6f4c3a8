"""Scores and true graphs, in whatever form users hold them, as lists of named pairs."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scdm_dist.data.graphs import read_edges, read_graph_file
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError

ENDS = ["source", "target"]
EDGE_MARKS = ["weight", "score", "value", "edge", "label", "0"]
"""Columns in which a 0 says that a listed pair is no edge. `DataFrame.stack` calls its column 0."""


@dataclass(frozen=True)
class Pairs:
    """A value for some pairs of `source_names` x `target_names`."""

    source_names: pd.Index
    target_names: pd.Index
    sources: np.ndarray
    """[pair]: positions in `source_names`."""
    targets: np.ndarray
    values: np.ndarray
    complete: bool
    """Whether the names are all that there are. An edge table leaves out variables that have no edge."""

    def renumbered(self, source_names: pd.Index, target_names: pd.Index) -> "Pairs":
        """The pairs that lie within the given names, without self-edges."""
        sources = source_names.get_indexer(self.source_names)[self.sources]
        targets = target_names.get_indexer(self.target_names)[self.targets]
        itself = source_names.get_indexer(target_names)[targets]
        kept = (sources >= 0) & (targets >= 0) & (sources != itself)
        return Pairs(source_names, target_names, sources[kept], targets[kept], self.values[kept], True)

    def among(self, other: "Pairs") -> np.ndarray:
        """bool [pair]: which pairs `other`, numbered in the same way, also has."""
        width = len(self.target_names)
        return np.isin(self.sources * width + self.targets, other.sources * width + other.targets)


def opened_graph(graph: Any) -> Any:
    """A file, a directed networkx graph or a list of pairs of names as a table. Anything else stays."""
    if isinstance(graph, str | Path):
        return read_graph_file(graph)
    pairs = isinstance(graph, list | tuple) and all(map(_is_named_pair, graph)) and len(graph)
    return read_edges(graph) if pairs or (hasattr(graph, "is_directed") and graph.is_directed()) else graph


def read_scores(scores: Any, names: pd.Index | None) -> Pairs:
    """From a matrix, or a table of `source`, `target` and perhaps `score` or `weight`.

    NaN and -inf mean no score. A matrix without labels follows the order of `names`.
    """
    if _is_edge_table(scores):
        if "score" in scores:
            return _table_pairs(scores, _numbers(scores["score"]))
        weights = np.abs(_numbers(scores["weight"])) if "weight" in scores else np.ones(len(scores))
        return _table_pairs(scores, weights)
    source_names, target_names, matrix = _matrix(scores, names)
    sources, targets = np.nonzero(matrix > -np.inf)
    return Pairs(source_names, target_names, sources, targets, matrix[sources, targets], True)


def read_truth(truth: Any, names: pd.Index | None) -> tuple[Pairs, pd.Index]:
    """The true edges, and the hidden drivers: extra source rows, or sources marked in a column `hidden`."""
    if _is_edge_table(truth):
        marked = truth["source"][truth["hidden"].eq(True)] if "hidden" in truth else []
        return _table_pairs(truth, np.where(_marks_no_edge(truth), np.nan, 1)), as_names(marked).unique()
    source_names, target_names, matrix = _matrix(truth, names)
    sources, targets = np.nonzero(matrix)
    empty = np.isnan(matrix[sources, targets])
    if (source_names[sources[empty]] != target_names[targets[empty]]).any():
        raise InputError("The true graph has empty cells. Use 0 for no edge.")
    hidden = source_names.difference(target_names, sort=False)
    if names is not None:
        hidden = hidden.difference(names, sort=False)
    if not target_names.isin(source_names).all():
        raise InputError(f"The true graph has no row for {listing(target_names.difference(source_names))}.")
    return Pairs(source_names, target_names, sources, targets, np.ones(len(sources)), True), hidden


def matrix_names(graph: Any) -> pd.Index | None:
    """The variables of a labelled matrix, in the order of its columns."""
    if not isinstance(graph, pd.DataFrame) or _is_edge_table(graph):
        return None
    labels = _labels(graph)
    return labels and labels[1]


def as_names(labels: Collection[Any]) -> pd.Index:
    return pd.Index([str(label) for label in labels], dtype=object)


def _is_named_pair(row: Any) -> bool:
    return isinstance(row, list | tuple) and len(row) == 2 and all(isinstance(end, str) for end in row)


def _is_edge_table(graph: Any) -> bool:
    if not isinstance(graph, pd.DataFrame) or not set(ENDS) <= set(graph.columns):
        return False
    return not set(ENDS) <= set(graph.index)  # a matrix may have variables called source and target


def _marks_no_edge(table: pd.DataFrame) -> np.ndarray:
    """bool [row]. Gold standards and stacked matrices list every pair, with 0 where there is no edge."""
    return (
        table.rename(columns=lambda name: str(name).lower()).filter(EDGE_MARKS).eq(0).any(axis=1).to_numpy()
    )


def _table_pairs(table: pd.DataFrame, values: np.ndarray) -> Pairs:
    """A pair listed more than once, as at several lags, keeps its highest value."""
    (sources, source_names), (targets, target_names) = (pd.factorize(table[end]) for end in ENDS)
    if (sources < 0).any() or (targets < 0).any():
        raise InputError("An edge has an empty source or target.")
    kept = np.flatnonzero(values > -np.inf)
    keys = pd.Index(sources * len(target_names) + targets)
    if keys.has_duplicates:
        kept = kept[np.argsort(-values[kept], kind="stable")]
        kept = kept[~keys[kept].duplicated()]
    return Pairs(
        as_names(source_names), as_names(target_names), sources[kept], targets[kept], values[kept], False
    )


def _matrix(graph: Any, names: pd.Index | None) -> tuple[pd.Index, pd.Index, np.ndarray]:
    """Source names, target names and values. A matrix without labels follows the order of `names`."""
    matrix = _numbers(graph)
    if matrix.ndim != 2:
        raise InputError(
            f"A graph must be a matrix [source, target] or an edge table, not shape {matrix.shape}."
        )
    if isinstance(graph, pd.DataFrame) and (labels := _labels(graph)):
        if any(axis.has_duplicates for axis in labels):
            raise InputError("The graph names a variable twice.")
        return *labels, matrix
    names = as_names(range(matrix.shape[1])) if names is None else names
    spare = len(matrix) - len(names)
    if matrix.shape[1] != len(names) or spare < 0:
        raise InputError(f"A matrix of shape {matrix.shape} does not fit {len(names)} variables.")
    return names.append(as_names([f"hidden{i}" for i in range(spare)])), names, matrix


def _labels(matrix: pd.DataFrame) -> tuple[pd.Index, pd.Index] | None:
    """Source and target names, if it has any. An axis that is merely numbered takes the other's names."""
    rows, columns = matrix.axes
    bare_rows, bare_columns = (axis.equals(pd.RangeIndex(len(axis))) for axis in matrix.axes)
    if bare_rows and bare_columns:
        return None
    if len(rows) == len(columns) and not rows.isin(columns).all():  # else the numbers are the names
        rows, columns = columns if bare_rows else rows, rows if bare_columns else columns
    return as_names(rows), as_names(columns)


def _numbers(values: Any) -> np.ndarray:
    try:
        array = np.asarray(values)
        return array if array.dtype.kind in "bif" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"A graph must hold numbers, or be a table with columns source and target: {error}"
        ) from error
