"""From series as read to a `Dataset`, and the record that repeats and undoes this on new data."""

from scdm_dist.data.preparation.aligned import Aligned
from scdm_dist.data.preparation.record import Preparation, fingerprint

__all__ = ["Aligned", "Preparation", "fingerprint"]
