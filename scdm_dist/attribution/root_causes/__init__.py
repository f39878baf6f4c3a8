"""What started an incident: when it was, a replay of it, and the ranking of its causes."""

from scdm_dist.attribution.root_causes.ranking import rank_root_causes

__all__ = ["rank_root_causes"]
