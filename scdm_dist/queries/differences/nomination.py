"""Terms that a pooled fit has no use for, but that may act within some part of the rows.

An edge that flips its sign between two parts cancels in the whole. So each part's residuals are scanned
against every lagged series, and the parts are contrasted. With S the sum of products over a side's n rows,

    z = (S / n - S' / n') / sqrt(1 / n + 1 / n')
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from scdm_dist.discovery.design import Design
from scdm_dist.discovery.scan import Bank, chance_spread, quantised
from scdm_dist.discovery.sharding import Tensors
from scdm_dist.tensors import leading, on_device, tiles

LAGGED_NOMINEES = 5
"""For each target. It may also have one within the step."""
MARGIN = 4.0
"""What z² must have beyond a target's largest by chance. With less, no test would find it among all pairs."""


@dataclass(frozen=True)
class Nomination:
    parts: np.ndarray
    """[record row], from 0 up, or -1."""
    contrasts: np.ndarray
    """[contrast, part]: 1 for the parts that are set against the others, or against 0 if there are none."""
    factors: np.ndarray
    """[form, variable]: what to scan. The first form is the only one at lag 0."""
    depth: np.ndarray | None
    """[variable]: a term within the step comes from no greater depth, so that it closes no cycle."""

    def __call__(self, design: Design, targets: Tensor) -> Tensors:
        factors, side = (on_device(each, design.device) for each in (self.factors, self.contrasts))
        sums, rows = self._scan(design, targets, factors)
        sides = torch.stack((side, 1 - side)).float()
        inverses = (sides @ rows).reciprocal().nan_to_num(posinf=0)[..., None]
        weights = torch.sub(*(sides * inverses)) / inverses.sum(0).sqrt().clamp_min(1e-9) / chance_spread(1)
        least = 2 * math.log(factors.numel() * len(side)) + MARGIN

        permitted = on_device(design.dataset.permitted(targets.cpu().numpy()), design.device)
        current = torch.zeros_like(permitted)
        if self.depth is not None:
            depth = on_device(self.depth, design.device)
            current = depth <= depth[targets, None]
        chosen, parts = design.rows_of(design.state.chosen, targets), []
        for tile in tiles(len(targets), len(side) * factors.numel(), design.device):
            scores = (weights @ sums[tile].flatten(2)).square_().amax(1).view(-1, *factors.shape)
            scores = scores.mul_(permitted[tile, None]).sub_(least)
            lagged = _best(scores[:, 1:].flatten(1), factors[1:].flatten(), chosen[tile], LAGGED_NOMINEES)
            parts.append(
                torch.cat((lagged, _best(scores[:, 0] * current[tile], factors[0], chosen[tile], 1)), 1)
            )
        return {"terms": torch.cat(parts)}

    def _scan(self, design: Design, targets: Tensor, factors: Tensor) -> tuple[Tensor, Tensor]:
        """Sums [target, part, form, variable] of standardised residuals times factors; each part's rows."""
        sums = torch.zeros(len(targets), self.contrasts.shape[1], *factors.shape, device=design.device)
        rows = sums.new_zeros(sums.shape[1])
        for chunk, residuals, _ in design.residuals(targets):
            here = on_device(self.parts[chunk.rows.place], design.device).where(chunk.scored, -1)
            parts = {part: (here == part).nonzero()[:, 0] for part in here[here >= 0].unique().tolist()}
            probes = {part: quantised(residuals[:, some], centre=True) for part, some in parts.items()}
            rows += here[here >= 0].bincount(minlength=len(rows))
            for form, places in enumerate(chunk.places(factors)):
                series = chunk.read(places).mul_(chunk.root)
                for part, some in parts.items():
                    Bank(series[:, some]).add_products(probes[part], range(1), sums[:, part, form, None])
        return sums, rows


def _best(scores: Tensor, factors: Tensor, chosen: Tensor, count: int) -> Tensor:
    """[target, count]: the `factors` with the highest positive `scores`, without those already `chosen`."""
    scores, index = scores.topk(min(count + chosen.shape[1], scores.shape[1]), dim=1)
    terms = factors[index]
    index, real = leading((scores > 0) & ~(terms[..., None] == chosen[:, None]).any(2))
    return torch.nn.functional.pad(terms.gather(1, index) * real, (0, count))[:, :count]
