"""The baseline of new data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scdm_dist.data.timeline.clock import Calendar
from scdm_dist.data.treatments.baseline import Baseline, Timing
from scdm_dist.data.treatments.block import ratio
from scdm_dist.data.treatments.trends import trend_basis


@dataclass(frozen=True)
class NewSequence:
    """One sequence of new data, and what is known of its place in the training data."""

    subject: int | None
    """The training subject that it belongs to."""
    ticks: np.ndarray
    positions: dict[Calendar, np.ndarray] | None
    """By calendar. None when nothing ties its time to the training data's."""


def expected(
    values: np.ndarray, sequence: NewSequence, baseline: Baseline, timing: Timing
) -> tuple[Any, Any, Any]:
    """The offset, gain and learned part of the offset of a standardised sequence, each broadcastable to it.

    What the training data cannot say of it is learned from its own earlier rows.
    """
    subject, positions = sequence.subject, sequence.positions
    level = baseline.level[subject] if subject is not None and len(baseline.level) else 0.0
    gain = baseline.gain[subject] if subject is not None and len(baseline.gain) else 1.0
    moving: Any = np.zeros((1, values.shape[1]), np.float32)
    if subject is not None and baseline.trend[subject].any():
        position = positions[Calendar()] if positions else timing.spans[subject, 1] + sequence.ticks
        moving = trend_basis(position, timing.spans[subject]) @ baseline.trend[subject]
    for cycle, profile, shifts in zip(
        timing.cycles, baseline.profile_of(timing.cycles), timing.shifts, strict=True
    ):
        if positions:
            position = positions[cycle.calendar] + (0 if subject is None else shifts[subject])
        else:
            position = sequence.ticks + cycle.find_shift(
                sequence.ticks, (values - level) / gain - moving, profile
            )
        moving = moving + cycle.profile(position, profile)
    offset = level + gain * moving

    unanchored = baseline.trending & (subject is None or not positions)
    unanchored |= baseline.levelled & (subject is None)
    learned = unanchored * _mean_so_far(values - offset) if unanchored.any() else 0.0
    return offset + learned, gain, learned


def gain_so_far(residual: np.ndarray) -> np.ndarray:
    """A new subject's scale from its earlier rows, starting from the training subjects' typical one."""
    known = np.isfinite(residual)
    squares = np.where(known, residual, 0) ** 2
    return np.sqrt((_sum_so_far(squares) + 2) / (_sum_so_far(known) + 2))


def _sum_so_far(values: np.ndarray) -> np.ndarray:
    return np.pad(np.cumsum(values[:-1], axis=0), ((1, 0), (0, 0)))


def _mean_so_far(values: np.ndarray) -> np.ndarray:
    """The mean of the rows before each, so that no forecast sees its future. The first is its own."""
    known = np.isfinite(values)
    filled = np.where(known, values, 0)
    earlier = _sum_so_far(known)
    return np.where(earlier > 0, ratio(_sum_so_far(filled), earlier), filled)
