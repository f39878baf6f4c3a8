"""Evidence that holds when the noise is uneven, autocorrelated or carried by a few rows."""

import torch
from torch import Tensor

from scdm_dist.discovery.design import Decoys, Design, Tile
from scdm_dist.model import terms as codes
from scdm_dist.model.moments import Moments, Regression
from scdm_dist.tensors import distinct, leading

ALLOWANCE = 1.5
"""How much larger than the textbook variance a sandwich estimate can be by chance."""
MOST_DISCOUNT = 1e6
"""The ratio is 0 / 0 for a parent that the others make redundant."""
BLOCKS = 64
"""Each chunk is cut into this many stretches, which count as independent."""


def parents_in(terms: Tensor, targets: Tensor) -> Tensor:
    """[target, parent], padded with -1."""
    variables = codes.variable_of(torch.cat((terms, codes.second(terms)), 1))
    return distinct(variables.where(variables != targets[:, None], -1), -1)


def unique_parts(fit: Regression, members: Tensor) -> tuple[Tensor, Tensor]:
    """[target, parent, column + 1]: weights of the part of the fit that only that parent's terms explain.

    With H the inverse Gram matrix and S the `members` [target, parent, column]:
    H[:, S] inverse(H[S, S]) b[S].
    """
    target, parent = members.any(2).nonzero(as_tuple=True)
    inverse, weights = fit.inverse, fit.swept.new_zeros(*members.shape[:2], members.shape[2] + 1)
    index, real = leading(members[target, parent])
    system = inverse.new_ones(len(target), index.shape[1] + 1, index.shape[1] + 1)
    system[:, :-1, :-1] = inverse[target[:, None, None], index[:, :, None], index[:, None]]
    system[:, -1, :-1] = system[:, :-1, -1] = fit.coefficients[target[:, None], index]
    weights[target[:, None], parent[:, None], index] = (
        Moments(system, fit.freedom[target]).fit(real).coefficients
    )
    energy = (weights[..., :-1] * fit.coefficients[:, None]).sum(2)
    return torch.nn.functional.pad(weights[..., :-1] @ inverse, (0, 1)), energy


def variance_ratios(
    design: Design,
    targets: Tensor,
    terms: Tensor,
    members: Tensor,
    fit: Regression,
    decoys: Decoys | None = None,
) -> tuple[Tensor, Tensor]:
    """Both [target, parent]. With s a parent's unique part and e the residual:

    the sandwich variance, sum (s e)² by row or by block, over the textbook sum s² * mean e²;
    and the number of rows that carry the evidence, (sum s²)² / sum s² (s + e)².
    """
    parts, unique_energy = unique_parts(fit, members)
    weights = torch.cat((parts, fit.residual[:, None]), 1).float()
    inverse = fit.inverse.float()
    total = unique_energy.float().clamp_min(1e-12)[..., None]
    sums = fit.swept.new_zeros(6, *members.shape[:2])
    for tile in design.tiles(targets, terms, decoys, extra=3 * members.shape[1] + terms.shape[1]):
        signal, residual = (weights[tile.targets] @ tile.columns).split(members.shape[1], 1)
        if design.state.heavy_tails:
            x = tile.columns[:, :-1]
            leverage = (inverse[tile.targets] @ x).mul_(x).sum(1, keepdim=True)
            residual = residual / (1.01 - leverage.clamp(0, 1))
        scores, squares, length = signal * residual, signal.square(), max(1, tile.chunk.length // BLOCKS)
        blocks = [part.unfold(2, length, length).sum(3) for part in (scores, squares, signal)]
        left_out = scores, blocks[0] / (1.01 - blocks[1] / total[tile.targets])
        norms = [
            torch.linalg.vector_norm(part, dim=2) for part in (*left_out, squares.add_(scores), blocks[2])
        ]
        lagged = [torch.linalg.vecdot(signal[..., lag:], signal[..., :-lag]) for lag in (1, 2)]
        sums[:, tile.targets] += torch.cat((torch.stack(norms).square(), torch.stack(lagged)))
    energy, (by_row, by_block, without, slow) = total[..., 0], sums[:4].clamp_min(1e-30)
    # Blocks also differ when an edge changes over time. Only a part with memory can be fooled by a block.
    memory = (sums[4:] / energy).square().amax(0).clamp_max(0.999)
    by_block = by_block.minimum(ALLOWANCE * by_row * (slow / energy).maximum((1 + memory) / (1 - memory)))
    return by_row.maximum(by_block) / (energy * fit.variance[:, None]), energy.square() / without


def source_discounts(
    design: Design,
    targets: Tensor,
    terms: Tensor,
    fixed: int,
    fit: Regression,
    evidence: dict[str, Tensor],
    decoys: Decoys | None,
) -> Tensor:
    """[target, slot]: the divisor of the log likelihood ratios of each chosen source in `evidence`.

    Under heavy tails, a row that carries evidence adds at most log(rows): one coincidence is chance.
    """
    parents = parents_in(terms[:, fixed:], targets)
    members = codes.involves(terms[:, None], parents[..., None])
    members[..., :fixed] = False
    ratio, carriers = variance_ratios(design, targets, terms, members, fit, decoys)
    same = ((evidence["sources"][..., None] == parents[:, None]) & (parents >= 0)[:, None]).double()
    most = (carriers - 1).clamp_min(0.1) * fit.freedom.clamp_min(3).log()[:, None]
    discount, per_most = (same @ torch.stack((ratio / ALLOWANCE, design.state.heavy_tails / most), 2)).unbind(
        2
    )
    return discount.maximum(evidence["in_turn"].sum(2) * per_most).clamp_max(MOST_DISCOUNT).float()


class Unevenness:
    """For every candidate term x at once: sum (x e)² over sum x² * mean e².

    e is the residual of the present equations, and of x too, with each row left out of x's own fit (HC3).
    """

    def __init__(self, design: Design, targets: Tensor, terms: Tensor, candidates: int) -> None:
        """`terms` are all the columns, of which the last are the `candidates`."""
        assert design.state.equations is not None
        known, coefficients, _ = (design.rows_of(array, targets) for array in design.state.equations)
        matches = terms[..., None] == known[:, None]
        weights = ((matches & (matches.cumsum(1) == 1)) * coefficients[:, None]).sum(2)
        self.weights, self.candidates = (
            torch.nn.functional.pad(-weights, (0, 1), value=1.0)[:, None],
            candidates,
        )
        self.sums = torch.zeros(2, len(targets), candidates, device=targets.device)

    def __call__(self, tile: Tile) -> None:
        residual, root = self.weights[tile.targets] @ tile.columns, tile.root[..., None]
        x = tile.columns[:, -1 - self.candidates : -1]
        x = x - x @ root / root.square().sum(1, keepdim=True).clamp_min(1e-12) * root.mT
        squares = x.square()
        energy = squares.sum(2, keepdim=True).clamp_min(1e-12)
        left = torch.addcmul(residual, x, x @ residual.mT / energy, value=-1)
        textbook = (
            energy[..., 0] * torch.linalg.vector_norm(left, dim=2).square() / (root > 0).sum(1).clamp_min(1)
        )
        scores = left.mul_(x).div_(squares.div_(-energy).add_(1.01))
        self.sums[:, tile.targets] += torch.stack(
            (torch.linalg.vector_norm(scores, dim=2).square(), textbook)
        )

    @property
    def discounts(self) -> Tensor:
        return (self.sums[0] / self.sums[1].clamp_min(1e-30) / ALLOWANCE).clamp_min(1)
