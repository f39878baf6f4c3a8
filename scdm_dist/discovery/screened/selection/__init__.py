"""Choosing each target's parents: scans nominate, and a search scores exactly."""
