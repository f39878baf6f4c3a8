"""Arrays that are written once, and then read in order several times."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np

from scdm_dist.errors import RunError


def free_disk() -> int:
    return shutil.disk_usage(tempfile.gettempdir()).free


class Spool:
    """Its file has no name, so it goes with the process however that ends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._groups: list[list[tuple[tuple[int, ...], np.dtype]]] = []

    def append(self, arrays: Iterable[np.ndarray]) -> None:
        self._groups.append([])
        try:
            for array in arrays:
                self._file.write(np.ascontiguousarray(array).data)
                self._groups[-1].append((array.shape, array.dtype))
            self._file.flush()
        except OSError as error:
            raise RunError(
                f"Cannot write a temporary file: {error.strerror}. Set TMPDIR to a disk with more room."
            ) from error

    def __iter__(self) -> Iterator[list[np.ndarray]]:
        self._file.seek(0)
        for group in self._groups:
            arrays = [np.empty(shape, dtype) for shape, dtype in group]
            for array in arrays:
                self._file.readinto(array.data)
            yield arrays

    def close(self) -> None:
        self._file.close()
