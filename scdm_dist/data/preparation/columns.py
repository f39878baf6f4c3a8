"""What preparation found out about each column."""

from dataclasses import dataclass, fields

import numpy as np


@dataclass(frozen=True, eq=False)
class Columns:
    """Every field is [variable]."""

    center: np.ndarray
    spread: np.ndarray
    """With `center`, the training rows' moments in the data's units."""
    mean_left: np.ndarray
    spread_left: np.ndarray
    """With `mean_left`, the moments of what the baseline leaves, in units of `spread`."""
    slope: np.ndarray
    """A copy's dataset values over its original's."""
    fill: np.ndarray
    """The code for a missing reading, such as -999. NaN if there is none."""
    original: np.ndarray
    """The column that stands for this one: itself, unless it is a copy."""
    missing: np.ndarray
    infinite: np.ndarray
    """Counted in `missing` too."""
    outages: np.ndarray
    filled: np.ndarray
    zero_is_missing: np.ndarray
    constant: np.ndarray
    """Nothing to learn from in the training rows. True of `empty` and `explained` columns too."""
    empty: np.ndarray
    explained: np.ndarray
    """Nothing but baseline, like a column that holds the hour."""

    @classmethod
    def blank(cls, variables: int) -> "Columns":
        kinds = dict.fromkeys(("original", "missing", "infinite", "outages", "filled"), "int64")
        kinds |= dict.fromkeys(("zero_is_missing", "constant", "empty", "explained"), "bool")
        blank = cls(*(np.zeros(variables, kinds.get(each.name, "float64")) for each in fields(cls)))
        blank.fill[:] = np.nan
        return blank

    @property
    def copied(self) -> np.ndarray:
        return self.original != np.arange(len(self.original))

    def twins(self) -> list[list[int]]:
        """Groups of copies, each led by its original."""
        groups: dict[int, list[int]] = {}
        for copy in np.flatnonzero(self.copied):
            groups.setdefault(int(self.original[copy]), [int(self.original[copy])]).append(int(copy))
        return list(groups.values())
