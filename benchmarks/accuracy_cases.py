"""The data sets of the accuracy benchmark, and the score to reach on each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scdm_dist.simulators import build_system

SEEDS = 3


class Problem(NamedTuple):
    data: Any
    """What `sd.fit` is given: the untouched file, where there is one."""
    series: list[pd.DataFrame]
    """The same rows, for the peers."""
    truth: Any


@dataclass(frozen=True)
class Case:
    problems: Callable[[Path], Iterator[Problem]]
    """From the folder of public data. The case's score is the mean over them."""
    lag: int
    target: float | None = None
    measure: str = "auprc"
    top_k: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)


def pooled(name: str) -> Callable[[Path], Iterator[Problem]]:
    def problems(folder: Path) -> Iterator[Problem]:
        path = folder / f"{name}.npz"
        with np.load(path) as arrays:
            series = [
                pd.DataFrame(part, columns=arrays["variable_names"].astype(str)) for part in arrays["X"]
            ]
        yield Problem(path, series, path)

    return problems


def each_alone(name: str) -> Callable[[Path], Iterator[Problem]]:
    def problems(folder: Path) -> Iterator[Problem]:
        (whole,) = pooled(name)(folder)
        return (Problem(part, [part], whole.truth) for part in whole.series)

    return problems


def tables(*files: tuple[str, str]) -> Callable[[Path], Iterator[Problem]]:
    return lambda folder: (
        Problem(folder / series, [pd.read_csv(folder / series, index_col=0)], folder / edges)
        for series, edges in files
    )


def metr_la(folder: Path) -> Iterator[Problem]:
    path = folder / "metr_la" / "los_speed.csv"
    yield Problem(path, [pd.read_csv(path)], np.loadtxt(path.with_name("los_adj.csv"), delimiter=","))


def petshop(folder: Path) -> Iterator[Problem]:
    """Each service's mean latency."""
    table = pd.read_csv(folder / "petshop" / "normal.csv", header=[0, 1, 2], index_col=0)
    table = table.xs(("latency", "Average"), axis=1, level=(1, 2)).rename_axis(columns=None)
    edges = pd.read_csv(folder / "petshop" / "service_edges.csv")
    yield Problem(table, [table], edges[edges.isin(list(table)).all(axis=1)])


def simulation(name: str, seed: int = 0, **options: Any) -> Problem:
    system = build_system(name, seed, **options)
    series = system.series()
    return Problem(series, series, system.truth())


def simulated(name: str, seeds: int = SEEDS, **options: Any) -> Callable[[Path], Iterator[Problem]]:
    return lambda _: (simulation(name, seed, **options) for seed in range(seeds))


IT_SYSTEMS = ("antivirus", "middleware", "storm", "web")
PUBLIC = {
    "danube": Case(tables(("danube/discharge.csv", "danube/edges.csv")), 3, 0.80),
    "petshop": Case(petshop, 3, 0.35),
    "metr_la": Case(metr_la, 3, 0.96, "precision", top_k=207),
    "it_monitoring": Case(
        tables(*((f"it_monitoring/{name}.csv", f"it_monitoring/{name}_edges.csv") for name in IT_SYSTEMS)), 3
    ),
    "rivers": Case(tables(("rivers/rivers_ts_flood.csv", "rivers/flood_edges.csv")), 3),
    "netsim_sim3": Case(pooled("netsim_sim3"), 1, 0.97),
    "feedback_fmri": Case(pooled("feedback_fmri"), 3, 0.98),
    "finance_20_1A": Case(pooled("finance_20_1A"), 3, 0.99),
    "dream3_ecoli1": Case(pooled("dream3_ecoli1"), 2, 0.87, "auroc"),
    "dream3_yeast1": Case(pooled("dream3_yeast1"), 2, 0.75, "auroc"),
    "lorenz96_p20": Case(each_alone("lorenz96_p20"), 3, 0.99),
    "lotka_volterra": Case(each_alone("lotka_volterra"), 1, 0.99),
    "var100": Case(pooled("var100"), 5, 0.995),
}
INSTRUMENTS: dict[str, tuple[str, dict[str, Any]]] = {
    "noise": ("sensors", {"within": 0}),
    "same_step": ("sensors", {"noise": 0}),
    "both": ("sensors", {}),
    "snapshots": ("continuous", {}),
    "means": ("continuous", {"averaged": 1}),
}
SIMULATED = {
    "lorenz96": Case(simulated("lorenz96", variables=100, length=500, forcing=40), 3, 0.983),
    "additive": Case(simulated("additive", variables=100, length=1000), 3, 0.99),
    "products": Case(simulated("products", variables=100, length=1000), 3, 0.99),
    "voxel": Case(simulated("voxel", variables=1000, length=800, sequences=5), 3, 0.978),
    "hidden": Case(simulated("var", variables=30, hidden=3), 3, 0.99),
    "driven": Case(simulated("driven"), 3, 0.9),
    "hidden_block": Case(
        simulated("var", variables=30, hidden=3), 3, 0.9, "latent_auroc", settings={"latents": 3}
    ),
} | {
    f"{name}_{length}": Case(simulated(simulator, length=length, **options), 3, 0.95, "f1")
    for name, (simulator, options) in INSTRUMENTS.items()
    for length in (2000, 10000)
}
QUICK = {"small": Case(simulated("var", seeds=1, variables=6, length=400), 3, 0.9)}
