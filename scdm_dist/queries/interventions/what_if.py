"""What happens, or would have happened, when variables are held or changed.

Paths without the intervention follow the recorded rows as far as there are any, and the fitted noise from
there on. Each is then run again with the intervention and the same noise (Pearl's three steps).
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from scdm_dist.data.dataset import row_positions
from scdm_dist.data.preparation import Aligned
from scdm_dist.data.read import read
from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError
from scdm_dist.model.basis import fill_missing
from scdm_dist.queries.forecast_rows import extended
from scdm_dist.queries.interventions import directions
from scdm_dist.queries.interventions.ensemble import Ensemble, Equations, holding, paired_noise
from scdm_dist.queries.interventions.mechanisms import Mechanisms, check_count, check_level, interval
from scdm_dist.queries.interventions.responses import FEWEST_DRAWS, MOST_DRAWS, PATH_WORK, affordable

COLUMNS = ("without", "without_low", "without_high", "with", "with_low", "with_high", "effect", "low", "high")
WARM_UP = 8
"""Rows before the model's window. Where values are missing, the paths spread out over these."""
FAR_VALUE = 5.0
"""In standard deviations from the usual value."""


def what_if(
    mechanisms: Mechanisms,
    data: Any,
    do: Mapping[Any, Any] | None,
    add: Mapping[Any, Any] | None,
    horizon: int,
    at: Any,
    level: float,
    seed: int,
) -> pd.DataFrame:
    check_level(level)
    check_count("horizon", horizon, 1)
    check_count("seed", seed, 0)
    values, amounts = _plan(mechanisms, do, "do", horizon), _plan(mechanisms, add, "add", horizon)
    if not (values or amounts):
        raise InputError('Say what to hold or change, as in do={"pump": 0} or add={"price": 2}.')
    if both := list(values.keys() & amounts.keys()):
        raise InputError(
            f"Both do and add name {listing(mechanisms.names[both])}. Give each variable to one."
        )
    aligned, earlier, rows = _rows(mechanisms, data, at, horizon)
    offset, scale = (
        np.broadcast_to(each, aligned.values.shape)[rows] for each in (aligned.offset, aligned.scale)
    )
    held, plan = [*values, *amounts], np.stack([*values.values(), *amounts.values()], 1)
    relative = np.arange(len(held)) >= len(values)
    plan = (plan - offset[:, held] * ~relative) / scale[:, held]

    summary = _simulate(
        mechanisms, aligned.values[earlier], aligned.values[rows], held, plan, relative, level, seed
    )
    columns = mechanisms.preparation.columns
    summary = summary[..., columns.original] * np.where(columns.copied, columns.slope, 1) * scale
    summary[:2] += offset
    for variable, steps in values.items():  # without the rounding of the simulation
        summary[1, ..., variable] = np.where(np.isnan(steps), summary[1, ..., variable], steps)
    summary[:, 1:] = np.sort(summary[:, 1:], 1)  # a copy may fall as its original rises
    if not mechanisms.has_errors:
        summary[:, 1:] = np.nan
    names, steps = mechanisms.names[mechanisms.answered], np.arange(horizon)
    # The target that moves most, for its spread, comes first.
    order = np.argsort(-np.abs(summary[2, 0] / scale).sum(0)[mechanisms.answered], kind="stable")
    summary, steps = summary[..., mechanisms.answered][..., order], np.tile(steps, len(names))
    table = pd.DataFrame(
        {"target": names[order].repeat(horizon), "step": steps, "time": aligned.index[rows][steps]}
        | dict(zip(COLUMNS, summary.swapaxes(2, 3).reshape(len(COLUMNS), -1), strict=True))
    )
    notes = [*mechanisms.notes, *directions.describe(mechanisms, held)]
    far = (np.abs(plan) > FAR_VALUE).any(0) & ~mechanisms.result.model["unit_root"][held]
    if far.any():
        notes.append(f"Far outside the fitted data: {listing(mechanisms.names[held][far])}.")
    table.attrs = {
        "do": {mechanisms.names[each]: plan.tolist() for each, plan in values.items()},
        "add": {mechanisms.names[each]: plan.tolist() for each, plan in amounts.items()},
        "level": float(level),
        "notes": notes,
    }
    return table


def _plan(
    mechanisms: Mechanisms, given: Mapping[Any, Any] | None, what: str, horizon: int
) -> dict[int, np.ndarray]:
    """By variable: a number for each step, or NaN where it is left alone."""
    if not isinstance(given, Mapping | pd.DataFrame | pd.Series | None):
        raise InputError(f'{what} takes variables and numbers, as in {what}={{"pump": 0}}, not {given!r}.')
    plans = {}
    for name, numbers in () if given is None else given.items():
        try:
            plan = np.array(numbers, float)
        except (TypeError, ValueError):
            plan = np.empty(0)
        if plan.ndim > 1 or np.isinf(plan).any() or np.isnan(plan).all():
            raise InputError(
                f"{what} needs a number for {name}, or a list with one per step, not {numbers!r}."
            )
        if plan.size > horizon:
            raise InputError(
                f"{what} has {plan.size} steps for {name}, but the horizon is {horizon}. Raise it."
            )
        steps = np.full(horizon, np.nan if plan.ndim else plan)
        steps[: plan.size] = plan
        plans[mechanisms.position(name, "variable")] = steps
    return plans


