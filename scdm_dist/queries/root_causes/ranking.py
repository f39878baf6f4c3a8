"""One ranking from the evidence: whose mechanism changed, and did that reach the target?

    support(c) = log(1 + size of c) - doubt of its way to the target
                 + CREDIT * sum over k on that way of max(0, log((1 + m_k) / (1 + ORDINARY)))
    m_k = min(size of c, size of k)

Each variable takes its best way: traced by the fitted model, along edges, or by timing alone.
"""

from typing import NamedTuple

import numpy as np

from scdm_dist.queries.root_causes.evidence import Evidence
from scdm_dist.queries.root_causes.incident import UNUSUAL, Incident
from scdm_dist.queries.root_causes.recording import CLEAR
from scdm_dist.queries.root_causes.routes import Routes

CREDIT = 0.75
"""The part of a disturbance on its path that speaks for a cause, as two faults at once are rare."""
ORDINARY = 2.0
"""The size up to which a disturbance on a path earns nothing."""
TRACED = 1.0
"""The support that is added where the fitted model traces the whole deviation to a cause."""
EARLIER = 0.3
"""That for a variable which moved before the target, and so is not its effect."""
UNTRACED = (0.1, 0.5)
"""The part of a surprise that may reach the target unseen: if the model explains the target, and if not."""
SELF = 0.5
"""The doubt that the target is its own cause."""
BEYOND_DOUBT = 14.0
"""The surprise from which it says no more that a fault goes on."""
FEWEST_WEIGHED = 200

MODEL, EDGES, TIMING, ITSELF = "model", "edges", "timing", "itself"


class Cause(NamedTuple):
    variable: int
    support: float
    size: float
    """How unusual it was, in standard deviations."""
    basis: str
    path: list[int]
    """From it to the target. With basis `TIMING`, the first step is no edge."""


class Ranking:
    def __init__(self, evidence: Evidence, routes: Routes, incident: Incident) -> None:
        self._evidence, self._routes, self._target = evidence, routes, incident.target
        self._shares = np.nan_to_num(evidence.share, nan=0).clip(0, 1)
        self._own_share = float(np.nan_to_num(evidence.share[self._target], nan=1).clip(0, 1))
        unexplained = self._own_share * (evidence.surprise[self._target] >= UNUSUAL)
        untraced = evidence.surprise * np.clip(unexplained * UNTRACED[1], *UNTRACED)
        self._sizes = np.maximum(evidence.during, untraced)
        self._early = (evidence.onset < incident.onset) & (self._sizes >= UNUSUAL)

    def causes(self, top: int) -> list[Cause]:
        """Best first. A variable that did not move at all is no cause."""
        roughly = np.log1p(self._sizes) - np.minimum(self._routes.doubt, self._routes.unlisted)
        shortlist = np.argsort(-roughly, kind="stable")[: max(top, FEWEST_WEIGHED)]
        variables = np.union1d(shortlist, np.flatnonzero(self._shares))
        variables = variables[(self._sizes[variables] > 0) & (variables != self._target)]
        others = list(map(self._weighed, variables.tolist()))
        return sorted([*others, self._itself(others)], key=lambda cause: -cause.support)

    def _itself(self, others: list[Cause]) -> Cause:
        """However large, a symptom says only that something happened. So it yields to any clear cause."""
        surprise = self._evidence.surprise[self._target]
        if np.isnan(
            self._evidence.share[self._target]
        ):  # without a mechanism, nothing shows it to be at fault
            return Cause(
                self._target, np.log1p(min(surprise, UNUSUAL)) - SELF, surprise, ITSELF, [self._target]
            )
        support, ceiling = np.log1p([surprise * self._own_share, CLEAR]) - SELF
        if any(
            other.support > ceiling and other.size >= (CLEAR if other.basis == TIMING else UNUSUAL)
            for other in others
        ):
            support = min(support, ceiling)
        return Cause(self._target, support, surprise, ITSELF, [self._target])

    def _weighed(self, variable: int) -> Cause:
        routes, size = self._routes, self._sizes[variable]
        surprise = self._evidence.surprise[variable]
        own = np.log1p(size) + EARLIER * self._early[variable]
        ways = [Cause(variable, own - routes.unlisted[variable], size, TIMING, [variable, self._target])]
        if path := routes.path(variable):
            support = own - routes.doubt[variable] + self._credit(path, size)
            ways.append(Cause(variable, support, size, EDGES, path))
        if path and surprise >= UNUSUAL:
            share = self._shares[routes.overruled(path)].max()
            traced = share * max(
                min(surprise, BEYOND_DOUBT), self._evidence.during[variable], self._evidence.moved[variable]
            )
            support = np.log1p(traced) + TRACED * share + self._credit(path, traced)
            if self._shares[variable] >= share / 2:
                ways.append(Cause(variable, support, surprise, MODEL, path))
            else:
                ways.append(Cause(variable, support - routes.doubt[variable], surprise, EDGES, path))
        return max(ways, key=lambda way: way.support)

    def _credit(self, path: list[int], size: float) -> float:
        explained = np.log1p(np.minimum(size, self._evidence.moved[path[1:-1]])) - np.log1p(ORDINARY)
        sure = self._routes.is_sure(path, self._evidence.surprise[path[0]] >= UNUSUAL)
        return CREDIT * float(explained.clip(0).sum()) * sure


def with_forerunners(
    causes: list[Cause], evidence: Evidence, edgeless: np.ndarray, reach: int
) -> list[Cause]:
    """Had an `edgeless` variable acted on the leading cause, that would look like the leader's own fault.

    So one that moved up to `reach` steps before the leader goes ahead of it, and the earliest goes first.
    """
    if not causes or causes[0].size < UNUSUAL:
        return causes
    leader = causes[0]

    def placed(cause: Cause) -> Cause:
        lead = evidence.onset[leader.variable] - evidence.onset[cause.variable]
        suspect = (
            cause.basis == TIMING and edgeless[cause.variable] and evidence.surprise[cause.variable] >= CLEAR
        )
        if not (suspect and edgeless[leader.variable] <= lead <= reach):
            return cause
        support = leader.support + EARLIER * (1 + lead / reach) + 0.01 * (cause.support - leader.support)
        path = cause.path if leader.basis == TIMING else [cause.variable, *leader.path]
        return cause._replace(support=support, path=path)

    return sorted(map(placed, causes), key=lambda cause: -cause.support)
