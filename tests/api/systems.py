import numpy as np
import pandas as pd

import scdm_dist as sd


def chain(length=400, seed=0):
    """a drives b at lag 1, and b drives c negatively at lag 2. d and e are noise."""
    values = np.random.default_rng(seed).normal(size=(length, 5))
    values[1:, 1] += 2 * values[:-1, 0]
    values[2:, 2] -= values[:-2, 1]
    return pd.DataFrame(values, columns=list("abcde"))


def quick_fit(data=None, **options):
    settings = {"lag": 2, "preset": "paper", "steps": 6, "support": 16, "query": 16, "progress": False}
    return sd.fit(chain() if data is None else data, **settings | options)
