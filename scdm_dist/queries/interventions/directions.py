"""What an intervention does when the links of unknown direction at its variables run the other way.

Both ways fit the data alike, so they differ only in what else moves within the step. With u the innovations,
a neighbour k of the held variable s moves by

    Cov(u_k, u_s) / Var(u_s) times the move of s   if s comes first,   and not at all if s comes last.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scdm_dist.data.wording import listing
from scdm_dist.model import terms as codes
from scdm_dist.queries.interventions.ensemble import holding
from scdm_dist.queries.interventions.mechanisms import Mechanisms

MOST_ANCESTORS = 24
"""Further up a chain of such links, variables barely move with the one at its end."""


class Direction(NamedTuple):
    """The variables that leave their equations to move with the held ones."""

    followers: Tensor
    leaders: Tensor
    """[follower]: the held variable that each moves with."""
    slopes: Tensor
    """[follower, draw]"""

    def hold(self, natural: Tensor, held: Tensor) -> Tensor:
        """`held` [variable, path], NaN where free, with the followers. `natural` is the row without it."""
        moves = (held - natural)[self.leaders] * self.slopes
        return held.where(~held.isnan(), holding(held, self.followers, natural[self.followers] + moves))


def directions(mechanisms: Mechanisms, held: list[int], errors: Tensor) -> list[Direction]:
    """As fitted, then where that differs: with the `held` variables last, and with them first.

    `errors` are those of the coefficients, [term, draw].
    """
    links = np.flatnonzero(mechanisms.undirected)
    parents, children = codes.variable_of(mechanisms.terms[links]), mechanisms.targets[links]
    last, first = dict[int, tuple[int, Tensor]](), dict[int, tuple[int, Tensor]]()
    for leader in held:
        last |= dict.fromkeys(children[parents == leader].tolist(), (leader, torch.zeros_like(errors[0])))
        family = [leader]
        for member in family:  # grows as it goes
            found = np.setdiff1d(parents[children == member], [*family, *held])
            family += found[: MOST_ANCESTORS - len(family)].tolist()
        slopes = _regressions(mechanisms, family, errors)
        first |= {member: (leader, slope) for member, slope in zip(family[1:], slopes[1:], strict=True)}

    def direction(moves: dict[int, tuple[int, Tensor]]) -> Direction:
        followers = torch.tensor(list(moves), dtype=torch.long)
        leaders = followers.new_tensor([leader for leader, _ in moves.values()])
        return Direction(
            followers, leaders, torch.vstack([errors[:0], *(each for _, each in moves.values())])
        )

    return [direction({}), *(direction(moves) for moves in (last, first) if moves)]


def describe(mechanisms: Mechanisms, held: list[int]) -> list[str]:
    """A note on the links of unknown direction at the `held` variables, if there are any."""
    links = mechanisms.undirected
    ends = np.unique(
        np.stack((codes.variable_of(mechanisms.terms[links]), mechanisms.targets[links]), 1), axis=0
    )
    named = [" -> ".join(pair) for pair in mechanisms.names[ends[np.isin(ends, held).any(1)]]]
    remedy = "Estimates take it as written, and intervals span both ways."
    return [f"The direction of {listing(named, 4)} is unknown. {remedy}"] if named else []


def _regressions(mechanisms: Mechanisms, family: list[int], errors: Tensor) -> Tensor:
    """[member, draw]: the slope of each one's innovation on the first's, where u = B u + noise."""
    place = np.full(len(mechanisms.names) + 1, -1)
    place[family] = np.arange(len(family))
    parents, children = place[codes.variable_of(mechanisms.terms)], place[mechanisms.targets]
    inside = mechanisms.undirected & codes.is_straight(mechanisms.terms) & (parents >= 0) & (children >= 0)
    if not len(links := np.flatnonzero(inside)):
        return errors.new_zeros(len(family), errors.shape[1])
    system, noise = np.eye(len(family)), mechanisms.result.model["noise"][family].clip(min=1e-6)
    np.subtract.at(system, (children[links], parents[links]), mechanisms.coefficients[links])
    loadings = torch.tensor(np.linalg.inv(system) * noise).float()
    variances = loadings.square().sum(1, keepdim=True)
    slopes = loadings @ loadings[:1].T / variances[0]
    # A slope errs by its residual's spread over its regressor's, times 1 / sqrt(rows). So does a link's.
    chance = errors[links[0]] * float(noise[parents[links[0]]] / noise[children[links[0]]])
    return slopes + (variances / variances[0] - slopes.square()).clamp_min(0).sqrt() * chance
