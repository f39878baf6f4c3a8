"""The result of a fit. Each method hands its question to the module that answers it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from scdm_dist.config import Config
from scdm_dist.data.preparation import Preparation
from scdm_dist.errors import InputError
from scdm_dist.model.result import FitResult
from scdm_dist.presets import load_preset
from scdm_dist.results import notebook
from scdm_dist.results.pairs import scored_pairs
from scdm_dist.results.verdict import verdict

if TYPE_CHECKING:
    import networkx

    from scdm_dist.model.forecaster import Forecaster
    from scdm_dist.queries.interventions.mechanisms import Mechanisms


@dataclass(repr=False, eq=False)
class Run:
    """A fitted graph and model."""

    config: Config
    """The settings of the fit."""
    preparation: Preparation
    result: FitResult
    timings: dict[str, float] = field(default_factory=dict)
    """Seconds per stage. `train` leaves out validation."""
    peak_memory: dict[str, float] = field(default_factory=dict)
    """Bytes, for the process that ran the fit."""
    path: Path | None = None
    data: str = ""
    """The files that it was fitted on, if any."""

    def __repr__(self) -> str:
        return f"<Run of preset {self.config.preset}: {len(self.names):,} variables, lag {self.lag}>"

    def _repr_html_(self) -> str:
        return notebook.as_html(repr(self).strip("<>"), self.verdict, self.summary, self.edges())

    @property
    def names(self) -> list[str]:
        """The variables, in the order of every matrix."""
        return list(self.preparation.names)

    @property
    def lag(self) -> int:
        """The longest delay that was searched, in steps."""
        return self.result.lag

    @property
    def verdict(self) -> str:
        """How far the graph can be trusted, and why. It begins with Strong, Fair or Weak."""
        selected = self.result.posterior.facts.get("selected")
        return verdict(self.result, 0 if selected is None else int(selected.sum()))

    @property
    def summary(self) -> str:
        """The verdict, then what was read, changed, left out and chosen, one sentence a line."""
        return "\n".join([self.verdict, *self.preparation.summary, *self.result.notes])

    def treatments(self) -> pd.DataFrame:
        """What reading, preparation and the fit did to each variable."""
        return self.preparation.treatments().assign(**self.result.treatments)

    @property
    def history(self) -> pd.DataFrame:
        """Losses by outer step."""
        columns = ["step", "train_loss", "validation_loss"]
        return pd.DataFrame({name: self.result.history.get(name, []) for name in columns})

    def scores(self, readout: str | None = None) -> pd.DataFrame:
        """[source, target], larger is stronger. The diagonal is 0, and pairs never scored rank last."""
        return scored_pairs(self, readout).matrix()

    def ranked(self, readout: str | None = None, top_k: int | None = None) -> pd.DataFrame:
        """Every scored pair, or the `top_k` strongest, with the columns of `edges`."""
        return scored_pairs(self, readout).ranked(top_k)

    def edges(
        self,
        top_k: int | None = None,
        threshold: float | None = None,
        fdr: float | None = None,
        readout: str | None = None,
    ) -> pd.DataFrame:
        """The selected graph, strongest edge first.

        By default, the most edges that keep the expected share of false ones within `config.fdr`.
        `top_k`, `threshold` (least score) and `fdr` replace that rule, and all that are given apply.
        Only a positive score makes an edge. `readout` is `structural`, `source_isolated` or `risk_gap`.
        """
        return scored_pairs(self, readout).edges(top_k, threshold, fdr)

    def gains(self) -> pd.DataFrame:
        """By target, on held-out rows: `gain`, the share of own-history error that the model removes,
        and `noise`, its RMSE in standard deviations of the target."""
        facts = self.result.target_facts
        columns = {name: facts[name] for name in sorted(facts, key=lambda name: (name != "gain", name))}
        return pd.DataFrame(columns, pd.Index(self.names, name="target")).dropna(how="all")

    def model(self) -> Forecaster:
        """The fitted equations as a torch module, in standardised units."""
        return load_preset(self.config.preset).model(self.result.model).eval()

    def forecaster(self, horizon: int | None = None, quantile: float | None = None) -> Forecaster:
        """A torch module from a standardised window to the forecast at `horizon`. Without one, `model()`."""
        from scdm_dist.results.forecast import forecaster

        return forecaster(self, horizon, quantile)

    def forecast(
        self,
        data: Any,
        device: str | None = None,
        *,
        horizon: int = 1,
        quantile: float | None = None,
        future: int = 0,
        memory: int | str | None = None,
    ) -> pd.DataFrame:
        """Each row of `data` as forecast from the rows at least `horizon` steps before it, in its units.

        `quantile` gives that quantile, and `future` only that many rows after the end of each sequence.
        Unfitted variables are left out. Where sequences share labels, the index is (sequence, label).
        `memory` bounds the work, but not the table that is returned.
        """
        from scdm_dist.results.forecast import forecasts

        return pd.concat(forecasts(self, data, horizon, quantile, future, device, memory).pieces(quantile))

    def latent_scores(self) -> pd.DataFrame:
        """[latent, target]: how strongly each hidden driver acts on each variable."""
        latents = self._latent_names()
        return pd.DataFrame(self.result.latents["scores"], latents, pd.Index(self.names, name="target"))

    def latent_states(self) -> pd.DataFrame:
        """[row, latent]: the hidden drivers as inferred on the fitted data, up to sign and scale."""
        latents = self._latent_names()
        return pd.DataFrame(self.result.latents["states"], columns=latents)

    def root_causes(
        self,
        data: Any,
        target: str | tuple[str, ...] | None = None,
        *,
        at: Any = None,
        window: int | None = None,
        top: int = 10,
        graph: Any = None,
        by: str | None = None,
    ) -> pd.DataFrame:
        """The variables and times in `data` that started an incident of `target`, best first.

        `attrs["answer"]` says it in words. `graph` adds known edges, in any form that `required` takes.
        `by` names a level of the variables' names, such as the service, to give one row for each.
        """
        from scdm_dist.queries.root_causes import Inquiry, root_causes

        noise = self.result.target_facts["noise"]
        inquiry = Inquiry(self.preparation, self.model(), noise, self.edges(), data, self.config, graph)
        return root_causes(inquiry, target, at=at, window=window, top=top, by=by)

    def coefficients(self, level: float = 0.9, own: bool = False) -> pd.DataFrame:
        """Each edge at each lag: units of the target per unit of the source. `own` adds the own past."""
        from scdm_dist.queries.interventions.coefficients import coefficients

        return coefficients(self._mechanisms(), level, own)

    def curve(self, source: str, target: str, level: float = 0.9) -> pd.DataFrame:
        """What each value of `source` adds to `target` directly, by lag and in the data's units."""
        from scdm_dist.queries.interventions.coefficients import curve

        return curve(self._mechanisms(), source, target, level)

    def effects(
        self, source: str, horizon: int = 10, level: float = 0.9, *, size: float = 1.0, seed: int = 0
    ) -> pd.DataFrame:
        """Every target's response at steps 0 to `horizon`, to `size` more units of `source` at step 0."""
        from scdm_dist.queries.interventions.effects import effects

        return effects(self._mechanisms(), source, horizon, level, size, seed)

    def paths(
        self,
        source: str,
        target: str,
        horizon: int = 10,
        level: float = 0.9,
        *,
        top: int = 5,
        size: float = 1.0,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The `top` paths that carry `effects` from `source` to `target`, summed over the steps."""
        from scdm_dist.queries.interventions.effects import paths

        return paths(self._mechanisms(), source, target, horizon, top, level, size, seed)

    def what_if(
        self,
        data: Any,
        do: Mapping[str, Any] | None = None,
        horizon: int = 10,
        level: float = 0.9,
        *,
        add: Mapping[str, Any] | None = None,
        at: Any = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The `horizon` steps after `data`, or from its row `at`, with and without an intervention.

        `do` holds variables at a value, and `add` that much above what they would have been. Each takes a
        number, or a list with one per step. NaN, or the end of a list, lets the variable go.
        """
        from scdm_dist.queries.interventions.what_if import what_if

        return what_if(self._mechanisms(), data, do, add, horizon, at, level, seed)

    def to_networkx(self, **rule: Any) -> networkx.DiGraph:
        """The graph of `edges(**rule)`, with a node for every variable."""
        from scdm_dist.results.export import to_networkx

        return to_networkx(self, self.edges(**rule))

    def export(self, path: str | os.PathLike[str], **rule: Any) -> None:
        """Write `edges(**rule)` as CSV, TSV, Parquet, GraphML or GeoJSON, by the suffix of `path`."""
        from scdm_dist.results.export import write_edges

        write_edges(self, self.edges(**rule), path)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a run folder that `load` opens. `path` must be new or empty."""
        from scdm_dist.results.storage import save

        return save(self, path)

    def _mechanisms(self) -> Mechanisms:
        from scdm_dist.queries.interventions.mechanisms import Mechanisms

        return Mechanisms(self.preparation, self.result)

    def _latent_names(self) -> pd.Index:
        if not self.result.latents:
            raise InputError("This run has no latents. Fit with latents=N.")
        return pd.Index([f"latent{n}" for n in range(len(self.result.latents["scores"]))], name="latent")
