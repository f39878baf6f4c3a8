"""The result of an attribution."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from scdm_dist.attribution.checks import by_variable, count_doubts, doubt_notes, gaps
from scdm_dist.files import Arrays

KINDS = ("direct", "indirect", "total")
BEFORE = "(before the window)"
"""Stands for the variable in the row of credit that a window's first steps inherited."""


@dataclass(frozen=True)
class Labels:
    variables: Sequence[str]
    inputs: pd.Index
    outputs: Sequence[str]
    several_outputs: bool = False
    """Whether arrays have a leading output axis."""
    batched: bool = True
    """Whether they have an input axis."""
    precision: float = 0.0
    """The relative rounding error of the model's arithmetic."""
    notes: tuple[str, ...] = ()


class Effects:
    """Credit for a model's output, in that output's units.

    `direct`, `indirect` and `total` are shaped like the inputs. `gap`, `prediction` and `reference` have
    one value per input. With several outputs, each array has a leading axis for them.
    """

    def __init__(self, arrays: Arrays, labels: Labels) -> None:
        """`arrays` are [input, output, ...], but `before` has an axis for direct and indirect between."""
        self._arrays, self._labels = arrays, labels
        self.names = tuple(labels.variables)
        self.outputs = tuple(labels.outputs)
        self.direct = self._public(arrays["direct"])
        """What each feature's own innovation does to the model itself."""
        self.indirect = self._public(arrays["indirect"])
        """What it does through the features that it causes."""
        self.prediction = self._public(arrays["prediction"])
        """F(x)."""
        self.reference = self._public(arrays["reference"])
        """F(b), or its mean over the baselines."""

    @classmethod
    def joined(cls, blocks: Sequence["Effects"], labels: Labels) -> "Effects":
        return cls(
            {key: np.concatenate([b._arrays[key] for b in blocks]) for key in blocks[0]._arrays}, labels
        )

    @cached_property
    def total(self) -> np.ndarray:
        return self.direct + self.indirect

    @cached_property
    def before(self) -> np.ndarray:
        """The part of `total` that a window's first steps inherited from before it. The rest is their own."""
        direct, indirect = self._own()
        return self.total - self._public(direct + indirect)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Sentences on what limits the result."""
        return self._labels.notes + doubt_notes(self.doubts, len(self))

    @property
    def doubts(self) -> np.ndarray:
        """How many inputs have effects that are incomplete, and how many have effects that cancel."""
        return count_doubts(self._arrays, self._labels.precision)

    @property
    def gap(self) -> np.ndarray:
        """Sum of `total` minus (F(x) - F(b)). More `steps` shrink it."""
        return self._public(self._gap)

    def table(self) -> pd.DataFrame:
        """One row per input, output and feature. `lag` counts steps back from the window's last.

        Along a lagged graph, a first row holds the credit from before the window, and the others their own.
        """
        (inputs, outputs, *window, variables), names = self._arrays["direct"].shape, list(self.names)
        direct, indirect = (effect.reshape(inputs, outputs, -1) for effect in self._own())
        cells = np.arange(direct.shape[2])
        variable, lag = cells % variables, cells[::-1] // variables
        if "before" in self._arrays:
            earlier = self._earlier.astype(direct.dtype)
            direct, indirect = np.dstack([0 * earlier, direct]), np.dstack([earlier, indirect])
            variable, lag, names = np.r_[variables, variable], np.r_[window, lag], [*names, BEFORE]
        output = np.tile(np.arange(outputs).repeat(len(variable)), inputs)
        columns = {
            "input": self._labels.inputs.repeat(direct[0].size),
            "output": pd.Categorical.from_codes(output, list(self.outputs)),
            "variable": pd.Categorical.from_codes(np.tile(variable, inputs * outputs), names),
        }
        if window:
            columns["lag"] = np.tile(lag.astype(np.int32), inputs * outputs)
        effects = {
            "direct": direct.ravel(),
            "indirect": indirect.ravel(),
            "total": (direct + indirect).ravel(),
        }
        return pd.DataFrame(columns | effects | {"gap": self._gap.repeat(len(variable))})

    def summary(self) -> pd.DataFrame:
        """Per variable of `table`: the size of its summed credit, averaged over inputs and outputs."""
        (direct, indirect), names = map(by_variable, self._own()), self.names
        if "before" in self._arrays:
            direct, indirect = np.dstack([0 * self._earlier, direct]), np.dstack([self._earlier, indirect])
            names = (BEFORE, *names)
        sizes = [np.abs(effect).mean((0, 1)) for effect in (direct, indirect, direct + indirect)]
        return _ranked(pd.DataFrame(dict(zip(KINDS, sizes, strict=True)), names))

    def __len__(self) -> int:
        return len(self._arrays["direct"])

    def __repr__(self) -> str:
        head = f"Effects shaped {list(self.direct.shape)}, largest gap {np.abs(self._gap).max():.2g}"
        return "\n".join([head, str(self.summary().head(10)), *self.notes])

    @cached_property
    def _gap(self) -> np.ndarray:
        return gaps(self._arrays)

    @cached_property
    def _earlier(self) -> np.ndarray:
        """[input, output]: all credit from before the window."""
        return self._arrays["before"].sum((1, 3, 4), dtype=np.float64)

    def _own(self) -> list[np.ndarray]:
        """The direct and indirect effects, less what came from before the window."""
        effects = [self._arrays[kind] for kind in KINDS[:2]]
        if "before" in self._arrays:
            effects = [effect.copy() for effect in effects]
            for effect, earlier in zip(effects, self._arrays["before"].swapaxes(0, 1), strict=True):
                effect[:, :, : earlier.shape[2]] -= earlier
        return effects

    def _public(self, array: np.ndarray) -> np.ndarray:
        """From [input, output, ...] to the axes that the caller asked for."""
        array = array.swapaxes(0, 1) if self._labels.batched else array[0]
        return array if self._labels.several_outputs else array[0, ...]


def summarise(table: pd.DataFrame | str | Path) -> pd.DataFrame:
    """`Effects.summary` from a long table, or from its Parquet file one row group at a time."""
    keys = ["input", "output", "variable"]
    pieces: Iterable[pd.DataFrame]
    if isinstance(table, pd.DataFrame):
        pieces = [table]
    else:
        file = pq.ParquetFile(table)
        pieces = (file.read_row_group(i, [*keys, *KINDS]).to_pandas() for i in range(file.num_row_groups))
    sums, cases = 0, 0
    for piece in pieces:
        sizes = piece.groupby(keys, observed=True, sort=False)[list(KINDS)].sum().abs().astype(float)
        grouped = sizes.groupby("variable", observed=True, sort=False)
        sums, cases = sums + grouped.sum(), cases + grouped.count()
    return _ranked(sums / cases)


def _ranked(sizes: pd.DataFrame) -> pd.DataFrame:
    named = sizes.set_axis(pd.Index(list(sizes.index), name="variable"))
    return named.sort_values("total", ascending=False, kind="stable")
