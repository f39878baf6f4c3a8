"""Tables of numbers that are read only when indexed, and the few operations that leave them unread."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

PIECE_VALUES = 2**22
"""About how many values are read or written at once."""
Index = slice | np.ndarray
ALL = slice(None)


class LazyArray(ABC):
    """[row, column]. Indexing gives a numpy array. Two index arrays cross, as with `np.ix_`."""

    shape: tuple[int, int]
    dtype: np.dtype

    @abstractmethod
    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """[column, row], in a new array."""

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Index | tuple[Index, Index | int]) -> np.ndarray:
        rows, columns = key if isinstance(key, tuple) else (key, ALL)
        if not isinstance(columns, Index):
            return self[rows, np.array([columns])][:, 0]
        return self.read(numbered(rows, self.shape[0]), numbered(columns, self.shape[1])).T

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[ALL], dtype)


Matrix = np.ndarray | LazyArray


class View(LazyArray):
    """Some rows and columns of `base`. Column -1 is all NaN, and `factors` [column] change the units."""

    def __init__(
        self, base: Matrix, rows: Index = ALL, columns: Index = ALL, factors: np.ndarray | None = None
    ) -> None:
        self._base, self._factors = base, factors
        self._rows = range(len(base))[rows] if isinstance(rows, slice) else numbered(rows, len(base))
        self._columns = numbered(columns, base.shape[1])
        self.shape = len(self._rows), len(self._columns)
        self.dtype = base.dtype if factors is None else np.result_type(base.dtype, factors)

    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        own, wanted = self._rows, self._columns[columns]
        rows = own.start + own.step * rows if isinstance(own, range) else own[rows]
        values = crossed(self._base, rows, np.maximum(wanted, 0)).T
        values[wanted < 0] = np.nan
        return values if self._factors is None else values * self._factors[columns, None]


class Joined(LazyArray):
    def __init__(self, parts: Sequence[Matrix], axis: int) -> None:
        self._parts, self._axis = parts, axis
        self._cuts = np.cumsum([0, *(part.shape[axis] for part in parts)])
        total = int(self._cuts[-1])
        self.shape = (len(parts[0]), total) if axis else (total, parts[0].shape[1])
        self.dtype = np.result_type(*{part.dtype for part in parts})

    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        values = np.empty((len(columns), len(rows)), self.dtype)
        for part, places, own in by_part(columns if self._axis else rows, self._cuts):
            if self._axis:
                values[places] = crossed(self._parts[part], rows, own).T
            else:
                values[:, places] = crossed(self._parts[part], own, columns).T
        return values


def crossed(values: Matrix, rows: Index, columns: Index) -> np.ndarray:
    """These columns of these rows, read now. From a numpy array, two slices give a view."""
    if isinstance(values, np.ndarray) and isinstance(rows, np.ndarray) and isinstance(columns, np.ndarray):
        return values[np.ix_(rows, columns)]
    return values[rows, columns]


def take(values: Matrix, rows: Index = ALL, columns: Index = ALL) -> Matrix:
    """`crossed`, but a lazy array stays unread."""
    return View(values, rows, columns) if isinstance(values, LazyArray) else crossed(values, rows, columns)


def concatenate(parts: Sequence[Matrix], axis: int = 0) -> Matrix:
    lazy = any(isinstance(part, LazyArray) for part in parts)
    return Joined(parts, axis) if lazy else np.concatenate(parts, axis)


def pieces(count: int, values_each: int) -> list[slice]:
    """Cut `count` rows or columns into pieces of about `PIECE_VALUES` values."""
    step = max(1, PIECE_VALUES // max(values_each, 1))
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def sequences(values: Matrix, bounds: np.ndarray, columns: Index = ALL) -> Iterator[Matrix]:
    """Each sequence's rows. Short ones are read many at a time, and a long one stays unread."""
    most = max(1, PIECE_VALUES // len(numbered(columns, values.shape[1])))
    first, held = 0, np.empty((0, 0))
    for start, stop in pairwise(bounds):
        if stop - start > most:
            yield View(values, slice(start, stop), columns)
            continue
        if stop > first + len(held):
            first, held = start, values[start : start + most, columns]
        yield held[start - first : stop - first]


def numbered(index: Index, count: int) -> np.ndarray:
    if isinstance(index, slice):
        return np.arange(*index.indices(count))
    return np.flatnonzero(index) if index.dtype == bool else index


def by_part(wanted: np.ndarray, cuts: np.ndarray) -> Iterator[tuple[int, Index, np.ndarray]]:
    """Each part between `cuts` that holds some of `wanted`: their places in `wanted`, and in the part."""
    order = None if (wanted[1:] >= wanted[:-1]).all() else np.argsort(wanted, kind="stable")
    ascending = wanted if order is None else wanted[order]
    ends = np.searchsorted(ascending, cuts)
    if ends[-1] - ends[0] < len(wanted):
        raise IndexError(f"An index is not between 0 and {cuts[-1]}.")
    for part in np.flatnonzero(np.diff(ends)).tolist():
        span = slice(ends[part], ends[part + 1])
        yield part, span if order is None else order[span], ascending[span] - cuts[part]