def _rows(mechanisms: Mechanisms, data: Any, at: Any, horizon: int) -> tuple[Aligned, slice, slice]:
    """The data with room for the future, its rows before the intervention, and those from there on."""
    preparation = mechanisms.preparation
    series = read(data, **preparation.reading)
    if not len(series.values):
        raise InputError("The data has no rows.")
    if series.times is None and preparation.clock.averaged:  # a step to come is several rows
        series = replace(series, times=pd.Index(row_positions(series.bounds)))
    whole = extended(replace(series, bounds=series.bounds[[0, -1]]), preparation, horizon)
    aligned = preparation.apply(replace(whole, bounds=np.append(series.bounds[:-1], whole.bounds[-1])))
    future = len(aligned.values) - horizon
    start = future if at is None else _row_at(aligned, at, future)
    sequence = np.searchsorted(aligned.bounds, start, "right") - 1
    first, stop = aligned.bounds[sequence : sequence + 2]
    if start == first:
        raise InputError(
            f"There are no rows just before {aligned.index[start]} to start from. Choose a later one."
        )
    if start + horizon > stop:
        raise InputError(
            f"Its sequence ends {stop - start} steps after {at}. Lower the horizon, or give it alone."
        )
    return aligned, slice(first, start), slice(start, start + horizon)


def _row_at(aligned: Aligned, at: Any, recorded: int) -> int:
    """`at` is a label of the index, or (sequence, label). With dates, a whole number counts rows."""
    index, within = aligned.index[:recorded], np.ones(recorded, bool)
    label = at
    if isinstance(at, tuple) and len(at) == 2:
        within, label = aligned.sequences[:recorded].astype(str) == str(at[0]), at[1]
    try:
        if not isinstance(index, pd.DatetimeIndex):
            found = np.isclose(index.to_numpy(float), float(label), rtol=1e-12, atol=1e-9)
        elif isinstance(label, int | np.integer):
            found = np.arange(recorded) == label
        else:
            time = pd.Timestamp(label)
            found = index == (time.tz_localize(index.tz) if time.tz is None else time)
    except (TypeError, ValueError):
        found = ~np.ones(recorded, bool)
    if len(rows := np.flatnonzero(found & within)) > 1:
        raise InputError(f"Several sequences have a row at {at}. Give one sequence, or at=(sequence, time).")
    if not len(rows):
        raise InputError(f"The data has no row at {at}. It runs from {index[0]} to {index[-1]}.")
    return int(rows[0])


def _simulate(
    mechanisms: Mechanisms,
    earlier: np.ndarray,
    recorded: np.ndarray,
    held: list[int],
    plan: np.ndarray,
    relative: np.ndarray,
    level: float,
    seed: int,
) -> np.ndarray:
    """[without, with or effect, mean or end, step, variable] in `Dataset` units, like `plan` [step, held]."""
    model, basis, random = mechanisms.model, mechanisms.basis, torch.Generator().manual_seed(int(seed))
    count = affordable(
        4 * PATH_WORK, len(model.terms) * (3 * len(plan) + WARM_UP), FEWEST_DRAWS, 2 * MOST_DRAWS
    )
    # Mirrored noise meets the same coefficients, so that the mean of a straight model is exact.
    errors = mechanisms.errors(count // 2, random).repeat(1, 2)
    coefficients = torch.tensor(mechanisms.coefficients)[:, None] + errors
    ways = directions.directions(mechanisms, held, errors)
    variables = torch.tensor(held)
    moved = torch.cat([variables, *(way.followers for way in ways)]).numpy()
    reached = torch.from_numpy(mechanisms.reached(moved, len(plan) - 1))
    causal = Equations(model, reached, coefficients[reached])
    forecast = Equations(model, torch.ones_like(reached), model.coefficients[:, None] + errors)

    history = basis.transform(torch.tensor(earlier).T)
    known = history[:, -model.window - WARM_UP :]
    filled = fill_missing(history, basis.persistence, torch.arange(history.shape[1]) == 0)
    without = Ensemble(model, filled[:, -known.shape[1], None].expand(-1, count))
    for row in known.T[1:]:
        without.advance().solve(forecast, paired_noise(model.noise, count, random), row[:, None])

    def described(readings: Tensor) -> np.ndarray:
        return np.vstack((readings.mean(1, dtype=torch.float64).numpy(), interval(readings.numpy(), level)))

    others, steps = [without.copy() for _ in ways], []
    for row, planned in zip(
        basis.transform(torch.tensor(recorded).T).T, torch.tensor(plan).float(), strict=True
    ):
        base = basis.restore(
            without.advance().solve(forecast, paired_noise(model.noise, count, random), row[:, None])
        )
        goals = planned[:, None] + base[variables] * torch.from_numpy(relative)[:, None]
        hold, by_way = holding(base, variables, basis[variables].transform(goals)), []
        for way, paths in zip(ways, others, strict=True):
            paths.advance()
            wanted = way.hold(paths.solve(causal, beside=without), hold) if len(way.followers) else hold
            readings = basis.restore(paths.solve(causal, hold=wanted, beside=without))
            by_way.append((described(readings), described(readings - base)))
        both = np.array(by_way)
        spans = np.stack((both[0, :, 0], both[:, :, 1].min(0), both[:, :, 2].max(0)), 1)
        steps.append(np.concatenate((described(base)[None], spans)))
    return np.stack(steps, 2)
