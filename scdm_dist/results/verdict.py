"""How far a graph can be trusted, in plain words."""

import math

from scdm_dist.data.wording import count
from scdm_dist.model.result import FitResult

LIMITS = {"decoy_share": (0.1, 0.5), "failing_share": (0.1, 0.18), "unstable_share": (0.2, 0.4)}
"""Up to the first figure a measure is strong. From the second it is weak."""
DOUBTS = {
    "misfit": "The model does not hold exactly, so some edges may be echoes of their neighbours.",
    "components": "The series share shocks or shifts that no edge explains, which were allowed for.",
    "heavy_tails": "Some noise has heavy tails, so a few rows carry much of the evidence.",
}
"""What decoys cannot test. Each keeps a graph from being strong."""
GRADES = "Strong", "Fair", "Weak"
SMALL_CORRELATION = 0.2


def verdict(result: FitResult, edges: int) -> str:
    measures = result.measures
    if not measures:
        return "Fair: this run measured no error rate on its data. Use check_graph to test its edges."
    doubts = [sentence for name, sentence in DOUBTS.items() if measures[name]]
    assumed = bool(doubts)
    if not edges or "failing_share" not in measures:
        return _empty(measures["least_correlation"], assumed)
    # A share of few cases says little, so it counts only as far as it is clear of chance.
    cases = {
        "decoy_share": math.inf,
        "failing_share": measures["targets"],
        "unstable_share": measures["edges"],
    }
    grade = max(
        (measures[name] > strong) + (measures[name] - 0.25 / math.sqrt(cases[name]) >= weak)
        for name, (strong, weak) in LIMITS.items()
    )
    grade = max(grade, int(measures["undirected_share"] > 0.25 or assumed))
    sentences = [
        f"{GRADES[grade]}: {count(edges, 'edge')}, "
        + ("which can be relied on.", "best read as leads to confirm.", "not to be relied on.")[grade],
        f"About {measures['false_discovery_rate']:.0%} are expected to be chance, "
        "as measured with sources that were moved in time.",
        f"On held-out rows, parents change the typical target's error by {-measures['held_out_gain']:+.0%}, "
        f"and fail to help {measures['failing_share']:.0%} of the targets that have any.",
        f"{1 - measures['unstable_share']:.0%} of the edges hold in every third of the record.",
    ]
    if measures["undirected_share"]:
        sentences.append(f"The direction of {measures['undirected_share']:.0%} of them is unknown.")
    return " ".join(sentences + doubts[:1])


def _empty(least: float, assumed: bool) -> str:
    grade = GRADES[assumed or least > SMALL_CORRELATION]
    return (
        f"{grade}: no edge was found. A record of this length could miss an edge whose partial correlation "
        f"is below {least:.2f}, or whose delay is longer than the lag."
    )
