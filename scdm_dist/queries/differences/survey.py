"""A run's equations, set up on the workers to be fitted again on parts of some data."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from scdm_dist.config import Config
from scdm_dist.data.dataset import Dataset
from scdm_dist.data.disk.lazy import Matrix
from scdm_dist.data.priors import Priors
from scdm_dist.data.series import Series
from scdm_dist.discovery.components.drivers import refine
from scdm_dist.discovery.components.instruments import Instruments
from scdm_dist.discovery.components.shifts import fit_shifts
from scdm_dist.discovery.components.volatility import fit_volatility
from scdm_dist.discovery.driver_search import broad_drivers, likely_count
from scdm_dist.discovery.prior import EdgePrior, Evidence
from scdm_dist.discovery.rounds import Round, by_target, refitted, regress
from scdm_dist.discovery.schedule import COMMON
from scdm_dist.discovery.sharding import Sharding, Work
from scdm_dist.discovery.state import State
from scdm_dist.execution.workspace import Workspace
from scdm_dist.files import Arrays
from scdm_dist.model import terms as codes
from scdm_dist.model.result import FitResult
from scdm_dist.queries.differences.nomination import LAGGED_NOMINEES, Nomination
from scdm_dist.queries.differences.steps import MOST_STEPS
from scdm_dist.queries.interventions.mechanisms import Mechanisms

STAGE = "differences"
ALWAYS_CURVED = 500
"""Up to this many variables, curves are scanned even if the run has hardly any."""
INSTRUMENT_TURNS = 2
TERM_KINDS = np.array(["level", "change", *["curve"] * codes.CURVES, "product"])


@dataclass
class Survey:
    mechanisms: Mechanisms
    config: Config
    sharding: Sharding
    state: State
    known: np.ndarray
    """[variable]: how many of its `state.chosen` are the run's. Nominees follow."""

    @classmethod
    def of(cls, mechanisms: Mechanisms, config: Config, dataset: Dataset, workspace: Workspace) -> "Survey":
        sharding, model = Sharding(dataset, workspace), mechanisms.result.model
        sharding.use({name: tensor.numpy() for name, tensor in mechanisms.basis.tensors().items()})
        lag, history = mechanisms.result.lag, int(model["window"]) - 1
        own_lags = history if history > lag else 1

        terms, targets = model["terms"], model["targets"]
        own = codes.is_straight(terms) & (codes.variable_of(terms) == targets)
        fixed = own & np.where(
            codes.function_of(terms) == codes.VALUE, codes.lag_of(terms) == 1, codes.lag_of(terms) < own_lags
        )
        kept = np.flatnonzero(np.isin(codes.variable_of(terms), dataset.sources) & ~fixed)
        kept = kept[np.argsort(own[kept], kind="stable")]
        chosen = by_target(terms[kept], targets[kept], dataset.variables, codes.EMPTY)
        state = State(lag, own_lags, EdgePrior.vague(lag, 1, 2), chosen)
        state = _with_nuisances(sharding, state, mechanisms.result, config)
        return cls(mechanisms, config, sharding, state, (chosen != codes.EMPTY).sum(1))

    @property
    def dataset(self) -> Dataset:
        return self.sharding.dataset

    def nominate(self, parts: np.ndarray, contrasts: np.ndarray) -> None:
        """Add the terms whose slope seems to differ between the `parts` [row], by `contrasts` of those."""
        model, variables = self.mechanisms.result.model, np.arange(self.dataset.variables)
        lags = np.arange(self.state.lag + 1)[:, None]
        factors = codes.factor(variables, codes.CHANGE * model["unit_root"], lags)
        curved = (codes.function_of(self.state.chosen) >= codes.CURVE).any(1).mean() >= COMMON
        if curves := curved or len(variables) <= ALWAYS_CURVED:
            functions = np.arange(codes.CURVE, codes.FUNCTIONS)[:, None, None]
            factors = np.vstack((factors, *codes.factor(variables, functions, lags[1:])))
        work = Nomination(
            self.in_record(parts), contrasts, factors, model["depth"] if self.config.same_step else None
        )
        found = self.map(work, 4 * (contrasts.shape[1] + 1) * factors.size, bool(curves))["terms"]
        nominees = np.zeros((len(variables), found.shape[1]), np.int64)
        nominees[self.dataset.targets] = found
        terms = np.hstack((self.state.chosen, nominees))
        real = terms != codes.EMPTY
        chosen = by_target(terms[real], np.nonzero(real)[0], len(terms), codes.EMPTY)
        self.state = replace(self.state, chosen=chosen)

    @property
    def unplaced(self) -> np.ndarray:
        """[variable, chosen term]: terms within the step whose source may really be the target's child.

        To regress on a child, or to leave out a parent, makes other coefficients differ. So a target that has
        such a term is fitted with and without it, and another term differs only as far as it does both ways.
        """
        mechanisms, chosen, count = self.mechanisms, self.state.chosen, self.dataset.variables
        links = (mechanisms.targets * count + codes.variable_of(mechanisms.terms))[mechanisms.undirected]
        undirected = np.isin(np.arange(count)[:, None] * count + codes.variable_of(chosen), links)
        return codes.is_same_step(chosen) & (undirected | (np.arange(chosen.shape[1]) >= self.known[:, None]))

    def in_record(self, labels: np.ndarray) -> np.ndarray:
        return labels[self.dataset.record].astype(np.int32)

    def gram_bytes(self, parts: int) -> int:
        """For each target: a few arrays the size of its `Moments` in so many parts."""
        assert self.state.equations is not None
        return 48 * parts * (self.state.equations.terms.shape[1] + LAGGED_NOMINEES + MOST_STEPS) ** 2

    def map(self, work: Work, size: int, all_curves: bool = False) -> Arrays:
        """A row for each of `dataset.targets`, which takes `size` bytes of work."""
        targets = self.dataset.targets
        return self.sharding.map(
            STAGE,
            work,
            self.state,
            targets,
            item_bytes=size,
            all_rows=True,
            all_curves=all_curves,
            save=False,
        )

    def terms(self) -> pd.DataFrame:
        """A row for each source of each term of `state.chosen` that belongs to an edge.

        `row` and `slot` place it in a result of `map`. `unit` takes its coefficient to the data's units.
        """
        mechanisms, wanted = self.mechanisms, self.dataset.targets
        chosen = self.state.chosen[wanted]
        factors = np.stack((chosen, codes.second(chosen)))
        parents = codes.variable_of(factors)
        side, row, slot = at = np.nonzero((parents >= 0) & (parents != wanted[:, None]))
        terms, units = chosen[row, slot], np.append(mechanisms.units, 1)
        table = pd.DataFrame(
            {
                "row": row,
                "slot": slot,
                "source": parents[at],
                "target": wanted[row],
                "lag": codes.lag_of(factors[at]),
                "term": TERM_KINDS[
                    np.where(codes.second(terms) == codes.EMPTY, codes.function_of(terms), -1)
                ],
                "unit": units[wanted[row]] / units[parents[at]] / units[parents[1 - side, row, slot]],
                "new": slot >= self.known[wanted[row]],
            }
        )
        table["edge"] = table.target * self.dataset.variables + table.source
        table["known"] = ~table.groupby("edge").new.transform("all")
        unplaced = pd.Series(self.unplaced[wanted[row], slot])
        table["directed"] = ~(unplaced & (~table.new | ~table.known))
        # An edge's prior is shared among the terms that could have carried its difference.
        possible = (self.state.lag + 1) * np.where(table.term == "curve", codes.CURVES, 1)
        table["prior"] = 1 / np.where(table.new, possible, (~table.new).groupby(table.edge).transform("sum"))
        return table

    def named(self, table: pd.DataFrame) -> pd.DataFrame:
        names = self.mechanisms.names
        return table.assign(source=names[table.source], target=names[table.target]).reset_index(drop=True)


