"""Whether sequences differ in level or scale, or only start from different states."""

from dataclasses import dataclass

import numpy as np

from scdm_dist.data.treatments.block import Block, Groups, ratio

_LONG = 100
"""Rows from which taking out a sequence's own mean no longer biases its dynamics."""
_FEWEST_FOR_LEVEL, _FEWEST_FOR_PARTS, _FEWEST_FOR_SCALE = 4, 8, 30


@dataclass(frozen=True)
class Differences:
    level: bool = False
    scale: bool = False


def find_differences(block: Block, train: np.ndarray, subject: np.ndarray) -> Differences:
    """Compare sequences against the spread among the parts of one, which allows for autocorrelation."""
    owner = subject[train]
    lengths = np.bincount(owner)
    length = float(np.median(lengths[owner]))
    if len(lengths) < 2 or length < _FEWEST_FOR_LEVEL:
        return Differences()
    if length < _FEWEST_FOR_PARTS:
        return Differences(_stops_fading(block, train, subject, int(length)))
    parts = 4 if length < 40 else 8 if length < 192 else 16
    part = (np.arange(len(owner)) - np.searchsorted(owner, owner)) * parts // lengths[owner]
    groups = Groups(train, owner * parts + part, len(lengths) * parts, len(subject))
    counts, means, variances = (each.reshape(len(lengths), parts, -1) for each in groups.moments(block))

    differs, chance = _compare(means, counts)
    long = length >= (_LONG if len(lengths) >= 8 else _LONG / 3)  # few sequences cannot show a fading start
    level = differs and (long or _persists(means[..., chance < 0.05], counts[..., chance < 0.05]))
    if length < _FEWEST_FOR_SCALE or (differs and not level):
        return Differences(level)
    usable = (counts > 3) & (variances > 1e-12)
    log_scale = np.log(np.where(usable, variances, 1)) / 2
    own = ratio((log_scale * usable).sum(axis=1), usable.sum(axis=1))
    apart = np.sqrt(_between(own, usable.sum(axis=1)) / np.maximum(usable.sum(axis=(0, 1)), 1))
    unlike = ((_compare(log_scale, usable * 1.0)[1] < 1e-3) & (apart > 0.25))[~block.stepwise]
    scale = bool(unlike.sum() > len(unlike) / 4)
    return Differences(level or scale, scale)


def _stops_fading(block: Block, train: np.ndarray, subject: np.ndarray, length: int) -> bool:
    """Whether a few steps show each subject's own level in a good share of the columns.

    With c(k) the autocovariance around the mean of all subjects, dynamics take c(k) to zero. A level
    stops it above zero, and then the variogram v(k) = c(0) - c(k) rises ever less.
    """
    values, weights, owner = block.values[train], block.weights[train], subject[train]
    lags = np.array([1, (length - 1) // 2, length - 1])
    variogram = np.zeros((len(lags), values.shape[1]))
    for number, lag in enumerate(lags):
        both = weights[lag:] * weights[:-lag] * (owner[lag:] == owner[:-lag])[:, None]
        pairs = both.sum(axis=0)
        variogram[number] = ratio((np.square(values[lag:] - values[:-lag]) * both).sum(axis=0), 2 * pairs)
    variance = ratio(np.square(values).sum(axis=0), weights.sum(axis=0))
    _, halfway, furthest = variance - variogram
    flattens = (variogram[2] - variogram[1]) / (lags[2] - lags[1]) < 0.55 * variogram[0]
    stays = (furthest > 0.8 * halfway) & (furthest * np.sqrt(pairs) > 4 * variance)
    return bool(np.count_nonzero(flattens & stays) > np.count_nonzero(variogram[0]) / 3)


def _between(own: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted sum of squares of [sequence, column] about each column's mean."""
    overall = ratio((own * weights).sum(axis=0), weights.sum(axis=0))
    return (weights * (own - overall) ** 2).sum(axis=0)


def _compare(means: np.ndarray, counts: np.ndarray) -> tuple[bool, np.ndarray]:
    """One-way analysis of variance on [sequence, part, column]: the verdict, and each column's p-value."""
    from scipy.special import fdtrc

    totals = counts.sum(axis=1)
    own = ratio((means * counts).sum(axis=1), totals)
    sequences = (totals > 0).sum(axis=0)
    top, bottom = np.maximum(sequences - 1, 1), np.maximum((counts > 0).sum(axis=(0, 1)) - sequences, 1)
    between = _between(own, totals) / top
    within = (counts * (means - own[:, None]) ** 2).sum(axis=(0, 1)) / bottom
    chance = fdtrc(top, bottom, between / (within + 1e-12))
    return bool(chance.min() * len(chance) < 1e-3 or np.median(chance) < 0.01), chance


def _persists(means: np.ndarray, counts: np.ndarray) -> bool:
    """An offset ties a sequence's end to its start as firmly as to its middle. A starting state fades."""
    quarters = (len(means), 4, -1, means.shape[-1])
    rows = counts.reshape(quarters).sum(axis=2)
    means, known = ratio((means * counts).reshape(quarters).sum(axis=2), rows), rows > 0
    centred = (means - ratio((means * known).sum(axis=0), known.sum(axis=0))) * known
    neighbours = (centred[:, 1:] * centred[:, :-1]).mean()
    ends = (centred[:, 0] * centred[:, -1]).mean()
    first, last = np.square(centred[:, 0]).mean(), np.square(centred[:, -1]).mean()
    return bool(ends > 0.8 * neighbours and last > 0.6 * first)
