"""How often the cause of an incident ranks first, beside three simpler ways of ranking."""

import tempfile

import networkx as nx
import numpy as np
import pandas as pd
import torch

import scdm_dist as sd
from benchmarks import root_cause_cases as cases
from benchmarks.measure import machine, parser, print_table, timed, verdict

ANOMALOUS = 3.0
"""The z-score from which the traversal follows a variable."""


def unit_of(column):
    """What an answer names: the service, where columns have several levels."""
    return column[0] if isinstance(column, tuple) else column


def baselines(normal, graph, incident):
    """Each one's ranking, from the largest distance of each variable in the recording.

    The traversal walks up the known graph through anomalous variables of the target's metric, and ranks
    those where it ends first.
    """
    data, target = incident.data, incident.target

    def largest(centre, spread):
        return ((data - centre) / spread.clip(lower=1e-9)).abs().max().dropna().sort_values(ascending=False)

    scores = largest(normal.mean(), normal.std())
    robust = largest(normal.median(), normal.quantile(0.75) - normal.quantile(0.25))
    alike = scores.xs(target[1:], level=list(range(1, len(target)))) if isinstance(target, tuple) else scores
    known = nx.from_pandas_edgelist(graph, create_using=nx.DiGraph)
    anomalous = known.subgraph([*alike.index[alike >= ANOMALOUS], unit_of(target)])
    reached = nx.ancestors(anomalous, unit_of(target)) if unit_of(target) in anomalous else set()
    walked = sorted(reached, key=lambda name: (anomalous.in_degree(name) > 0, -alike[name], name))
    ranked = {
        "largest z-score": scores.index,
        "median/IQR": robust.index,
        "traversal": [*walked, *alike.index],
    }
    return {
        name: [unit for unit in dict.fromkeys(map(unit_of, order)) if unit != unit_of(target)]
        for name, order in ranked.items()
    }


def places(system, methods):
    """[incident, method]: the rank of the first true cause, from 0. The time is not given."""
    normal = pd.concat(system.normal) if isinstance(system.normal, list) else system.normal
    by = normal.columns.names[0] if normal.columns.nlevels > 1 else None
    known = {"known graph": system.graph, "discovered graph": None}
    runs = {
        name: sd.fit(system.normal, lag=cases.LAG, required=known[name], progress=False) for name in methods
    }
    rows = []
    for incident in system.incidents:
        ranked = {
            name: run.root_causes(incident.data, incident.target, by=by)[by or "variable"].tolist()
            for name, run in runs.items()
        }
        ranked |= baselines(normal, system.graph, incident)
        rows.append(
            {
                name: next((place for place, unit in enumerate(order) if unit in incident.causes), np.inf)
                for name, order in ranked.items()
            }
        )
    return pd.DataFrame(rows, [incident.kind for incident in system.incidents])


def report(title, system, targets, top_3=None):
    """`targets` holds the least share of first places, by method."""
    ranks = places(system, targets)
    first = (ranks == 0).groupby(level=0, sort=False).mean()
    first.loc["all"], first.loc["all, in the top 3"] = (ranks == 0).mean(), (ranks < 3).mean()
    checks = [(name, first.loc["all", name], least) for name, least in targets.items()]
    checks += [("known graph, top 3", first.loc["all, in the top 3", "known graph"], top_3)] if top_3 else []
    print_table(
        f"{title}: the share of {len(ranks)} incidents whose cause ranks first",
        first.reset_index(names="incident").to_dict("records"),
        note=" ".join(
            f"Target {least:.2f} with the {name}: {verdict(got, least)}." for name, got, least in checks
        ),
    )


def simulated(options):
    lagged, tree = (
        (cases.lagged(20, 600, 8), cases.call_tree(8, 400, 8))
        if options.quick
        else (cases.lagged(), cases.call_tree())
    )
    report("Simulated, lagged links", lagged, {"discovered graph": 1.0})
    report(
        "Simulated, latencies that add up within a step", tree, {"known graph": 1.0, "discovered graph": 1.0}
    )


def petshop(options):
    if options.data:
        system = cases.petshop(options.data / "petshop")
        report("Measured, PetShop by service", system, {"known graph": 0.8, "discovered graph": 0.45}, 0.95)


def lathe(options):
    if options.data:
        report(
            "Measured, lathe",
            cases.lathe(options.data / "lathe"),
            {"known graph": 0.85, "discovered graph": 0.55},
        )


def speed(options):
    variables = 30 if options.quick else 10_000
    system = cases.lagged(variables, 600, 1, seed=1)
    (incident,) = system.incidents
    with tempfile.TemporaryDirectory() as folder:
        run = sd.load(sd.fit(system.normal, lag=cases.LAG, progress=False).save(folder))
        seconds, causes = timed(lambda: run.root_causes(incident.data, incident.target))
    row = {"seconds": seconds, "threads": torch.get_num_threads()}
    row |= {"cause first": str(causes["variable"][0] in incident.causes), "target": "<= 2"}
    print_table(
        f"One incident among {variables:,} variables, after loading the run",
        [row | {"verdict": verdict(seconds, 2, at_most=True)}],
    )


SECTIONS = {"simulated": simulated, "petshop": petshop, "lathe": lathe, "speed": speed}

if __name__ == "__main__":
    options = parser(__doc__, SECTIONS).parse_args()
    print(machine(), end="\n\n")
    for name in options.only:
        SECTIONS[name](options)
