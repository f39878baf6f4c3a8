"""Writes that are whole or absent, and array files that hold no pickle."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors.numpy

from scdm_dist.errors import InputError

Arrays = dict[str, np.ndarray]


def local_path(path: str | os.PathLike[str]) -> Path:
    """Where a user asked for output. A URL would otherwise become a folder named after its scheme."""
    if re.match(r"\w\w+:/", os.fspath(path)):
        raise InputError("Give a path, not a URL. `scdm submit` can copy a job's results to a URL.")
    return Path(path).expanduser().absolute()


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    name, path = path.name, path.resolve()  # a link keeps pointing at the new content
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{secrets.token_hex(4)}.{name}")  # process numbers repeat across containers
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if path.exists():
            shutil.copymode(path, scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with atomic_path(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(contiguous))


def load_arrays(path: Path) -> Arrays:
    return safetensors.numpy.load_file(path)


def is_whole(path: Path) -> bool:
    """Whether an array file is there, and as long as its header says."""
    try:
        with safetensors.safe_open(path, "numpy"):
            return True
    except (OSError, safetensors.SafetensorError):
        return False
