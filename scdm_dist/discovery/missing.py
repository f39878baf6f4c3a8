"""Which missing values rule a row out of a target's regression, judged from the gaps in the sample."""

import torch
from torch import Tensor

from scdm_dist.discovery.chunk import Chunk
from scdm_dist.model import terms as codes
from scdm_dist.tensors import count_true, tiles

FEWEST_COMPLETE_ROWS, LEAST_COMPLETE_SHARE = 150, 0.08
"""What must remain of a target's rows after leaving out those where a seldom read parent is missing."""


def needed_factors(gaps: Chunk, targets: Tensor, chosen: Tensor) -> Tensor:
    """[target, factor]: what must have been observed for a row to count.

    Where a parent is missing, its other children stand in for it and look like causes. So a row needs the
    target's last value and its parents, strongest first, while half of the rows remain. A factor that is
    seldom read at all may cost more.
    """
    reading = codes.factor(targets, codes.VALUE, 0)
    if gaps.observed is None:
        return torch.stack((reading, reading + 1), 1)
    last = codes.factor(targets, codes.CHANGE * gaps.basis.unit_root[targets], 1)
    wanted = torch.cat((last[:, None], codes.first(chosen)), 1)
    wanted = torch.cat((wanted, wanted + (codes.function_of(wanted) == codes.CHANGE)), 1)
    # Many passes in a row have the same parents.
    if not ("wanted" in gaps.cache and torch.equal(gaps.cache["wanted"], wanted)):
        parts = tiles(len(targets), gaps.length // 2, gaps.device)
        needed = torch.cat([_affordable(gaps, reading[part], wanted[part]) for part in parts])
        gaps.cache = {"wanted": wanted, "needed": needed}
    return gaps.cache["needed"]


def _affordable(gaps: Chunk, reading: Tensor, wanted: Tensor) -> Tensor:
    """[target, factor]: `reading`, then the `wanted` factors, each `EMPTY` if it costs too many rows."""
    kept, scored = gaps.seen(reading) & gaps.scored, gaps.scored.sum()
    usable = count_true(kept)
    floor, least = usable / 2, (usable * LEAST_COMPLETE_SHARE).clamp_min(FEWEST_COMPLETE_ROWS)
    needed = [reading]
    for factor in wanted.unbind(1):
        seen = gaps.seen(factor)
        left, seldom = count_true(kept & seen), 2 * count_true(seen & gaps.scored) < scored
        affordable = (left >= floor) | (seldom & (left >= least))
        kept &= seen | ~affordable[:, None]
        floor = floor.where((left >= floor) | ~affordable, left / 2)
        needed.append(factor * affordable)
    return torch.stack(needed, 1)
