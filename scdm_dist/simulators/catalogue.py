"""Simulators by name, with their options checked."""

import inspect
import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from scdm_dist.errors import InputError
from scdm_dist.simulators.brain import eeg, fmri, voxel
from scdm_dist.simulators.generic import additive, products, var
from scdm_dist.simulators.lorenz import lorenz96
from scdm_dist.simulators.nc8 import nc8
from scdm_dist.simulators.sampling import continuous, driven, sensors
from scdm_dist.simulators.system import System
from scdm_dist.simulators.traffic import traffic

SIMULATORS: dict[str, Callable[..., System]] = {
    simulator.__name__: simulator
    for simulator in (
        var,
        lorenz96,
        additive,
        products,
        nc8,
        fmri,
        eeg,
        voxel,
        traffic,
        sensors,
        continuous,
        driven,
    )
}
RANGES = {
    "variables": (2, 100_000),
    "length": (2, 10**8),
    "sequences": (1, 10**6),
    "lag": (1, 100),
    "parents": (0, 100),
    "hidden": (0, 1000),
    "within": (0, 1),
    "averaged": (0, 1),
    "forcing": (0, 1000),
}
MOST_VALUES = 2 * 10**9


def simulate(
    name: str,
    variables: int | None = None,
    length: int | None = None,
    seed: int = 0,
    sequences: int = 1,
    **options: Any,
) -> tuple[pd.DataFrame | list[pd.DataFrame], pd.DataFrame]:
    """Simulate a system whose graph is known, and return (series, truth).

    `series` is a table [time, variable], or a list of them for several sequences. `truth` is 0/1
    [source, target] with an empty diagonal; each hidden driver adds a source row after the observed ones.
    """
    system = build_system(name, variables=variables, length=length, seed=seed, sequences=sequences, **options)
    series = system.series()
    return series[0] if sequences == 1 else series, system.truth()


def build_system(name: str, seed: int = 0, **options: Any) -> System:
    """Like `simulate`, but keeps the hidden series, the sensor metadata and the graph as an edge table."""
    if name not in SIMULATORS:
        raise InputError(f"There is no simulator {name!r}. Choose from {', '.join(SIMULATORS)}.")
    _, *parameters = inspect.signature(SIMULATORS[name]).parameters.values()
    chosen = {parameter.name: parameter.default for parameter in parameters}
    _check("seed", seed, whole=True)
    for option, value in options.items():
        if option not in chosen:
            raise InputError(f"Simulator {name!r} has no option {option!r}. It has {', '.join(chosen)}.")
        if value is not None:
            _check(option, value, whole=isinstance(chosen[option], int))
            chosen[option] = value
    if (size := chosen["variables"] * chosen["length"] * chosen["sequences"]) > MOST_VALUES:
        raise InputError(f"That is {size:,} values, and the limit is {MOST_VALUES:,}. Ask for fewer.")
    return SIMULATORS[name](np.random.default_rng(seed), **chosen)


def _check(option: str, value: Any, whole: bool) -> None:
    low, high = RANGES.get(option, (0, math.inf))
    if not (
        isinstance(value, Integral if whole else Real) and low <= float(value) <= high and value != math.inf
    ):
        span = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise InputError(f"{option} must be a {'whole ' if whole else ''}number {span}, not {value!r}.")