def _with_nuisances(sharding: Sharding, state: State, result: FitResult, config: Config) -> State:
    """`state` fitted, with components like the run's. A run does not store those, so they are fitted anew."""

    def fitted(state: State) -> State:
        return refitted(state, sharding.map(STAGE, regress, state, save=False))

    if config.robust and (shifts := fit_shifts(sharding, state.history)):
        state = state.having(shifts)
    state = fitted(state)
    if config.robust and (volatility := fit_volatility(sharding, state)):
        state = fitted(state.having(volatility))
    if (loadings := result.treatments.get("hidden drivers")) is not None:
        start = Round(state, Evidence(*[np.empty(0)] * len(Evidence._fields)), {"same_step": loadings})
        if driven := broad_drivers(sharding, start, state, likely_count(sharding, start)):
            state = refine(sharding, driven, 1, all_rows=True) if sharding.sampled else driven
    if (shares := result.treatments.get("instrument")) is not None:
        for _ in range(INSTRUMENT_TURNS):
            assert state.equations is not None
            state = fitted(state.having(Instruments(shares, state.equations)))
    return state


def with_roles(mechanisms: Mechanisms, config: Config, values: Matrix, bounds: np.ndarray) -> Dataset:
    """Prepared `values`, with the roles that the variables had in the fit. Its files may be gone."""
    preparation, names = mechanisms.preparation, mechanisms.names
    known = {
        setting: {"source": names[edges[:, 0]].tolist(), "target": names[edges[:, 1]].tolist()}
        for setting, edges in preparation.known_edges.items()
    }
    config = config.model_copy(update=known | {"coordinates": preparation.coordinates})
    priors = Priors(Series(preparation.names, values, bounds), config)
    roles = priors.roles(~preparation.constant, preparation.columns.original, list(preparation.totals), [])
    return Dataset(values, bounds, **roles)
