"""How far the fitted equations may be from the true ones, beyond their sampling error.

An edge with probability p errs by its whole size b with probability 1 - p, which adds (1 - p) b² to its
variance. Drivers and instruments are estimates, so a share of the bias that they remove is taken to remain.

The line and the three curves of a source at one lag are the first orthonormal functions of a series: two odd
(c1, c3) and two even (c2, c4). As with any series, what follows is judged from the last coefficients:

    odd remainder = ODD_REST * c3² / sqrt(c1² + c3²),   even remainder = EVEN_REST * |c4|

Each is added to the standard error of that last function. A function that the search left out of an edge is
not known to be zero, only to be small. It gets a coefficient of 0, with an error.
"""

import numpy as np
from scipy import sparse

from scdm_dist.files import Arrays
from scdm_dist.model import terms as codes
from scdm_dist.model.result import FitResult

ODD, EVEN = codes.CURVE + 1, codes.CURVE + 2
ODD_REST, EVEN_REST = 0.6, 0.8
"""They give the remainders of sigmoids, sines, powers and thresholds to a factor of about 2."""
LEFT_OUT = 2.0
"""The spread of a coefficient that is anywhere within the 3.5 standard errors from which it is chosen."""
COMMON = 0.1
"""The share of curved edges from which the straight ones are suspected of faint curves too."""
SURE = 0.95
"""From this probability, an edge's absence lies outside the usual intervals."""
BIAS_LEFT = 0.05


def with_uncertainty(result: FitResult) -> tuple[Arrays, sparse.csr_array]:
    """The model with its left-out functions, and R [term, any], where R Rᵀ is `adjusted`'s covariance."""
    arrays = result.model
    terms, targets, coefficients = arrays["terms"], arrays["targets"], arrays["adjusted"]
    sampling = _root(targets, arrays["covariance"])
    errors = np.sqrt(sampling.power(2).sum(1))

    # Terms of one target, source and lag make one curve.
    sources, functions = codes.variable_of(terms), codes.function_of(terms)
    member = np.flatnonzero((codes.second(terms) == codes.EMPTY) & arrays["fitted"][sources] & (sources >= 0))
    lines = codes.factor(sources, codes.VALUE, codes.lag_of(terms))
    keys, curve = np.unique(((targets << 32) + lines)[member], return_inverse=True)
    table, present = np.zeros((len(keys), codes.FUNCTIONS)), np.zeros((len(keys), codes.FUNCTIONS), bool)
    table[curve, functions[member]], present[curve, functions[member]] = coefficients[member], True
    owners, parents = codes.second(keys), codes.variable_of(keys)
    walks = arrays["unit_root"][parents]  # their curves are of the standardised change
    line = np.where(
        walks, table[:, codes.CHANGE] / arrays["change_scale"][parents].clip(min=1e-9), table[:, codes.VALUE]
    )
    spreads = np.zeros_like(table)
    spreads[:, ODD] = ODD_REST * table[:, ODD] ** 2 / np.hypot(line, table[:, ODD]).clip(min=1e-12)
    spreads[:, EVEN] = EVEN_REST * np.abs(table[:, EVEN])

    curved, others = present[:, codes.CURVE :].any(1), parents != owners
    share = (curved & others).sum() / max(others.sum(), 1)
    # The error of any term of unit variance is about that of the best-known one in its equation.
    standard = (codes.second(terms) == codes.EMPTY) & (
        (functions != codes.CHANGE) | (terms == codes.CONSTANT)
    )
    least = np.full(len(arrays["fitted"]), np.inf)
    np.minimum.at(least, targets, np.where((errors > 0) & standard, errors, np.inf))
    doubt = (
        LEFT_OUT
        * np.nan_to_num(least, posinf=0)[owners]
        * np.where(curved, 1, others * (share >= COMMON) * np.sqrt(share))
    )
    absent = ~present & (doubt > 0)[:, None]
    absent[:, codes.CHANGE], absent[:, codes.VALUE] = False, absent[:, codes.VALUE] & curved & others & ~walks
    at, function = np.nonzero(absent)

    added = np.zeros(len(at), np.float32)
    extra = np.append(np.zeros(len(terms)), doubt[at])
    extra[member] = spreads[curve, functions[member]]
    whole = {
        "targets": np.append(targets, owners[at]),
        "terms": np.append(terms, codes.factor(parents[at], function, codes.lag_of(keys[at]))),
        "coefficients": np.append(arrays["coefficients"], added),
        "adjusted": np.append(coefficients, added),
    }
    fitted = sparse.hstack((sampling, _doubtful_edges(result), _remaining_bias(result)), "csr")
    fitted.resize((len(extra), fitted.shape[1]))
    root = sparse.hstack((fitted, sparse.diags_array(extra).tocsc()[:, extra > 0]), "csr", np.float32)
    return arrays | whole, root


def has_estimated_series(result: FitResult) -> bool:
    return bool({"hidden drivers", "instrument"} & set(result.treatments))


def _doubtful_edges(result: FitResult) -> sparse.csr_array:
    """[term, edge]: the terms of an edge are there or absent together."""
    model, posterior = result.model, result.posterior
    assert posterior.sources is not None
    targets, sources = model["targets"], codes.variable_of(model["terms"])
    slots = (posterior.sources[targets] == sources[:, None]) & posterior.facts["selected"][targets]
    doubt = (slots * (1 - posterior.facts["linked"][targets])).sum(1)
    errors = model["adjusted"] * np.sqrt(doubt.clip(min=0)) * (doubt > 1 - SURE)
    return _together(errors, (targets << 32) + sources)


def _remaining_bias(result: FitResult) -> sparse.csr_array:
    """[term, equation]"""
    model = result.model
    removed = (model["coefficients"] - model["adjusted"]) * has_estimated_series(result)
    return _together(BIAS_LEFT * removed, model["targets"])


def _together(errors: np.ndarray, groups: np.ndarray) -> sparse.csr_array:
    """[term, group]: `errors` that come from one draw for each group."""
    rows = np.flatnonzero(errors)
    kept, columns = np.unique(groups[rows], return_inverse=True)
    return sparse.csr_array((errors[rows], (rows, columns)), shape=(len(errors), len(kept)))


def _root(targets: np.ndarray, stored: np.ndarray) -> sparse.csr_array:
    """From each equation's covariance, one after another in `stored`. Equations are independent."""
    sizes, parts = np.bincount(targets), []
    firsts, cells = np.cumsum(sizes) - sizes, np.cumsum(sizes**2) - sizes**2
    for size in np.unique(sizes[sizes > 0]):
        terms = firsts[sizes == size, None] + np.arange(size)
        covariance = (
            stored[cells[sizes == size, None] + np.arange(size**2)].reshape(-1, size, size).astype(float)
        )
        # Stored in float32, it may be indefinite by a rounding error, which Cholesky would refuse.
        spread = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2).clip(min=1e-30))[..., None]
        values, vectors = np.linalg.eigh(covariance / spread / spread.swapaxes(1, 2))
        root = spread * vectors * np.sqrt(values.clip(min=0))[:, None]
        parts.append([each.ravel() for each in np.broadcast_arrays(root, terms[..., None], terms[:, None])])
    root, rows, columns = map(np.concatenate, zip(*parts, strict=True))
    return sparse.csr_array((root, (rows, columns)), shape=(len(targets),) * 2)
