"""The sentences that tell the user what preparation changed or left out."""

from collections.abc import Sequence

import numpy as np

from scdm_dist.data.preparation.columns import Columns
from scdm_dist.data.timeline.clock import Clock
from scdm_dist.data.timeline.grid import Grid
from scdm_dist.data.treatments.baseline import Baseline, Timing
from scdm_dist.data.wording import count, listing


def describe_size(grid: Grid, clock: Clock, variables: int) -> str:
    step = "" if clock.kind == "rows" else f" of {clock.describe()}"
    pieces = f" in {len(grid.bounds) - 1:,} sequences" if len(grid.bounds) > 2 else ""
    span = f", from {grid.index.min()} to {grid.index.max()}" if clock.dated else ""
    return f"{count(variables, 'variable')}, {count(len(grid.ticks), 'time step')}{step}{pieces}{span}."


def _named(names: Sequence[str], chosen: np.ndarray) -> str:
    return f"all {len(names):,} variables" if chosen.all() else listing(np.array(names, object)[chosen])


def describe_columns(names: Sequence[str], columns: Columns, rows: int) -> list[str]:
    lines = []
    for what, cells in (
        ("Missing", columns.missing * ~columns.empty),
        ("Infinite, and counted as missing", columns.infinite),
        ("Zeros that are outages, and so missing", columns.outages),
        (f"Codes such as {columns.fill[columns.filled.argmax()]:g}, and so missing", columns.filled),
    ):
        if cells.any():
            share = cells.sum() / (rows * len(names))
            percent = f"{share:.1%}" if share >= 0.001 else "under 0.1%"
            lines.append(f"{what}: {count(cells.sum(), 'value')} ({percent}), in {_named(names, cells > 0)}.")
    for what, chosen in (
        ("Empty", columns.empty),
        ("Constant", columns.constant & ~columns.empty & ~columns.explained),
        ("Nothing but an offset, trend or cycle", columns.explained),
    ):
        if chosen.any():
            lines.append(f"{what}, and kept as isolated nodes: {_named(names, chosen)}.")
    if twins := columns.twins():
        groups = listing(" = ".join(names[column] for column in group) for group in twins)
        lines.append(f"Indistinguishable (linear duplicates), with the edges given to the first: {groups}.")
    return lines


def describe_removal(names: Sequence[str], baseline: Baseline, timing: Timing) -> list[str]:
    lines = []
    if len(baseline.level):
        lines.append(f"Removed each sequence's own offset{' and scale' if len(baseline.gain) else ''}.")
    removed = {"trend": baseline.trending, **baseline.cycling(timing.cycles)}.items()
    return lines + [
        f"Removed a {what}, in {_named(names, chosen)}." for what, chosen in removed if chosen.any()
    ]
