"""Scores and true graphs, in whatever form users hold them, as lists of named pairs."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scdm_dist.data.graphs import read_graph_file
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError

ENDS = ["source", "target"]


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


def read_scores(scores: Any) -> Pairs:
    """From a matrix, or a table of `source`, `target` and perhaps `score`. NaN and -inf mean no score."""
    scores = read_graph_file(scores) if isinstance(scores, str | Path) else scores
    if is_edge_table(scores):
        return table_pairs(scores)
    source_names, target_names, matrix = _matrix(scores, None)
    sources, targets = np.nonzero(matrix > -np.inf)
    return Pairs(source_names, target_names, sources, targets, matrix[sources, targets], True)


def read_truth(truth: Any, names: pd.Index | None) -> tuple[Pairs, pd.Index]:
    """The true edges, and the hidden drivers: extra source rows, or sources marked in a column `hidden`."""
    truth = read_graph_file(truth) if isinstance(truth, str | Path) else truth
    if is_edge_table(truth):
        marked = truth["source"][truth["hidden"].eq(True)] if "hidden" in truth else []
        return table_pairs(truth[ENDS]), as_names(marked).unique()
    source_names, target_names, matrix = _matrix(truth, names)
    sources, targets = np.nonzero(matrix)
    if np.isnan(matrix[sources, targets]).any():
        raise InputError("The true graph has empty cells. Use 0 for no edge.")
    hidden = source_names.difference(target_names, sort=False)
    if names is not None:
        hidden = hidden.difference(names, sort=False)
    if not target_names.isin(source_names).all():
        raise InputError(f"The true graph has no row for {listing(target_names.difference(source_names))}.")
    return Pairs(source_names, target_names, sources, targets, np.ones(len(sources)), True), hidden


def is_edge_table(graph: Any) -> bool:
    if not isinstance(graph, pd.DataFrame) or not set(ENDS) <= set(graph.columns):
        return False
    return not set(ENDS) <= set(graph.index)  # a matrix may have variables called source and target


def table_pairs(table: pd.DataFrame) -> Pairs:
    """A pair listed more than once, as at several lags, keeps its highest value."""
    (sources, source_names), (targets, target_names) = (pd.factorize(table[end]) for end in ENDS)
    if (sources < 0).any() or (targets < 0).any():
        raise InputError("An edge has an empty source or target.")
    values = _numbers(table["score"]) if "score" in table else np.ones(len(table))
    kept = np.flatnonzero(values > -np.inf)
    keys = pd.Index(sources * len(target_names) + targets)
    if keys.has_duplicates:
        kept = kept[np.argsort(-values[kept], kind="stable")]
        kept = kept[~keys[kept].duplicated()]
    return Pairs(
        as_names(source_names), as_names(target_names), sources[kept], targets[kept], values[kept], False
    )


def as_names(labels: Collection[Any]) -> pd.Index:
    return pd.Index([str(label) for label in labels], dtype=object)


def _matrix(graph: Any, names: pd.Index | None) -> tuple[pd.Index, pd.Index, np.ndarray]:
    """Source names, target names and values. A matrix without labels follows the order of `names`."""
    matrix = _numbers(graph)
    if matrix.ndim != 2:
        raise InputError(
            f"A graph must be a matrix [source, target] or an edge table, not shape {matrix.shape}."
        )
    if isinstance(graph, pd.DataFrame) and not graph.columns.equals(pd.RangeIndex(matrix.shape[1])):
        unlabelled_rows = isinstance(graph.index, pd.RangeIndex) and len(graph) == len(graph.columns)
        source_names = as_names(graph.columns if unlabelled_rows else graph.index)
        target_names = as_names(graph.columns)
        if source_names.has_duplicates or target_names.has_duplicates:
            raise InputError("The graph names a variable twice.")
        return source_names, target_names, matrix
    names = as_names(range(matrix.shape[1])) if names is None else names
    spare = len(matrix) - len(names)
    if matrix.shape[1] != len(names) or spare < 0:
        raise InputError(f"A matrix of shape {matrix.shape} does not fit {len(names)} variables.")
    return names.append(as_names([f"hidden{i}" for i in range(spare)])), names, matrix


def _numbers(values: Any) -> np.ndarray:
    try:
        array = np.asarray(values)
        return array if array.dtype.kind in "bif" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"A graph must hold numbers, or be a table with columns source and target: {error}"
        ) from error
