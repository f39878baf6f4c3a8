"""Forecast errors on the last fifth of measured data, beside baselines and control graphs."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV

import scdm_dist as sd
from benchmarks import measure
from scdm_dist.data.preparation.fit import prepare
from scdm_dist.evaluation.controls import random_graph
from scdm_dist.execution.computing import computing
from scdm_dist.execution.pool import LocalPool
from scdm_dist.execution.workspace import Workspace
from scdm_dist.forecasting.forecaster import PREFIX
from scdm_dist.forecasting.stage import add_forecasts
from scdm_dist.results.run import Run

LAG, WINDOW, MOST_TREE_ROWS = 3, 12, 400_000
Forecast = Callable[[int], np.ndarray]
"""From a horizon to [held-out row, variable]."""


class Case(NamedTuple):
    load: Callable[[Path], pd.DataFrame]
    targets: dict[int, float | None]
    """The most MAE, by horizon."""
    period: int
    """Steps in its day or year, which the trees are told."""


CASES = {
    "metr_la": Case(lambda data: pd.read_csv(data / "metr_la/los_speed.csv"), {1: 2.30, 12: 4.10}, 288),
    "danube": Case(
        lambda data: pd.read_csv(data / "danube/discharge.csv", index_col=0, parse_dates=True), {2: 24.5}, 365
    ),
    "air_quality": Case(
        lambda data: pd.DataFrame(np.load(data / "air_quality.npz")["X"][0]), {1: None, 12: None}, 24
    ),
}


RECORDS = {
    "petshop": "petshop/normal.csv",
    "rivers": "rivers/rivers_ts_flood.csv",
    "macrodata": "macrodata.csv",
    **{name: f"it_monitoring/{name}.csv" for name in ("antivirus", "middleware", "storm", "web")},
}
"""Series of unlike units, many of them spiky, stepwise or seldom read."""
RECORD_STEPS = 6


def baselines(table: pd.DataFrame, split: int, period: int) -> dict[str, Forecast]:
    """Each is fitted directly for its horizon, on standardised values with gaps filled from the past."""
    centre, spread = table[:split].mean().to_numpy(), table[:split].std().to_numpy()
    actual = (table.to_numpy() - centre) / spread
    filled = pd.DataFrame(actual).ffill().fillna(0).to_numpy()
    windows = np.stack([np.roll(filled, back, 0) for back in range(WINDOW)], 2)

    def last_value(horizon: int) -> np.ndarray:
        return filled[split - horizon : -horizon] * spread + centre

    def ridge(horizon: int) -> np.ndarray:
        inputs, change = windows[..., :LAG].reshape(len(table), -1), np.roll(filled, -horizon, 0) - filled
        model = RidgeCV(np.logspace(0, 5, 11)).fit(
            inputs[LAG : split - horizon], change[LAG : split - horizon]
        )
        return last_value(horizon) + model.predict(inputs[split - horizon : -horizon]) * spread

    def trees(horizon: int) -> np.ndarray:
        facts = np.broadcast_arrays(filled, np.arange(len(table))[:, None] % period, centre / spread)
        inputs = np.concatenate((windows[..., 1:] - windows[..., :1], np.stack(facts, 2)), 2)
        change = (np.roll(actual, -horizon, 0) - filled)[WINDOW : split - horizon].ravel()
        cases = np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(change)))[:MOST_TREE_ROWS]
        model = HistGradientBoostingRegressor(loss="absolute_error", random_state=0)
        model.fit(inputs[WINDOW : split - horizon].reshape(-1, inputs.shape[2])[cases], change[cases])
        found = model.predict(inputs[split - horizon : -horizon].reshape(-1, inputs.shape[2]))
        return last_value(horizon) + found.reshape(-1, len(spread)) * spread

    return {"last value": last_value, "ridge VAR": ridge, "boosted trees, own history": trees}


def with_weight(run: Run, weight: float) -> Run:
    """0 is the structural model alone, and 1 the network alone."""
    weights = np.full_like(run.result.model[PREFIX + "weights"], weight)
    return replace(run, result=replace(run.result, model=run.result.model | {PREFIX + "weights": weights}))


def control(run: Run, table: pd.DataFrame, random: bool) -> Run:
    """The network alone, trained again with no parents, or with as many random ones as each target has."""
    posterior, dataset = run.result.posterior, prepare(sd.read(table), run.config)[0]
    shown = posterior.facts["selected"] | posterior.facts["mirror"]
    parents = [sources[mask] for sources, mask in zip(posterior.sources, shown, strict=True)]
    sources = np.full_like(posterior.sources, -1)
    sources[shown] = np.concatenate(random_graph(parents, dataset.sources, np.random.default_rng(0)))
    facts = posterior.facts | {"selected": shown & random, "directed": np.ones_like(shown)}
    result = replace(run.result, posterior=replace(posterior, sources=sources, facts=facts))
    with computing():
        result = add_forecasts(dataset, run.config, Workspace(LocalPool(torch.device("cpu"))), result)
    return with_weight(replace(run, result=result), 1)


def compare(
    table: pd.DataFrame, targets: dict[int, float | None], period: int, rivals: bool
) -> Iterator[dict[str, Any]]:
    split, started = int(0.8 * len(table)), time.perf_counter()
    run = sd.fit(table[:split], LAG, horizon=max(targets), progress=False)
    seconds, actual = time.perf_counter() - started, table[split:].to_numpy()

    def of(run: Run, quantile: float | None = None) -> Forecast:
        return lambda horizon: run.forecast(table, horizon=horizon, quantile=quantile).to_numpy()[
            -len(actual) :
        ]

    methods = {"scdm-dist": of(run)}
    if rivals:
        methods |= baselines(table, split, period) | {
            "structural model alone": of(with_weight(run, 0)),
            "network alone": of(with_weight(run, 1)),
            "network, no parents": of(control(run, table[:split], False)),
            "network, random parents": of(control(run, table[:split], True)),
        }
    for name, forecast in methods.items():
        for horizon, target in targets.items():
            errors = forecast(horizon) - actual
            mae, rmse = np.nanmean(np.abs(errors)), np.sqrt(np.nanmean(errors**2))
            row = {"method": name, "horizon": horizon, "MAE": f"{mae:.3f}", "RMSE": f"{rmse:.3f}"}
            if name == "scdm-dist":
                inside = (of(run, 0.05)(horizon) <= actual) & (actual <= of(run, 0.95)(horizon))
                row |= {"90% interval covers": inside.sum() / np.isfinite(actual).sum(), "fit, s": seconds}
                row |= (
                    {"target": target, "verdict": measure.verdict(mae, target, at_most=True)}
                    if target
                    else {}
                )
            yield row


def against_last_value(path: Path) -> Iterator[dict[str, Any]]:
    """Each series' MAE over that of its last value, where that is not 0."""
    series = sd.read(path)
    table = pd.DataFrame(np.asarray(series.values), series.times, list(series.names))
    split = int(0.8 * len(table))
    for horizon in (None, RECORD_STEPS):
        run = sd.fit(table[:split], LAG, horizon=horizon, progress=False)
        for step in (1, RECORD_STEPS):
            own, naive = (
                (each - table)[split:].abs()
                for each in (run.forecast(table, horizon=step), table.ffill().shift(step))
            )
            own, naive = own.where(naive.notna()).sum(), naive.where(own.notna()).sum()
            ratios = (own / naive)[naive > 0]
            yield {
                "fit with horizon": bool(horizon),
                "step": step,
                "mean": ratios.mean(),
                "worst": ratios.max(),
            }


def main() -> None:
    parser = measure.parser(__doc__, CASES | RECORDS)
    parser.add_argument("--no-rivals", action="store_true", help="leave out the baselines and controls")
    options = parser.parse_args()
    if options.quick:
        table = pd.DataFrame(sd.simulate("lorenz96", 6, 300)[0].values)
        measure.print_table("Simulated, to check that it runs", compare(table, {2: None}, 1, True))
        return
    if not options.data:
        parser.error("Give --data DIR, or --quick.")
    for name in options.only:
        if name in RECORDS:
            measure.print_table(f"{name}, measured", against_last_value(options.data / RECORDS[name]))
            continue
        rows = compare(CASES[name].load(options.data), *CASES[name][1:], not options.no_rivals)
        measure.print_table(f"{name}, measured", rows, f"{measure.machine()}.")


if __name__ == "__main__":
    main()
