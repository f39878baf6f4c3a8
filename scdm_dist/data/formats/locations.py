"""Files and folders, on disk or behind any URL that pyarrow's file systems open."""

import csv
import io
import lzma
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from glob import glob
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import BadZipFile

import pyarrow as pa
from pyarrow import fs

from scdm_dist.config.data import ANY_ENCODING
from scdm_dist.credentials import without_credentials
from scdm_dist.errors import InputError

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".xz": "xz"}
PARQUET = (".parquet", ".pq")
HDF5 = (".h5", ".hdf5", ".hdf")
NUMPY = (".npy", ".npz")
TEXT = (".csv", ".tsv", ".txt", ".dat", ".1d")
SPREADSHEET = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
NETCDF = (".nc", ".nc4")
MATLAB = (".mat",)
JSON_LINES = (".jsonl", ".ndjson")
ARROW = (".arrow", ".feather", ".ipc")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SAMPLE_BYTES = 2**20
_WINDOWS = 8


@dataclass(frozen=True)
class Text:
    """Text in memory, which is opened as a `Location` is."""

    content: str

    def text(self, encoding: str) -> io.StringIO:
        return io.StringIO(self.content)


@dataclass(frozen=True)
class Location:
    system: fs.FileSystem
    path: str

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def codec(self) -> str | None:
        return CODECS.get(PurePosixPath(self.name.lower()).suffix)

    @property
    def suffix(self) -> str:
        """The format's suffix in lower case, under any compression."""
        name = PurePosixPath(self.name.lower())
        return (name.with_suffix("") if self.codec else name).suffix

    @property
    def is_folder(self) -> bool:
        return bool(self.system.get_file_info(self.path).type == fs.FileType.Directory)

    def files(self) -> list["Location"]:
        """The data files in this folder and below it, in natural order."""
        found = [
            Location(self.system, info.path)
            for info in self.system.get_file_info(fs.FileSelector(self.path, recursive=True))
            if info.is_file and not re.search(r"/[._]", info.path.removeprefix(self.path))
        ]
        known = [file for file in found if file.suffix in (*PARQUET, *HDF5, *NUMPY, *TEXT)]
        # Beside other tables, such files are more often notes or logs than further sequences.
        rarer = (*SPREADSHEET, *NETCDF, *MATLAB, *JSON_LINES, *ARROW)
        known = known or [file for file in found if file.suffix in rarer]
        return sorted(known, key=lambda file: natural(file.path))

    def stream(self) -> Any:
        """The bytes from first to last, decompressed."""
        if self.codec == "xz":
            return lzma.LZMAFile(self.system.open_input_stream(self.path, compression=None))
        return self.system.open_input_stream(self.path, compression=self.codec)

    def text(self, encoding: str) -> io.TextIOWrapper:
        return io.TextIOWrapper(
            self.stream(), encoding=self._encoding if encoding == ANY_ENCODING else encoding
        )

    @cached_property
    def _encoding(self) -> str:
        from charset_normalizer import from_bytes

        with self.stream() as stream:
            sample = stream.read(_SAMPLE_BYTES)
            while not sample[-1:].isascii() and (more := stream.read(2)):  # end on a whole character
                sample += more
        # The library's own ranking and threshold are made for prose, and misjudge tables.
        fitting = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
        first = min((match.encoding for match in fitting), key=_ENCODINGS.index, default="utf_8")
        return "utf-8-sig" if first == "utf_8" else first

    def estimated_lines(self) -> int:
        """From a few windows spread over the file. 0 if it is too small to matter, or compressed."""
        size = self.system.get_file_info(self.path).size or 0
        if self.codec or size < _WINDOWS * _SAMPLE_BYTES:
            return 0
        with self.system.open_input_file(self.path) as file:
            windows = (file.read_at(_SAMPLE_BYTES, each * size // _WINDOWS) for each in range(_WINDOWS))
            return size * sum(window.count(b"\n") for window in windows) // (_WINDOWS * _SAMPLE_BYTES)

    def seekable(self) -> Any:
        if self.codec:
            with self.stream() as stream:
                return io.BytesIO(stream.read())
        if isinstance(self.system, fs.LocalFileSystem):
            return Path(self.path).open("rb")  # unlike pyarrow's files, it reads into a buffer with no copy
        return self.system.open_input_file(self.path)


def locate(where: str | os.PathLike[str]) -> list[Location]:
    """The file or folder at a path or URL, or the files that match a pattern."""
    text = os.fspath(where)
    with blaming(without_credentials(text)):
        if "://" in text:
            system, path = fs.FileSystem.from_uri(text)
        else:
            system, path = fs.LocalFileSystem(), Path(text).expanduser().absolute().as_posix()
        if system.get_file_info(path).type != fs.FileType.NotFound:
            return [Location(system, path)]
        matches = [] if "://" in text else glob(path, recursive=True)  # noqa: PTH207
        if not matches:
            raise InputError("There is no such file or folder. Check the path.")
        return [Location(system, match) for match in sorted(matches, key=natural)]


def files_at(where: str | os.PathLike[str]) -> list[Location]:
    """The files that a path, folder or pattern stands for."""
    return [file for each in locate(where) for file in (each.files() if each.is_folder else [each])]


def reads_from(where: str, file: Path) -> bool:
    """Whether a local `file` is among those at `where`."""
    return file.exists() and any(
        isinstance(each.system, fs.LocalFileSystem) and file.samefile(each.path) for each in files_at(where)
    )


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turn whatever a format's library makes of a bad file into an error that names the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except UnicodeError as error:
        raise InputError(
            f"{name} is not text in the expected encoding ({error}). "
            "Save it as CSV UTF-8 or, for series, set encoding, as in encoding=cp1252 or encoding=shift_jis."
        ) from error
    except (
        OSError,
        ValueError,
        EOFError,
        LookupError,
        BadZipFile,
        csv.Error,
        lzma.LZMAError,
        pa.ArrowException,
    ) as error:
        raise InputError(f"{name} cannot be read: {without_credentials(str(error))}") from error


def natural(path: str) -> str:
    """A sort key that puts sub-2 before sub-10."""
    return re.sub(r"\d+", lambda digits: digits.group().zfill(20), path)
