"""Finding the pairs that are linked within a step, and the direction of each."""

from functools import partial
from typing import NamedTuple

import numpy as np

from scdm_dist.discovery import ordering
from scdm_dist.discovery.marginals import SLOW
from scdm_dist.discovery.nomination import Breadth
from scdm_dist.discovery.rounds import Round, by_target, run_round
from scdm_dist.discovery.same_step import BLOCKS, Tables
from scdm_dist.discovery.sharding import Sharding
from scdm_dist.discovery.state import State
from scdm_dist.execution.pool import Worker
from scdm_dist.files import Arrays
from scdm_dist.model import terms as codes

RESTARTS, REPLICATES = 4, 8
"""The order is sought this often in the data as it is, and in bootstrap replicates of it."""
FEWEST_JOINT, MOST_JOINT, MOST_NEIGHBOURS = 4, 7, 32
STATE_ROWS = 5e7
"""A target's neighbours are scored jointly as far as all targets' states hold this many rows."""
MOST_POOLED_TERMS = 24
MISFIT_DOUBT = 0.1
"""A direction within the step rests on the model, so it is never sure where the model does not hold."""


class Orientation(NamedTuple):
    order: np.ndarray
    neighbours: np.ndarray
    """[variable, slot], padded with -1."""
    directions: np.ndarray
    """[variable, slot]: the probability that the link runs from that neighbour."""
    lagged_sources: np.ndarray
    lagged_evidence: np.ndarray
    """[variable, slot] both: softplus of the log-odds in the model without same-step edges."""

    def direction(
        self, sources: np.ndarray, targets: np.ndarray, evidence: np.ndarray, misfit: bool
    ) -> np.ndarray:
        """The probability that edges with a same-step term and this much `evidence` run the way that they do.

        The odds from the orders are multiplied by how much more the source leads the target than the target
        leads the source. An edge whose lagged part carries it is there whichever way the same-step part runs.
        """
        listed = self.neighbours[targets] == sources[:, None]
        ordered = np.where(listed.any(1), (self.directions[targets] * listed).sum(1), 0.5).clip(0.01, 0.99)
        ahead, behind = (
            ((self.lagged_sources[later] == earlier[:, None]) * self.lagged_evidence[later]).sum(1)
            for earlier, later in ((sources, targets), (targets, sources))
        )
        odds = ordered / (1 - ordered) * (1 + ahead) / (1 + behind)
        doubt = MISFIT_DOUBT * misfit
        sure = ahead > np.maximum(evidence / 2, ordering.REVERSIBLE)
        return np.where(sure, 1, (odds / (1 + odds)).clip(doubt, 1 - doubt))


def orient(sharding: Sharding, lagged: Round, breadth: Breadth, seed: int) -> Orientation:
    """`lagged` is a round without same-step edges."""
    dataset, state = sharding.dataset, lagged.state
    variables, random = dataset.variables, np.random.default_rng([seed, 8])
    order = np.arange(variables, dtype=float)
    leads = (
        lagged.evidence.sources,
        np.logaddexp(0, state.prior.weigh(lagged.evidence) + state.prior.log_odds),
    )
    unlinked = Orientation(order, np.full((variables, 1), -1), np.zeros((variables, 1)), *leads)
    threshold = ordering.REVERSIBLE + np.log(variables) + np.log(state.prior.rows) / 2
    if not len(hopeful := np.flatnonzero(lagged.facts["same_step"] > threshold)):
        return unlinked
    # Regressed on all others' current values, a target keeps its parents, its children and their parents.
    blanket = run_round(sharding, state, breadth._replace(any_order=True), hopeful, stage="same_step")
    neighbours, strengths = _neighbours(blanket)
    if not len(linked := np.flatnonzero(neighbours[:, 0] >= 0)):
        return unlinked

    joint = int(np.clip(np.log2(STATE_ROWS / (len(linked) * sharding.sample_rows)), FEWEST_JOINT, MOST_JOINT))
    joint = min(joint, neighbours.shape[1])
    weights = np.vstack([np.ones((RESTARTS, BLOCKS)), BLOCKS * random.dirichlet(np.ones(BLOCKS), REPLICATES)])
    pool = _pool(sharding, state, blanket.state, neighbours)
    tables = Tables(neighbours, _barred(sharding, neighbours), joint, pool, weights)
    size = (
        8 * (2**joint + neighbours.shape[1]) * (4 * BLOCKS + 4 * pool.shape[1])
        + 40 * (pool.shape[1] + 40) ** 2
    )
    scores = sharding.map("same_step", tables, state, linked, item_bytes=size)["scores"].swapaxes(0, 1)

    local = np.where(neighbours[linked] >= 0, np.searchsorted(linked, neighbours[linked]), -1)
    graph = ordering.Neighbourhoods(local, joint, scores - scores[..., :1])
    hottest = ordering.HOTTEST_SHARE * float(strengths[linked, 0].mean())
    chains = np.array_split(np.arange(len(weights)), min(len(weights), sharding.workspace.pool.size))
    ranks = sharding.workspace.gather("order", partial(_anneal, graph, seed, hottest), chains, None)["ranks"]
    as_it_is = graph._replace(scores=np.broadcast_to(graph.scores[:1], graph.scores.shape))
    order[linked] = linked[ranks[ordering.totals(as_it_is, ranks).argmax()].astype(int)]
    directions = np.zeros(neighbours.shape)
    directions[linked] = ordering.directions(graph, ranks)
    return Orientation(order, neighbours, directions, *leads)


