"""Room for arrays: in memory up to a limit, and beyond it in a temporary file."""

import os
import secrets
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import BaseFileLock, FileLock
from numpy.typing import DTypeLike

from scdm_dist.data.disk.lazy import Matrix, pieces
from scdm_dist.data.disk.tiles import TiledArray
from scdm_dist.errors import InputError


class ScratchFile:
    """Goes with the last array that is in it. If its process is killed, the next one removes it."""

    def __init__(self) -> None:
        folder = Path(tempfile.gettempdir())
        for path in folder.glob("scdm-*.tiles"):
            with suppress(OSError):  # in use, or another user's
                _remove(path, _locked(path))
        self.path = folder / f"scdm-{secrets.token_hex(8)}.tiles"
        weakref.finalize(self, _remove, self.path, _locked(self.path))
        os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))


def _locked(path: Path) -> BaseFileLock:
    lock = FileLock(path.with_suffix(".lock"), mode=0o600, thread_local=False)
    lock.acquire(blocking=False)
    return lock


def _remove(path: Path, lock: BaseFileLock) -> None:
    path.unlink(missing_ok=True)
    lock.release()
    path.with_suffix(".lock").unlink(missing_ok=True)


class Scratch:
    def __init__(self, room: float) -> None:
        """`room` is how many bytes may stay in memory."""
        self._room, self._end = room, 0
        self._file: ScratchFile | None = None

    def fits(self, size: int) -> bool:
        return size <= self._room

    def empty(self, rows: int, columns: int, dtype: DTypeLike) -> np.ndarray | TiledArray:
        if self._claim(rows * columns * np.dtype(dtype).itemsize):
            return np.empty((rows, columns), dtype)
        return self.on_disk([rows], columns, dtype)

    def keep(self, values: Matrix) -> Matrix:
        """`values`, moved to disk if there is no room left."""
        if not isinstance(values, np.ndarray) or self._claim(values.nbytes):
            return values
        return self.copied(values.__getitem__, values.shape, values.dtype)

    def copied(
        self, read: Callable[[slice], np.ndarray], shape: tuple[int, ...], dtype: DTypeLike
    ) -> TiledArray:
        """On disk, from a source that gives a few rows at a time."""
        stored = self.on_disk(shape[:1], shape[1], dtype)
        for piece in pieces(*shape):
            stored[piece, :] = read(piece)
        return stored

    def on_disk(self, batches: Sequence[int], columns: int, dtype: DTypeLike) -> TiledArray:
        try:
            self._file = self._file or ScratchFile()
        except OSError as error:
            raise InputError(
                f"Cannot make a temporary file: {error}. Set TMPDIR to another folder."
            ) from error
        array, folder = (
            TiledArray(self._file, self._end, batches, columns, np.dtype(dtype)),
            self._file.path.parent,
        )
        if array.nbytes > (free := shutil.disk_usage(folder).free):
            raise InputError(
                f"The data needs another {array.nbytes / 1e9:.1f} GB in {folder}, which has "
                f"{free / 1e9:.1f} GB free. Set TMPDIR to a disk with more room."
            )
        self._end += array.nbytes
        return array

    def _claim(self, size: int) -> bool:
        if fits := self.fits(size):
            self._room -= size
        return fits
