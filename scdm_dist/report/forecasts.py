"""A run's forecasts in its report, and as a figure."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from scdm_dist.attribution.names import position_of
from scdm_dist.data.wording import count, listing
from scdm_dist.errors import InputError
from scdm_dist.report.figures import MOST_POINTS, bar_chart, line_chart
from scdm_dist.report.sections import Section, number, span
from scdm_dist.results.forecast import forecasts
from scdm_dist.results.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from scdm_dist.queries.forecast import Forecasts

SHOWN_VARIABLES, BACKTEST_ROWS = 4, 200
LINES = {"forecast": "forecast/relative_errors", "structural model alone": "forecast/model_relative_errors"}
TITLE, UNIT = "Forecast error", "% of the last value's error"


def error_sections(run: Run) -> list[Section]:
    """Held-out error by step, if the shared predictor was trained."""
    if not set(LINES.values()) <= run.result.model.keys():
        return []
    errors = pd.DataFrame({name: 100 * run.result.model[key] for name, key in LINES.items()})
    errors = errors.set_axis(pd.RangeIndex(1, len(errors) + 1, name="steps ahead")).dropna()
    if errors.empty:
        return []
    chart = (
        line_chart(TITLE, errors, UNIT)
        if len(errors) > 1
        else bar_chart(UNIT, errors.T.set_axis([""], axis=1))
    )
    conclusion = (
        f"On held-out rows, {count(int(errors.index[-1]), 'step')} ahead, the forecast has "
        f"{errors['forecast'].iloc[-1]:.0f}% of the absolute error of repeating the last value."
    )
    return [Section("forecast-error", TITLE, conclusion, figures=[chart])]


def forecast_section(
    forecasts: "Forecasts", future: int, variables: Sequence[str | int] = (), data: str = ""
) -> Section:
    """The end of the last sequence: readings, forecasts and their 90% interval."""
    request, end = forecasts.request, forecasts.request.rows[-1] + 1
    start = end - 1 - request.position[end - 1]
    kept = request.rows >= max(start, end - (future or BACKTEST_ROWS))
    rows, origins = request.rows[kept][:MOST_POINTS], request.origins[kept][:MOST_POINTS]
    centre, *band = forecasts.tables(rows, origins, (None, 0.05, 0.95) if forecasts.paths.arrays else (None,))
    before = (
        np.arange(max(start, rows[0] - np.clip(4 * future, 48, MOST_POINTS)), rows[0]) if future else rows
    )
    readings = forecasts.table(before, request.readings(before))
    names = _shown(readings, centre, variables, forecasts.names)
    drawn, charts = np.arange(before[0], rows[-1] + 1), []
    for name in names:
        past = readings[name].set_axis(before).reindex(drawn)
        line, *ends = (each[name].set_axis(rows).reindex(drawn) for each in (centre, *band))
        lines = pd.DataFrame({"data": past, "forecast": line}).set_axis(request.index[drawn])
        charts.append(line_chart(name, lines, "", {"forecast": (ends[0], ends[1])} if band else None))
    if future:
        title = f"The next {count(future, 'step')}"
        value, *limits = (number(each[names[0]].iloc[-1]) for each in (centre, *band))
        interval = f", with a 90% interval of {' to '.join(limits)}" if band else ""
        conclusion = f"After {count(len(rows), 'step')}, {names[0]} is forecast at {value}{interval}."
    else:
        title = f"Forecasts {count(int((request.rows - request.origins).min()), 'step')} ahead"
        conclusion = _scores(readings, forecasts.table(rows, request.latest[origins]), centre, band)
    notes = ["The shade is the 90% interval."] * bool(band)
    return Section("forecast", title, conclusion, data, "", span(request.index[rows]), [*charts], notes=notes)


def _shown(
    readings: pd.DataFrame, centre: pd.DataFrame, variables: Sequence[str | int], names: pd.Index
) -> list[str]:
    if not variables:
        moving = readings.nunique().gt(1).sort_values(ascending=False, kind="stable")
        return list(moving.index[:SHOWN_VARIABLES])
    chosen = [names[position_of(each, tuple(names), "variable")] for each in variables]
    if absent := [name for name in chosen if name not in centre]:
        raise InputError(f"There is no forecast of {listing(absent)}. Choose a variable that was fitted.")
    return chosen


def _scores(actual: pd.DataFrame, last: pd.DataFrame, centre: pd.DataFrame, band: list[pd.DataFrame]) -> str:
    own, naive = ((each - actual).abs().where(last.notna()).sum() for each in (centre, last))
    if not (moved := naive > 0).any():
        return f"No variable moved in the last {count(len(actual), 'row')}."
    sentence = (
        f"In the last {count(len(actual), 'row')}, a variable's forecast has on average "
        f"{(own / naive)[moved].mean():.0%} of the absolute error of repeating its last value."
    )
    if not band:
        return sentence
    inside = ((band[0] <= actual) & (actual <= band[1])).sum()[moved].sum() / actual.count()[moved].sum()
    return f"{sentence} The 90% interval holds {inside:.0%} of the readings."


def forecast_figure(run: Run, data: Any, variable: str | int, future: int = 12) -> "Figure":
    """The end of one variable in the last sequence of `data`, and its next `future` steps."""
    from scdm_dist.report.drawing import draw

    if not future:
        raise InputError("future is a number of steps, at least 1, not 0.")
    return draw(forecast_section(forecasts(run, data, future=future), future, [variable]))
