"""What each parent is worth on held-out rows, and what its edge looks like."""

import torch
from torch import Tensor

from scdm_dist.discovery.screened.columns.conditioning import restore
from scdm_dist.discovery.screened.columns.design import Design
from scdm_dist.discovery.screened.columns.shapes import CHANGE
from scdm_dist.discovery.screened.folds import Folds
from scdm_dist.discovery.screened.network import FOLDS, fold_slices, head
from scdm_dist.discovery.screened.selection.screen import Regression, Screen
from scdm_dist.tensors import leading

CLEARLY_BETTER = 5.0
"""Held-out log-likelihood that the shared predictor must gain on a target before it is used there."""
GAP_FLOOR = 3.0
"""Added to both risk gaps before they are compared, since gaps this small are mostly noise."""


def corrections(heads: Tensor, gates: Tensor, terms: Tensor, switched_on: Tensor) -> Tensor:
    """[target, subset, row]: the predictor's held-out output with some terms [target, subset, term] on."""
    outputs = [
        head(
            heads[at : at + 1],
            (terms[:, None, :, fold].mT @ (gates[at][:, None] * switched_on[..., None]))[None],
        )[0]
        for at, fold in enumerate(fold_slices(terms.shape[2]))
    ]
    return torch.cat(outputs, 2)


def read_out(
    screen: Screen,
    targets: Tensor,
    sources: Tensor,
    regression: Regression,
    network: tuple[Tensor, Tensor] | None,
) -> dict[str, Tensor]:
    """Facts for each of `sources` [target, slot], zero for those without a term, and for each target."""
    taps, terms = screen.taps, regression.terms
    involved = (taps.variable(terms)[:, None] == sources[..., None, None]).any(3)
    slot, real = leading(involved.any(2))
    uses = involved.gather(1, slot[..., None].expand(-1, -1, terms.shape[1])) & real[..., None]
    fixed, parents = regression.fixed.shape[1], slot.shape[1]
    values, weights = regression.columns[:, fixed:], regression.fit.weights

    # Subsets of the terms: all; without each parent; no parent; each parent alone.
    foreign = uses.any(1, keepdim=True)
    without = torch.cat((torch.ones_like(foreign), ~uses), 1)
    alone = torch.cat((~foreign, ~foreign | (uses & (uses.sum(1, keepdim=True) == 1))), 1)
    columns, extra = regression.columns, 0
    if network is not None:
        columns, extra = torch.cat((columns, corrections(*network, values, without)), 1), 1 + parents
    folds = Folds(columns, regression.response, weights)

    def subsets(of_terms: Tensor, own_correction: Tensor | None = None) -> Tensor:
        masks = torch.nn.functional.pad(torch.nn.functional.pad(of_terms, (fixed, 0), value=True), (0, extra))
        if own_correction is not None and extra:
            diagonal = torch.eye(extra, dtype=torch.bool, device=masks.device)[: masks.shape[1]]
            masks[..., -extra:] = diagonal & own_correction[:, None, None]
        return masks

    half_rows = (weights > 0).sum(1) / 2
    plain = folds.errors(subsets(without))
    corrected = folds.errors(subsets(without, torch.ones_like(real[:, 0]))) if extra else plain
    better = half_rows * (plain[..., 0].sum(1) / corrected[..., 0].sum(1)).log() > CLEARLY_BETTER
    errors = corrected.where(better[:, None, None], plain)
    gap, plain_gap = (
        (half_rows[:, None] * (each[..., 1:].sum(1) / each[..., :1].sum(1)).log()).clamp_min(0) + GAP_FLOOR
        for each in (errors, plain)
    )
    isolated = folds.errors(subsets(alone)).sum(1)
    by_parent = {
        "gap_change": (gap / plain_gap).log(),
        "stability": (errors[..., 1:] > errors[..., :1]).sum(1) / FOLDS,
        "source_isolated": 1 - isolated[:, 1:] / isolated[:, :1],
        **_describe(screen.design, sources.gather(1, slot), uses, regression),
    }
    facts = {
        name: torch.zeros(sources.shape, device=slot.device).scatter_(1, slot, value.float() * real)
        for name, value in by_parent.items()
    }

    forecasting = torch.cat((subsets(without[:, :1], better), subsets(alone[:, :1])), 1)
    model = _fit_forecast(screen.design, targets, regression, columns, forecasting)
    return facts | model | {"in_model": involved.any(2), "predictor_helps": better}


