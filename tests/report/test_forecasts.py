from pathlib import Path

import numpy as np
import pytest

import scdm_dist as sd
from scdm_dist.report.forecasts import forecast_figure
from scdm_dist.report.page import write_report
from tests.report.runs import chain


@pytest.mark.parametrize("horizon", [1, 3])
def test_the_report_has_the_held_out_error_and_the_figure_has_the_future(horizon):
    data = chain(["a", "$b^$", "c"], 400)
    run = sd.fit(data, lag=2, horizon=horizon, steps=1, progress=False)
    error = run.result.measures[f"relative_forecast_error/step_{horizon}"]
    assert f"has {error:.0%} of the absolute error" in Path(write_report(run, "report.html")).read_text(
        "utf-8"
    )
    figure = forecast_figure(run, data, "$b^$", future=5)
    past, future = figure.axes[0].lines
    np.testing.assert_allclose(past.get_ydata(), data["$b^$"][-48:])
    np.testing.assert_allclose(future.get_ydata(), run.forecast(data, future=5)["$b^$"])
    figure.savefig("forecast.png")
