"""Units that differ by a prefix, and units of time."""

_SECONDS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "sec": 1}
_SECONDS |= {"m": 60, "min": 60, "mins": 60, "h": 3600, "hour": 3600, "hours": 3600}
_SECONDS |= {"d": 86400, "day": 86400, "days": 86400}
_PREFIXES = {"": 1, "n": 1e-9, "u": 1e-6, "\u00b5": 1e-6, "\u03bc": 1e-6, "m": 1e-3, "c": 1e-2, "h": 1e2}
_PREFIXES |= {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_PREFIXES |= {f"{letter}i": 1024**power for power, letter in enumerate("KMGTP", 1)}


def conversion(unit: str, to: str) -> float | None:
    """The size of `unit` in `to`, or None if they do not measure the same thing."""
    if unit in _SECONDS and to in _SECONDS:
        return _SECONDS[unit] / _SECONDS[to]
    sizes, others = _sizes(unit), _sizes(to)
    # A prefix of a squared or cubed unit is raised to that power too.
    shared = [base for base in sizes if base in others and (unit == to or base[1:2] not in tuple("23²³"))]
    return sizes[base := min(shared, key=len)] / others[base] if shared else None


def _sizes(unit: str) -> dict[str, float]:
    """The unit's size in each base unit that it may be a multiple of."""
    return {unit.removeprefix(prefix): size for prefix, size in _PREFIXES.items() if unit.startswith(prefix)}
