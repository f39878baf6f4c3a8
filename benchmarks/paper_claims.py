"""Each experiment of the SCDM paper, on our simulators, with preset `paper` beside the default."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

import scdm_dist as sd
from benchmarks import measure, peers
from benchmarks.accuracy_cases import metr_la
from benchmarks.paper_claims_bench import SYSTEMS, Bench, cells, lag_of
from scdm_dist.simulators import build_system

Rows = Iterator[dict[str, Any]]
PRESETS = ("paper", "default")
STEPS = 1000
PILOT_STEPS = 50
ABLATIONS: dict[str, dict[str, Any]] = {
    "as published (32 tasks)": {},
    "8 tasks": {"tasks_per_step": 8},
    "all targets per step": {"tasks_per_step": "all"},
    "no inner loop": {"inner_steps": 0},
    "pooled multi-task": {"objective": "pooled"},
    "no W": {"learn_gates": False},
}


def controlled(bench: Bench) -> Rows:
    """Recovery on the controlled systems"""

    def lasso(system: str, seed: int) -> Any:
        problem = bench.problem(system, seed)
        return sd.evaluate(peers.group_lasso(problem.series, lag_of(system)), problem.truth)

    for system in ("nc8", "fmri", "eeg"):
        trials = {preset: partial(bench.score, preset, system) for preset in bench.presets}
        for method, trial in (trials | {"group lasso": partial(lasso, system)}).items():
            yield {"system": system, "method": method} | bench.over_seeds(
                trial, "auroc", "auprc", "f1", "shd"
            )


def equal_time(bench: Bench) -> Rows:
    """Both presets given the same time. Target: the default has at most half the shortfall, 1 - AUPRC"""
    for system in SYSTEMS:
        default = [bench.score("default", system, seed) for seed in bench.seeds]
        # Only training is charged to `paper`, so it ends with a little more time than the default.
        pace = bench.score("paper", system, 0, steps=PILOT_STEPS)["train seconds"] / PILOT_STEPS
        steps = round(fmean(result["seconds"] for result in default) / pace)
        paper = [bench.score("paper", system, seed, steps=steps, patience=None) for seed in bench.seeds]
        row: dict[str, Any] = {"system": system, "paper steps": steps}
        for preset, results in (("paper", paper), ("default", default)):
            row |= {f"{preset} {name}": cell for name, cell in cells(results, "seconds", "auprc").items()}
        ours, theirs = (1 - fmean(result["auprc"] for result in results) for results in (default, paper))
        yield row | {
            "shortfall ratio": ours / theirs if theirs else None,
            "verdict": measure.verdict(ours, theirs / 2, at_most=True),
        }


def curve(bench: Bench) -> Rows:
    """Accuracy against time on the voxel-like system, one seed"""
    budgets = [("paper", steps) for steps in (50, 200, 800)] + [("default", None)]
    for preset, steps in budgets:
        if preset in bench.presets:
            result = bench.score(preset, "voxel", 0, steps=steps)
            yield {"preset": preset, "steps": steps} | cells(
                [result], "seconds", "auroc", "auprc", "enrichment"
            )


def ablations(bench: Bench) -> Rows:
    """Ablations of preset `paper` on the fMRI-like system"""
    for name, settings in ABLATIONS.items():
        trial = partial(bench.score, "paper", "fmri", steps=STEPS, patience=None, **settings)
        yield {"variant": name} | bench.over_seeds(trial, "auroc", "auprc", "train seconds")


def readouts(bench: Bench) -> Rows:
    """AUPRC of each readout of preset `paper`"""
    names = ("structural", "source_isolated", "risk_gap")

    def trial(system: str, seed: int) -> dict[str, float]:
        problem = bench.problem(system, seed)
        _, run = bench.fit("paper", problem.data, lag_of(system), seed=seed, steps=STEPS)
        return {name: sd.evaluate(run, problem.truth, readout=name).auprc for name in names}

    for system in ("fmri", "eeg"):
        yield {"system": system} | bench.over_seeds(partial(trial, system), *names)


def adaptation(bench: Bench) -> Rows:
    """Query error on a fifth of the fMRI-like targets that training never saw"""

    def trial(variant: str, seed: int) -> Any:
        problem = bench.problem("fmri", seed)
        settings = ABLATIONS[variant] | {"held_out_targets": problem.truth.shape[1] // 5}
        return bench.fit("paper", problem.data, 3, seed=seed, steps=STEPS, **settings)[1].gains().mean()

    for variant in ("as published (32 tasks)", "no inner loop", "pooled multi-task"):
        yield {"variant": variant} | bench.over_seeds(
            partial(trial, variant), "unadapted_error", "adapted_error"
        )


def collinearity(bench: Bench) -> Rows:
    """NC8-like with correlated roots. A reversal is a root outranking the true parent of the other's child"""

    def trial(preset: str, level: float, seed: int) -> dict[str, float]:
        problem = bench.problem("nc8", seed, collinearity=level)
        _, run = bench.fit(preset, problem.data, lag_of("nc8"), seed=seed, steps=STEPS // 2)
        roots = [next(name for name in run.names if name.startswith(root)) for root in "xa"]
        scores, truth = (
            table.loc[roots, run.names].to_numpy(float) for table in (run.scores(), problem.truth)
        )
        wrong_way = (truth[0] - truth[1]) * (scores[0] - scores[1]) < 0
        return {"auprc": sd.evaluate(run, problem.truth).auprc, "reversals": float(np.sum(wrong_way))}

    for level in (0.0, 0.6, 0.9):
        for preset in bench.presets:
            yield {"correlation": level, "preset": preset} | bench.over_seeds(
                partial(trial, preset, level), "auprc", "reversals"
            )


def latents(bench: Bench) -> Rows:
    """Hidden drivers: the observed block, and the latent-to-observed block after matching"""
    cases = [
        ("var", 3, 0),
        ("var", 3, 3),
        ("var", 0, 0),
        ("var", 0, 3),
        ("nc8", 2, 2),
        ("fmri", 4, 4),
        ("eeg", 4, 4),
    ]
    for system, hidden, asked in cases:
        options = {"hidden": hidden} | {"var": {"variables": 30}, "nc8": {}}.get(system, {"variables": 96})
        for preset in bench.presets:
            trial = partial(bench.score, preset, system, options=options, latents=asked, steps=STEPS)
            scores = bench.over_seeds(trial, "auprc", "latent_auroc", "latent_auprc")
            yield {"system": system, "hidden": hidden, "latents": asked, "preset": preset} | scores


def traffic(bench: Bench) -> Rows:
    """Median length of the top edges, and one-step errors (MAE / RMSE) of each graph; one seed"""
    roads = build_system("traffic", **{"variables": 16, "length": 400} if bench.quick else {})
    sets = {"traffic-like": (roads.series(), roads.metadata)}
    if bench.data and not bench.quick:
        speeds = next(metr_la(bench.data)).data
        sets["metr_la"] = speeds, speeds.with_name("graph_sensor_locations.csv")
    for name, (data, coordinates) in sets.items():
        for preset, steps in (("paper", 200), ("paper", STEPS), ("default", None)):
            if preset not in bench.presets:
                continue
            _, run = bench.fit(preset, data, 3, steps=steps, coordinates=coordinates)
            checks = sd.check_graph(run, data, top_k=len(run.names) if steps else None, progress=False)
            each = checks.by_target.groupby("graph", sort=False)  # all sensors share one unit
            errors = each.agg({"mae": "mean", "rmse": lambda rmse: (rmse**2).mean() ** 0.5})
            top, random = checks.distance["median_km"]
            row = {"data": name, "preset": preset, "steps": steps, "top km": top, "random km": random}
            row |= {graph: f"{error.mae:.3f} / {error.rmse:.3f}" for graph, error in errors.iterrows()}
            best = (
                errors[["mae", "rmse"]].drop("discovered").min() > errors.loc["discovered", ["mae", "rmse"]]
            )
            yield row | {"beats all controls": "yes" if best.all() else "NO"}


EXPERIMENTS: dict[str, Callable[[Bench], Rows]] = {
    experiment.__name__: experiment
    for experiment in (
        controlled,
        equal_time,
        curve,
        ablations,
        readouts,
        adaptation,
        collinearity,
        latents,
        traffic,
    )
}
NEEDS = {
    "equal_time": PRESETS,
    **dict.fromkeys(("ablations", "readouts", "adaptation"), ("paper",)),
}


def main() -> None:
    parser = measure.parser(__doc__, EXPERIMENTS)
    parser.add_argument("--seeds", type=int, default=1, help="with several, means come with 95%% intervals")
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    arguments = parser.parse_args()
    bench = Bench(range(arguments.seeds), arguments.presets, arguments.quick, arguments.data)
    for preset in bench.presets:  # so that no timing includes imports
        bench.fit(preset, sd.simulate("var", variables=5, length=300)[0], 1, steps=5)
    for name in arguments.only:
        if set(NEEDS.get(name, ())) <= set(bench.presets):
            measure.print_table(f"{name}: {EXPERIMENTS[name].__doc__}", EXPERIMENTS[name](bench))


if __name__ == "__main__":
    main()
