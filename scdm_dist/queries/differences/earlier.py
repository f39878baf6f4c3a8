"""A saved run, standing in for the rows that it was fitted to."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import chdtri
from torch import Tensor

from scdm_dist.discovery.design import Design
from scdm_dist.discovery.rounds import by_target
from scdm_dist.model import terms as codes
from scdm_dist.model.moments import Moments
from scdm_dist.model.result import FitResult
from scdm_dist.queries.interventions.uncertainty import LEFT_OUT

EVEN_ODDS = float(np.log1p(np.log(2)))
"""About the score of a pair whose evidence, at face value, is as much for an edge as against."""
UNCHANGED = 0.85
"""The share of coefficients that `inflation` takes to be as they were."""


class Earlier(NamedTuple):
    terms: np.ndarray
    coefficients: np.ndarray
    variances: np.ndarray
    """[variable, term] all three."""
    passed_over: np.ndarray
    """[variable, slot]: sources that had evidence but were not selected. The run says nothing of them."""
    rows: np.ndarray
    """[variable]: how many new rows the run is worth. NaN leaves that to `variances`."""

    @classmethod
    def of(cls, result: FitResult, adjusted: bool = True) -> "Earlier":
        """The coefficients that were `adjusted` for the components, or those of a fit without them."""
        model, posterior, targets = result.model, result.posterior, result.model["targets"]
        sizes = np.bincount(targets)
        within = np.arange(len(targets)) - (np.cumsum(sizes) - sizes)[targets]
        diagonal = (np.cumsum(sizes**2) - sizes**2)[targets] + within * (sizes[targets] + 1)
        columns = (
            model["terms"],
            model["adjusted" if adjusted else "coefficients"],
            model["covariance"][diagonal],
        )
        terms, *others = (by_target(each, targets, len(model["fitted"]), 0) for each in columns)
        assert posterior.sources is not None
        passed = (posterior.scores["risk_gap"] > EVEN_ODDS) & ~posterior.facts["selected"]
        return cls(
            terms, others[0], others[1], np.where(passed, posterior.sources, -1), np.full(len(terms), np.nan)
        )

    def inflation(self, terms: np.ndarray, coefficients: np.ndarray, variances: np.ndarray) -> float:
        """What the saved variances must be multiplied by for most of these new estimates to agree with them.

        The arguments are [variable, term]. This is Efron's empirical null: most edges have not changed.
        """
        target, new, old = np.nonzero(
            (terms[..., None] == self.terms[:, None]) & (self.variances > 0)[:, None]
        )
        squares = (coefficients[target, new] - self.coefficients[target, old]) ** 2 / chdtri(1, 1 - UNCHANGED)
        needed = (squares - variances[target, new]) / self.variances[target, old]
        return max(1.0, float(np.nanquantile(np.append(needed, 1), UNCHANGED)))

    def segment(self, design: Design, targets: Tensor, terms: Tensor, new: Moments) -> Moments:
        """Rows like the `new` ones that give the saved coefficients, and as many as their variances imply.

        Where the run has no coefficient, it gets the nearest to the new one that it could have overlooked.
        They say nothing of the constant, components, covariates and sources that the run passed over.
        """
        saved, coefficients, variances, passed_over, rows = (design.rows_of(each, targets) for each in self)
        fit, sources = new.fit(), codes.variable_of(terms)
        is_edge = (sources >= 0) & (sources < design.dataset.variables)  # and not the constant or a component
        matches = (terms[..., None] == saved[:, None]) & (fit.chosen & is_edge)[..., None]
        coefficients, variances = (
            (matches * each[:, None]).sum(2).double() for each in (coefficients, variances)
        )
        fresh = fit.inverse.diagonal(dim1=1, dim2=2) * fit.variance[:, None]
        amount = (fresh / variances).where(variances > 0, torch.nan).nanmedian(1).values.nan_to_num(1.0)
        amount = amount.where(rows.isnan(), rows / new.rows.clamp_min(1))
        reach = LEFT_OUT * (fresh / amount[:, None]).sqrt()
        coefficients = coefficients.where(matches.any(2), fit.coefficients.clamp(-reach, reach))

        covariate = torch.isin(sources, sources.new_tensor(design.dataset.covariates))
        passed = (sources[..., None] == passed_over[:, None]).any(2) & ~matches.any(2)
        free = fit.chosen & (~is_edge | covariate | passed)
        identity = torch.eye(terms.shape[1], device=terms.device).expand(len(terms), -1, -1)
        mapping = torch.cat((identity, coefficients[:, None]), 1) * ~free[:, None]
        gram = mapping @ new.fit(free).swept[:, :-1, :-1] @ mapping.mT
        gram[:, -1, -1] += fit.variance * new.rows
        return Moments(gram * amount[:, None, None], new.rows * amount)
