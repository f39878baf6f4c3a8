"""Seeded systems with known graphs."""

from scdm_dist.simulators.catalogue import SIMULATORS, build_system, simulate
from scdm_dist.simulators.system import System

__all__ = ["SIMULATORS", "System", "build_system", "simulate"]
