from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import scdm_dist as sd
from scdm_dist.cli import scdm
from scdm_dist.report.forecasts import forecast_figure
from scdm_dist.report.page import write_report
from scdm_dist.report.sections import load_sections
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
    np.testing.assert_allclose(past.get_ydata()[:48], data["$b^$"][-48:])
    np.testing.assert_allclose(future.get_ydata()[48:], run.forecast(data, future=5)["$b^$"])
    figure.savefig("forecast.png")


def test_the_command_adds_a_section_for_each_question_and_refuses_an_unknown_variable():
    data = chain(["a", "<b>", "c"], 400)
    run = sd.fit(data, lag=2, out="run", progress=False)
    data.to_csv("new.csv")

    def command(*options):
        return CliRunner().invoke(scdm, ["forecast", "run", "new.csv", *options])

    assert "Report: " in command("--future", "5", "--show", "<b>", "--out", "f.csv", "--plot", "f.svg").output
    assert len(command("--horizon", "2").output.splitlines()) == 1 + 397
    assert command("--show", "d", "--out", "none.csv").exit_code and not Path("none.csv").exists()
    backtest, future = load_sections(run.path)
    np.testing.assert_allclose(
        future.figures[0].series[1].y[-5:], run.forecast(data, future=5)["<b>"], atol=1e-5
    )
    errors = (run.forecast(data, horizon=2) - data)[-200:].abs().sum() / data.diff(2)[-200:].abs().sum()
    page = Path("run/report.html").read_text("utf-8")
    assert f"on average {errors.mean():.0%} of the absolute error" in backtest.conclusion
    assert (
        "The next 5 steps" in page and "<b>" not in page.split("The next 5 steps")[1].split("</section>")[0]
    )
    assert Path("f.svg").stat().st_size
