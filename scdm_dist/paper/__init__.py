"""Preset `paper`: SCDM as published. `stages.discover` orders its parts."""
