"""The result of an attribution."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from scdm_dist.files import Arrays

KINDS = ("direct", "indirect", "total")


@dataclass(frozen=True)
class Labels:
    variables: Sequence[str]
    inputs: pd.Index
    outputs: Sequence[str]
    several_outputs: bool = False
    """Whether arrays have a leading output axis."""
    batched: bool = True
    """Whether they have an input axis."""
    notes: tuple[str, ...] = ()


class Effects:
    """Credit for a model's output, in that output's units.

    `direct`, `indirect` and `total` are shaped like the inputs. `gap`, `prediction` and `reference` have
    one value per input. With several outputs, each array has a leading axis for them.
    """

    def __init__(self, arrays: Arrays, labels: Labels) -> None:
        self._arrays, self._labels = arrays, labels
        self.names = tuple(labels.variables)
        self.outputs = tuple(labels.outputs)
        self.notes = labels.notes
        """Sentences on where the surrogate is too poor to pass credit on."""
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

    @property
    def gap(self) -> np.ndarray:
        """Sum of `total` minus (F(x) - F(b)). More `steps` shrink it."""
        return self._public(self._gap)

    def table(self) -> pd.DataFrame:
        """One row per input, output and feature. `lag` counts steps back from the window's last."""
        direct, indirect = self._arrays["direct"], self._arrays["indirect"]

        def along(axis: int, values: np.ndarray) -> np.ndarray:
            shape = np.ones(direct.ndim, int)
            shape[axis] = -1
            return np.broadcast_to(values.reshape(shape), direct.shape).ravel()

        def named(axis: int, names: Sequence[str]) -> pd.Categorical:
            return pd.Categorical.from_codes(along(axis, np.arange(len(names))), list(names))

        columns = {
            "input": self._labels.inputs.repeat(direct[0].size),
            "output": named(1, self.outputs),
            "variable": named(-1, self.names),
        }
        if direct.ndim == 4:
            columns["lag"] = along(2, np.arange(direct.shape[2], dtype=np.int32)[::-1])
        effects = dict(
            zip(KINDS, (direct.ravel(), indirect.ravel(), (direct + indirect).ravel()), strict=True)
        )
        return pd.DataFrame(columns | effects | {"gap": self._gap.repeat(direct[0, 0].size)})

    def summary(self) -> pd.DataFrame:
        """Per variable: its credit summed over the window, in size, averaged over inputs and outputs."""
        direct, indirect = (self._by_variable(kind) for kind in KINDS[:2])
        sizes = [np.abs(effect).mean((0, 1)) for effect in (direct, indirect, direct + indirect)]
        return _ranked(pd.DataFrame(dict(zip(KINDS, sizes, strict=True)), self.names))

    def __len__(self) -> int:
        return len(self._arrays["direct"])

    def __repr__(self) -> str:
        head = f"Effects shaped {list(self.direct.shape)}, largest gap {np.abs(self._gap).max():.2g}"
        return "\n".join([head, str(self.summary().head(10)), *self.notes])

    @cached_property
    def _gap(self) -> np.ndarray:
        credited = (self._by_variable("direct") + self._by_variable("indirect")).sum(2)
        return credited - (self._arrays["prediction"] - self._arrays["reference"])

    def _by_variable(self, kind: str) -> np.ndarray:
        effect = self._arrays[kind]
        return effect.reshape(*effect.shape[:2], -1, effect.shape[-1]).sum(2, dtype=np.float64)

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
        by_variable = sizes.groupby("variable", observed=True, sort=False)
        sums, cases = sums + by_variable.sum(), cases + by_variable.count()
    return _ranked(sums / cases)


def _ranked(sizes: pd.DataFrame) -> pd.DataFrame:
    named = sizes.set_axis(pd.Index(list(sizes.index), name="variable"))
    return named.sort_values("total", ascending=False, kind="stable")