def _anneal(
    graph: ordering.Neighbourhoods, seed: int, hottest: float, _: Worker, chains: np.ndarray
) -> Arrays:
    seeds = [[seed, 9, chain] for chain in chains.tolist()]
    return {"ranks": ordering.anneal(graph._replace(scores=graph.scores[chains]), seeds, hottest)}


def _neighbours(blanket: Round) -> tuple[np.ndarray, np.ndarray]:
    """Symmetric lists [variable, slot] of the pairs with a same-step term either way, and their strengths."""
    evidence, chosen = blanket.evidence, blanket.state.chosen
    current = np.where(codes.is_same_step(chosen), codes.variable_of(chosen), -2)
    target, slot = np.nonzero((evidence.sources[..., None] == current[:, None]).any(2))
    source, strength = evidence.sources[target, slot], evidence.in_turn[target, slot].sum(1)
    variables = len(chosen)
    pairs, index = np.unique(
        np.minimum(source, target) * variables + np.maximum(source, target), return_inverse=True
    )
    strength = np.bincount(index, strength) / 2
    order = np.argsort(-strength, kind="stable")
    ends, strength = np.stack(np.divmod(pairs[order], variables), 1), strength[order]
    numbers = by_target(np.arange(len(ends)).repeat(2), ends.ravel(), variables)
    kept = ~np.isin(np.arange(len(ends)), numbers[:, MOST_NEIGHBOURS:])
    ends, strength = ends[kept], strength[kept]
    return (
        by_target(ends[:, ::-1].ravel(), ends.ravel(), variables),
        by_target(strength.repeat(2), ends.ravel(), variables, 0),
    )


def _barred(sharding: Sharding, neighbours: np.ndarray) -> np.ndarray:
    """A required edge may not be turned round, unless its reverse is required too."""
    dataset, variables = sharding.dataset, len(neighbours)
    targets = np.arange(variables)[:, None].repeat(neighbours.shape[1], 1)
    required = dataset.required @ [variables, 1]
    against = np.isin(targets * variables + neighbours, required) & ~np.isin(
        neighbours * variables + targets, required
    )
    return against | ~dataset.permits(neighbours, targets)


def _pool(sharding: Sharding, lagged: State, blanket: State, neighbours: np.ndarray) -> np.ndarray:
    """[variable, term]: what was chosen with no same-step parent and with all, and neighbours' values."""
    slow = (sharding.basis["persistence"] > SLOW)[neighbours]
    latest = [
        codes.factor(neighbours, function, lag) * wanted * (neighbours >= 0)
        for function, lag, wanted in ((codes.VALUE, 0, True), (codes.VALUE, 1, True), (codes.CHANGE, 0, slow))
    ]
    chosen = [state.chosen[:, :MOST_POOLED_TERMS] for state in (lagged, blanket)]
    terms = np.sort(np.hstack([*latest, *chosen]), 1)
    terms = np.sort(terms * (np.diff(terms, prepend=0) != 0), 1)
    return terms[:, -int((terms != codes.EMPTY).sum(1).max()) :]
