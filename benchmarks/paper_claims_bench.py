"""What the paper's experiments share: their systems, their seeds and their two presets."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import scdm_dist as sd
from benchmarks import measure
from benchmarks.accuracy_cases import Problem, simulation

SYSTEMS: dict[str, dict[str, Any]] = {
    "nc8": {"variables": 8, "length": 2000, "sequences": 5},
    "fmri": {"variables": 100, "length": 1000, "sequences": 5},
    "eeg": {"variables": 100, "length": 2000, "sequences": 3},
    "voxel": {"variables": 1000, "length": 800, "sequences": 5},
}
TINY = {"variables": 16, "length": 400, "sequences": 1}


def lag_of(system: str) -> int:
    return 16 if system == "nc8" else 3


@dataclass(frozen=True)
class Bench:
    seeds: range
    presets: list[str]
    quick: bool
    data: Path | None

    def problem(self, system: str, seed: int, **options: Any) -> Problem:
        return simulation(system, seed, **SYSTEMS.get(system, {}) | options | (TINY if self.quick else {}))

    def fit(self, preset: str, data: Any, lag: int, **settings: Any) -> tuple[float, Any]:
        """Seconds and the run. `steps` is for preset `paper`: the default chooses its own."""
        if preset != "paper":
            settings.pop("steps", None)
        elif self.quick:
            settings["steps"] = 5
        chosen = {"preset": "paper"} if preset == "paper" else {}
        return measure.timed(lambda: sd.fit(data, lag, progress=False, **chosen, **settings))

    def score(
        self, preset: str, system: str, seed: int, options: Mapping[str, Any] | None = None, **settings: Any
    ) -> dict[str, float]:
        problem = self.problem(system, seed, **options or {})
        seconds, run = self.fit(preset, problem.data, lag_of(system), seed=seed, **settings)
        return {
            **sd.evaluate(run, problem.truth),
            "seconds": seconds,
            "train seconds": run.timings.get("train", 0.0),
        }

    def over_seeds(self, trial: Callable[[int], Mapping[str, float]], *measures: str) -> dict[str, Any]:
        return cells([trial(seed) for seed in self.seeds], *measures)


def cells(results: Iterable[Mapping[str, float]], *measures: str) -> dict[str, Any]:
    """Each measure's mean, and with several seeds half the width of its 95% interval."""
    summary = sd.summarise(results)
    return {
        name: f"{row['mean']:.3g} ± {row['high'] - row['mean']:.2g}"
        if row["seeds"] > 1
        else float(row["mean"])
        for name, row in summary.reindex(list(measures)).dropna(subset="mean").iterrows()
    }
