"""A table that is too large for memory: the columns that may have a role are in a frame, the rest on disk."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scdm_dist.config.data import DataSettings
from scdm_dist.data.disk.lazy import LazyArray, Matrix, concatenate, take
from scdm_dist.data.layout.roles import NARROW_TABLE, has_key_name
from scdm_dist.data.names import joined_levels, spelled_as


@dataclass(frozen=True, eq=False)
class WideTable:
    header: pd.Index
    """Of all columns."""
    stored: np.ndarray
    """bool [column]: whether it is in `numbers`, and not in `frame`."""
    frame: pd.DataFrame
    numbers: LazyArray

    def beside(self, values: np.ndarray, names: list[Hashable]) -> tuple[Matrix, list[Hashable]]:
        """The `values` of the frame's columns `names` with the stored ones, in the table's order."""
        flat = _flat(self.header)
        places = np.append(flat.get_indexer(names), np.flatnonzero(self.stored))
        together = concatenate([values, take(self.numbers, slice(len(values)))], 1)
        return take(together, columns=np.argsort(places)), list(flat[np.sort(places)])


def plain_numbers(empty: pd.DataFrame, settings: DataSettings) -> np.ndarray:
    """bool [column] of a table's header: whether it is a variable whatever its values are.

    The first few are not counted, so that the frame that is left is still read as a wide table.
    """
    names = _flat(empty.columns)
    asked = [settings.time, settings.subject, *settings.ignore]
    chosen = set(spelled_as([name for name in asked if isinstance(name, str)], names))
    plain = np.array(
        [
            dtype.kind in "iuf" and str(name) not in chosen and not has_key_name(name)
            for name, dtype in zip(names, empty.dtypes, strict=True)
        ],
        bool,
    )
    whole = settings.transpose or settings.name_column or settings.value_column or names.has_duplicates
    return plain & (np.cumsum(plain) > NARROW_TABLE + 1) & (not whole)


def _flat(header: pd.Index) -> pd.Index:
    return joined_levels(header).index if isinstance(header, pd.MultiIndex) else header
