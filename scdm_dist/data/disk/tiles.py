"""An array in a file, laid out so that both a few rows and a few columns are quick to read."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Protocol

import numpy as np

from scdm_dist.data.disk.lazy import Index, LazyArray, by_part, numbered, pieces
from scdm_dist.errors import RunError


class File(Protocol):
    @property
    def path(self) -> Path: ...


class TiledArray(LazyArray):
    """A tile is some rows of every column, column after column.

    The file is read and not mapped, because mapped pages count as the process's own memory.
    """

    def __init__(
        self, file: File, offset: int, batches: Sequence[int], columns: int, dtype: np.dtype
    ) -> None:
        """`batches` are the numbers of rows that will be written together. No tile spans two."""
        self._file, self._offset, self.dtype = file, offset, dtype
        heights = [piece.stop - piece.start for rows in batches for piece in pieces(rows, columns)]
        self._cuts = np.cumsum([0, *heights])
        self.shape = int(self._cuts[-1]), columns

    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        values, runs = np.empty((len(columns), len(rows)), self.dtype), _runs(columns)
        with self._file.path.open("rb") as file:
            for tile, places, own in by_part(rows, self._cuts):
                stored = np.empty((len(columns), self._cuts[tile + 1] - self._cuts[tile]), self.dtype)
                for run, first in runs:
                    file.seek(self._place(tile, first))
                    if file.readinto(stored[run].data) < stored[run].nbytes:
                        raise RunError(f"The temporary file {self._file.path} was cut short. Fit again.")
                unbroken = own[-1] - own[0] == len(own) - 1 and (own[1:] > own[:-1]).all()
                values[:, places] = stored[:, own[0] : own[-1] + 1] if unbroken else stored[:, own]
        return values

    def __setitem__(self, key: tuple[slice, Index], values: np.ndarray | float) -> None:
        """The rows must be whole tiles."""
        (start, stop, _), columns = key[0].indices(len(self)), numbered(key[1], self.shape[1])
        turned, runs = np.broadcast_to(values, (stop - start, len(columns))).T, _runs(columns)
        first_tile, end = np.searchsorted(self._cuts, [start, stop])
        assert (self._cuts[first_tile], self._cuts[end]) == (start, stop)
        try:
            with self._file.path.open("r+b") as file:
                for tile, (low, high) in enumerate(
                    pairwise(self._cuts[first_tile : end + 1] - start), first_tile
                ):
                    for run, first in runs:
                        file.seek(self._place(tile, first))
                        file.write(np.ascontiguousarray(turned[run, low:high], self.dtype).data)
        except OSError as error:
            raise RunError(
                f"Cannot write {self._file.path}: {error.strerror}. Set TMPDIR to a disk with more room."
            ) from error

    def _place(self, tile: int, column: int) -> int:
        start, stop = self._cuts[tile : tile + 2].tolist()
        return self._offset + (start * self.shape[1] + column * (stop - start)) * self.dtype.itemsize


def _runs(columns: np.ndarray) -> list[tuple[slice, int]]:
    """The places of each run of neighbouring columns, and its first column."""
    starts = np.flatnonzero(np.diff(columns, prepend=-2) != 1).tolist()
    return [(slice(start, stop), int(columns[start])) for start, stop in pairwise([*starts, len(columns)])]
