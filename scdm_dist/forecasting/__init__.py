"""The shared predictor: its network, its training, and its blend with the structural model."""
