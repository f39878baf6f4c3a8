"""Accuracy of the default preset, given only `lag`, beside its peers and with each part switched off."""

import hashlib
import json
import math
from pathlib import Path
from statistics import fmean
from typing import Any

import scdm_dist as sd
from benchmarks import measure, peers
from benchmarks.accuracy_cases import PUBLIC, QUICK, SIMULATED, Case, Problem

PEERS = ("pcmci_plus", "var_lingam", "partial_correlation", "group_lasso")
MOST_PEER_VARIABLES = 100
"""For the peers from other packages, which take hours beyond it."""
VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {"preset": "paper", "steps": 1500},
    **{
        f"no_{part}": {part: False}
        for part in ("same_step", "instruments", "hidden_drivers", "interactions", "robust")
    },
}


def score(method: str, case: Case, problem: Problem) -> dict[str, Any]:
    if method in PEERS:
        return dict(
            sd.evaluate(getattr(peers, method)(problem.series, case.lag), problem.truth, top_k=case.top_k)
        )
    run = sd.fit(problem.data, lag=case.lag, progress=False, **VARIANTS[method], **case.settings)
    selected = sd.evaluate(run, problem.truth)
    told = {
        "selected precision": selected.precision,
        "selected recall": selected.recall,
        "selected F1": selected.f1,
    }
    return (
        dict(sd.evaluate(run, problem.truth, top_k=case.top_k)) | told | {"grade": run.verdict.split(":")[0]}
    )


def cached_score(method: str, case: Case, problem: Problem, cache: Path | None) -> dict[str, Any]:
    """The package is what is being measured, so only peers are read from the cache."""
    if cache is None or method not in PEERS:
        return score(method, case, problem)
    key = hashlib.sha256(repr((case.lag, case.top_k, case.settings)).encode())
    for part in problem.series:
        key.update(part.to_numpy(float).tobytes())
    path = cache / f"{method}-{key.hexdigest()[:16]}.json"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(score(method, case, problem)))
    return json.loads(path.read_text())


def applies(method: str, case: Case, problem: Problem) -> bool:
    if method in peers.PACKAGES and problem.series[0].shape[1] > MOST_PEER_VARIABLES:
        return False
    return not case.settings or method not in PEERS


def row(name: str, case: Case, methods: list[str], data: Path, cache: Path | None) -> dict[str, Any]:
    problems = list(case.problems(data))
    results = {
        method: [cached_score(method, case, problem, cache) for problem in problems]
        for method in methods
        if applies(method, case, problems[0])
    }

    def mean(method: str, what: str) -> float | None:
        return fmean(result.get(what, math.nan) for result in results[method]) if method in results else None

    cells: dict[str, Any] = {
        "data": name,
        "measure": case.measure + (f" at {case.top_k}" if case.top_k else ""),
    }
    cells |= {method: mean(method, case.measure) for method in methods} | {"target": case.target}
    if "default" in results:
        cells["verdict"] = case.target and measure.verdict(cells["default"], case.target)
        cells |= {
            f"selected {what}": mean("default", f"selected {what}") for what in ("precision", "recall", "F1")
        }
        cells["grades"] = ", ".join(result["grade"] for result in results["default"])
    return cells


def main() -> None:
    parser = measure.parser(__doc__, [*PUBLIC, *SIMULATED])
    parser.add_argument("--methods", nargs="+", choices=[*VARIANTS, *PEERS], default=["default", *PEERS])
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keep the peers' scores here")
    arguments = parser.parse_args()
    methods = list(arguments.methods)
    for method in set(methods) & set(peers.MISSING):
        methods.remove(method)
        print(f"{method} is left out: `pip install {peers.MISSING[method]}` adds it.\n")
    if not arguments.data:
        print("Public data is left out: `--data DIR` adds it.\n")
    groups = {"Public data": PUBLIC if arguments.data else {}, "Simulated, mean over seeds": SIMULATED}
    for title, cases in ({"Quick": QUICK} if arguments.quick else groups).items():
        names = [name for name in cases if arguments.quick or name in arguments.only]
        if names:
            rows = [row(name, cases[name], methods, arguments.data, arguments.cache) for name in names]
            measure.print_table(title, rows)


if __name__ == "__main__":
    main()
