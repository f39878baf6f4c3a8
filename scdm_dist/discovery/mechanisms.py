"""Fitting the selected edges, and what each is worth on rows that its fit did not see."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from scdm_dist.discovery.design import Design
from scdm_dist.discovery.sandwich import ALLOWANCE, MOST_DISCOUNT, parents_in, unique_parts, variance_ratios
from scdm_dist.discovery.sharding import Tensors
from scdm_dist.model import terms as codes
from scdm_dist.model.moments import Moments, Regression

FOLDS = 3
LEADING_SHARE = 0.6
"""A smooth source acts through its change, which weighs two lags alike. The first with this share counts."""
CLEAR_SUM = 0.2
"""An edge has a sign if its coefficients add up to this share of their sizes."""
OWN_SPREAD = 0.4
"""The prior standard deviation of a coefficient on the target's own past."""
AMPLE_DATA = 20
"""That prior fades out as the data become this many times as informative."""


@dataclass(frozen=True)
class Mechanisms:
    """Work that fits `state.chosen` on all rows, fold by fold."""

    current: bool
    """Whether covariates are also read in the step itself, which a forecast cannot do."""

    def __call__(self, design: Design, targets: Tensor) -> Tensors:
        fixed, chosen = design.fixed(targets, self.current), design.rows_of(design.state.chosen, targets)
        terms, parents = torch.cat((fixed, chosen), 1), parents_in(chosen, targets)
        folds = design.moments(
            targets, terms, labels=np.arange(design.dataset.rows) * FOLDS // design.dataset.rows
        )
        whole, members = folds.total(), codes.involves(terms[:, None], parents[..., None])
        members[..., : fixed.shape[1]] = False
        present = whole.gram.diagonal(dim1=1, dim2=2)[:, :-1] > 0
        whole = _with_own_prior(whole, codes.is_straight(terms) & codes.involves(terms, targets[:, None]))
        fit, own = whole.fit(present), whole.fit(present & ~members.any(1))
        full_error, own_error, trust = _held_out(whole, folds, present, own.chosen)
        parts = torch.nn.functional.pad(fit.coefficients[:, None] * members, (0, 1))
        noise = (full_error / whole.rows.clamp_min(1)).sqrt()
        return {
            "terms": terms,
            "coefficients": fit.coefficients.float(),
            "shrunk": own.coefficients.lerp(fit.coefficients, trust[:, None]).float(),
            "covariance": _covariance(design, targets, terms, members, fit).float(),
            "spread": fit.variance.sqrt().float(),
            "noise": (noise * _restored_ratio(design, targets, terms, fit)).float(),
            "gain": (1 - (full_error + 1e-12) / (own_error + 1e-12)).float(),
            "sources": parents,
            "stability": (_fold_gains(folds, unique_parts(fit, members)[0], fit.residual) > 0)
            .float()
            .mean(1),
            "source_isolated": _isolated(folds, own, parts, own_error),
            **_describe(whole, terms, fixed.shape[1] - design.state.own_lags - 1, parents, members, fit),
        }


def _covariance(design: Design, targets: Tensor, terms: Tensor, members: Tensor, fit: Regression) -> Tensor:
    """Of the coefficients. Where the noise is clearly uneven, a parent's is its sandwich estimate."""
    covariance = fit.inverse * fit.variance[:, None, None]
    if not design.state.heavy_tails:  # uneven noise has them
        return covariance
    ratios = variance_ratios(design, targets, terms, members, fit)[0].clamp_max(MOST_DISCOUNT)
    widths = (ratios.where(ratios > ALLOWANCE, 1)[..., None] * members).amax(1).clamp_min(1).sqrt()
    return covariance * widths[..., None] * widths[:, None]


def _with_own_prior(whole: Moments, own: Tensor) -> Moments:
    """Adds the ridge penalty noise variance / `OWN_SPREAD`² to the `own` [target, term] columns.

    It weighs as much as a few rows. Without it, a seldom read series gets an explosive equation.
    """
    fit = whole.fit()
    # Few rows can be fitted exactly, so the variance counts one more row that nothing explains.
    unexplained = whole.gram[:, -1, -1] / whole.rows.clamp_min(1)
    variance = (fit.squared_error + unexplained) / (fit.freedom.clamp_min(0) + 1)
    penalty = variance[:, None] / OWN_SPREAD**2 - whole.gram.diagonal(dim1=1, dim2=2) / AMPLE_DATA
    penalty = penalty.clamp_min(0) * torch.nn.functional.pad(own, (0, 1))
    return Moments(whole.gram + penalty.diag_embed(), whole.rows)


