"""Loading and calling the model to explain."""
