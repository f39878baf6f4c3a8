from scdm_dist.data.preparation.fit import prepare  # noqa: F401
