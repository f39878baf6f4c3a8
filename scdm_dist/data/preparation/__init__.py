"""From series as read to a `Dataset`, and the record that repeats and undoes this on new data."""

from scdm_dist.data.preparation.aligned import Aligned
from scdm_dist.data.preparation.new_data import fingerprint
from scdm_dist.data.preparation.record import Preparation

__all__ = ["Aligned", "Preparation", "fingerprint"]
