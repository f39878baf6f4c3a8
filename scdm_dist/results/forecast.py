"""One-step forecasts of a whole table, a bounded number of rows at a time."""

import numpy as np
import torch

from scdm_dist.model.forecaster import Forecaster

VALUES_PER_BATCH = 2**23
VALUES_PER_VARIABLE = 128
"""Roughly what a forecaster holds for each variable of each row, besides its window."""


def forecast_rows(
    forecaster: Forecaster, values: np.ndarray, rows: np.ndarray, position: np.ndarray, device: torch.device
) -> np.ndarray:
    """Forecasts in the `rows` of an array like `values`, and NaN elsewhere.

    `position` counts the earlier rows of each row's sequence. What lies before those is missing.
    """
    forecaster = forecaster.to(device)
    back = np.arange(forecaster.window, 0, -1)
    size = max(1, VALUES_PER_BATCH // (values.shape[1] * (VALUES_PER_VARIABLE + 8 * forecaster.window)))
    forecasts = np.full(values.shape, np.nan, np.float32)
    for some in np.split(rows, range(size, len(rows), size)):
        windows = values[np.maximum(some[:, None] - back, 0)].astype(np.float32, copy=False)
        windows[back > position[some, None]] = np.nan
        with torch.no_grad():
            forecasts[some] = forecaster(torch.from_numpy(windows).to(device)).cpu().numpy()
    return forecasts
