"""What started an incident: when it was, whose mechanism changed, and whether that reached the target."""

from scdm_dist.queries.root_causes.answer import root_causes
from scdm_dist.queries.root_causes.inquiry import Inquiry

__all__ = ["Inquiry", "root_causes"]
