"""Each target's equation fitted in every group, and a test of each term for a difference between them.

The rows are cut into *cells*: one group's rows of one *unit*, which is a subject or a stretch of time. Units
count as independent, so a difference must stand out from the scatter between them (a cluster-robust error).
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from scdm_dist.discovery.design import Design
from scdm_dist.discovery.sharding import Tensors
from scdm_dist.model import terms as codes
from scdm_dist.model.moments import Moments, Regression
from scdm_dist.tensors import on_device

LEAST_FREEDOM = 5
"""A fit with fewer residual degrees of freedom says nothing."""
ALONE = 0.99
"""A cell with this share of its group's information is fitted exactly, and shows no scatter."""


def with_chosen(design: Design, targets: Tensor) -> tuple[Tensor, int]:
    """All the terms [target, term], and where those of `state.chosen` begin."""
    fixed = design.fixed(targets)
    return torch.cat((fixed, design.rows_of(design.state.chosen, targets)), 1), fixed.shape[1]


@dataclass(frozen=True)
class CellFits:
    cells: np.ndarray
    """[record row], from 0 up, or -1."""

    def __call__(self, design: Design, targets: Tensor) -> Tensors:
        """[target, chosen term, cell], and `freedom` [target, cell]."""
        terms, first = with_chosen(design, targets)
        fit = design.moments(targets, terms, labels=self.cells).fit()
        return _estimates(fit, first) | {"freedom": fit.freedom}


@dataclass(frozen=True)
class GroupTests:
    cells: np.ndarray
    groups: np.ndarray
    units: np.ndarray
    """[cell] both."""
    unplaced: np.ndarray
    """See `Survey.unplaced`."""

    def __call__(self, design: Design, targets: Tensor) -> Tensors:
        """[target, chosen term] each, and `coefficients` and `variances` also by group."""
        terms, first = with_chosen(design, targets)
        cells, unplaced = (
            design.moments(targets, terms, labels=self.cells),
            design.rows_of(self.unplaced, targets),
        )
        tests = self._tests(cells, terms[:, first:], terms != codes.EMPTY)
        if len(some := unplaced.any(1).nonzero()[:, 0]):
            without = self._tests(cells[some], terms[some, first:], ~pad(unplaced[some], (first, 0)))
            strengths = [each["wald"] / each["ratio"].clamp_min(1) for each in (tests, without)]
            target, slot = ((strengths[1] < strengths[0][some]) & ~unplaced[some]).nonzero(as_tuple=True)
            for name in ("wald", "ratio", "freedom"):
                tests[name][some[target], slot] = without[name][target, slot]
        return tests

    def _tests(self, cells: Moments, chosen: Tensor, usable: Tensor) -> Tensors:
        group, unit = (on_device(each, chosen.device) for each in (self.groups, self.units))
        whole = Moments(_summed(cells.gram, group), _summed(cells.rows, group))
        fit = whole.fit(usable[:, None] & (whole.gram.diagonal(dim1=2, dim2=3)[..., :-1] > 0))
        first = usable.shape[1] - chosen.shape[1]
        estimates = _estimates(fit, first)
        coefficients = estimates["coefficients"].mT  # [target, group, term], as what follows
        known, probes = ~coefficients.isnan(), _probes(fit, chosen, ~coefficients.isnan())[:, None]
        slopes = (probes @ coefficients.nan_to_num()[..., None])[..., 0]

        # A probe's error is the sum over rows of its signal times the residual.
        signals = pad(probes @ fit.inverse[..., first:, :], (0, 1))[:, group]
        crossed = signals @ cells.gram
        scores, energies = (crossed @ fit.residual[:, group, :, None])[..., 0], (crossed * signals).sum(3)
        energy = _summed(energies, group).clamp_min(1e-30)
        precision = known / (energy * fit.variance[..., None])
        weights = precision / precision.sum(1, keepdim=True).clamp_min(1e-30)
        wald = (precision * (slopes - (weights * slopes).sum(1, keepdim=True)).square()).sum(1)

        # The same statistic of each unit's scores alone, against what the textbook expects of it. Leverage
        # is allowed for as in CR2, and the degrees of freedom are Welch's.
        shares = energies / energy[:, group]
        counts, left = (shares < ALONE) & known[:, group], (1 - shares).clamp_min(1 - ALONE)
        scores = scores * counts / left.sqrt()
        observed = (precision[:, group] * scores.square()).sum(1)
        observed -= _summed(weights[:, group] * scores, unit).square().sum(1) * precision.sum(1)
        expected = (1 - weights[:, group]) * shares * counts
        squares = (_summed(expected, unit) * _summed(expected / left, unit)).sum(1)
        return estimates | {
            "wald": wald,
            "contrasts": (known.sum(1) - 1).clamp_min(0),
            "ratio": observed.clamp_min(0) / expected.sum(1).clamp_min(1e-9),
            "freedom": expected.sum(1).square() / squares.clamp_min(1e-18),
        }


def _estimates(fit: Regression, first: int) -> Tensors:
    """[target, term from `first`, part]. A coefficient is NaN where it is not known."""
    known = fit.chosen & (fit.freedom >= LEAST_FREEDOM)[..., None]
    variances = fit.inverse.diagonal(dim1=-2, dim2=-1) * fit.variance[..., None]
    coefficients = fit.coefficients.where(known, torch.nan)
    return {"coefficients": coefficients[..., first:].mT, "variances": variances[..., first:].mT}


def _probes(fit: Regression, chosen: Tensor, known: Tensor) -> Tensor:
    """[target, term, term]: weights that best estimate each term's difference if its edge has no other.

    Neighbouring lags of a smooth source are nearly collinear, so the coefficient alone would say little.
    """
    width = chosen.shape[1]
    covariance = (fit.inverse[..., -width:, -width:] * (fit.variance[..., None] * known)[..., None]).sum(1)
    everywhere = (known == known.any(2, keepdim=True)).all(1)
    alone = -2 - torch.arange(width, device=chosen.device)
    edges = codes.variable_of(chosen).where(everywhere, alone)
    blocks = pad(covariance * (edges[..., None] == edges[:, None]), (0, 1, 0, 1))
    inverse = Moments(blocks, fit.freedom[:, 0]).fit().inverse
    return inverse / inverse.diagonal(dim1=1, dim2=2).clamp_min(1e-30)[..., None]


def _summed(values: Tensor, labels: Tensor) -> Tensor:
    """[target, cell, ...] -> [target, label, ...]"""
    return values.new_zeros(len(values), int(labels.max()) + 1, *values.shape[2:]).index_add_(
        1, labels, values
    )
