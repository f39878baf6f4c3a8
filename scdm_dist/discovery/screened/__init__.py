"""Preset `screened`: conditioning, the screen, the shared predictor on its candidates, and the readouts."""
