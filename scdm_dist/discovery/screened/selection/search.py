"""Choose each target's parents among its candidates, by the Bayes factor of each given the others."""

from typing import NamedTuple

import torch
from torch import Tensor

from scdm_dist.discovery.screened.selection.candidates import Candidates
from scdm_dist.discovery.screened.selection.patterns import Patterns
from scdm_dist.discovery.screened.selection.prior import EdgePrior, pattern_evidence

ROWS_PER_COLUMN, MOST_COLUMNS = 3, 96
"""A model stops growing when it has too few rows for each column, or too many columns."""


class Choice(NamedTuple):
    pattern: Tensor
    """[target, slot], -1 where the slot is out of the model."""
    explained: Tensor
    """[target, slot, pattern]: see `Patterns.explained`. Each slot is scored given all other chosen ones."""
    rows: Tensor
    """[target]: residual degrees of freedom."""


def search(
    candidates: Candidates,
    pattern: Tensor,
    log_odds: Tensor,
    rows: Tensor,
    patterns: Patterns,
    prior: EdgePrior,
    moves: int,
) -> Choice:
    """Add, drop and reshape slots from `pattern` on, for at most `moves` passes."""
    discount = patterns.largest(candidates.unevenness).clamp_min(1)
    choice = Choice(pattern.clone(), torch.empty_like(discount), rows.clone())
    moving = torch.arange(len(pattern), device=pattern.device)
    for remaining in range(moves, -1, -1):
        pattern = choice.pattern[moving]
        chosen = patterns.masks[pattern]
        explained = patterns.explained(candidates.given_others(moving, chosen)) / discount[moving]
        size = chosen.sum((1, 2))
        free = (rows[moving] - size).clamp_min(1)
        choice.explained[moving], choice.rows[moving] = explained, free
        if not remaining:
            break
        evidence = pattern_evidence(explained, free, patterns, prior)
        room = size < (rows[moving] / ROWS_PER_COLUMN).clamp_max(MOST_COLUMNS)
        moved = _move(pattern, evidence, log_odds[moving], room, first=remaining == moves)
        choice.pattern[moving] = moved
        moving = moving[(moved != pattern).any(1)]
        if not len(moving):
            break
    return choice


def _move(pattern: Tensor, evidence: Tensor, log_odds: Tensor, room: Tensor, first: bool) -> Tensor:
    """The patterns after one pass. A larger model makes more moves, so that many parents take few passes."""
    odds = evidence.logsumexp(2) + log_odds
    best_evidence, best = evidence.max(2)
    held = pattern >= 0
    better = best_evidence - evidence.gather(2, pattern.clamp_min(0)[..., None])[..., 0]
    count = held.sum(1)
    add = _best_few(odds.where(~held & room[:, None], 0), 2 + count // 2 - int(first))
    drop = _best_few(-odds.where(held, 0), ((held & (odds < 0)).sum(1) // 2).clamp_min(1))
    reshape = _best_few(better.where(held & (odds > 0), 0) - 1, 1 + count // 2)
    return torch.where(drop, -1, torch.where(add | reshape, best, pattern))


def _best_few(gain: Tensor, count: Tensor) -> Tensor:
    """Marks the `count` [target] largest gains of each target, where they are worth a move."""
    rank = gain.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    return (gain > 0.1) & (rank < count[:, None])
