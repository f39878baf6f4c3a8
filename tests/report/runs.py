"""Runs to report on."""

from dataclasses import replace

import numpy as np
import pandas as pd

ODD_NAMES = ["=1+1", "</script><script>alert(1)</script>", "température", "a/b $x^$", "007"]
LONG_NAMES = [
    *(f"checkout_{service}_latency_seconds_p99" for service in ("api", "db", "cache")),
    "東京都心部の電力需要",
    "東京都心部の電力供給",
    "気温 #1 & 2",
    "prod/kubernetes/" + "ledgerreconciliationworker" * 5,
]


def chain(names, length=1000):
    """The first series raises the second at lag 1, which lowers the third at lag 2."""
    values = np.random.default_rng(0).standard_normal((length, len(names)))
    for t in range(2, length):
        values[t] += 0.5 * values[t - 1]
        values[t, 1:3] += [0.6 * values[t - 1, 0], -0.5 * values[t - 2, 1]]
    return pd.DataFrame(values, pd.date_range("2024-01-01", periods=length, freq="15min"), names)


def services(length=1000):
    """Under `LONG_NAMES`, four causes of the first, from large to small, and a pair that moves as one."""
    values = np.random.default_rng(0).standard_normal((length, len(LONG_NAMES)))
    values[1:, 0] += values[:-1, [1, 2, 4, 6]] @ [1.2, 0.8, -0.5, 0.3]
    values[:, 5] += values[:, 3]
    return pd.DataFrame(values, columns=LONG_NAMES)


def large_run(small_run, variables, causes):
    """The result of a fit too large for a test: sensors on a grid, each caused by the next few."""
    rng, shape = np.random.default_rng(0), (variables, 2 * causes)
    real = np.broadcast_to(np.arange(2 * causes) < causes, shape)
    facts = {"lag": rng.integers(1, 3, shape), "sign": rng.integers(-1, 2, shape), "probability": 1.0 * real}
    posterior = replace(
        small_run.result.posterior,
        sources=(np.arange(variables)[:, None] + np.arange(1, 2 * causes + 1)) % variables,
        scores={small_run.result.readout: rng.random(shape) + 5 * real},
        facts=facts | {"effect": rng.random(shape), "stability": rng.random(shape), "selected": real},
    )
    result = replace(small_run.result, posterior=posterior, target_facts={"gain": rng.beta(2, 5, variables)})
    names = tuple(f"s{number}" for number in range(variables))
    north, east = np.divmod(np.arange(variables), 100)
    coordinates = pd.DataFrame({"latitude": 34 + north / 100, "longitude": east / 100 - 118}, names)
    preparation = replace(small_run.preparation, names=names, coordinates=coordinates)
    return replace(small_run, result=result, preparation=preparation, path=None)
