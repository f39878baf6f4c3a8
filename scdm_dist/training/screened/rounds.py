"""The rounds of the screen: workers search target by target, and between rounds all are pooled."""

import math
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np
import torch
from torch import Tensor

from scdm_dist.config import Config
from scdm_dist.data.dataset import Dataset
from scdm_dist.discovery.screened.columns.design import Taps
from scdm_dist.discovery.screened.confounders.drivers import (
    count_broad,
    count_drivers,
    explains_away,
    fit_drivers,
)
from scdm_dist.discovery.screened.confounders.shifts import row_stride, settled, shared_shifts
from scdm_dist.discovery.screened.confounders.volatility import volatility_weights
from scdm_dist.discovery.screened.selection.model import Model, Slots
from scdm_dist.discovery.screened.selection.nomination import Breadth
from scdm_dist.discovery.screened.selection.patterns import Patterns
from scdm_dist.discovery.screened.selection.prior import EdgePrior, fit_prior, inflation, pattern_evidence
from scdm_dist.execution.workspace import Workspace
from scdm_dist.files import Arrays
from scdm_dist.training.screened import work

FEWEST_CANDIDATES, MOST_CANDIDATES = 12, 256
CANDIDATE_VALUES = 6e8
"""The last round scores as many candidates as fit in this many values: all of them in a small system."""
ANCHOR_OPERATIONS = 5e10
PRODUCTS = 16
"""The most that a target keeps, and the new ones that it scores in a round. A large system scores half."""
MOST_PRIOR_SLOTS = 30_000
SHIFT_VALUES = 2**18
"""Shifts are sought in as many evenly spaced series as hold this many values."""
CAUTIOUS_RATE = 1e-8
"""The edge rate while drivers are being learned. An edge let in early would keep their share for good."""
MANY_SERIES = 200
"""So many pin the drivers down at once. Fewer need several turns."""
DRIVER_INFLATION = 1.24
"""Least discount when drivers are conditioned on: they are inferred, and some of their effect remains."""


