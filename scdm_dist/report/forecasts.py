"""A run's forecasts in its report, and as a figure."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from scdm_dist.attribution.names import position_of
from scdm_dist.data.wording import count
from scdm_dist.errors import InputError
from scdm_dist.report.figures import COLOURS, bar_chart, line_chart
from scdm_dist.report.sections import Section
from scdm_dist.results.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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


def forecast_figure(run: Run, data: Any, variable: str | int, future: int = 12) -> "Figure":
    """The end of one variable in `data`, and its next `future` steps with their 90% interval."""
    from matplotlib.figure import Figure

    name = run.names[position_of(variable, run.preparation.names, "variable")]
    if future < 1:
        raise InputError(f"future is a number of steps, at least 1, not {future!r}.")
    aligned = run.preparation.apply(data, as_recorded=True)
    centre, low, high = (run.forecast(data, future=future, quantile=level) for level in (None, 0.05, 0.95))
    if len(centre) > future or name not in centre:
        raise InputError(f"Give one sequence, and a variable that was fitted. {name} has no single forecast.")
    shown = slice(-max(4 * future, 48), None)
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.plot(
        aligned.index[shown], aligned.raw()[shown, run.names.index(name)], color=COLOURS["ink"], label="data"
    )
    axes.plot(centre.index, centre[name], color=COLOURS["positive"], marker=".", label="forecast")
    band = np.asarray(low[name]), np.asarray(high[name])
    axes.fill_between(centre.index, *band, color=COLOURS["positive"], alpha=0.2, lw=0, label="90% interval")
    axes.set_ylabel(name, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.autofmt_xdate()
    return figure
