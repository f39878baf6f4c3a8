"""The forms an edge can take: which lags, and whether it is straight or curved."""

import torch
from torch import Tensor

from scdm_dist.discovery.screened.columns.shapes import SHAPES

MOST_CURVED_LAGS = 3


class Patterns:
    """Sets of a source's columns. They are prefixes of a few orderings, so one elimination scores several."""

    def __init__(self, lag: int, device: torch.device, changes: bool = False) -> None:
        """With `changes`, also the forms of a source with a unit root that leave out its level."""
        self.width = width = lag * SHAPES
        column = torch.arange(width, device=device).view(lag, SHAPES)
        curved_lags = min(lag, MOST_CURVED_LAGS)
        families = [
            (column, [1, SHAPES]),  # one lag, straight or curved
            (column[:, 0][None], list(range(2, lag + 1))),  # straight, lags 1 to L
            (column[:curved_lags].reshape(1, -1), [SHAPES * last for last in range(2, curved_lags + 1)]),
        ]
        if changes:
            families += [
                (column[:, 1:].flip(1), [1, SHAPES - 1]),
                (column[:, -1][None], list(range(2, lag + 1))),
            ]
        self._families = [(orderings, sizes) for orderings, sizes in families if sizes]
        members = [order[:size] for orders, sizes in self._families for size in sizes for order in orders]
        self.count = len(members)
        self.masks = torch.zeros(self.count + 1, width, dtype=torch.bool, device=device)
        """[pattern, column]. The last row, which pattern -1 picks, is empty."""
        for mask, columns in zip(self.masks, members, strict=False):
            mask[columns] = True
        self.first_lag = self.masks.to(torch.uint8).argmax(1) // SHAPES
        self.last_lag = (self.masks * column.flatten()).amax(1) // SHAPES
        self.curved = self.masks[:-1].view(-1, lag, SHAPES)[..., 1:].flatten(1).any(1)
        self.sizes = self.masks[:-1].sum(1)

    def largest(self, values: Tensor) -> Tensor:
        """[..., column] -> [..., pattern]: the largest value among each pattern's columns."""
        running = [
            values[..., orderings].cummax(-1).values[..., [size - 1 for size in sizes]].mT.flatten(-2)
            for orderings, sizes in self._families
        ]
        return torch.cat(running, -1)

    def explained(self, moments: Tensor) -> Tensor:
        """Cross-products [..., column + 1, column + 1], the response last -> [..., pattern].

        Each value is the share of the response that the pattern explains, signed as its first column's slope.
        """
        response = moments.shape[-1] - 1
        batch_last = moments.flatten(0, -3).permute(1, 2, 0).contiguous()
        shares = []
        for orderings, sizes in self._families:
            order = torch.nn.functional.pad(orderings, (0, 1), value=response).T
            rest = batch_last[order[:, None], order[None]]
            sign = torch.where(rest[0, -1] < 0, -1.0, 1.0)
            for size in range(1, sizes[-1] + 1):
                rest = torch.addcmul(
                    rest[1:, 1:], rest[1:, :1], rest[:1, 1:] / rest[0, 0].clamp_min(1e-9), value=-1
                )
                if size in sizes:
                    shares.append(sign * (1 - rest[-1, -1] / batch_last[-1, -1].clamp_min(1e-30)).clamp(0, 1))
        return torch.cat(shares).T.float().reshape(*moments.shape[:-2], self.count)
