"""A run's equations read as causal ones: with their uncertainty, in the data's units."""

from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from scdm_dist.attribution.names import position_of
from scdm_dist.data.preparation import Preparation
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError
from scdm_dist.model import terms as codes
from scdm_dist.model.result import FitResult
from scdm_dist.model.structural import StructuralModel
from scdm_dist.queries.interventions.uncertainty import with_uncertainty

NO_INTERVALS = "This run is from before version 0.3.0 and holds no standard errors. Fit again for intervals."
_QUADRATURE = 201


class Mechanisms:
    """`coefficients` have hidden drivers and the like held fixed. `model` has the predictive ones."""

    def __init__(self, preparation: Preparation, result: FitResult) -> None:
        if "depth" not in result.model:
            raise InputError("Preset paper fits no equations for single edges. Fit with the default preset.")
        self.preparation, self.result = preparation, result
        self.names = np.array(preparation.names, object)
        self.has_errors = "covariance" in result.model
        if self.has_errors:
            arrays, self.root = with_uncertainty(result)
        else:
            arrays = result.model | {"adjusted": result.model["coefficients"]}
            self.root = sparse.csr_array((len(arrays["terms"]), 1), dtype=np.float32)
        self.model = StructuralModel(arrays)
        self.basis = self.model.basis
        self.terms, self.targets, self.coefficients = arrays["terms"], arrays["targets"], arrays["adjusted"]
        self.selected = np.arange(len(self.terms)) < len(result.model["terms"])
        """[term]: whether the fit chose it. The others only widen intervals."""
        self.notes = [] if self.has_errors else [NO_INTERVALS]

    def position(self, name: Any, what: str) -> int:
        """Of a variable that has an equation."""
        position, columns = position_of(name, self.preparation.names, what), self.preparation.columns
        if columns.copied[position]:
            raise InputError(f"{name} is a copy of {self.names[columns.original[position]]}. Ask about that.")
        if position in self.preparation.totals:
            parts = listing(self.names[self.preparation.totals[position]])
            raise InputError(f"{name} is computed from {parts}. Ask about those.")
        if columns.constant[position]:
            raise InputError(f"{name} has no movement of its own in the fitted data, so it has no edges.")
        if not self.model.fitted[position]:
            raise InputError(f"{name} is a covariate, so it has no edges.")
        return position

    @cached_property
    def slopes(self) -> np.ndarray:
        """[variable]: one unit of the model's value in `Dataset` units. For normal scores z, E[dx / dz]."""
        scores = torch.special.ndtri((torch.arange(_QUADRATURE) + 0.5) / _QUADRATURE)
        readings = self.basis.restore(scores.expand(len(self.names), -1))
        return (readings @ scores / scores.square().sum()).where(self.basis.ranked, 1).double().numpy()

    @property
    def units(self) -> np.ndarray:
        """[variable]: the same in the data's units."""
        return self.slopes * self.preparation.scale

    @cached_property
    def undirected(self) -> np.ndarray:
        """[term]: whether it is a same-step term of a link whose direction is unknown."""
        posterior, count = self.result.posterior, len(self.names)
        if posterior.sources is None or "directed" not in posterior.facts:
            return np.zeros(len(self.terms), bool)
        ends, slots = np.nonzero(posterior.facts["selected"] & ~posterior.facts["directed"])
        others = posterior.sources[ends, slots].astype(np.int64)
        links = np.append(ends * count + others, others * count + ends)
        pairs = codes.variable_of(self.terms) * count + self.targets
        return codes.is_same_step(self.terms) & np.isin(pairs, links)

    def errors(self, count: int, random: torch.Generator) -> Tensor:
        """[term, draw]: errors of the coefficients, drawn from their covariance."""
        half = torch.from_numpy(
            self.root @ torch.randn(self.root.shape[1], count // 2, generator=random).numpy()
        )
        return torch.cat((half, -half), 1)

    def reached(self, sources: np.ndarray, steps: int) -> np.ndarray:
        """[term]: whether a move of `sources` at step 0 can alter it within `steps` steps."""
        arrival = np.full(len(self.names) + 1, np.inf)  # the last entry is for the constant
        arrival[sources] = 0
        factors = np.stack((self.terms, codes.second(self.terms)))
        parents, lags = codes.variable_of(factors), codes.lag_of(factors)
        while True:
            read, before = (arrival[parents] + lags).min(0), arrival.copy()
            np.minimum.at(arrival, self.targets[read <= steps], read[read <= steps])
            if np.array_equal(arrival, before):
                return read <= steps

    def for_all(self, values: np.ndarray) -> np.ndarray:
        """Differences [..., variable] from `Dataset` units to the data's, with copies filled in."""
        columns = self.preparation.columns
        return (
            values[..., columns.original]
            * np.where(columns.copied, columns.slope, 1)
            * self.preparation.scale
        )

    @property
    def answered(self) -> np.ndarray:
        """[variable]: whether it, or what it is a copy of, has an equation."""
        return self.result.model["fitted"][self.preparation.columns.original]


def check_level(level: float) -> None:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"level is a probability between 0 and 1, such as 0.9, not {level!r}.")


def check_count(name: str, value: int, least: int) -> None:
    if not (isinstance(value, Integral) and value >= least):
        raise InputError(f"{name} must be a whole number from {least} up, not {value!r}.")


def interval(draws: np.ndarray, level: float) -> np.ndarray:
    """[2, ...]: the central interval of [..., draw]."""
    count = draws.shape[-1]
    outside = min(int((1 - level) / 2 * count), (count - 1) // 2)
    ordered = np.sort(draws)  # many times faster than np.quantile
    return np.stack((ordered[..., outside], ordered[..., count - 1 - outside]))
