"""The numbers that discovery works on."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from scdm_dist.data.disk.lazy import Matrix, crossed


def row_positions(bounds: np.ndarray) -> np.ndarray:
    """For each row, how many rows of its sequence come before it."""
    return np.arange(bounds[-1]) - np.repeat(bounds[:-1], np.diff(bounds))


@dataclass(frozen=True)
class Dataset:
    """Cleaned, standardised series on a regular time grid, with sequences stacked along the rows."""

    values: Matrix
    """float32 [row, variable]. NaN where missing; a constant or duplicate column is all zeros.

    It is lazy, and on disk, where it does not fit in memory.
    """
    bounds: np.ndarray
    """int64 [sequence + 1]. Sequence s is rows bounds[s]:bounds[s + 1], and no window leaves it."""
    targets: np.ndarray
    """int64, ascending: the variables to fit."""
    sources: np.ndarray
    """int64, ascending: the variables that an edge may start from."""
    covariates: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """int64: variables that every target is conditioned on. They are neither sources nor targets."""
    allowed: np.ndarray | None = None
    """int64 [variable, slot], padded with -1: each target's only permitted sources. None permits all."""
    forbidden: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int64))
    """int64 [edge, 2] as (source, target)."""
    required: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int64))
    """int64 [edge, 2] as (source, target): edges known to exist. They are always permitted."""
    periods: tuple[float, ...] = ()
    """The lengths, in steps, of the cycles that were removed."""
    sequence_order: np.ndarray | None = None
    """An order of the sequences that does not depend on how they were given. None takes them as they are."""
    demeaned: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """int64: variables without each sequence's own mean, which biases lagged terms by about 1 / length."""
    starts: np.ndarray | None = None
    """int64 [sequence]: the step of its first row on a clock that all share, if there is one."""

    @property
    def rows(self) -> int:
        return int(self.bounds[-1])

    @property
    def variables(self) -> int:
        return int(self.values.shape[1])

    @cached_property
    def record(self) -> np.ndarray:
        """All rows, with the sequences in `sequence_order`."""
        order = np.arange(len(self.bounds) - 1) if self.sequence_order is None else self.sequence_order
        lengths = np.diff(self.bounds)[order]
        return np.repeat(self.bounds[order], lengths) + row_positions(np.cumsum([0, *lengths]))

    def read(self, rows: slice | np.ndarray, variables: slice | np.ndarray = slice(None)) -> np.ndarray:
        """float32 [variable, row]. It may be a view, and must not be written to."""
        if isinstance(rows, np.ndarray) and (np.diff(rows) == 1).all():
            rows = slice(rows[0], rows[-1] + 1)
        return crossed(self.values, rows, variables).T

    def position(self) -> np.ndarray:
        return row_positions(self.bounds)

    def times(self, rows: np.ndarray) -> np.ndarray:
        """The step of each of `rows` on the clock of `starts`, or else in its sequence."""
        sequence = np.searchsorted(self.bounds, rows, "right") - 1
        return rows - self.bounds[sequence] + (0 if self.starts is None else self.starts[sequence])

    def permitted(self, targets: np.ndarray) -> np.ndarray:
        """bool [target, variable]: which edges may exist into each of `targets`. Self-edges may not."""
        slots = np.arange(len(targets))
        mask = np.zeros((len(targets), self.variables + 1), bool)  # the spare column takes the padding
        mask[:, self.sources] = True
        if self.allowed is not None:
            listed = np.zeros_like(mask)
            listed[slots[:, None], self.allowed[targets]] = True
            mask &= listed
        slot_of = np.full(self.variables, -1)
        slot_of[targets] = slots
        source, slot = self.forbidden[:, 0], slot_of[self.forbidden[:, 1]]
        mask[slot[slot >= 0], source[slot >= 0]] = False
        mask[slots, targets] = False
        mask[~np.isin(targets, self.sources)] = False
        return mask[:, :-1]

    def permits(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Whether each of these edges may exist. It is `permitted` for a list of pairs."""
        result = np.isin(sources, self.sources) & np.isin(targets, self.sources) & (sources != targets)
        if self.allowed is not None:
            result &= (self.allowed[targets] == sources[..., None]).any(-1)
        return result & ~np.isin(sources * self.variables + targets, self.forbidden @ [self.variables, 1])

    @cached_property
    def pairs(self) -> int:
        """How many edges may exist among the `sources`."""
        parts = np.array_split(self.sources, 1 + self.variables // 1000)
        return max(1, sum(int(self.permitted(part).sum()) for part in parts))
