"""Whether strong edges join places that are close."""

import numpy as np
import pandas as pd

EARTH_RADIUS_KM = 6371.0
RANDOM_PAIRS = 20_000


def kilometres(here: np.ndarray, there: np.ndarray) -> np.ndarray:
    """Great-circle distance between places [..., (latitude, longitude)] in degrees."""
    here, there = np.radians(here), np.radians(there)
    half = np.sin((there - here) / 2) ** 2
    chord = np.sqrt(half[..., 0] + np.cos(here[..., 0]) * np.cos(there[..., 0]) * half[..., 1])
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chord, 1))


def distance_table(places: np.ndarray, edges: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """Quartiles of the length of `edges` [edge, (source, target)] and of random pairs.

    A pair with an unknown place is left out.
    """
    first = rng.integers(len(places), size=RANDOM_PAIRS)
    second = (first + rng.integers(1, len(places), RANDOM_PAIRS)) % len(places)
    rows = {}
    for name, (sources, targets) in {"top_edges": edges.T, "random_pairs": (first, second)}.items():
        lengths = pd.Series(kilometres(places[sources], places[targets]))
        rows[name] = (lengths.count(), *lengths.quantile([0.25, 0.5, 0.75]))
    columns = ["count", "lower_quartile_km", "median_km", "upper_quartile_km"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("pairs")
