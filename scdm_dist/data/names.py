"""Names keep their spelling, and match whichever Unicode normal form they are in."""

import unicodedata
from collections.abc import Iterable

import pandas as pd

SEPARATOR = "/"


def spelled_as(names: Iterable[object], known: Iterable[object]) -> list[str]:
    """`names` as text, each in the spelling of the known name that it is equivalent to, if there is one."""
    texts = [str(name) for name in names]
    if all(map(str.isascii, texts)):
        return texts
    exact = {str(name): str(name) for name in known}
    composed = {unicodedata.normalize("NFC", name): name for name in exact}
    return [exact.get(text) or composed.get(unicodedata.normalize("NFC", text), text) for text in texts]


def joined_levels(labels: pd.MultiIndex) -> pd.DataFrame:
    """The levels as text, indexed by the one name that they make, such as web/cpu."""
    rows = [["" if _is_blank(part) else str(part) for part in label] for label in labels]
    return pd.DataFrame(
        rows,
        pd.Index([SEPARATOR.join(filter(None, row)) for row in rows], name="name"),
        [str(name or f"level {number}") for number, name in enumerate(labels.names, 1)],
    )


def _is_blank(part: object) -> bool:
    return pd.isna(part) or str(part).startswith("Unnamed: ")  # as pandas reads an empty header cell