def _held_out(
    whole: Moments, folds: Moments, with_parents: Tensor, without: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Squared errors of both models, and the share of the parents' part that a forecast should keep."""
    training = Moments(whole.gram[:, None], whole.rows[:, None]) - folds
    # A column that is idle in the training folds must not be trusted in the held one.
    training.gram.diagonal(dim1=2, dim2=3).add_(1e-6 * whole.gram.diagonal(dim1=1, dim2=2)[:, None])
    residuals = torch.stack([training.fit(chosen[:, None]).residual for chosen in (with_parents, without)], 2)
    (full, both), (_, own) = (residuals @ folds.gram @ residuals.mT).sum(1).permute(1, 2, 0)
    best = (own - both) / (own - 2 * both + full).clamp_min(1e-12)
    return full.clamp_min(0), own.clamp_min(0), (2 * best).clamp(0, 1)  # all, while the parents help at all


def _fold_gains(folds: Moments, parts: Tensor, residual: Tensor, included: bool = True) -> Tensor:
    """[target, fold, parent]: the error that each part removes in a fold, when scaled to fit the other folds.

    `residual` is that of a model with the part `included`, or without it.
    """
    crossed = parts[:, None] @ folds.gram
    energy = (crossed * parts[:, None]).sum(3)
    heard = (crossed * residual[:, None, None]).sum(3) + energy * included
    slope = (heard.sum(1, keepdim=True) - heard) / (energy.sum(1, keepdim=True) - energy).clamp_min(1e-12)
    return slope * (2 * heard - slope * energy)


def _isolated(folds: Moments, own: Regression, parts: Tensor, own_error: Tensor) -> Tensor:
    """[target, parent]: the share of own-history error that each parent's part removes alone."""
    slopes = torch.nn.functional.pad(own.swept[:, :-1] * own.chosen[..., None], (0, 0, 0, 1))
    gains = _fold_gains(folds, parts - parts @ slopes.mT, own.residual, included=False)
    return (gains.sum(1) / own_error.clamp_min(1e-12)[:, None]).float()


def _describe(
    whole: Moments, terms: Tensor, constant: int, parents: Tensor, members: Tensor, fit: Regression
) -> Tensors:
    """Each parent's strongest lag, the sign of its summed effect if mostly straight, and its spread."""
    second = whole.gram[:, :-1, :-1] / whole.gram[:, constant, constant, None, None].clamp_min(1e-12)
    covariance = second - second[:, constant, :, None] * second[:, constant, None]
    parts = fit.coefficients[:, None] * members
    energy = parts.square() * covariance.diagonal(dim1=1, dim2=2)[:, None]
    is_first = codes.variable_of(terms)[:, None] == parents[..., None]
    lags = codes.lag_of(terms)[:, None].where(is_first, codes.lag_of(codes.second(terms))[:, None])
    at_lag = (energy[..., None, :] * (lags[..., None] == lags[..., None, :])).sum(3) * members
    leads = members & (at_lag >= LEADING_SHARE * at_lag.amax(2, keepdim=True))
    straight = parts * codes.is_straight(terms)[:, None]
    values = straight * (codes.function_of(terms) == codes.VALUE)[:, None]
    summed = values.where(
        _variance(values, covariance)[..., None] > 0.1 * _variance(straight, covariance)[..., None],
        straight - values,
    )
    total = _variance(parts, covariance)
    clear = (summed.sum(2).abs() > CLEAR_SUM * summed.abs().sum(2)) & (
        2 * _variance(straight, covariance) > total
    )
    return {
        "lag": lags.where(leads, codes.LONGEST_LAG).amin(2),
        "sign": summed.sum(2).sign() * clear,
        "effect": total.clamp_min(0).sqrt().float(),
    }


def _variance(parts: Tensor, covariance: Tensor) -> Tensor:
    return ((parts @ covariance) * parts).sum(2)


def _restored_ratio(design: Design, targets: Tensor, terms: Tensor, fit: Regression) -> Tensor:
    """[target]: the error in `Dataset` units over that in normal scores, or 1 if it is not ranked."""
    ratio, ranked = torch.ones_like(fit.variance), design.basis.ranked[targets].nonzero()[:, 0]
    if not len(ranked) or design.state.components:
        return ratio
    some, sums = targets[ranked], ratio.new_zeros(2, len(ranked))
    for chunk, residuals, roots in design.residuals(
        some, equations=(terms[ranked], fit.coefficients[ranked].float())
    ):
        values, basis = chunk.bank(0)[some], design.basis[some]
        errors = (basis.restore(values) - basis.restore(values - residuals)) * roots
        sums += torch.stack((errors, residuals)).square().sum(2)
    return ratio.index_copy(0, ranked, (sums[0] / sums[1].clamp_min(1e-12)).sqrt())
