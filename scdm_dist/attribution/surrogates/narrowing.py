"""A run's forecaster cut down to some of its targets, at a cost that follows their number."""

import torch
from torch import Tensor

from scdm_dist.discovery.predictor import Forecaster
from scdm_dist.discovery.screened.forecaster import ScreenedForecaster

SHARED = ("lag", "own_lags", "heads")
"""Arrays of the model that belong to no variable."""


def narrowed(forecaster: Forecaster, targets: Tensor) -> tuple[Forecaster, Tensor] | None:
    """A forecaster over fewer variables that is right for `targets`, and those variables in ascending order.

    None if every target reads every variable.
    """
    if not isinstance(forecaster, ScreenedForecaster):
        return None
    model, taps = dict(forecaster.named_buffers()), forecaster.taps
    terms, covariates, helped = (model[name] for name in ("terms", "covariates", "helped"))
    read = torch.cat([targets, covariates, taps.variable(terms[targets]).flatten()]).unique()
    kept = read[read < taps.variables]

    # The constant follows the last variable, so `searchsorted` finds its new place too.
    terms = terms[kept].where(torch.isin(kept, targets)[:, None, None], taps.zero)
    sources = torch.searchsorted(kept, taps.variable(terms))
    still_helped = torch.isin(helped, targets)
    cut = {
        "terms": taps.code(sources, taps.shape(terms), taps.delay(terms)),
        "covariates": torch.searchsorted(kept, covariates),
        "helped": torch.searchsorted(kept, helped[still_helped]),
    }
    if "gates" in model:
        cut["gates"] = model["gates"][still_helped]
    cut |= {
        name: array if name in SHARED else array[kept] for name, array in model.items() if name not in cut
    }
    arrays = {name: array.cpu().numpy() for name, array in cut.items()}
    return ScreenedForecaster(arrays).to(targets.device), kept
