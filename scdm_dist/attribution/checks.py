"""Whether effects can be trusted. Arrays are those of `Effects`, and results are [input, output].

The yardstick is F(x) - F(b). Where that is near 0 because features offset each other, `size` takes its place:
the root sum of squares of plain integrated gradients.
"""

import numpy as np

from scdm_dist.files import Arrays

LARGEST_MISS = 0.05
LARGEST_GAIN = 20


def by_variable(effect: np.ndarray) -> np.ndarray:
    return effect.reshape(*effect.shape[:2], -1, effect.shape[-1]).sum(2, dtype=np.float64)


def gaps(arrays: Arrays) -> np.ndarray:
    credited = (by_variable(arrays["direct"]) + by_variable(arrays["indirect"])).sum(2)
    return credited - (arrays["prediction"] - arrays["reference"])


def misses(arrays: Arrays, precision: float) -> np.ndarray:
    """The gap as a share of the yardstick, beyond what the model's rounding explains."""
    precision = max(
        precision, float(np.finfo(np.float32).eps)
    )  # many models compute in it, whatever they take
    rounding = 10 * precision * np.maximum(np.abs(arrays["prediction"]), np.abs(arrays["reference"]))
    return (np.abs(gaps(arrays)) - rounding) / _yardstick(arrays)


def count_doubts(arrays: Arrays, precision: float) -> np.ndarray:
    """The inputs with effects that are incomplete, and those with effects that mostly cancel."""
    indirect = arrays["indirect"].reshape(*arrays["size"].shape, -1)
    direct = arrays["direct"].reshape(indirect.shape)
    usual = np.maximum(_yardstick(arrays), np.abs(direct).max(2))
    doubts = misses(arrays, precision) > LARGEST_MISS, np.abs(indirect).max(2) > LARGEST_GAIN * usual
    return np.any(doubts, 2).sum(1)


def doubt_notes(doubts: np.ndarray, inputs: int) -> tuple[str, ...]:
    sentences = (
        f"the effects miss F(x) - F(b) by over {LARGEST_MISS:.0%}. "
        "Raise `steps`, or give the sample estimator more baselines.",
        f"indirect effects are over {LARGEST_GAIN} times the change that they explain, and mostly cancel. "
        "The surrogate amplifies what it passes back, as in a chaotic system. Limit `hops`.",
    )
    found = zip(doubts, sentences, strict=True)
    return tuple(f"For {count:,} of {inputs:,} inputs, {sentence}" for count, sentence in found if count)


def _yardstick(arrays: Arrays) -> np.ndarray:
    change = np.abs(arrays["prediction"] - arrays["reference"])
    size = np.maximum(change, arrays["size"])
    # An input that hardly moves the output, beside the others, would only show rounding.
    return size.clip(1e-3 * size.max(0) + np.finfo(np.float32).tiny)
