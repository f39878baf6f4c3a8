"""Rounds of search, and the contest between models with and without hidden drivers and instruments."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scdm_dist.config import Config
from scdm_dist.discovery import driver_search, remnants, schedule
from scdm_dist.discovery.components.drivers import Drivers, refine
from scdm_dist.discovery.components.instruments import fit_instruments
from scdm_dist.discovery.orientation import Orientation, orient
from scdm_dist.discovery.rounds import Round, refitted, regress, run_round
from scdm_dist.discovery.rows import typical_length
from scdm_dist.discovery.sharding import Sharding
from scdm_dist.discovery.state import State
from scdm_dist.model import terms as codes

MOST_PRODUCT_ROUNDS = 4
SHORTEST_FILTERED = 50
"""In shorter sequences, the filter that takes out sensor noise never settles."""
TURNS = 4
"""Of EM for the drivers, after each round."""
MOST_LAST_TURNS, LAST_TURN_VALUES = 60, 4_000_000
"""EM is slow to converge for few series, where its turns are also cheap."""
FEWER_LINKS = 0.88
"""The share of the links that a model with drivers may keep, counting those from the drivers."""
STRICT_RATE = 1e-8
"""The prior rate of edges beside new drivers. A false edge would absorb the drivers' variance."""


class Found(NamedTuple):
    round: Round
    orientation: Orientation | None
    lagged: Round
    """The last round without same-step edges."""
    inexact: bool = False
    """Whether it rests on estimates of true values or of drivers, whose errors leave remnants."""

    @property
    def edges(self) -> int:
        return clear_edges(self.round)


def clear_edges(found: Round) -> int:
    prior = found.state.prior
    return int((prior.weigh(found.evidence) + prior.log_odds > remnants.CLEAR_LOG_ODDS).sum())


class Competition:
    """A component stays only if the model with it needs fewer edges."""

    def __init__(self, sharding: Sharding, config: Config) -> None:
        self.sharding, self.config, self.dataset = sharding, config, sharding.dataset
        self.sources = self.dataset.pairs // len(self.dataset.sources)

    def round(self, state: State, curves: bool, products: bool) -> Round:
        breadth = schedule.breadth(self.sharding, state, curves, products and self.config.interactions)
        found = run_round(self.sharding, state, breadth)
        state = replace(
            found.state, prior=state.prior.learned(found.evidence, self.dataset.pairs, self.sources)
        )
        if state.find(Drivers):
            state = refine(self.sharding, state, TURNS)
        return found._replace(state=state)

    def complete(self, found: Round) -> Found:
        """Add curves, products and same-step edges to a straight, lagged round."""
        for _ in range(MOST_PRODUCT_ROUNDS):
            before, found = schedule.products_in(found.state), self.round(found.state, True, True)
            # A product displaces the parents that stood in for it, which uncovers the next.
            if schedule.products_in(found.state) < max(1.1 * before, len(self.dataset.sources) / 4):
                break
        return self._oriented(found)

    def with_drivers(self, start: State, first: Round, plain: Found, found: Found) -> Found:
        """Drivers must be likelier than `plain`, and sparser than `found`, which may have instruments.

        Instruments change the readings, so their likelihood cannot be compared with that of drivers.
        """
        if not (most := driver_search.likely_count(self.sharding, first)):
            return found
        state = driver_search.broad_drivers(self.sharding, first, start, max(most, self.config.latents))
        if state is None:
            return found
        rough = self._settled(replace(state, prior=start.prior._replace(rate=STRICT_RATE)))
        if clear_edges(rough) > found.edges:
            return found
        other = self.complete(self._pruned(rough))
        drivers, gain = other.round.state.find(Drivers), self._score(other.round) - self._score(plain.round)
        assert drivers is not None
        if gain < 0 or self._links(other.round) > FEWER_LINKS * found.edges:
            # A large gain still shows that the series share something that no edge explains.
            return found._replace(inexact=found.inexact or gain > drivers.loadings.size)
        turns = min(MOST_LAST_TURNS, LAST_TURN_VALUES // (self.dataset.variables * self.sharding.sample_rows))
        state = refine(self.sharding, other.round.state, turns)
        return other._replace(round=other.round._replace(state=state), inexact=True)

    def _settled(self, state: State) -> Round:
        """Two rounds: edges and loadings stand in for each other until both have moved."""
        return self.round(self.round(state, False, False).state, False, False)

    def _pruned(self, best: Round) -> Round:
        """Drivers are fitted before any edge, so some only stand in for edges. The faintest go first."""
        while state := driver_search.without_faintest(self.sharding, best.state):
            # EM is still climbing, so the model that is ahead gets a further round too.
            best, fewer = self.round(best.state, False, False), self._settled(state)
            if self._score(fewer) < self._score(best) and self._links(fewer) > self._links(best):
                break
            best = fewer
        return best

    def _links(self, found: Round) -> float:
        return clear_edges(found) + self._reach(found)

    def _reach(self, found: Round) -> float:
        """About how many links run from a driver to a series."""
        drivers = found.state.find(Drivers)
        return float(driver_search.reach(self.sharding, drivers).sum()) if drivers else 0

    def _score(self, found: Round) -> float:
        """Log likelihood plus the edges' log prior, less what the drivers cost.

        Each loading gains a half by chance, and each link from a driver pays about what an edge does.
        """
        score, state = found.facts["score"][self.dataset.sources].sum(), found.state
        if drivers := state.find(Drivers):
            score -= drivers.cost + drivers.loadings.size / 2 + np.log(state.prior.rows) * self._reach(found)
        return float(score)

    def with_instruments(self, found: Found) -> Found:
        if typical_length(self.dataset) < SHORTEST_FILTERED:
            return found
        state, sources = found.round.state, found.round.evidence.sources
        major = remnants.is_major(sources, state.prior.weigh(found.round.evidence), state.prior.log_odds)
        parents = np.hstack((np.where(major, sources, -2), np.arange(len(sources))[:, None]))
        kept = (codes.variable_of(state.chosen)[..., None] == parents[:, None]).any(2)
        fitted = fit_instruments(self.sharding, replace(state, chosen=state.chosen * kept))
        if fitted is None:
            return found
        again = replace(found.lagged.state, components=fitted.components)
        again = refitted(again, self.sharding.map("instruments", regress, again, save=False))
        other = self._oriented(self.round(again, False, False))
        # The test above left out the minor edges, which with many rows can pass for an instrument.
        inexact = self._score(other.round) > self._score(found.round)
        return (other if other.edges < found.edges else found)._replace(inexact=inexact)

    def _oriented(self, lagged: Round) -> Found:
        if not self.config.same_step:
            return Found(lagged, None, lagged)
        breadth = schedule.breadth(self.sharding, lagged.state, True, False)
        orientation = orient(self.sharding, lagged, breadth, self.config.seed)
        state = replace(lagged.state, order=orientation.order)
        if (orientation.neighbours < 0).all():
            return Found(lagged._replace(state=state), orientation, lagged)
        # The prior on delays was learned without lag 0.
        vague = state.prior.vague(state.lag, self.sources, state.prior.rows)
        state = replace(state, prior=state.prior._replace(first=(state.prior.first + vague.first) / 2))
        return Found(self.round(state, False, False), orientation, lagged)
