"""The mean response of every variable to one move of a source (Koop, Pesaran and Potter 1996).

    r(t) = E[x(t) | the source is moved at step 0] - E[x(t)]

Where a curve matters, the mean is over simulated paths, each run with and without the move on the same noise.
Errors d in the coefficients b leave an error e in r. Curves have no mean slope, so it follows straight terms:

    e_j(t) = e_j(t - 1) + sum over terms c of d[c] * (mean move of term c)
                        + sum over straight terms c of (b + d)[c] * term_c(e)
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from scdm_dist.errors import InputError
from scdm_dist.model import terms as codes
from scdm_dist.queries.interventions.directions import Direction, directions
from scdm_dist.queries.interventions.ensemble import Ensemble, Equations, holding, paired_noise
from scdm_dist.queries.interventions.mechanisms import Mechanisms, check_count

SETTLING_STEPS = 20
PATH_WORK, FEWEST_PATHS, MOST_PATHS = 5e7, 32, 8192
DRAW_WORK, FEWEST_DRAWS, MOST_DRAWS = 4e7, 200, 2000
"""Work is terms times steps times paths or draws."""
LEAST_MOVE = 0.01
"""In standard deviations. A smaller move would drown in rounding, so this one is made and scaled down."""


def affordable(work: float, each: float, fewest: int, most: int) -> int:
    """A multiple of 4, which leaves room for mirrored pairs of pairs."""
    return int(np.clip(work / max(each, 1), fewest, most)) // 4 * 4


class Impulse:
    """One move of `source` by `size`, in the data's units, followed for `horizon` steps."""

    def __init__(self, mechanisms: Mechanisms, source: int, size: float, horizon: int, seed: int) -> None:
        check_count("horizon", horizon, 0)
        check_count("seed", seed, 0)
        if not (isinstance(size, int | float | np.number) and np.isfinite(size) and size):
            raise InputError(f"size is how far the source moves, a number other than 0, not {size!r}.")
        self.mechanisms, self.source, self.horizon = mechanisms, source, horizon
        move = float(size / mechanisms.preparation.scale[source])
        self.shrink = min(1.0, abs(move) / LEAST_MOVE)
        self.move = move / self.shrink
        model, self.random = mechanisms.model, torch.Generator().manual_seed(int(seed))
        draws = affordable(DRAW_WORK, len(model.terms) * (horizon + 1), FEWEST_DRAWS, MOST_DRAWS)
        self.errors = mechanisms.errors(draws, self.random)
        self.coefficients = torch.tensor(mechanisms.coefficients)[:, None]
        """[term, 1]"""
        # The first draw is without error.
        self.directions = directions(mechanisms, [source], torch.nn.functional.pad(self.errors, (1, 0)))
        moved = torch.cat([torch.tensor([source]), *(each.followers for each in self.directions)])
        self.reached = mechanisms.reached(moved.numpy(), horizon)
        self.curved = bool(
            not codes.is_straight(mechanisms.terms[self.reached]).all()
            or mechanisms.basis.ranked[np.append(mechanisms.targets[self.reached], moved)].any()
        )
        self.chance = paired_noise(torch.ones(1), draws, self.random)[
            :, torch.randperm(draws, generator=self.random)
        ]
        self.forecast = Equations(
            model, torch.ones_like(model.terms, dtype=torch.bool), model.coefficients[:, None]
        )
        self.start = (
            self._settled()
            if self.curved
            else Ensemble(model, torch.zeros(len(model.noise), 1), straight=True)
        )
        self.random_state = self.random.get_state()

    def _settled(self) -> Ensemble:
        """Paths in states that the model itself visits."""
        model = self.mechanisms.model
        count = affordable(
            PATH_WORK, len(model.terms) * (SETTLING_STEPS + 3 * self.horizon), FEWEST_PATHS, MOST_PATHS
        )
        paths = Ensemble(model, paired_noise(model.fitted.float(), count, self.random))
        for _ in range(SETTLING_STEPS):
            paths.advance().solve(self.forecast, paired_noise(model.noise, count, self.random))
        return paths

    def responses(
        self, direction: Direction, along: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """By step: the response [variable] and draws of it [variable, draw], in `Dataset` units.

        With `along` [term], the move spreads through those terms alone.
        """
        mechanisms, model, basis = self.mechanisms, self.mechanisms.model, self.mechanisms.basis
        kept = torch.from_numpy(self.reached if along is None else self.reached & along)
        straight, errors = kept & codes.is_straight(model.terms), self.errors[kept]
        causal = Equations(model, kept, self.coefficients[kept])
        linear = Equations(model, straight, self.coefficients[straight] + self.errors[straight])
        without, moved = self.start.copy(), self.start.copy()
        error = Ensemble(model, torch.zeros(len(model.noise), errors.shape[1]), straight=True)
        slopes, count = torch.tensor(mechanisms.slopes).float()[:, None], without.values().shape[1]
        self.random.set_state(self.random_state)
        for step in range(self.horizon + 1):
            without.advance()
            if self.curved:
                without.solve(self.forecast, paired_noise(model.noise, count, self.random))
            hold, held_error = (None, None) if step else self._holds(without.values(), direction)
            row = moved.advance().solve(causal, hold=hold, beside=without)
            push = torch.zeros_like(error.values()).index_add_(
                0, model.targets[kept], errors * moved.moves[:, None]
            )
            draws = error.advance().solve(linear, push, held_error) * slopes
            differences = basis.restore(row) - basis.restore(without.values())
            if self.curved:  # the mean of so many paths has an error of its own
                pairs = differences.view(len(row), 2, -1).mean(1)
                draws += pairs.std(1, keepdim=True) / pairs.shape[1] ** 0.5 * self.chance
            mean = differences.mean(1, keepdim=True)
            yield (mean[:, 0] * self.shrink).numpy(), (draws.add_(mean) * self.shrink).numpy()

    def _holds(self, natural: Tensor, direction: Direction) -> tuple[Tensor, Tensor]:
        """For step 0: of the paths, and of the errors."""
        source = torch.tensor([self.source])
        basis = self.mechanisms.basis[source]
        held = holding(natural, source, basis.transform(basis.restore(natural[source]) + self.move))
        estimate, drawn = direction.slopes[:, :1], direction.slopes[:, 1:]
        errors = torch.cat(
            (drawn.new_zeros(1, drawn.shape[1]), (drawn - estimate) * (held - natural)[source].mean())
        )
        return (
            direction._replace(slopes=estimate).hold(natural, held),
            holding(
                errors.new_empty(len(natural), errors.shape[1]),
                torch.cat((source, direction.followers)),
                errors,
            ),
        )
