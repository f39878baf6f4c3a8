"""Phrases shared by the summary and by error messages."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from scdm_dist.credentials import without_credentials

if TYPE_CHECKING:
    import pandas as pd


def listing(items: Iterable[object], most: int = 12) -> str:
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def file_names(data: Any) -> str:
    """The paths or URLs that `data` consists of, without credentials. Empty for any other data."""
    parts = data if isinstance(data, list | tuple) else [data]
    if not all(isinstance(part, str | os.PathLike) for part in parts):
        return ""
    return listing((without_credentials(os.fspath(part)) for part in parts), most=3)


def count(number: int | np.integer, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(span: "pd.Timedelta") -> str:
    for unit, seconds in (("d", 86400), ("h", 3600), ("min", 60)):
        if span.total_seconds() % seconds == 0 and span.total_seconds():
            return f"{span.total_seconds() / seconds:g} {unit}"
    return f"{span.value / 1e9:g} s"
