"""Finding variables by name, and reading a table's columns in a graph's order."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError


def position_of(wanted: Any, names: tuple[str, ...], what: str) -> int:
    """The position of a name, or a position as it is."""
    if isinstance(wanted, int | np.integer) and -len(names) <= wanted < len(names):
        return int(wanted % len(names))
    if str(wanted) in names:
        return names.index(str(wanted))
    raise InputError(f"There is no {what} {wanted!r}. There are: {listing(names)}.")


def adjacency_names(adjacency: Any, ordered: bool = True) -> tuple[str, ...] | None:
    """The labels of a [source, target] table, if it has any. `ordered` holds both axes to one order."""
    if not isinstance(adjacency, pd.DataFrame) or isinstance(adjacency.columns, pd.RangeIndex):
        return None
    names = tuple(map(str, adjacency.columns))
    if (
        ordered
        and not isinstance(adjacency.index, pd.RangeIndex)
        and tuple(map(str, adjacency.index)) != names
    ):
        raise InputError("The adjacency table must name the same variables, in one order, on both axes.")
    return names


def match_names(wanted: Sequence[str], given: Sequence[str]) -> list[int]:
    """Where each of the graph's `wanted` names stands among the table's. Both must hold the same names."""
    position = {name: index for index, name in enumerate(given)}
    absent, extra = [name for name in wanted if name not in position], sorted(set(given) - set(wanted))
    if absent or extra:
        raise InputError(
            "The graph and the table name different variables. "
            f"Only in the graph: {listing(absent) or 'none'}. Only in the table: {listing(extra) or 'none'}."
        )
    return [position[name] for name in wanted]


def as_array(values: Any, what: str) -> np.ndarray:
    """A tensor, table or nested list as float32 or float64, copied only if it is neither."""
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values if values.dtype in (torch.float32, torch.float64) else values.double()
    try:
        array = np.asarray(values)
        return array if array.dtype in (np.float32, np.float64) else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be an array of numbers: {error}") from error


def in_graph_order(values: Any, what: str, names: Sequence[str] | None) -> np.ndarray:
    """As an array, with a labelled table's columns (or one labelled row) in the order of `names`."""
    array = as_array(values, what)
    labels = values.axes[-1] if isinstance(values, pd.DataFrame | pd.Series) else None
    if names is None or labels is None or isinstance(labels, pd.RangeIndex):
        return array
    return array[..., match_names(names, list(map(str, labels)))]


def feature_rows(values: Any, what: str, variables: int | None, names: Sequence[str] | None) -> np.ndarray:
    rows = in_graph_order(values, what, names)
    if rows.ndim != 2 or variables not in (None, rows.shape[1]):
        raise InputError(f"{what} must be [sample, {variables or 'feature'}]; got {list(rows.shape)}.")
    return rows
