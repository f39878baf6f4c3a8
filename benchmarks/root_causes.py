"""How often the injected cause of an incident ranks first, beside two simpler ways of ranking."""

import numpy as np
import pandas as pd
import torch

import scdm_dist as sd
from benchmarks.measure import machine, parser, print_table, timed, verdict
from scdm_dist.attribution.surrogates.predictor import ScaledForecaster
from scdm_dist.simulators.network import BURN_IN, Links, evolve, random_pairs, signed, stabilise, unit_shocks

LAG = 3
ROWS, ONSET = 120, 80
KINDS = ("spike", "level shift", "spike, and a larger one elsewhere", "spike, 5% missing")


class System:
    """A sparse autoregression whose links bend near zero and are straight far from it."""

    def __init__(self, variables, random):
        sources, targets = random_pairs(random, variables, 2)
        lags, weights = random.integers(1, LAG + 1, len(sources)), signed(random, 0.3, 0.9, len(sources))
        own = random.uniform(0.2, 0.5, (1, variables))
        self.own, self.links = stabilise(own, Links(variables, sources, targets, lags, weights), radius=0.9)
        self.bend = random.uniform(-0.4, 0, (len(sources), 1))
        self.names = [f"x{i}" for i in range(variables)]

    def run(self, shocks):
        def drive(states, t):
            read = self.links.read(states, t)
            return self.links.deliver(read + self.bend * np.tanh(read))

        return evolve(self.own, drive, shocks.copy(), LAG)[..., 0]


def incident(system, spread, kind, random):
    """New data, the variable that was disturbed, and another that it visibly moved."""
    variables = len(system.names)
    while True:
        shocks, cause = unit_shocks(random, ROWS, variables, 1), random.integers(variables)
        calm = system.run(shocks)
        size, length = (random.uniform(4, 6), 20) if kind == "level shift" else (random.uniform(8, 15), 1)
        shocks[BURN_IN + ONSET : BURN_IN + ONSET + length, cause] += random.choice([-1, 1]) * size
        values = system.run(shocks)
        moved = np.abs(values - calm).max(0) / spread
        alarmed = (moved > 2.5) & (np.abs(values[ONSET:]).max(0) > 3.5 * spread)
        alarmed[cause] = False
        if alarmed.any():
            break
    target = random.choice(np.flatnonzero(alarmed))
    if "elsewhere" in kind:
        shocks[BURN_IN + ONSET - 2, random.choice(np.argsort(moved)[: variables // 4])] += 20
        values = system.run(shocks)
    if "missing" in kind:
        lost = random.random(values.shape) < 0.05
        lost[ONSET, cause] = False
        values[lost] = np.nan
    return pd.DataFrame(values, columns=system.names), system.names[cause], system.names[target]


def rankings(run, forecaster, usual, data, target):
    """Each method's variables, best first. The others get the time and window that root_causes chose."""
    causes = run.root_causes(data, target)
    row, window = data.index.get_loc(causes.attrs["at"]), causes.attrs["window"]
    anomaly = ((data - usual["mean"]) / usual["std"])[row + 1 - window : row + 1].abs().max()
    inputs = data.fillna(usual["mean"]).to_numpy()[None, max(row - forecaster.window, 0) : max(row, 1)]
    plain = sd.attribute(
        forecaster, inputs, baselines=usual["mean"], target=run.names.index(target), steps=16
    )
    credit = pd.Series(np.abs(plain.total[0].sum(0)), run.names)
    return {
        "root_causes": causes["variable"].tolist(),
        "most anomalous variable": anomaly.nlargest(3).index.tolist(),
        # Its own past would nearly always win, and the cause is never the target here.
        "integrated gradients": credit.drop(target).nlargest(3).index.tolist(),
    }


def fitted(variables, length, random):
    system = System(variables, random)
    history = pd.DataFrame(system.run(unit_shocks(random, length, variables, 1)), columns=system.names)
    return system, history.agg(["mean", "std"]).T, sd.fit(history, lag=LAG, progress=False)


def accuracy(options):
    variables, length, count = (20, 600, 8) if options.quick else (200, 2000, 100)
    random = np.random.default_rng(0)
    system, usual, run = fitted(variables, length, random)
    forecaster = ScaledForecaster(run.forecaster(), run.preparation.center, run.preparation.scale)
    hits = []
    for number in range(count):
        kind = KINDS[number % len(KINDS)]
        data, cause, target = incident(system, usual["std"].to_numpy(), kind, random)
        ranked = rankings(run, forecaster, usual, data, target)
        hits.append({"incident": kind} | {method: names[:1] == [cause] for method, names in ranked.items()})
    table = pd.DataFrame(hits).set_index("incident")
    overall = {"incident": "all"} | table.mean().to_dict()
    print_table(
        f"Share of {count} incidents among {variables} variables whose cause ranks first",
        [
            *table.groupby("incident", sort=False).mean().reset_index().to_dict("records"),
            overall | {"target": ">= 0.9", "verdict": verdict(overall["root_causes"], 0.9)},
        ],
        note="With the discovered graph. Only the affected variable is given: not the time, nor the window.",
    )


def speed(options):
    variables = 30 if options.quick else 2000
    random = np.random.default_rng(1)
    system, usual, run = fitted(variables, 600, random)
    data, cause, target = incident(system, usual["std"].to_numpy(), "spike", random)
    seconds, causes = timed(lambda: run.root_causes(data, target))
    print_table(
        f"One incident among {variables:,} variables",
        [
            {
                "seconds": seconds,
                "threads": torch.get_num_threads(),
                "cause first": str(causes["variable"][0] == cause),
            }
        ],
    )


SECTIONS = {"accuracy": accuracy, "speed": speed}

if __name__ == "__main__":
    options = parser(__doc__, SECTIONS).parse_args()
    print(machine(), end="\n\n")
    for name in options.only:
        SECTIONS[name](options)