def _fit_forecast(
    design: Design, targets: Tensor, regression: Regression, columns: Tensor, masks: Tensor
) -> dict[str, Tensor]:
    """The forecast's coefficients and held-out error. `masks` has the columns with parents, then without.

    The parents' part is shrunk as far as held-out rows ask, lest it do harm where it does not carry over.
    """
    fixed, used = regression.fixed.shape[1], (regression.fit.weights > 0).float()
    known = design.known_in_advance(fixed)  # neither hidden drivers nor current covariates are
    masks[..., :fixed] = known
    folds = Folds(columns, regression.response, used)
    previous = design.columns(design.taps.code(targets[:, None], 0, 1))
    fitted = {name: design.conditioning[name][targets] for name in ("ranked", "knots", "levels")}
    restored = restore(
        previous + torch.cat((regression.response[:, None], folds.forecasts(masks)), 1), fitted
    )
    full, own = ((restored[:, :1] - restored[:, 1:]) * used[:, None]).unbind(1)
    trust = (((own - full) * own).sum(1) / (own - full).square().sum(1).clamp_min(1e-12))[:, None]
    trust = (2 * trust).clamp(0, 1)  # full trust while the parents help at all
    with_parents, without = folds.fit(masks, all_rows=True)[:, 0].float().unbind(1)
    coefficients, end = without.lerp(with_parents, trust), fixed + regression.terms.shape[1]
    return {
        "noise": (own.lerp(full, trust).square().sum(1) / used.sum(1).clamp_min(1)).sqrt(),
        "gain": 1 - (full.square().sum(1) + 1e-12) / (own.square().sum(1) + 1e-12),
        "own_coefficients": coefficients[:, :fixed][:, known],
        "term_coefficients": coefficients[:, fixed:end],
        "correction_weight": coefficients[:, end : end + 1].sum(1),
    }


def _describe(design: Design, parents: Tensor, uses: Tensor, regression: Regression) -> dict[str, Tensor]:
    """Each parent's strongest lag, its sign if it acts mostly in a straight line there, and its effect."""
    taps, count = design.taps, regression.terms.shape[1]
    parts = regression.columns[:, -count:] * regression.fit.coefficients[:, -count:, None]
    used = (regression.fit.weights > 0).float()[:, None]
    used = used / used.sum(2, keepdim=True).clamp_min(1)
    parts = (parts - (parts * used).sum(2, keepdim=True)) * used.sqrt()
    covariance = parts @ parts.mT
    first, second = regression.terms[:, None].unbind(3)
    delay = taps.delay(first.where(taps.variable(first) == parents[..., None], second))
    energy = covariance.diagonal(dim1=1, dim2=2)[:, None] * uses
    by_lag = energy.new_zeros(*parents.shape, taps.window + 1).scatter_add_(2, delay, energy)
    # A smooth source acts through its change, which weighs two lags alike. The earlier one counts.
    lag = (by_lag >= 0.6 * by_lag.amax(2, keepdim=True)).to(torch.uint8).argmax(2)
    strongest = by_lag.gather(2, lag[..., None])[..., 0]
    change = design.unit_root[parents][..., None] & (taps.shape(first) == CHANGE)
    straight = uses & (delay == lag[..., None]) & ((taps.shape(first) == 0) | change) & (second == taps.one)
    slope = (regression.fit.coefficients[:, None, -count:].sign() * energy * straight).sum(2)
    return {
        "lag": lag,
        "sign": slope.sign() * (2 * (energy * straight).sum(2) > strongest),
        "effect": ((uses.float() @ covariance) * uses).sum(2).clamp_min(0).sqrt(),
    }
