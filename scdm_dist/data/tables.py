from scdm_dist.results.tables import write_table  # noqa: F401
