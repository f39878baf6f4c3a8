import numpy as np
import pandas as pd
import pytest

import scdm_dist as sd


@pytest.fixture(scope="session")
def river():
    """Showers fill a basin, which drains through two gauges. `other` has showers of its own."""
    random, rows = np.random.default_rng(0), 3000
    showers = random.exponential(1, (rows, 2)) * (random.random((rows, 2)) < 0.15)
    flow = np.zeros((rows, 4))
    for t in range(3, rows):
        flow[t, [0, 3]] = 0.7 * flow[t - 1, [0, 3]] + showers[t]
        flow[t, 1:3] = 0.2 * flow[t - 1, 1:3] + 0.8 * flow[t - 2, :2] * random.lognormal(0, 0.2, 2)
    times = pd.date_range("2024-01-01", periods=rows, freq="h", name="time")
    return pd.DataFrame(flow, times, ["basin", "upper", "lower", "other"])[10:]


@pytest.fixture(scope="session")
def trained(river):
    return sd.fit(river[:2000], lag=2, horizon=4, progress=False)


@pytest.fixture(scope="session")
def linear():
    """A VAR(1) with unit noise, its matrix [source, target], and a run fitted on its first half."""
    matrix = 0.6 * np.eye(6) + 0.35 * np.eye(6, k=1)
    values = np.random.default_rng(1).standard_normal((5000, 6))
    for t in range(1, len(values)):
        values[t] += values[t - 1] @ matrix
    data = pd.DataFrame(values, columns=list("abcdef"))
    return data, matrix, sd.fit(data[:2500], lag=1, progress=False)
