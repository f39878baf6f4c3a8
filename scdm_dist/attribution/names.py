"""Finding variables by name."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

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
