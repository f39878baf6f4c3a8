"""The sentences that tell the user what preparation changed or left out."""

from collections.abc import Iterator

import numpy as np

from scdm_dist.data.preparation.record import Preparation
from scdm_dist.data.timeline.clock import Clock
from scdm_dist.data.timeline.grid import Grid
from scdm_dist.data.treatments.flats import HELD, INTERPOLATED
from scdm_dist.data.wording import count, listing


def describe_size(grid: Grid, clock: Clock, variables: int) -> str:
    step = "" if clock.kind == "rows" else f" of {clock.describe()}"
    pieces = f" in {len(grid.bounds) - 1:,} sequences" if len(grid.bounds) > 2 else ""
    span = f", from {grid.index.min()} to {grid.index.max()}" if clock.dated else ""
    return f"{count(variables, 'variable')}, {count(len(grid.ticks), 'time step')}{step}{pieces}{span}."


def describe_treatments(fitted: Preparation, rows: int) -> list[str]:
    names = np.array(fitted.names, object)
    return [
        *_unknown_values(fitted, names, rows),
        *_special_columns(fitted, names),
        *_removals(fitted, names),
    ]


def _named(names: np.ndarray, chosen: np.ndarray) -> str:
    return f"all {len(names):,} variables" if chosen.all() else listing(names[chosen])


def _unknown_values(fitted: Preparation, names: np.ndarray, rows: int) -> Iterator[str]:
    columns = fitted.columns
    codes = np.unique(columns.codes[columns.coded > 0])
    for what, cells in (
        ("Missing", columns.missing * ~columns.empty),
        ("Infinite, and counted as missing", columns.infinite),
        ("Zeros that are outages, and so missing", columns.outages),
        (
            f"Codes ({listing(f'{code:.10g}' for code in codes[~np.isnan(codes)])}), and so missing",
            columns.coded,
        ),
        ("Held from the last reading, and so missing", columns.fills[:, HELD]),
        ("Interpolated between readings, and so missing", columns.fills[:, INTERPOLATED]),
    ):
        if cells.any():
            share = cells.sum() / (rows * len(names))
            percent = f"{share:.1%}" if share >= 0.001 else "under 0.1%"
            yield f"{what}: {count(cells.sum(), 'value')} ({percent}), in {_named(names, cells > 0)}."
    every = columns.every.max(axis=1)
    for steps in np.unique(every[every > 0]):
        yield f"Read only every {steps} steps: {_named(names, every == steps)}."
    if columns.really_off.any():
        yield f"Zeros kept as real, as other variables move with them: {_named(names, columns.really_off)}."


def _special_columns(fitted: Preparation, names: np.ndarray) -> Iterator[str]:
    columns = fitted.columns
    for what, chosen in (
        ("Empty", columns.empty),
        ("Constant", columns.constant & ~columns.empty & ~columns.explained),
        ("Counts of time", columns.calendar),
        ("Nothing but an offset, trend or cycle", columns.explained & ~columns.calendar),
    ):
        if chosen.any():
            yield f"{what}, and kept as isolated nodes: {_named(names, chosen)}."
    if fitted.copies:
        groups = listing(" = ".join(group) for group in fitted.copies)
        yield f"Indistinguishable (linear duplicates), with the edges given to the first: {groups}."
    if fitted.totals:
        totals = listing(
            f"{names[total]} (from {listing(names[parts], 4)})" for total, parts in fitted.totals.items()
        )
        yield f"Computed from other columns, and so not taken as causes: {totals}."


def _removals(fitted: Preparation, names: np.ndarray) -> Iterator[str]:
    baseline = fitted.baseline
    removed = {
        "each sequence's own offset": baseline.levelled,
        "each sequence's own scale": baseline.rescaled,
    }
    removed |= {"a trend": baseline.trending}
    removed |= {f"a {name}": chosen for name, chosen in baseline.cycling(fitted.timing.cycles).items()}
    yield from (
        f"Removed {what}, in {_named(names, chosen)}." for what, chosen in removed.items() if chosen.any()
    )
