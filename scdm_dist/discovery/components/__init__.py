"""What the model holds besides edges: things that would otherwise pass for them."""
