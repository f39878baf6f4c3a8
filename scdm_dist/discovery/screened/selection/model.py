"""What the screen knows between rounds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scdm_dist.discovery.screened.columns.design import Taps
from scdm_dist.discovery.screened.columns.shapes import SHAPES
from scdm_dist.discovery.screened.confounders.drivers import Drivers
from scdm_dist.discovery.screened.selection.patterns import Patterns
from scdm_dist.discovery.screened.selection.prior import EdgePrior
from scdm_dist.tensors import leading, on_device


class Slots(NamedTuple):
    """Each target's candidates, all [target, slot]. Slot 0 is the target, for its curved own history."""

    sources: Tensor
    """-1 in an empty slot."""
    partners: Tensor
    """The tap that multiplies the source: `Taps.one` unless the slot is a product."""
    pattern: Tensor
    """-1 where the slot is only a candidate."""

    def filled(self, additive: int) -> int:
        """How many slots any target uses: the `additive` ones, then its products."""
        return additive + int((self.sources[:, additive:] >= 0).sum(1).max())

    def take(self, targets: slice | Tensor) -> "Slots":
        return Slots(*(part[targets] for part in self))

    def terms(self, taps: Taps, patterns: Patterns) -> Tensor:
        """[target, term, 2]: the columns in each model, padded with zero terms."""
        index, real = leading(patterns.masks[self.pattern].flatten(1))
        return self.terms_at(taps, index).where(real[..., None], index.new_tensor([taps.zero, taps.one]))

    def terms_at(self, taps: Taps, index: Tensor) -> Tensor:
        """[target, term, 2]: the columns at `index` [target, term] among all slots' columns."""
        slot, column = index // taps.width, index % taps.width
        first = taps.code(self.sources.gather(1, slot), column % SHAPES, 1 + column // SHAPES)
        return torch.stack((first.where(first >= 0, taps.zero), self.partners.gather(1, slot)), 2)


@dataclass(frozen=True)
class Model:
    """What is known so far, with one row per variable."""

    prior: EdgePrior
    slots: tuple[np.ndarray, ...]
    """`Slots`, as arrays."""
    row_weights: np.ndarray | None = None
    shifts: np.ndarray | None = None
    """The rows at which levels shift."""
    drivers: Drivers | None = None
    innovations: np.ndarray | None = None
    """[variable, row]: weighted, standardised residuals."""

    def slots_of(self, targets: Tensor) -> Slots:
        chosen = targets.cpu().numpy()
        return Slots(*(on_device(array[chosen], targets.device) for array in self.slots))
