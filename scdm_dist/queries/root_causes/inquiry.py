"""A recording as a run sees it: choosing the incident, and ranking its causes. Variables are positions."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scdm_dist.config.data import DataSettings
from scdm_dist.data.graphs import edge_positions
from scdm_dist.data.preparation import Preparation
from scdm_dist.model.forecaster import Forecaster
from scdm_dist.queries.root_causes.evidence import Evidence, gather
from scdm_dist.queries.root_causes.incident import Deviations, Incident, largest
from scdm_dist.queries.root_causes.ranking import Cause, Ranking, with_forerunners
from scdm_dist.queries.root_causes.recording import CLEAR, Recording
from scdm_dist.queries.root_causes.routes import Graph, Routes

LEAST_REACH = 10
CLEAR_EFFECT = 0.1
"""The effect, in standard deviations of its target, from which an edge's fitted strength is trusted."""


class Finding(NamedTuple):
    incident: Incident
    evidence: Evidence
    causes: list[Cause]
    """Best first."""
    size: float
    """Of the target's excursion."""


class Inquiry:
    def __init__(
        self,
        preparation: Preparation,
        model: Forecaster,
        noise: np.ndarray,
        edges: pd.DataFrame,
        data: Any,
        settings: DataSettings,
        graph: Any = None,
    ) -> None:
        """`noise` is by variable, `edges` are the run's, and `graph` holds more that the user knows."""
        self.preparation, self._model = preparation, model
        self.recording = recording = Recording.of(preparation, model, noise, data, settings)
        self.reach = max(
            LEAST_REACH, 2 * int(np.nan_to_num(edges["lag"].max(), nan=model.window * (len(edges) > 0)))
        )
        """The steps by which a move may lead another and still count as just before it."""
        self._original = np.arange(len(recording.names))
        self._original[: len(noise)] = preparation.columns.original
        self.deviations = Deviations.of(recording, recording.noise[self._original], 2 * self.reach)
        self._graph = self._with_known(edges, graph)
        noise = recording.noise.copy()
        noise[self._graph.contradicted(len(noise))] = np.nan
        self.recording = replace(recording, noise=noise)

    def find(self, target: int, at: int | None, window: int | None, top: int) -> Finding:
        """In row `at`, else in the latest clear excursion, else in the one that is best explained."""
        if at is not None:
            return self._explain(target, at, float(self.deviations.sizes[at, target]), window, top, True)
        found = self.deviations.excursions(target)
        clear = [one for one in found if one.size >= CLEAR]
        tried = [self._explain(target, *one, window, top, False) for one in clear[-1:] or largest(found)]
        return max(tried, key=lambda one: np.exp(one.causes[0].support) * one.size**2 if one.causes else 0)

    def _explain(
        self, target: int, at: int, size: float, window: int | None, top: int, asked: bool
    ) -> Finding:
        incident = self.deviations.incident(target, at, window, ends_there=asked)
        evidence = gather(self.recording, self._model, incident, int(self._original[target]))
        routes = Routes(target, self._graph, evidence.moved, self.recording.alike(target))
        edgeless = ~self.recording.varied
        edgeless[self._graph.known] = False
        causes = (
            Ranking(evidence, routes, incident).causes(top) if size or self.recording.varied[target] else []
        )
        return Finding(incident, evidence, with_forerunners(causes, evidence, edgeless, self.reach), size)

    def _with_known(self, edges: pd.DataFrame, graph: Any) -> Graph:
        recording = self.recording
        known = [self.preparation.known_edges.get("required", np.empty((0, 2), np.int64))]
        if graph is not None:
            known.append(edge_positions(graph, recording.names, recording.levels))
        ends = np.stack(
            [pd.Index(recording.names).get_indexer(edges[end]) for end in ("source", "target")], 1
        )
        copies = np.flatnonzero(self._original != np.arange(len(self._original)))
        fitted, ones = (
            np.vstack([ends, np.stack([self._original[copies], copies], 1)]),
            np.ones(len(copies), bool),
        )
        return Graph(
            np.vstack(known),
            fitted,
            same_step=np.append((edges["lag"] == 0).to_numpy(bool), ones),
            directed=np.append(edges["directed"].to_numpy(bool), ones),
            measured=np.append(
                ((edges["lag"] > 0) & (edges["effect"] >= CLEAR_EFFECT)).to_numpy(bool), ~ones
            ),
            capped=recording.ranked[fitted[:, 0]],
        )
