"""Half of the series of a measured set are moved in time, so that no edge between the halves can be real."""

from typing import Any

import numpy as np

import scdm_dist as sd
from benchmarks import measure
from benchmarks.accuracy_cases import PUBLIC, QUICK, Case

SHIFTS = {"metr_la": 3 * 288, "danube": 3 * 365, "petshop": 48, "rivers": 7 * 96, "it_monitoring": 288}
"""Rows: whole days or years where the record allows, which keeps each series on its clock."""
MOST_CROSSING = 0.03


def row(name: str, case: Case, longest: int, arguments: Any) -> dict[str, Any]:
    crossing = []
    for problem in case.problems(arguments.data):
        (table,) = problem.series
        shift = min(longest, len(table) // 2)
        for seed in range(arguments.seeds):
            moved = table.columns[np.random.default_rng(seed).permutation(table.shape[1])[::2]]
            mixed = table.assign(**{column: np.roll(table[column], shift) for column in moved})
            edges = sd.fit(mixed, case.lag, progress=False).edges()
            crossing.append(edges.source.isin(moved) != edges.target.isin(moved))
    share = float(sum(map(sum, crossing)) / max(1, sum(map(len, crossing))))
    return {
        "data": name,
        "edges per fit": sum(map(len, crossing)) / len(crossing),
        "share between the halves": share,
        f"at most {MOST_CROSSING}": measure.verdict(share, MOST_CROSSING, at_most=True),
    }


def main() -> None:
    parser = measure.parser(__doc__, SHIFTS)
    parser.add_argument("--seeds", type=int, default=2, help="choices of the half")
    arguments = parser.parse_args()
    if arguments.quick:
        rows = [row(name, case, 100, arguments) for name, case in QUICK.items()]
    elif arguments.data:
        rows = [row(name, PUBLIC[name], SHIFTS[name], arguments) for name in arguments.only]
    else:
        parser.error("give --data DIR")
    measure.print_table("Placebo", rows, "About as many false edges lie within the halves as between them.")


if __name__ == "__main__":
    main()
