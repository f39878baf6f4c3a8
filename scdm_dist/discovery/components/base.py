"""One fitted treatment of all series."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar
from uuid import uuid4

import numpy as np

if TYPE_CHECKING:
    from scdm_dist.discovery.chunk import Chunk


@dataclass(frozen=True, eq=False)
class Component:
    """It may add series that every target is regressed on, weight the rows, or correct the readings.

    `places` are rows of the record. Each is fitted from all variables and the whole record.
    """

    version: str = field(default_factory=lambda: uuid4().hex, init=False, repr=False)
    """Tells a worker that it has applied this very fit to a chunk before."""

    lags: ClassVar[tuple[int, ...]] = (0,)
    """The lags at which its series enter."""

    @property
    def count(self) -> int:
        """How many series it adds."""
        return 0

    def series(self, places: np.ndarray) -> np.ndarray:
        """[count, row]"""
        return np.zeros((0, len(places)), np.float32)

    def uncertainty(self) -> np.ndarray:
        """[count * lag, count * lag]: the posterior covariance of its columns in a weighted row."""
        return np.zeros((self.count * len(self.lags),) * 2)

    def weights(self, places: np.ndarray) -> np.ndarray | float:
        return 1.0

    def correct(self, chunk: Chunk) -> None:
        """Change the chunk's series."""

    def describe(self) -> str:
        """A sentence for the summary."""
        raise NotImplementedError
