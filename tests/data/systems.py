"""Small systems with a known graph, and short ways to prepare them."""

import numpy as np
import pandas as pd

from scdm_dist.config import Config
from scdm_dist.data.preparation.fit import prepare
from scdm_dist.data.read import read

CHAIN_EDGES = {("x0", "x1"), ("x1", "x2")}


def chain(length=1000, seed=0):
    """Five autoregressions, with x0 -> x1 at lag 1 and x1 -> x2 at lag 2."""
    x = np.random.default_rng(seed).standard_normal((length + 50, 5))
    for t in range(2, len(x)):
        x[t] += 0.5 * x[t - 1]
        x[t, 1] += 0.6 * x[t - 1, 0]
        x[t, 2] -= 0.5 * x[t - 2, 1]
    return pd.DataFrame(x[50:], columns=[f"x{i}" for i in range(5)])


def autoregressions(first, second=0.0, length=1000, variables=30, seed=0):
    x = np.random.default_rng(seed).standard_normal((length + 500, variables))
    for t in range(2, len(x)):
        x[t] += first * x[t - 1] + second * x[t - 2]
    return x[500:]


def wave(length=1000, period=24):
    """Amplitude 10, one step later in each of five series."""
    return 10 * np.sin(2 * np.pi * (np.arange(length)[:, None] - np.arange(5)) / period)


def ramps(length=1000):
    return np.arange(length)[:, None] * np.array([0.02, 0.05, -0.03, 0.01, 0.1])


def stamped(frame, start="2024-01-01", step="h", zone=None):
    return frame.set_axis(pd.date_range(start, periods=len(frame), freq=step, tz=zone, name="time"))


def with_outages(frame, fill):
    """Ten steps at a time in x3, and one step later in x4."""
    frame = frame.copy()
    for start in range(30, len(frame) - 20, 97):
        frame.iloc[start : start + 10, 3] = fill
        frame.iloc[start + 1 : start + 11, 4] = fill
    return frame


def with_holes(frame, share=0.1, seed=1):
    return frame.mask(np.random.default_rng(seed).random(frame.shape) < share)


def prepared(data, train_share=1.0, **settings):
    config = Config(**settings)
    return prepare(read(data, config), config, train_share)


def said(preparation):
    return " ".join(preparation.summary)


def distance(dataset, frame):
    """Largest root-mean-square difference of a dataset's column from the standardised frame's."""
    expected = ((frame - frame.mean()) / frame.std(ddof=0)).to_numpy()
    return np.sqrt(np.nanmean((dataset.values - expected) ** 2, axis=0)).max()
