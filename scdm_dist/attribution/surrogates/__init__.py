"""Models of each variable given its parents, and how they are fitted and stored."""
