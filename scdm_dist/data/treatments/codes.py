"""Numbers that stand for a missing reading, such as -999 or 65535."""

import numpy as np

SLOTS = 4
"""A column's two lowest and two highest values may be codes."""
_REPEATED_DIGITS = [int(digit * length) for digit in "789" for length in range(3, 8)]
_INTEGER_LIMITS = [2.0**bits - less for bits in (7, 8, 15, 16, 31, 32, 63, 64) for less in (0, 1)]
_CUSTOMARY = np.array(
    [
        *(1, 99, 999.25, 10**8 - 1, 10**9 - 1, 10**10 - 1, *_INTEGER_LIMITS),
        *(code / scale for code in (*_REPEATED_DIGITS, 32767, 32768, 65535) for scale in (1, 10, 100, 1000)),
    ]
)
_CUSTOMARY = _CUSTOMARY[(_CUSTOMARY >= 99) | (_CUSTOMARY == 1)]
_FLOAT32 = 2**-24
_ABSURD = 1000
"""In ranges of the other values: so far off, any number that recurs is a code."""


def find_codes(values: np.ndarray) -> np.ndarray:
    """[column, slot]: customary or absurd numbers that stand apart from all other values, padded with NaN."""
    codes = np.full((values.shape[1], SLOTS), np.nan)
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    probe = np.sort(values[:: max(1, len(values) // 64) | 1], axis=0)  # NaN sorts last
    ranks = (np.count_nonzero(~np.isnan(probe), axis=0) * np.array([[0.45], [0.55]])).astype(int)
    middle = np.ptp(np.take_along_axis(probe, ranks, axis=0), axis=0)
    for column in np.flatnonzero(_customary(low) | _customary(high) | (high - low > _ABSURD * middle)):
        found = _codes_of(values[~np.isnan(values[:, column]), column])
        codes[column, : len(found)] = found
    return codes


def is_code(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """bool [row, column]. A code may have been rounded to float32 in one file and not in another."""
    coded = np.zeros(values.shape, bool)
    for column, slot in np.argwhere(~np.isnan(codes)):
        coded[:, column] |= np.abs(values[:, column] - codes[column, slot]) <= _FLOAT32 * abs(
            codes[column, slot]
        )
    return coded


def _customary(numbers: np.ndarray) -> np.ndarray:
    listed = np.isclose(np.abs(numbers)[:, None], _CUSTOMARY, rtol=_FLOAT32, atol=0).any(axis=1)
    return (listed & (numbers != 1)) | (np.abs(numbers) >= 1e20)


def _codes_of(values: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(values, return_counts=True)
    ends = np.unique(np.clip([0, 1, len(distinct) - 2, len(distinct) - 1], 0, len(distinct) - 1))
    suspects = ends[_customary(distinct[ends]) | ((counts[ends] >= 3) & (len(distinct) > 20))]
    while len(suspects):
        codes, others = distinct[suspects], values[~np.isin(values, distinct[suspects])]
        apart = _stand_apart(codes, counts[suspects], others, len(distinct) - len(codes))
        if apart.all():
            break
        suspects = suspects[apart] if len(others) else np.delete(suspects, np.abs(codes).argmin())
    return distinct[suspects]


def _stand_apart(codes: np.ndarray, counts: np.ndarray, others: np.ndarray, kinds: int) -> np.ndarray:
    """The likelier a number is as a real value, the further it must be from the `kinds` of other values."""
    surely = (codes <= -99) & _customary(codes) & (codes > -1e20)
    if not len(others):
        return surely & (len(codes) == 1)
    gap, spread = np.maximum(others.min() - codes, codes - others.max()), np.ptp(others)
    needed = np.where(surely | ((np.abs(codes) >= 999) & (counts > 1)), 2 * others.std(), spread)
    needed = np.where(_customary(codes) & (np.abs(codes) < 1e20), needed, _ABSURD * spread)
    states = np.where(np.abs(codes) < 999, kinds <= 8, (kinds == 1) & (np.abs(codes) < 1e20))  # as 0 and 255
    return (gap > needed) & (surely | ~states) & (codes != 0)
