"""What there is to show of a run, at a size that does not grow with the square of its variables."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from scdm_dist.data.wording import count
from scdm_dist.evaluation.locality import EARTH_RADIUS_KM
from scdm_dist.report.charts import gain_chart, lag_chart, loss_chart, rank_chart
from scdm_dist.report.figures import Chart
from scdm_dist.results.run import Run

NEIGHBOURS = 10
"""Causes, and effects, in the picture of one variable."""
MAP_EDGES = 20_000
MATRIX_CELLS = 190
RANKED_PER_VARIABLE = 10


@dataclass
class Overview:
    """In its tables `source` and `target` are positions in `run.names`, and the strongest row is first."""

    run: Run

    @cached_property
    def edges(self) -> pd.DataFrame:
        """The selected graph, without the columns that this run has no values for."""
        edges = self._numbered(self.run.edges())
        facts = self.run.result.posterior.facts
        empty = [name for name in edges.columns[3:] if name.removesuffix("_time") not in facts]
        return edges.drop(columns=list({*empty, "directed"}) if edges["directed"].all() else empty)

    @cached_property
    def ranked(self) -> pd.DataFrame:
        """Enough pairs to see what follows the selected ones."""
        wanted = max(2 * len(self.edges), RANKED_PER_VARIABLE * len(self.run.names))
        return self._numbered(self.run.ranked(top_k=wanted))

    @cached_property
    def gains(self) -> np.ndarray:
        gains = self.run.result.target_facts.get("gain", np.empty(0))
        return gains[np.isfinite(gains)]

    @cached_property
    def places(self) -> np.ndarray | None:
        """[variable, (east, north)] from the middle, in `unit`. NaN where unknown."""
        coordinates = self.run.preparation.coordinates
        if coordinates is None or coordinates.dropna().empty:
            return None
        known = coordinates.dropna()
        offsets = (known - known.mean()).reindex(coordinates.index)
        if not self.unit:
            return offsets[["x", "y"]].to_numpy()
        narrowing = np.cos(np.radians(known["latitude"].mean()))
        return EARTH_RADIUS_KM * np.radians(offsets[["longitude", "latitude"]].to_numpy()) * [narrowing, 1]

    @property
    def unit(self) -> str:
        """Empty for coordinates in the user's own units."""
        coordinates = self.run.preparation.coordinates
        return "km" if coordinates is not None and "latitude" in coordinates else ""

    def delay(self, lag: int) -> str:
        clock = self.run.preparation.clock
        return clock.describe(int(lag)) if clock.dated else count(int(lag), "step")

    def busiest(self) -> int:
        """The variable to show first: one with both causes and effects if there is any."""
        effects, causes = (
            np.bincount(self.edges[end], minlength=len(self.run.names)).clip(max=NEIGHBOURS)
            for end in ("source", "target")
        )
        return int(np.argmax(effects * causes + effects + causes))

    def matrix(self) -> tuple[np.ndarray, int]:
        """Shades from 0 to 1 as [source group, target group], and how many variables a group holds."""
        group = -(-len(self.run.names) // MATRIX_CELLS)
        best = np.zeros((-(-len(self.run.names) // group),) * 2)
        pairs = self.ranked[self.ranked["score"] > 0]
        np.maximum.at(best, (pairs["source"] // group, pairs["target"] // group), pairs["score"].to_numpy())
        full = np.quantile(best[best > 0], 0.95) if len(pairs) else 1
        return np.minimum(best / full, 1), group

    @cached_property
    def ranking(self) -> tuple[np.ndarray, np.ndarray]:
        """The best scores, and which are edges. The reverse of a selected edge is left out."""
        edges, variables = self.edges, len(self.run.names)
        pairs = self.ranked["source"] * variables + self.ranked["target"]
        selected = np.isin(pairs, edges["source"] * variables + edges["target"])
        kept = selected | ~np.isin(pairs, edges["target"] * variables + edges["source"])
        return self.ranked["score"].to_numpy()[kept], selected[kept]

    @cached_property
    def charts(self) -> dict[str, Chart]:
        """Those of `losses`, `ranks`, `lags` and `gains` that the run has numbers for."""
        charts = {
            "losses": loss_chart(self.run.result.history),
            "ranks": rank_chart(*self.ranking),
            "lags": lag_chart(np.asarray(self.edges.get("lag", []), float), self.run.lag),
            "gains": gain_chart(self.gains),
        }
        return {name: chart for name, chart in charts.items() if chart}

    def _numbered(self, table: pd.DataFrame) -> pd.DataFrame:
        names = pd.Index(self.run.names)
        return table.assign(**{end: names.get_indexer(table[end]) for end in ("source", "target")})
