"""Incidents whose causes are known: two simulated systems, and two public sets of measured ones."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from scdm_dist.simulators.network import BURN_IN, Links, evolve, random_pairs, signed, stabilise, unit_shocks

LAG = 3
ROWS, ONSET = 120, 80
KINDS = ("spike", "level shift", "spike, and a larger one elsewhere", "spike, 5% missing")
FAULTS = ("slower for 3 rows", "slower for good", "slower from the first row", "slower, among drifted gauges")


class Incident(NamedTuple):
    kind: str
    data: pd.DataFrame
    target: str | tuple[str, ...]
    causes: list[str]
    """Any of them is a hit."""


class Cases(NamedTuple):
    normal: pd.DataFrame | list[pd.DataFrame]
    graph: pd.DataFrame
    """`source` and `target`. Where the columns have several levels, it names the first."""
    incidents: list[Incident]


class Autoregression:
    """A sparse autoregression whose links bend near zero and are straight far from it."""

    def __init__(self, variables, random):
        sources, targets = random_pairs(random, variables, 2)
        lags, weights = random.integers(1, LAG + 1, len(sources)), signed(random, 0.3, 0.9, len(sources))
        own = random.uniform(0.2, 0.5, (1, variables))
        self.own, self.links = stabilise(own, Links(variables, sources, targets, lags, weights), radius=0.9)
        self.bend = random.uniform(-0.4, 0, (len(sources), 1))
        self.names = np.array([f"x{i}" for i in range(variables)], object)
        self.graph = pd.DataFrame({"source": self.names[sources], "target": self.names[targets]})

    def run(self, shocks):
        def drive(states, t):
            read = self.links.read(states, t)
            return self.links.deliver(read + self.bend * np.tanh(read))

        return evolve(self.own, drive, shocks.copy(), LAG)[..., 0]

    def incident(self, spread, kind, random):
        """The target is another variable, which the cause visibly moved."""
        variables = len(self.names)
        while True:
            shocks, cause = unit_shocks(random, ROWS, variables, 1), random.integers(variables)
            calm = self.run(shocks)
            size, length = (random.uniform(4, 6), 20) if kind == "level shift" else (random.uniform(8, 15), 1)
            shocks[BURN_IN + ONSET : BURN_IN + ONSET + length, cause] += random.choice([-1, 1]) * size
            values = self.run(shocks)
            moved = np.abs(values - calm).max(0) / spread
            alarmed = (moved > 2.5) & (np.abs(values[ONSET:]).max(0) > 3.5 * spread)
            alarmed[cause] = False
            if alarmed.any():
                break
        target = random.choice(np.flatnonzero(alarmed))
        if "elsewhere" in kind:
            shocks[BURN_IN + ONSET - 2, random.choice(np.argsort(moved)[: variables // 4])] += 20
            values = self.run(shocks)
        if "missing" in kind:
            lost = random.random(values.shape) < 0.05
            lost[ONSET, cause] = False
            values[lost] = np.nan
        return Incident(
            kind, pd.DataFrame(values, columns=self.names), self.names[target], [self.names[cause]]
        )


def lagged(variables=200, rows=2000, count=100, seed=0):
    random = np.random.default_rng(seed)
    system = Autoregression(variables, random)
    normal = pd.DataFrame(system.run(unit_shocks(random, rows, variables, 1)), columns=system.names)
    spread = normal.std().to_numpy()
    incidents = [system.incident(spread, KINDS[number % len(KINDS)], random) for number in range(count)]
    return Cases(normal, system.graph, incidents)


def call_tree(services=30, rows=2000, count=100, seed=0):
    """A service's latency is its own skewed time plus those of its callees, within the step.

    The target is the front service. Each service also has a gauge, which acts on nothing.
    """
    random = np.random.default_rng(seed)
    calls = np.zeros((services, services))
    for callee in range(1, services):
        callers = random.choice(callee, min(callee, 1 + (random.random() < 0.3)), replace=False)
        calls[callee, callers] = random.uniform(0.5, 1, len(callers))
    reach = np.linalg.inv(np.eye(services) - calls)
    usual, memory = random.lognormal(np.log(20), 0.7, services), random.uniform(0, 0.7, 2 * services)
    names = [f"{kind}{i}" for kind in ("latency", "gauge") for i in range(services)]

    def metrics(length, delay=0.0):
        noise = random.normal(size=(length, 2 * services))
        for t in range(1, length):
            noise[t] = memory * noise[t - 1] + np.sqrt(1 - memory**2) * noise[t]
        latency = (usual * np.exp(0.3 * noise[:, :services]) + delay) @ reach
        return pd.DataFrame(np.hstack([latency, 50 + noise[:, services:]]), columns=names)

    normal, incidents = metrics(rows), []
    for number in range(count):
        kind, cause = FAULTS[number % len(FAULTS)], random.integers(1, services)
        delay, start = np.zeros((60, services)), 0 if "first" in kind else 40
        size = random.uniform(5, 15) * normal["latency0"].std() / reach[cause, 0]
        delay[start : start + 3 if "3 rows" in kind else None, cause] = size
        data = metrics(len(delay), delay)
        if "drifted" in kind:
            data.iloc[:, services:] += random.normal(0, 200, services)
        incidents.append(Incident(kind, data, names[0], [names[cause]]))
    sources, targets = np.nonzero(calls)
    graph = pd.DataFrame({"source": np.array(names)[sources], "target": np.array(names)[targets]})
    return Cases(normal, graph, incidents)


def petshop(folder: Path):
    """Columns are (service, metric, statistic). The graph and the causes name services."""

    def metrics(name):
        return pd.read_csv(folder / name, header=[0, 1, 2], index_col=0)

    incidents = [
        Incident(
            row.metric,
            metrics(f"incidents/{row.file}"),
            (row.service, row.metric, row.statistic),
            [row.cause],
        )
        for row in pd.read_csv(folder / "answers.csv").itertuples()
    ]
    return Cases(metrics("normal.csv"), pd.read_csv(folder / "service_edges.csv"), incidents)


def lathe(folder: Path):
    def parts(name, key):
        whole = pd.read_parquet(folder / name)
        return {label: part.drop(columns=key).reset_index(drop=True) for label, part in whole.groupby(key)}

    recordings = parts("incidents.parquet", "incident")
    incidents = [
        Incident(row.target.split("_")[0], recordings[row.incident], row.target, row.causes.split(";"))
        for row in pd.read_csv(folder / "answers.csv").itertuples()
    ]
    return Cases(list(parts("normal.parquet", "run").values()), pd.read_csv(folder / "edges.csv"), incidents)
