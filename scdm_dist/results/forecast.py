"""A run's forecasts: as a module, as a table in pieces, and in a file."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from itertools import chain
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from scdm_dist.data.limits import memory_bytes
from scdm_dist.errors import InputError
from scdm_dist.files import atomic_path, local_path
from scdm_dist.queries.forecast_rows import request_for

if TYPE_CHECKING:
    from torch.nn import Module

    from scdm_dist.forecasting.forecaster import PathForecaster
    from scdm_dist.model.forecaster import Forecaster
    from scdm_dist.queries.forecast import Forecasts
    from scdm_dist.results.run import Run

MOST_STEPS = 10_000


def forecaster(run: Run, horizon: int | None, quantile: float | None) -> Forecaster:
    from scdm_dist.forecasting.forecaster import ForecastAt

    if horizon is None and quantile is None:
        return run.model()
    horizon = 1 if horizon is None else horizon
    _check(horizon, quantile)
    return ForecastAt(_paths(run, quantile), int(horizon), quantile).eval()


def last_forecast(run: Run, data: Any, horizon: int) -> tuple[Module, np.ndarray]:
    """The forecast `horizon` steps after the end of `data` as a module, and the window [1, time, variable].

    Both are in the data's units, without cycles and trends. A missing value is the one before it.
    """
    from scdm_dist.attribution.surrogates.predictor import ScaledForecaster
    from scdm_dist.forecasting.forecaster import ForecastAt

    _check(horizon, None)
    prepared, found = run.preparation, forecasts(run, data, future=horizon, device="cpu")
    request, paths = found.request, found.paths
    if len(request.rows) > horizon:
        raise InputError(
            f"The data has {len(request.rows) // horizon} sequences. Give the one whose forecast to explain."
        )
    origin, trust = (
        request.rows[0] - 1,
        found.proposals(request.rows[-1:], request.origins[-1:], [None])[1][0],
    )
    window = pd.DataFrame(request.values[max(request.bounds[-2], origin + 1 - paths.window) : origin + 1])
    module = ForecastAt(paths, int(horizon), None, found.phases[origin], trust)
    in_units = window.ffill().bfill().fillna(0).to_numpy()[None] * prepared.scale + prepared.center
    return ScaledForecaster(module, prepared.center, prepared.scale), in_units


def forecasts(
    run: Run,
    data: Any,
    horizon: int = 1,
    quantile: float | None = None,
    future: int = 0,
    device: str | None = None,
    memory: int | str | None = None,
) -> Forecasts:
    """What `Run.forecast` joins: `pieces(quantile)` gives its rows. Bad input is refused here."""
    _check(horizon, quantile, future)
    budget = memory_bytes(memory)
    request = request_for(run.preparation, data, run.lag, int(horizon), int(future), budget)
    from scdm_dist.execution.devices import choose_device  # after the checks, as torch loads slowly
    from scdm_dist.queries.forecast import Forecasts

    fitted = ~np.isnan(run.result.target_facts["noise"])
    return Forecasts(_paths(run, quantile), run.preparation, request, fitted, choose_device(device), budget)


def write_pieces(pieces: Iterator[pd.DataFrame], path: Path | None) -> None:
    """What `tables.write_table` would write of them all, with their index, while holding one at a time."""
    import pyarrow as pa
    from pyarrow import parquet

    from scdm_dist.results import tables

    first = next(pieces)
    pieces = chain([first], pieces)

    def text(separator: str) -> Iterator[str]:
        yield (header := "".join(tables._lines(first.head(0), True, separator)))
        for piece in pieces:
            yield "".join(tables._lines(piece, True, separator)).removeprefix(header)

    if path is None:
        sys.stdout.writelines(text(","))
        return
    suffix = tables.table_format(path)
    with atomic_path(local_path(path)) as scratch:
        if suffix == ".parquet":
            with parquet.ParquetWriter(scratch, pa.Schema.from_pandas(first, preserve_index=True)) as writer:
                for piece in pieces:
                    writer.write_table(pa.Table.from_pandas(piece, preserve_index=True))
            return
        with pa.output_stream(scratch, compression="gzip" if suffix.endswith(".gz") else None) as file:
            for lines in text(tables._SEPARATORS[suffix]):
                file.write(lines.encode())


def _paths(run: Run, quantile: float | None) -> PathForecaster:
    from scdm_dist.forecasting.forecaster import PathForecaster, own_arrays

    arrays = own_arrays(run.result.model)
    if quantile is not None and not arrays:
        raise InputError("This run has no quantiles. Fit again, with the default preset.")
    return PathForecaster(run.model(), arrays).eval()


def _check(horizon: Any, quantile: Any, future: Any = 0) -> None:
    for name, steps, least in (("horizon", horizon, 1), ("future", future, 0)):
        if isinstance(steps, bool) or not (isinstance(steps, Integral) and least <= int(steps) <= MOST_STEPS):
            raise InputError(f"{name} is a number of steps from {least} to {MOST_STEPS:,}, not {steps!r}.")
    if quantile is not None and not (isinstance(quantile, Real) and 0 < float(quantile) < 1):
        raise InputError(f"quantile is a share between 0 and 1, such as 0.95, not {quantile!r}.")
    if future and horizon != 1:
        raise InputError("future forecasts each coming step from all the data. Leave out horizon.")
