"""Every regression column of the screen, served as a view of one array.

A *tap* is one shape of one variable at one lag, coded as an integer. A *term* is the product of two taps;
in an additive term the second is `Design.one`.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from scdm_dist.data.dataset import Dataset
from scdm_dist.discovery.screened.columns.conditioning import (
    condition,
    jumpy,
    latest_change,
    ordinary_changes,
)
from scdm_dist.discovery.screened.columns.shapes import CHANGE, SHAPES, raw_shapes
from scdm_dist.files import Arrays
from scdm_dist.tensors import on_device

TILE_VALUES, CUDA_TILE_VALUES = 4_000_000, 2**29
FEWEST_OWN_LAGS = 3
"""A target keeps this much own history even at a shorter `lag`, or its memory would pass for edges."""


NOISY_READINGS = 0.05


@dataclass(frozen=True)
class Taps:
    """The integer code of taps. The variable after the last one is a constant."""

    variables: int
    lag: int
    own_lags: int

    @classmethod
    def fitting(cls, conditioning: Arrays, lag: int) -> "Taps":
        """Noisy readings of slow states show as a positive second partial autocorrelation.

        They get a longer own history to average over, or other series would stand in for it.
        """
        noisy = np.median(conditioning["second_partial"]) > NOISY_READINGS
        return cls(len(conditioning["ranked"]), lag, max(lag, FEWEST_OWN_LAGS + 2 * int(noisy)))

    @property
    def window(self) -> int:
        """The steps that a forecast reads: one more than `lag`, for the change at that lag."""
        return max(self.lag + 1, self.own_lags)

    @property
    def width(self) -> int:
        """The taps of one source."""
        return self.lag * SHAPES

    @property
    def one(self) -> int:
        return self.variables * SHAPES * (self.window + 1)

    @property
    def zero(self) -> int:
        return self.one + self.window + 1

    def code(self, variable: Tensor, shape: Tensor | int, lag: Tensor | int) -> Tensor:
        return (variable * SHAPES + shape) * (self.window + 1) + lag

    def variable(self, tap: Tensor) -> Tensor:
        return tap // (SHAPES * (self.window + 1))

    def shape(self, tap: Tensor) -> Tensor:
        return tap // (self.window + 1) % SHAPES

    def delay(self, tap: Tensor) -> Tensor:
        return tap % (self.window + 1)

    def plain(self, variable: Tensor, lag: Tensor | int, unit_root: Tensor) -> Tensor:
        """The tap of a variable's value, or of its change if it has a `unit_root` [variable]."""
        wanders = torch.nn.functional.pad(unit_root, (0, 1))[variable]
        return self.code(variable, CHANGE * wanders, lag)

    def place(self, tap: Tensor, length: int) -> Tensor:
        """Where a tap of the first row lies in flattened shapes [variable, shape, length]."""
        return tap // (self.window + 1) * length + self.window - self.delay(tap)

    def of_covariates(self, covariates: Tensor) -> Tensor:
        """[covariate, lag + 1]: their values from the current step back."""
        return self.code(covariates[:, None], 0, torch.arange(self.lag + 1, device=covariates.device))

    def of_sources(self, sources: Tensor) -> Tensor:
        """[..., lag * SHAPES]: all taps of each source, lag by lag. A source of -1 gives zeros."""
        column = torch.arange(self.width, device=sources.device)
        taps = self.code(sources[..., None], column % SHAPES, 1 + column // SHAPES)
        return torch.where(sources[..., None] < 0, self.zero, taps)


class Design:
    def __init__(self, dataset: Dataset, conditioning: Arrays, lag: int, device: torch.device) -> None:
        self.dataset, self.device = dataset, device
        self.taps = Taps.fitting(conditioning, lag)
        self.rows = len(dataset.values)
        self.position = on_device(dataset.position(), device)
        self.conditioning = {name: on_device(array, device) for name, array in conditioning.items()}
        self.unit_root = self.conditioning["unit_root"]
        self.covariates = on_device(dataset.covariates, device)
        window = self.taps.window
        self.shapes = torch.zeros(dataset.variables + 1, SHAPES, window + self.rows, device=device)
        self.shapes[-1, 0] = 1
        self.observed = torch.ones(dataset.variables + 1, window + self.rows, dtype=torch.bool, device=device)
        self.jumpy = torch.zeros_like(self.unit_root)
        width = max(1, 2**20 // self.rows)
        for start in range(0, dataset.variables, width):
            part = slice(start, min(start + width, dataset.variables))
            value = on_device(dataset.values[:, part], device).T.contiguous()
            fitted = {name: tensor[part] for name, tensor in self.conditioning.items()}
            self.observed[part, window:] = ~value.isnan()
            conditioned = condition(value, fitted, self.position == 0)
            changes = latest_change(conditioned, self.position)
            self.jumpy[part] = jumpy(changes, fitted["persistence"])
            measured = self.observed[part, window:] & self.observed[part, window - 1 : -1]
            raw = raw_shapes(conditioned, ordinary_changes(changes, measured, fitted), fitted)
            self.shapes[part, :, window:] = fitted["mixing"] @ raw
        self.complete = bool(self.observed.all())

    def rows_of(self, array: np.ndarray, targets: Tensor) -> Tensor:
        return on_device(array[targets.cpu().numpy()], self.device)

    def tile_size(self, columns: int) -> int:
        """How many targets of `columns` columns each fit the working memory together."""
        return max(
            1, (CUDA_TILE_VALUES if self.device.type == "cuda" else TILE_VALUES) // (columns * self.rows)
        )

    def tiles(self, count: int, columns: int) -> list[slice]:
        size = self.tile_size(columns)
        return [slice(start, start + size) for start in range(0, count, size)]

    def columns(self, taps: Tensor, rows: slice | Tensor = slice(None)) -> Tensor:
        """[...] -> [..., row]"""
        places = self.taps.place(taps, self.shapes.shape[-1])
        if isinstance(rows, Tensor):
            cells = places[..., None] + rows
            return self.shapes.view(-1).gather(0, cells.flatten()).view_as(cells)
        views = self.shapes.view(-1).unfold(0, self.rows, 1)[:, rows]
        return views.index_select(0, places.flatten()).view(*taps.shape, views.shape[1])

    def series(self, variables: Tensor) -> Tensor:
        """[...] -> [..., shape, window + row]. A variable of -1 gives zeros."""
        shape = torch.arange(SHAPES, device=self.device)
        first = self.taps.code(variables[..., None], shape, 0).where(
            variables[..., None] >= 0, self.taps.zero
        )
        rows = self.shapes.flatten(0, 1).index_select(0, first.flatten() // (self.taps.window + 1))
        return rows.unflatten(0, first.shape)

    def term_columns(self, terms: Tensor, rows: slice | Tensor = slice(None)) -> Tensor:
        """[..., 2] -> [..., row]"""
        columns = self.columns(terms[..., 0], rows)
        products = terms[..., 1] != self.taps.one
        columns[products] *= self.columns(terms[..., 1][products], rows)
        return columns

    def seen(self, taps: Tensor) -> Tensor:
        """[..., tap] -> [..., row]: whether all the taps were observed."""
        views = self.observed.view(-1).unfold(0, self.rows, 1)
        places = self.taps.variable(taps) * self.observed.shape[1] + self.taps.window - self.taps.delay(taps)
        # A change is read from two values.
        of_change = (self.taps.shape(taps) > 0) & torch.nn.functional.pad(self.unit_root, (0, 1))[
            self.taps.variable(taps)
        ]
        places = torch.cat((places, places - of_change.long()), -1) if of_change.any() else places
        return views.index_select(0, places.flatten()).view(*places.shape, self.rows).all(-2)

    def usable(self, targets: Tensor) -> Tensor:
        """[target, row]: rows with a whole window, at which the target and its latest value were observed."""
        latest = torch.arange(2, device=self.device)
        return (self.position >= self.taps.lag) & self.seen(self.taps.code(targets[:, None], 0, latest))

    def own_history(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The change to predict [target, row], and the columns that are always in, covariates last."""
        lags = torch.arange(self.taps.own_lags + 1, device=self.device)
        history = self.columns(self.taps.code(targets[:, None], 0, lags))
        changes = (history[:, :-1] - history[:, 1:]) * (self.position > lags[:-1, None])
        if self.unit_root[targets].any():
            observed = self.seen(self.taps.code(targets[:, None], 0, lags)[..., None])
            fitted = {name: tensor[targets] for name, tensor in self.conditioning.items()}
            changes = ordinary_changes(changes, observed[:, :-1] & observed[:, 1:], fitted)
        own = own_columns(history[:, 1:], changes[:, 1:], self.unit_root[targets])
        covariates = self.columns(self.taps.of_covariates(self.covariates).flatten())
        return changes[:, 0], torch.cat((own, covariates.expand(len(targets), -1, -1)), 1)

    def known_in_advance(self, count: int) -> Tensor:
        """Which of `count` columns, ending with those of `own_history`, are there before the step is."""
        lagged = self.taps.delay(self.taps.of_covariates(self.covariates)).flatten() > 0
        known = torch.nn.functional.pad(lagged, (self.taps.own_lags + 1, 0), value=True)
        return torch.nn.functional.pad(known, (count - len(known), 0), value=False)


def own_columns(past: Tensor, changes: Tensor, unit_root: Tensor) -> Tensor:
    """A constant, the latest of the `past` values and the earlier `changes`, all [target, lag, row].

    A target with a unit root goes without its level, unless the search chooses it.
    """
    level = past[:, :1] * ~unit_root[:, None, None]
    return torch.cat((torch.ones_like(level), level, changes), 1)
