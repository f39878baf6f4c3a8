"""Accuracy of the default preset, given only `lag`, beside PCMCI, a group-lasso VAR and preset `paper`."""

import hashlib
import json
import math
from pathlib import Path
from statistics import fmean
from typing import Any

import scdm_dist as sd
from benchmarks import measure, peers
from benchmarks.accuracy_cases import PUBLIC, QUICK, SIMULATED, Case, Problem

METHODS = ("default", "paper", "group_lasso", "pcmci")
PAPER_STEPS = 1500
PCMCI_MOST_VARIABLES = 100
LEAST_PRECISION = 0.9


def score(method: str, case: Case, problem: Problem) -> dict[str, float]:
    if method in ("default", "paper"):
        preset = {"preset": "paper", "steps": PAPER_STEPS} if method == "paper" else {}
        found = sd.fit(problem.data, lag=case.lag, progress=False, **preset, **case.settings)
    else:
        found = getattr(peers, method)(problem.series, case.lag)
    return dict(sd.evaluate(found, problem.truth, top_k=case.top_k))


def cached_score(method: str, case: Case, problem: Problem, cache: Path | None) -> dict[str, float]:
    """The default is what is being measured, so it is never read from the cache."""
    if cache is None or method == "default":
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
    if method == "pcmci" and problem.series[0].shape[1] > PCMCI_MOST_VARIABLES:
        return False
    return not case.settings or method in ("default", "paper")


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
        floor = max(case.target, cells.get("group_lasso") or 0) if name == "voxel" else case.target
        cells["verdict"] = measure.verdict(cells["default"], floor)
        if name not in PUBLIC:
            precision = fmean(result["precision"] for result in results["default"])
            cells |= {"selected precision": precision, "selected recall": mean("default", "recall")}
            cells[f"precision {LEAST_PRECISION}"] = measure.verdict(precision, LEAST_PRECISION)
    return cells


def main() -> None:
    parser = measure.parser(__doc__, [*PUBLIC, *SIMULATED])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keep the peers' scores here")
    arguments = parser.parse_args()
    methods = list(arguments.methods)
    if "pcmci" in methods and not peers.HAS_TIGRAMITE:
        methods.remove("pcmci")
        print("PCMCI is left out: `pip install tigramite` adds it.\n")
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
