"""Finished blocks kept beside an output file until that file is complete."""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from scdm_dist.data.disk.lazy import LazyArray, pieces
from scdm_dist.errors import InputError
from scdm_dist.files import atomic_path

FORMAT_VERSION = 3


def check_free(out: Path | None, resume: bool) -> None:
    if out is None:
        if resume:
            raise InputError("Resuming needs `out`, the file that the interrupted work was writing.")
    elif out.exists():
        raise InputError(f"{out} already exists. Remove it or choose another output.")
    elif _folder(out).exists() and not resume:
        raise InputError(f"{_folder(out)} holds unfinished work. Resume it, or remove it to start again.")


@contextmanager
def saved_blocks(out: Path | None, identity: Callable[[], Iterable[Any]]) -> Iterator[Path | None]:
    """The checkpoint folder for `out`, removed on success. `identity` is all that decides the result."""
    if out is None:
        yield None
        return
    folder = _folder(out)
    stamp, digest = folder / "identity", _digest(identity())
    stored = stamp.read_text() if stamp.exists() else None
    version, _, stored_digest = (stored or "").rpartition(":")
    # An earlier format's digest also differs where the method has changed, so such work is redone.
    if stored is not None and stored_digest != digest and version in ("", "2"):
        shutil.rmtree(folder)
    if folder.exists() and any(folder.iterdir()) and stored_digest != digest:
        raise InputError(
            f"{folder} was started with another model, data or settings. Remove it to start again."
        )
    with atomic_path(stamp) as scratch:
        scratch.write_text(f"{FORMAT_VERSION}:{digest}")
    try:
        yield folder
    except InputError:
        if not any(
            folder.rglob("*.safetensors")
        ):  # nothing to resume, and it would block a corrected request
            shutil.rmtree(folder)
        raise
    shutil.rmtree(folder)


def _folder(out: Path) -> Path:
    return out.with_name(f"{out.name}.partial")


def _digest(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256(b"1")  # as format 1 began it
    for part in parts:
        if isinstance(part, np.ndarray | LazyArray):
            digest.update(f"{part.shape}{part.dtype}".encode())
            whole = isinstance(part, np.ndarray) and part.ndim != 2
            for rows in [part] if whole else map(part.__getitem__, pieces(*part.shape)):
                digest.update(np.ascontiguousarray(rows).data)
        else:
            digest.update(repr(part).encode())
    return digest.hexdigest()
