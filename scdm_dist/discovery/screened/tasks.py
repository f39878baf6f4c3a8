"""From the screen's choice to each target's task for the shared predictor."""

import torch
from torch import Tensor

from scdm_dist.discovery.screened.columns.design import Design, Taps
from scdm_dist.discovery.screened.network import FOLDS
from scdm_dist.discovery.screened.selection.model import Model
from scdm_dist.discovery.screened.selection.screen import Screen
from scdm_dist.tensors import leading


def compact(terms: Tensor, taps: Taps) -> Tensor:
    """[target, term, 2] with repeats and zero terms removed, and padded again."""
    keys = terms[..., 0] * (taps.zero + 1) + terms[..., 1]
    ordered, order = keys.sort(dim=1, stable=True)
    first = torch.ones_like(keys, dtype=torch.bool).scatter_(1, order[:, 1:], ordered.diff(dim=1) != 0)
    index, real = leading(first & (taps.variable(terms[..., 0]) < taps.variables))
    padding = terms.new_tensor([taps.zero, taps.one])
    return terms.gather(1, index[..., None].expand(-1, -1, 2)).where(real[..., None], padding)


def task_terms(taps: Taps, chosen: Tensor, unit_root: Tensor) -> Tensor:
    """[target, term, 2]: the target's last value, the chosen terms, and each factor of a product alone."""
    targets = torch.arange(len(chosen))
    alone = torch.cat((taps.code(targets[:, None], 0, 1), chosen[..., 0], chosen[..., 1]), 1)
    values = taps.plain(taps.variable(alone), taps.delay(alone), unit_root)
    return compact(torch.cat((torch.stack((values, torch.full_like(values, taps.one)), 2), chosen), 1), taps)


def prepare_tasks(screen: Screen, model: Model, targets: Tensor, terms: Tensor) -> dict[str, Tensor]:
    """Standardised residuals, their weights, and the gates to start from."""
    parts = []
    for tile in screen.design.tiles(len(targets), 2 * terms.shape[1] + 16):
        regression = screen.regress(model, targets[tile], terms[tile])
        coefficients, residual, weights = regression.fit
        weights = weights / weights.mean(1, keepdim=True).clamp_min(1e-12)
        spread = (weights * residual.square()).mean(1, keepdim=True).sqrt().clamp_min(1e-6)
        count = terms.shape[1]
        gates = _starting_gates(
            screen.design,
            targets[tile],
            terms[tile],
            coefficients[:, -count:],
            regression.columns[:, -count:],
        )
        parts.append((residual / spread, weights, gates.flatten(1).repeat(1, FOLDS)))
    return dict(zip(("residuals", "weights", "gates"), map(torch.cat, zip(*parts, strict=True)), strict=True))


def _starting_gates(
    design: Design, targets: Tensor, terms: Tensor, coefficients: Tensor, columns: Tensor
) -> Tensor:
    """[target, term, channel]. A channel means the same for every target, so the head can be shared.

    In order: the target's last value; the sums of its rising, falling and product terms; the sum of all;
    the two latest values that matter most; the sum of its curved terms.
    """
    taps, (first, second) = design.taps, terms.unbind(2)
    product, own = second != taps.one, taps.variable(first) == targets[:, None]
    straight = ~product & (first == taps.plain(taps.variable(first), taps.delay(first), design.unit_root))
    others = straight & ~own
    strongest = (coefficients.abs() + 1e-6).where(others, 0).topk(min(2, terms.shape[1])).indices
    rank = torch.arange(terms.shape[1], device=terms.device)
    gates = torch.stack(
        (
            (own & straight & (taps.delay(first) == 1)).float(),
            coefficients * (others & (coefficients > 0)),
            coefficients * (others & (coefficients < 0)),
            coefficients * product,
            coefficients * (product | ~own),
            (others & (rank == strongest[:, :1])).float(),
            (others & (rank == strongest[:, -1:])).float(),
            coefficients * (~product & ~straight),
        ),
        2,
    )
    return gates / (gates.mT @ columns).std(2).clamp_min(1e-3)[:, None]
