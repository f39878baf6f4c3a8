"""What a fit finds: the graph's posterior, and the structural model that every query reads."""
