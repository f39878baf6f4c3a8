"""Whether strong edges join places that are close."""

import numpy as np
import pandas as pd

from scdm_dist.data.priors import as_points

EARTH_RADIUS_KM = 6371.0
RANDOM_PAIRS = 20_000


class Places:
    """Distances are in kilometres along the ground for latitude and longitude, else in the table's unit."""

    def __init__(self, coordinates: pd.DataFrame) -> None:
        self.count = len(coordinates)
        self.on_earth = "latitude" in coordinates
        self._points = as_points(coordinates)

    def distance(self, here: np.ndarray | int, there: np.ndarray) -> np.ndarray:
        """Between variables, by index. NaN where a place is unknown."""
        straight = np.linalg.norm(self._points[here] - self._points[there], axis=-1)
        return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(straight / 2, 1)) if self.on_earth else straight


def distance_table(places: Places, edges: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """Quartiles of the length of `edges` [edge, (source, target)] and of random pairs."""
    first = rng.integers(places.count, size=RANDOM_PAIRS)
    second = (first + rng.integers(1, places.count, RANDOM_PAIRS)) % places.count
    rows = {}
    for name, sources, targets in (("top_edges", edges[:, 0], edges[:, 1]), ("random_pairs", first, second)):
        lengths = pd.Series(places.distance(sources, targets))
        rows[name] = (lengths.count(), *lengths.quantile([0.25, 0.5, 0.75]))
    unit = "_km" if places.on_earth else ""
    columns = ["count", f"lower_quartile{unit}", f"median{unit}", f"upper_quartile{unit}"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("pairs")
