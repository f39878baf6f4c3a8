"""What preparation found out about each column."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from scdm_dist.data.treatments.codes import SLOTS
from scdm_dist.data.treatments.fills import Fills


@dataclass(frozen=True, eq=False)
class Columns:
    """Every field is [variable], unless it says otherwise."""

    center: np.ndarray
    spread: np.ndarray
    """With `center`, the training rows' moments in the data's units. A constant has its value and 1."""
    mean_left: np.ndarray
    spread_left: np.ndarray
    """With `mean_left`, the moments of what the baseline leaves, in units of `spread`."""
    slope: np.ndarray
    """A copy's dataset values over its original's."""
    original: np.ndarray
    """The column that stands for this one: itself, unless it is a copy."""
    missing: np.ndarray
    infinite: np.ndarray
    """Counted in `missing` too."""
    codes: np.ndarray
    """[variable, slot]: the numbers that stand for a missing reading, such as -999, padded with NaN."""
    coded: np.ndarray
    outages: np.ndarray
    fills: np.ndarray
    """[variable, kind]: with `coded` and `outages`, the number of values that were no observations."""
    every: np.ndarray
    """[variable, kind]: the steps between the readings of a slow column, or 0."""
    zero_is_missing: np.ndarray
    really_off: np.ndarray
    """Its zeros look like outages, but other variables move with them."""
    constant: np.ndarray
    """Nothing to learn from in the training rows. True of `empty` and `explained` columns too."""
    empty: np.ndarray
    explained: np.ndarray
    """Nothing but baseline. True of `calendar` columns too."""
    calendar: np.ndarray
    """It counts time, like a column that holds the hour."""

    @classmethod
    def blank(cls, variables: int) -> "Columns":
        counts = ("original", "missing", "infinite", "coded", "outages")
        flags = ("zero_is_missing", "really_off", "constant", "empty", "explained", "calendar")
        kinds = dict.fromkeys(counts, "int64") | dict.fromkeys(flags, "bool")
        arrays = {each.name: np.zeros(variables, kinds.get(each.name, "float64")) for each in fields(cls)}
        arrays |= {name: np.zeros((variables, 2), np.int64) for name in ("fills", "every")}
        return cls(**arrays | {"codes": np.full((variables, SLOTS), np.nan)})

    @classmethod
    def side_by_side(cls, parts: Sequence["Columns"]) -> "Columns":
        return cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))

    def of(self, chosen: slice | np.ndarray) -> "Columns":
        """`original` still counts among all columns."""
        return Columns(*(getattr(self, each.name)[chosen] for each in fields(self)))

    @property
    def copied(self) -> np.ndarray:
        return self.original != np.arange(len(self.original))

    @property
    def unknown(self) -> np.ndarray:
        """The number of values that are missing, for whatever reason."""
        return self.missing + self.coded + self.outages + self.fills.sum(axis=1)

    def fills_of(self, chosen: np.ndarray) -> Fills:
        return Fills(self.fills[chosen], self.every[chosen])

    def copies(self) -> list[list[int]]:
        """Groups of linear copies, each led by its original."""
        groups: dict[int, list[int]] = {}
        for copy in np.flatnonzero(self.copied):
            groups.setdefault(int(self.original[copy]), [int(self.original[copy])]).append(int(copy))
        return list(groups.values())
