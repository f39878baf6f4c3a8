"""Put rows in time order, with one row for each time of each sequence."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from scdm_dist.data.disk.lazy import Matrix, concatenate, take
from scdm_dist.data.limits import check_memory
from scdm_dist.data.timeline.clock import as_numbers, lattice_phase, usual_step
from scdm_dist.data.wording import count, duration
from scdm_dist.errors import InputError

Rows = tuple[Matrix, np.ndarray, pd.Index | None]
"""Values [row, variable], each row's sequence, and its time."""


def restarts(times: pd.Index, values: Matrix, notes: list[str]) -> np.ndarray:
    """Each row's sequence, in a table whose time starts again for each one."""
    instants = as_numbers(times)
    moves = np.diff(instants)
    sequence = np.concatenate([[0], np.cumsum(moves < 0)])
    lengths = np.bincount(sequence)
    if len(lengths) > 1 and np.median(lengths) >= 4 and np.mean(moves > 0) > 0.7:
        same_start = (instants[1:][moves < 0] == instants[0]).all() and lengths.min() >= 20
        shared = len(times) - times.nunique()
        exact_repeats = pd.DataFrame(values[:, :20]).assign(time=instants).duplicated().sum()
        if (same_start or shared > len(times) / 4) and exact_repeats < shared / 2:
            notes.append(
                f"Time starts again {count(len(lengths) - 1, 'time')}: each start begins a sequence."
            )
            return sequence
    return np.zeros_like(sequence)


def steps_in(row_labels: pd.Index) -> pd.Index | None:
    """Row numbers show rows that were dropped and tables that were stacked, but they never reorder."""
    numbers = row_labels.to_numpy(np.float64)
    moves = np.diff(numbers)
    if not len(moves) or row_labels.hasnans or not (moves > 0).any() or (moves == 0).any():
        return None
    even = np.isclose(moves, moves[moves > 0].min(), rtol=1e-3).mean() > 0.5
    stacked = numbers[1:][moves < 0]
    return row_labels if even and (stacked == numbers[0]).all() else None


def in_time_order(
    values: Matrix, sequence: np.ndarray, times: pd.Index | None, names: Sequence[str], notes: list[str]
) -> Rows:
    instants = np.arange(len(values)) if times is None else as_numbers(times)
    order = np.lexsort((instants, sequence))
    if (np.diff(order) != 1).any():
        if ((np.diff(order) < 0) & (np.diff(sequence[order]) == 0)).any():
            notes.append("Sorted the rows by time.")
        values, sequence, instants = take(values, order), sequence[order], instants[order]
        times = None if times is None else times[order]
    fresh = np.append(True, (np.diff(instants) != 0) | (np.diff(sequence) != 0))
    if times is None or fresh.all():
        return values, sequence, times
    repeated = np.flatnonzero(~fresh | np.append(~fresh[1:], False))
    cells, into = values[repeated], np.cumsum(fresh[repeated]) - 1
    merged = np.fmax.reduceat(cells, np.flatnonzero(fresh[repeated]))
    if len(clashes := np.argwhere(cells < merged[into])):
        row, column = clashes[0]
        raise _clash(names[column], times[repeated[row]], cells[row, column], merged[into[row], column])
    notes.append(f"Merged {count(np.count_nonzero(~fresh), 'repeated row')}.")
    rows = np.arange(len(values))
    rows[repeated] = len(values) + into
    return take(concatenate([values, merged]), rows[fresh]), sequence[fresh], times[fresh]


def pivot(
    values: np.ndarray,
    sequence: np.ndarray,
    variable: np.ndarray,
    times: pd.Index | None,
    names: Sequence[str],
    notes: list[str],
) -> Rows:
    """Spread a long table's values [row, measure] into columns, by variable and then measure."""
    stream = sequence * (variable.max() + 1) + variable
    if times is None:
        times = pd.Index(pd.Series(stream).groupby(stream).cumcount())
    snapped = _on_shared_grid(times, stream, notes)
    moment, moments = pd.factorize(snapped, sort=True)
    row, keys = pd.factorize(sequence * len(moments) + moment, sort=True)
    check_memory(8 * len(keys) * len(names), f"A table of {len(keys):,} times and {len(names):,} variables")
    wide = np.full((len(keys), len(names)), np.nan, values.dtype)
    for measure, cells in enumerate(values.T):
        known = np.flatnonzero(~np.isnan(cells))
        at = (row[known], variable[known] * values.shape[1] + measure)
        wide[at] = cells[known]
        clashes = np.flatnonzero(wide[at] != cells[known])
        if not len(clashes):
            continue
        writer = np.empty(wide.shape, np.int64)
        writer[at] = known
        lost, kept = known[clashes], writer[at][clashes]
        if len(same_time := np.flatnonzero(times[lost] == times[kept])):
            one, other = lost[same_time[0]], kept[same_time[0]]
            raise _clash(names[at[1][clashes[same_time[0]]]], times[one], cells[one], cells[other])
        notes.append(f"Left out {count(len(lost), 'value')} that shared a step with another of its variable.")
    return wide, keys // len(moments), moments[keys % len(moments)].rename(times.name)


def _on_shared_grid(times: pd.Index, stream: np.ndarray, notes: list[str]) -> pd.Index:
    """Where each variable is stamped at its own instants, move the stamps to the step that they share."""
    distinct = np.sort(as_numbers(times.unique()))
    if len(distinct) < 1.5 * np.bincount(stream).max():
        return times
    instants = as_numbers(times)
    order = np.lexsort((instants, stream))
    moves = np.diff(instants[order])[np.diff(stream[order]) == 0]
    if not (moves > 0).any() or np.median(np.diff(distinct)) > 0.75 * (step := usual_step(moves[moves > 0])):
        return times
    start = distinct[0] // step * step
    position = (instants - start) / step
    phase = lattice_phase(position, stream)[0]
    # One cut for all variables, where the fewest are stamped, keeps those of one round together.
    around = np.sort(phase % 1)
    room = np.diff(around, append=around[0] + 1)
    cut = (around[room.argmax()] + room.max() / 2) % 1 - 1
    ticks = np.round(position - ((phase - cut) % 1 + cut)[stream]).astype(np.int64)
    dated = isinstance(times, pd.DatetimeIndex)
    every = duration(pd.Timedelta(step)) if dated else f"{step:g}"
    notes.append(f"Variables are stamped at different instants, and were lined up every {every}.")
    if not dated:
        return pd.Index(start + ticks * step)
    return times + pd.to_timedelta(int(start) + ticks * int(step) - instants)


def _clash(name: str, time: object, one: float, other: float) -> InputError:
    return InputError(
        f"{name} has two different values at {time}: {one:g} and {other:g}. Remove one of the rows, "
        "or set subject if they belong to different sequences, timezone if the clocks went back, "
        "or time=false to take the rows as they come."
    )
