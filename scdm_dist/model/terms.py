"""The integer code of a regression term. Every function here takes ints, arrays or tensors.

A *factor* is one basis function of one variable at one lag. A *term* is a factor, or the product of two.
"""

from typing import Any

VALUE, CHANGE, CURVE = 0, 1, 2
"""Basis functions: x(t), x(t) - x(t - 1), and from `CURVE` on the bounded curves."""
CURVES = 3
FUNCTIONS = CURVE + CURVES
RESPONSE = FUNCTIONS
"""What a regression predicts: the reading less the last value."""
LONGEST_LAG = 200

_LAG_BITS, _FUNCTION_BITS, _FACTOR_BITS = 8, 3, 32
SERIES_PER_VARIABLE = 1 << _FUNCTION_BITS


def factor(variable: Any, function: Any, lag: Any) -> Any:
    return ((variable + 1) * SERIES_PER_VARIABLE + function) * (1 << _LAG_BITS) + lag


EMPTY, CONSTANT = factor(-1, VALUE, 0), factor(-1, CHANGE, 0)
"""The column of zeros that pads a list of terms, and the column of ones. Their variable is -1."""


def product(left: Any, right: Any) -> Any:
    """The same code whichever factor comes first. With `EMPTY` it is the other factor."""
    larger = left + (right - left) * (right > left)
    return larger + ((left + right - larger) << _FACTOR_BITS)


def first(term: Any) -> Any:
    return term & ((1 << _FACTOR_BITS) - 1)


def second(term: Any) -> Any:
    """`EMPTY` unless the term is a product."""
    return term >> _FACTOR_BITS


def series_of(term: Any) -> Any:
    """A number for the variable and function of the first factor."""
    return first(term) >> _LAG_BITS


def variable_of(term: Any) -> Any:
    return (series_of(term) >> _FUNCTION_BITS) - 1


def function_of(term: Any) -> Any:
    return series_of(term) & (SERIES_PER_VARIABLE - 1)


def lag_of(term: Any) -> Any:
    return term & ((1 << _LAG_BITS) - 1)


def involves(term: Any, variable: Any) -> Any:
    return ((variable_of(term) == variable) | (variable_of(second(term)) == variable)) & (variable >= 0)


def is_same_step(term: Any) -> Any:
    return (lag_of(term) == 0) & (variable_of(term) >= 0)


def is_straight(term: Any) -> Any:
    return (function_of(term) < CURVE) & (second(term) == EMPTY) & (variable_of(term) >= 0)


def renumbered(term: Any, places: Any) -> Any:
    """With each variable v replaced by `places[v]`. The last entry of `places` must be -1."""
    factors = (factor(places[variable_of(f)], function_of(f), lag_of(f)) for f in (term, second(term)))
    return product(*factors)
