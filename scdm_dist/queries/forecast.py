"""Forecasts of a whole table in its own units, a bounded number of rows at a time."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd
import torch

from scdm_dist.data.dataset import row_positions
from scdm_dist.data.disk.lazy import Matrix
from scdm_dist.data.preparation import Preparation
from scdm_dist.execution.computing import computing
from scdm_dist.forecasting.forecaster import PathForecaster
from scdm_dist.forecasting.seasons import phases_of
from scdm_dist.queries.forecast_rows import Request

VALUES_PER_PIECE, VALUES_PER_BATCH = 2**20, 2**23
VALUES_PER_VARIABLE = 128
"""Roughly what a forecaster holds for each variable of each origin, besides its window and its path."""
ROUNDING = 1e-5
"""Of a float32 value in `Dataset` units."""


def forecasts(
    paths: PathForecaster,
    preparation: Preparation,
    request: Request,
    fitted: np.ndarray,
    quantile: float | None,
    device: torch.device,
) -> Iterator[pd.DataFrame]:
    """The requested rows in order, with the `fitted` variables, their copies and the constants."""
    aligned, paths = request.aligned, paths.to(device)
    columns, labels, position = aligned.columns, aligned.labels(), row_positions(aligned.bounds)
    known = fitted | columns.constant | (columns.copied & fitted[columns.original])
    phases = np.zeros((len(position), 0))
    if paths.network:
        phases = phases_of(aligned, request.restore, preparation, paths.arrays)
    first_negative = _first_negative(request, preparation, paths.arrays.get("lowest"))
    reversed_copies = columns.copied & (columns.slope < 0) & (quantile is not None)

    def restored(rows: np.ndarray, origins: np.ndarray, level: float | None) -> pd.DataFrame:
        values = _forecast(paths, aligned.values, position, phases, rows, origins, level, device)
        return request.restore(rows, values)

    for part in _parts(len(request.rows), VALUES_PER_PIECE // len(known)):
        rows, origins = request.rows[part], request.origins[part]
        table = restored(rows, origins, quantile)
        if quantile is not None and reversed_copies.any():
            table.loc[:, reversed_copies] = (
                restored(rows, origins, 1 - quantile).loc[:, reversed_copies].to_numpy()
            )
        table = table.mask((table.to_numpy() < 0) & (origins[:, None] < first_negative), 0.0)
        yield table.set_axis(labels[rows]).loc[:, known]


@computing()
def _forecast(
    paths: PathForecaster,
    values: Matrix,
    position: np.ndarray,
    phases: np.ndarray,
    rows: np.ndarray,
    origins: np.ndarray,
    quantile: float | None,
    device: torch.device,
) -> np.ndarray:
    """[row, variable]. Rows with the same origin share one path, and paths of like length share a batch."""
    starts, path_of = np.unique(origins, return_inverse=True)
    steps, lengths = rows - origins, np.zeros(len(starts), int)
    np.maximum.at(lengths, path_of, steps)
    back, result = np.arange(paths.window)[::-1], np.empty((len(rows), values.shape[1]), np.float32)
    kinds = np.log2(lengths / lengths.min()).round()
    for kind in np.unique(kinds):
        alike = np.flatnonzero(kinds == kind)
        size = values.shape[1] * (VALUES_PER_VARIABLE + 8 * paths.window + 4 * lengths[alike].max())
        for part in _parts(len(alike), VALUES_PER_BATCH // size):
            some, served = starts[alike[part]], np.isin(path_of, alike[part])
            needed, places = np.unique(np.maximum(some[:, None] - back, 0), return_inverse=True)
            windows = values[needed][places.reshape(len(some), -1)]
            windows[back > position[some, None]] = np.nan
            history, at = (torch.from_numpy(each).to(device) for each in (windows, phases[some]))
            with torch.no_grad():
                found = paths(history, int(steps[served].max()), quantile, at).cpu().numpy()
            result[served] = found[np.searchsorted(some, origins[served]), steps[served] - 1]
    return result


def _parts(length: int, size: int) -> list[slice]:
    """Equal parts of at most `size`."""
    ends = np.linspace(0, length, -(-length // max(size, 1)) + 1).round().astype(int)
    return [slice(start, stop) for start, stop in pairwise(ends)]


def _first_negative(request: Request, preparation: Preparation, lowest: np.ndarray | None) -> np.ndarray:
    """[variable]: the first row that shows it can be negative, and 0 if the fitted record did.

    `lowest` is in `Dataset` units, so it says nothing of a series whose cycles or trend were removed.
    """
    columns, rows = preparation.columns, len(request.aligned.values)
    if lowest is None:
        return np.zeros(len(columns.center), int)
    tolerance = ROUNDING * columns.spread * (1 + np.abs(np.nan_to_num(lowest)))
    steady = (np.abs(columns.spread_left - 1) < ROUNDING) & ~columns.copied
    was_negative = (columns.center <= 0) | (
        steady & (lowest * preparation.scale + columns.center < -tolerance)
    )
    first = np.where(was_negative, 0, rows)
    for part in _parts(rows, VALUES_PER_PIECE // len(first)):
        negative = request.restore(part).to_numpy() < -tolerance
        first = np.minimum(first, np.where(negative.any(0), part.start + negative.argmax(0), rows))
    return first