class Screening:
    """`model` is the state after the latest round, and `scored` that round's raw result."""

    def __init__(
        self,
        dataset: Dataset,
        config: Config,
        workspace: Workspace,
        conditioning: Arrays,
        lag: int,
        name: str,
        targets: np.ndarray,
    ) -> None:
        self.dataset, self.config, self.workspace, self.name = dataset, config, workspace, name
        self.conditioning, self.targets = conditioning, targets
        self.taps = Taps.fitting(conditioning, lag)
        self.patterns = Patterns(lag, torch.device("cpu"), bool(conditioning["unit_root"].any()))
        permitted = np.concatenate(
            [
                dataset.permitted(part).sum(1)
                for part in np.array_split(targets, 1 + dataset.variables // 1000)
                if len(part)
            ]
        )
        self.pairs, self.most_sources = int(permitted.sum()), int(permitted.max())
        self.vague = EdgePrior.vague(self.patterns, self.most_sources)
        itself = np.arange(dataset.variables)[:, None]
        self.model = Model(
            self.vague, (itself, np.full_like(itself, self.taps.one), np.full_like(itself, -1))
        )
        self.scored: dict[str, Tensor] = {}
        self.breadth, self.volatile = Breadth(0), False
        self._passes = count()
        workspace.pool.share(work.SCREEN, work.ScreenRecipe(conditioning, lag))
        if config.robust:
            self._learn_shifts()
            self._learn_volatility()
        self.blank = replace(self.model, innovations=None)

    def _learn_shifts(self) -> None:
        dataset, rows = self.dataset, len(self.dataset.values)
        sample = dataset.targets[:: 1 + len(dataset.targets) // max(8, SHIFT_VALUES // rows)]
        with self.workspace.stage("condition"):
            arrays = dataset.values[:, sample].T, dataset.position(), self.conditioning["unit_root"][sample]
            shifts = shared_shifts(*(torch.tensor(array).contiguous() for array in arrays))
        if len(shifts):
            weights = settled(shifts, rows, self.taps.window + row_stride(rows)).float()
            self.model = replace(self.model, shifts=shifts.numpy(), row_weights=weights.numpy())

    def _learn_volatility(self) -> None:
        residuals = self.residuals("weighted")
        weights, before = volatility_weights(residuals), self.model.row_weights
        self.volatile = weights is not None
        if weights is None:
            self.model = replace(self.model, innovations=residuals.numpy())
        else:
            self.model = replace(self.model, row_weights=weights.numpy() * (1 if before is None else before))

    def over_targets(self, stage: str, job: work.Work, save: bool = True) -> Arrays:
        self.workspace.pool.share(work.MODEL, self.model)
        part = f"-{self.name}{next(self._passes)}" if save else None
        return work.over_targets(self.workspace, stage, job, self.targets, self.dataset.variables, part)

    def residuals(self, kind: str) -> Tensor:
        """[variable, row]. As large as the data and quick to redo, so not saved."""
        result = self.over_targets("residuals", partial(work.residuals, kind), save=False)
        return torch.from_numpy(result["residuals"]).nan_to_num_(0.0)

    def refresh(self) -> None:
        self.model = replace(self.model, innovations=self.residuals("weighted").numpy())

    def round(self, last: bool = False, products: bool = False) -> None:
        if self.model.drivers is not None:
            self._refine_drivers()
            if not last:
                self.model = replace(self.model, prior=self.model.prior._replace(rate=CAUTIOUS_RATE))
        if self.model.innovations is None:
            self.refresh()
        self.breadth = self._breadth(last, products)
        result = self.over_targets("screen", partial(work.choose, self.breadth))
        unfitted = np.setdiff1d(np.arange(self.dataset.variables), self.targets)
        for name, empty in zip(Slots._fields, (-1, self.taps.one, -1), strict=True):
            result[name][unfitted] = empty
        result["explained"][unfitted], result["rows"][unfitted], result["log_odds"][unfitted] = 0, 1, -np.inf
        self.scored = {name: torch.from_numpy(array) for name, array in result.items()}
        slots = tuple(result[name] for name in Slots._fields)
        self.model = replace(self.model, slots=slots, prior=self._learn_prior(last), innovations=None)

    def _breadth(self, last: bool, products: bool) -> Breadth:
        _, partners, pattern = self.model.slots
        chosen = (pattern >= 0) & (partners == self.taps.one)
        parents, products_held = (each.sum(1)[self.targets] for each in (chosen, (pattern >= 0) & ~chosen))
        usual = int(np.quantile(parents, 0.9))
        # Where there are many parents there are also many weak ones, which the scan ranks low.
        spare = min(6 * usual - 12, 48) if last else usual + 4
        sources = max(FEWEST_CANDIDATES, int(parents.max()) + 4, usual + spare)
        values = len(self.targets) * len(self.dataset.values) * self.taps.lag
        affordable = int(CANDIDATE_VALUES / (4 * values))
        sources = max(sources, min(affordable, MOST_CANDIDATES) if last else min(affordable // 4, 24))
        anchors = int(np.clip(ANCHOR_OPERATIONS / (values * self.dataset.variables), 4, 48))
        large = affordable < self.most_sources
        fresh = PRODUCTS // (1 + large) * products
        only_clear = large and np.median(products_held) == 0
        return Breadth(
            min(sources, self.most_sources),
            fresh + min(int(products_held.max()), PRODUCTS),
            anchors * products,
            bool(only_clear),
            last,
        )

    def _learn_prior(self, last: bool) -> EdgePrior:
        count, targets = self.breadth.sources, self.targets
        sample = targets[:: 1 + len(targets) * count // MOST_PRIOR_SLOTS]
        explained, rows = self.scored["explained"][sample, 1 : count + 1], self.scored["rows"][sample]
        real = self.scored["sources"][sample, 1 : count + 1] >= 0
        start = self.vague
        if last and count == self.most_sources:  # nominated pairs are no fair sample of unrelated ones
            start = start._replace(inflation=inflation(explained, rows, real, self.patterns))
        if last and self.model.drivers is not None:
            start = start._replace(inflation=max(start.inflation, DRIVER_INFLATION))
        return fit_prior(
            explained, rows, real, self.pairs * len(sample) // len(targets), self.patterns, start
        )

    def evidence(self) -> tuple[Tensor, Tensor]:
        """[variable, slot]: each slot's log Bayes factor, and its best pattern."""
        parts = zip(self.scored["explained"].split(256), self.scored["rows"].split(256), strict=True)
        terms = (
            pattern_evidence(explained, rows, self.patterns, self.model.prior) for explained, rows in parts
        )
        total, best = map(
            torch.cat, zip(*((term.logsumexp(2), term.argmax(2)) for term in terms), strict=True)
        )
        return total.where(self.scored["sources"] >= 0, -torch.inf), best

    def products_found(self) -> int:
        return int((self.model.slots[2][:, self.breadth.sources + 1 :] >= 0).sum())

    def edge_log_odds(self) -> float:
        """That a pair is an edge of either kind, additive or within a product."""
        rate = min(0.5, self.model.prior.rate + self.products_found() / max(self.pairs, 1))
        return math.log(rate / (1 - rate))

    def learn_drivers(self) -> None:
        """Condition on hidden drivers if the residuals show some, and they dominate or explain edges away."""
        self.refresh()
        assert self.model.innovations is not None
        found, dominant = count_drivers(torch.from_numpy(self.model.innovations[self.targets]))
        if not found:
            return
        without, before = (self.model, self.scored, self.breadth), self._strong_edges()
        if not self._start_drivers(max(found, self.config.latents)):
            self.model = without[0]
            return
        self.round()
        after = self._strong_edges()
        assert self.model.drivers is not None
        if not dominant and not explains_away(before, after, self.model.drivers.memory):
            self.model, self.scored, self.breadth = without
            return
        self.round()

    def _start_drivers(self, most: int) -> bool:
        """Fit as many drivers as are broad, before any edge. Returns whether there is one."""
        while most:
            self.model = self.blank
            # Own-history residuals would be a poor start: they have lost the drivers' memory.
            self._fit_drivers(most, "levels")
            self._refine_drivers()
            assert self.model.drivers is not None
            if count_broad(self.model.drivers) == most:
                return True
            most -= 1
        return False

    def _strong_edges(self) -> set[tuple[int, int]]:
        strong = self.evidence()[0][:, 1:] > 6
        return set(
            zip(self.scored["sources"][:, 1:][strong].tolist(), strong.nonzero()[:, 0].tolist(), strict=True)
        )

    def _refine_drivers(self) -> None:
        """Drivers and own histories compete for the same memory, so they are refitted in turn."""
        assert self.model.drivers is not None
        for _ in range(4 if len(self.targets) < MANY_SERIES else 1):
            self._fit_drivers(self.model.drivers.loadings.shape[2], "unexplained")

    def _fit_drivers(self, count: int, kind: str) -> None:
        series = self.residuals(kind)
        with self.workspace.stage("drivers"):
            self.model = replace(
                self.model, drivers=fit_drivers(series, count, self.model.drivers, 5), innovations=None
            )
