"""The only importer of Ray: thin actors, their placement and replacement, metrics and job submission."""
