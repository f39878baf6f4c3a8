"""Phrases shared by the summary and by error messages."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


def listing(items: Iterable[object], most: int = 12) -> str:
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def count(number: int | np.integer, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(span: "pd.Timedelta") -> str:
    for unit, seconds in (("d", 86400), ("h", 3600), ("min", 60)):
        if span.total_seconds() % seconds == 0 and span.total_seconds():
            return f"{span.total_seconds() / seconds:g} {unit}"
    return f"{span.value / 1e9:g} s"
