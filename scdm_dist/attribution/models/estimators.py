"""Models in the manner of scikit-learn, such as boosted trees, as functions of a batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from scdm_dist.data.wording import listing
from scdm_dist.errors import InputError


@dataclass(frozen=True)
class Estimator:
    """`predict` takes a table with one row per input. A window is laid out in it oldest step first."""

    predict: Callable[..., Any]
    labels: list[str] | None
    """The column names that it was trained with."""
    columns: list[int] | slice

    def __call__(self, inputs: np.ndarray) -> Any:
        rows = inputs.reshape(len(inputs), -1)[:, self.columns]
        return self.predict(rows if self.labels is None else pd.DataFrame(rows, columns=self.labels))


def as_function(model: Any, names: Sequence[str] | None) -> Any:
    """An estimator, or one of its methods, as an `Estimator`. Anything else stays as it is.

    A classifier gives its probabilities. `names` are those of static inputs, to match its columns by.
    """
    if callable(model):
        owner, predict = getattr(model, "__self__", None), model
        if isinstance(owner, nn.Module) or not hasattr(owner, "n_features_in_"):
            return model
    elif hasattr(model, "predict"):
        owner, predict = model, getattr(model, "predict_proba", model.predict)
    else:
        return model
    labels = [str(label) for label in getattr(owner, "feature_names_in_", ())] or None
    if labels is None or names is None or set(labels).isdisjoint(names):
        return Estimator(predict, labels, slice(None))
    if absent := [label for label in labels if label not in names]:
        raise InputError(f"The model reads {listing(absent)}, which the inputs lack.")
    return Estimator(predict, labels, [list(names).index(label) for label in labels])
