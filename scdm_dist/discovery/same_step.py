"""Scoring each target under every choice of same-step parents among its neighbours.

The lagged parents are chosen again each time: an edge the wrong way round needs further terms to undo the
source's past. The residual's negentropy is added, since a mixture of two noises is more Gaussian than either.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from scdm_dist.discovery.design import Design
from scdm_dist.discovery.rounds import required_sources, scored
from scdm_dist.discovery.search import stepwise
from scdm_dist.discovery.sharding import Tensors
from scdm_dist.model import terms as codes
from scdm_dist.model.moments import Moments
from scdm_dist.tensors import tiles

BLOCKS = 16
"""The sample is cut into this many stretches, which the bootstrap draws from."""
CHANCE_NEGENTROPY = 3.0
"""Rows times negentropy that Gaussian noise reaches by chance."""
_LOG_COSH_OF_GAUSSIAN = 0.37457


@dataclass(frozen=True)
class Tables:
    """Scores states. State s < 2^joint has the neighbours in the bits of s. Each further neighbour has
    a state of its own."""

    neighbours: np.ndarray
    """[variable, slot], strongest first, padded with -1."""
    barred: np.ndarray
    """[variable, slot]: prior knowledge rules this neighbour out as a same-step parent."""
    joint: int
    pool: np.ndarray
    """[variable, term]: the terms to choose from."""
    block_weights: np.ndarray
    """[replicate, block]"""

    def __call__(self, design: Design, targets: Tensor) -> Tensors:
        """`scores` [target, replicate, state]"""
        neighbours, barred, pool = (
            design.rows_of(a, targets) for a in (self.neighbours, self.barred, self.pool)
        )
        fixed, device = design.fixed(targets), design.device
        terms = torch.cat((fixed, pool), 1)
        moments, candidates = scored(design, targets, fixed, pool, required_sources(design, targets))
        base = moments.fit(torch.arange(terms.shape[1], device=device) < fixed.shape[1]).swept
        slopes, rest = (
            base[:, : fixed.shape[1], fixed.shape[1] :],
            base[:, fixed.shape[1] :, fixed.shape[1] :],
        )

        slots = torch.arange(neighbours.shape[1], device=device)
        subsets = (torch.arange(2**self.joint, device=device)[:, None] >> slots.clamp_max(self.joint)) & 1
        states = torch.cat((subsets > 0, slots[self.joint :, None] == slots))
        owner, state = (~(states & (neighbours < 0)[:, None]).any(2)).nonzero(as_tuple=True)
        of_slot = (codes.variable_of(pool)[:, None] == neighbours[..., None]) & ~barred[..., None]
        current = codes.is_same_step(pool)
        start = (pool[..., None] == design.rows_of(design.state.chosen, targets)[:, None]).any(2) & ~current

        contrasts = base.new_zeros(len(targets), len(states), pool.shape[1] + 1)
        errors, costs = base.new_ones(2, len(targets), len(states))
        for tile in tiles(len(owner), rest[0].numel(), device):
            at, some = (owner[tile], state[tile]), candidates.take(owner[tile])
            open_terms = (of_slot[at[0]] & states[at[1], :, None]).any(1) | ~current[at[0]]
            some = some._replace(lengths=some.lengths.where(open_terms, torch.inf))
            rows = moments.rows[at[0]] - fixed.shape[1]
            fit = stepwise(Moments(rest[at[0]], rows).fit(start[at[0]] & some.lengths.isfinite()), some)
            contrasts[at], errors[at], costs[at] = fit.residual, fit.squared_error, some.cost(fit.chosen)
        weights = torch.cat((-contrasts @ slopes.mT, contrasts), 2)
        weights *= (moments.rows[:, None] / errors).sqrt()[..., None]
        likelihood = self._log_likelihood(
            design, targets, terms, weights.float(), errors / moments.rows[:, None]
        )
        return {"scores": likelihood - costs[:, None]}

    def _log_likelihood(
        self, design: Design, targets: Tensor, terms: Tensor, weights: Tensor, variance: Tensor
    ) -> Tensor:
        """[target, replicate, state]: rows * (negentropy - log(variance) / 2). `weights` give residuals."""
        sums = variance.new_zeros(4, *variance.shape, BLOCKS)
        for tile in design.tiles(targets, terms, extra=3 * weights.shape[1]):
            length = -(-tile.chunk.length // BLOCKS)
            e = weights[tile.targets] @ tile.columns
            squares, size = e.square(), e.abs()
            bell = squares.clamp_max(100).mul_(-0.5).exp_().mul_(e)
            log_cosh = size.clamp_max(30).mul_(-2).exp_().log1p_().add_(size).sub_(math.log(2))
            for total, part in zip(
                sums, ((tile.root > 0).float()[:, None], squares, bell, log_cosh), strict=True
            ):
                padded = torch.nn.functional.pad(part, (0, length * BLOCKS - tile.chunk.length))
                total[tile.targets] += padded.unflatten(2, (BLOCKS, length)).sum(3)
        resampled = (sums @ sums.new_tensor(self.block_weights).T).mT
        rows, (spread, bell, log_cosh) = resampled[0], resampled[1:] / resampled[0].clamp_min(1)
        # Hyvarinen (1998). Resampling moves the spread off 1, which moves log cosh by about 0.3 log(spread).
        spread = (spread / spread[:, :1].clamp_min(1e-12)).clamp_min(1e-12).log()
        negentropy = (
            7.4129 * bell.square()
            + 79.047 * (log_cosh * (-0.81 * spread).exp() - _LOG_COSH_OF_GAUSSIAN).square()
        )
        return (rows * negentropy - CHANCE_NEGENTROPY).clamp_min(0) - rows / 2 * (
            variance.log()[:, None] + spread
        )
