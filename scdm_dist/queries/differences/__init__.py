"""Which edges differ: between groups, or before and after some time."""
