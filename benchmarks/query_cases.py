"""Simulated systems that can be intervened on, and in which differences and changes can be planted."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from scdm_dist.simulators.generic import CURVES, DRIVER_MEMORY
from scdm_dist.simulators.network import BURN_IN, Links, random_pairs, signed, stabilise

LAG = 3
SHAPES = (lambda x: x, *CURVES)


@dataclass(frozen=True)
class Network:
    """x_j(t) = own_j x_j(t - 1) + sum over links of weight * shape(source at t - lag) + unit noise."""

    own: np.ndarray
    links: Links
    shapes: np.ndarray
    hidden: int = 0
    """The last so many variables are drivers that no table shows."""
    within: tuple[tuple[int, int, float], ...] = ()
    """Same-step links as (source, target, weight), parents first."""
    heavy_tails: bool = False

    @classmethod
    def random(cls, random, variables, curved=False, hidden=0, same_step=False, heavy_tails=False):
        """Two lagged parents each. With `same_step`, every second variable has a third within the step."""
        sources, targets = random_pairs(random, variables, 2)
        lags, weights = random.integers(1, LAG + 1, len(sources)), signed(random, 0.25, 0.45, len(sources))
        own = np.append(random.uniform(0.2, 0.5, variables), np.full(hidden, DRIVER_MEMORY))
        links = Links(variables + hidden, sources, targets, lags, weights)
        shapes = random.integers(len(SHAPES) if curved else 1, size=len(sources))
        for driver in range(variables, variables + hidden):
            moved = random.choice(variables, variables // 2, replace=False)
            lags, weights = random.integers(1, LAG + 1, len(moved)), signed(random, 0.5, 1, len(moved))
            links += Links(links.nodes, np.full(len(moved), driver), moved, lags, weights)
        own, links = stabilise(own[None], links, radius=0.75 if same_step else 0.9)
        children = range(1, variables, 2) if same_step else ()
        within = tuple((random.integers(child), child, signed(random, 0.4, 0.7, 1)[0]) for child in children)
        shapes = np.pad(shapes, (0, len(links.weights) - len(shapes)))
        return cls(own[0], links, shapes, hidden, within, heavy_tails)

    @property
    def names(self):
        return np.array([f"x{i}" for i in range(len(self.own) - self.hidden)])

    def run(self, history, noise, hold=None, factors=None):
        """[time, variable, path] after `history`. `hold` is (variable, value). `factors(t)` scale links."""
        states = np.concatenate((np.broadcast_to(history[-LAG:], (LAG, *noise.shape[1:])), noise))
        for t in range(LAG, len(states)):
            read = self.links.read(states, t)
            for kind in np.unique(self.shapes[self.shapes > 0]):
                read[self.shapes == kind] = SHAPES[kind](read[self.shapes == kind])
            read = read if factors is None else read * factors(t - LAG)
            states[t] += self.own[:, None] * states[t - 1] + self.links.deliver(read)
            if hold:
                states[t, hold[0]] = hold[1]
            for source, target, weight in self.within:
                if not hold or target != hold[0]:
                    states[t, target] += weight * states[t, source]
        return states[LAG:]

    def noise(self, random, rows, paths=1):
        shape = rows, len(self.own), paths
        return random.standard_t(3, shape) / 3**0.5 if self.heavy_tails else random.standard_normal(shape)

    def record(self, random, rows, paths=1, factors=None):
        settling = None if factors is None else lambda t: factors(max(t - BURN_IN, 0))
        return self.run(np.zeros((LAG, 1, 1)), self.noise(random, BURN_IN + rows, paths), None, settling)[
            BURN_IN:
        ]

    def table(self, values):
        return pd.DataFrame(values[:, : len(self.names), 0], columns=self.names)

    def response(self, random, source, horizon, paths=4000):
        """[step, variable]: the mean change that one more unit of `source` makes, found by making it."""
        history = self.run(np.zeros((LAG, 1, 1)), self.noise(random, 30, paths if self.shapes.any() else 1))
        noise = self.noise(random, horizon + 1, history.shape[2])
        without = self.run(history, noise)
        noise[0, source] += 1
        return (self.run(history, noise) - without).mean(2)

    def planted(self, random, count=5):
        """The network with room for new links, the planted links, and two factors for every link [2, link].

        In turn, a planted link flips its sign, vanishes, appears or doubles.
        """
        picked = random.choice((self.links.sources < len(self.names)).sum(), count, replace=False)
        factors = np.ones((2, len(self.links.weights)))
        factors[:, picked] = np.array([(1, -1), (1, 0), (0, 1), (0.5, 1.5)])[np.arange(count) % 4].T
        weights = self.links.weights.copy()
        weights[picked] = np.sign(weights[picked]) * 0.4
        return replace(self, links=replace(self.links, weights=weights)), picked, factors

    def pairs(self, links):
        return list(
            zip(self.names[self.links.sources[links]], self.names[self.links.targets[links]], strict=True)
        )


def coverage(random, fit, variables=12, rows=2000, horizon=6, **system):
    """Whether each 90% interval held what a real intervention did, for the targets that it moves."""
    network = Network.random(random, variables, **system)
    values = network.record(random, rows)
    data = network.table(values)
    run, held = fit(data), {}

    def count(kind, table, truth, moved, ends=("low", "high")):
        low, high = (table.pivot(index="step", columns="target", values=end)[network.names] for end in ends)
        truth, moved = truth[:, :variables], moved[:, :variables]
        held.setdefault(kind, []).extend(((low <= truth) & (truth <= high)).to_numpy()[moved])

    for source in random.choice(variables, 3, replace=False):
        name, others = network.names[source], np.arange(len(network.own)) != source
        truth = network.response(random, source, horizon)
        count("effects", run.effects(name, horizon), truth, (np.abs(truth) > 1e-3) & others)

        noise = network.noise(random, horizon)
        without, truth = (network.run(values, noise, hold)[..., 0] for hold in (None, (source, 1.5)))
        moved = (np.abs(truth - without) > 1e-3) & others
        future = run.what_if(data, {name: 1.5}, horizon)
        count("what_if, future", future, truth, moved, ("with_low", "with_high"))
        longer = network.table(np.concatenate((values[-50:], without[..., None])))
        past = run.what_if(longer, {name: 1.5}, horizon, at=50)
        count("what_if, counterfactual", past, truth, moved, ("with_low", "with_high"))
    return held


def subjects(random, differences, variables=100, count=40, rows=200, scatter=0.25):
    """Sequences whose link strengths vary by `scatter`, their two groups, and the links that differ."""
    network, picked, factors = Network.random(random, variables).planted(random, differences)
    groups = np.arange(count) % 2
    own = factors[groups].T * (1 + scatter * random.standard_normal((factors.shape[1], count)))
    values = network.record(random, rows, count, lambda _: own)
    return np.moveaxis(values, 2, 0), groups, set(network.pairs(picked))


def regimes(random, differences, variables=100, rows=3000, period=48):
    """One record with a regime for the first third of each period, its labels, and the links that differ."""
    network, picked, factors = Network.random(random, variables).planted(random, differences)
    busy = (np.arange(rows) % period < period / 3).astype(int)
    data = network.table(network.record(random, rows, factors=lambda t: factors[busy[t], :, None]))
    return data, np.array(["quiet", "busy"])[busy], set(network.pairs(picked))


def changing(random, changes, variables=100, rows=4000, first=0.2, **system):
    """One record, and the row at which each planted link changes."""
    network, picked, factors = Network.random(random, variables, **system).planted(random, changes)
    times = np.zeros(factors.shape[1], int)
    times[picked] = random.integers(first * rows, 0.8 * rows, changes)
    values = network.record(random, rows, factors=lambda t: np.where(t < times, *factors)[:, None])
    return network.table(values), dict(zip(network.pairs(picked), times[picked], strict=True))


def tally(table, truth, rows=None):
    """The table's planted edges, its false rows, and each time's error as a share of the `rows`."""
    pairs = list(zip(table.source, table.target, strict=True))
    found = len(set(pairs) & set(truth))
    times = zip(pairs, table.time, strict=True) if rows else ()
    return (
        found,
        len(pairs) - found,
        [abs(time - truth[pair]) / rows for pair, time in times if pair in truth],
    )
