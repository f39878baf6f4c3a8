import sys

import mlflow
import pandas as pd

import scdm_dist as sd
from tests.report.runs import chain
from tests.tracking.stores import runs_in


def test_metrics_rank_a_run_with_its_edges_first_and_the_model_takes_a_horizon_and_a_quantile(
    uri, monkeypatch
):
    data = chain(["a", "b", "c"])
    run = sd.fit(data, lag=2, horizon=2, steps=2, track=uri, out="whole", progress=False)
    sd.fit(data, lag=2, forbidden=[("a", "b"), ("b", "c")], track=uri, out="cut", progress=False)
    logged = {each.info.run_name: each for each in runs_in(uri)}
    whole, cut = logged["whole"].data.metrics, logged["cut"].data.metrics
    assert whole["edges"] == 2 and whole["false_discovery_rate"] < 0.05
    assert whole["mean_held_out_gain"] > cut["mean_held_out_gain"]
    assert whole["relative_forecast_error/step_1"] < cut["relative_forecast_error/step_1"] < 1

    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setattr(sys, "path", [*sys.path])  # a model adds its own code
    model = mlflow.pyfunc.load_model(f"runs:/{logged['whole'].info.run_id}/model")
    high = model.predict(data, params={"horizon": 2, "quantile": 0.9})
    expected = run.forecast(data, horizon=2, quantile=0.9)
    pd.testing.assert_frame_equal(high, expected, check_freq=False)
