"""What is known between two passes over the data. It is all that a worker needs besides the rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from scdm_dist.discovery.components.base import Component
from scdm_dist.discovery.prior import EdgePrior

Kind = TypeVar("Kind", bound=Component)


class Equations(NamedTuple):
    """Each variable's fitted regression: its fixed terms, then its chosen ones."""

    terms: np.ndarray
    """[variable, term]"""
    coefficients: np.ndarray
    variance: np.ndarray
    """[variable]: of its weighted residual."""


@dataclass(frozen=True)
class State:
    lag: int
    own_lags: int
    """Every target keeps this much of its own past, or its memory would pass for edges."""
    prior: EdgePrior
    chosen: np.ndarray
    """[variable, term]: the terms that the search chose, strongest first."""
    unread: np.ndarray | None = None
    """[variable]: whether the step before a reading is mostly missing."""
    equations: Equations | None = None
    order: np.ndarray | None = None
    """[variable]: a same-step edge runs from a lower number to a higher. None allows no such edge."""
    components: tuple[Component, ...] = ()
    heavy_tails: bool = False
    """Whether some residuals have them. The search then asks more of a term whose evidence is uneven."""

    @property
    def history(self) -> int:
        return max(self.lag, self.own_lags)

    def having(self, component: Component) -> "State":
        """With `component` in the place of the one of its type, or else last."""
        kinds = {type(each): each for each in (*self.components, component)}
        return replace(self, components=tuple(kinds.values()))

    def find(self, kind: type[Kind]) -> Kind | None:
        return next((each for each in self.components if isinstance(each, kind)), None)
