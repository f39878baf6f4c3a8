"""Arrays that are larger than memory, and are read in pieces."""
