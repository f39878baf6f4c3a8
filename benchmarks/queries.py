"""Coverage of effects and what-ifs, the differences and changes that are found, and what each costs."""

import numpy as np

import scdm_dist as sd
from benchmarks import query_cases as cases
from benchmarks.measure import machine, parser, print_table, timed, verdict

PLANTED = 5
QUIET = {"progress": False, "workers": 0}
SYSTEMS = {
    "linear": {},
    "curved": {"curved": True},
    "500 rows": {"rows": 500},
    "t noise, 3 degrees of freedom": {"heavy_tails": True},
    "same-step links": {"same_step": True},
    "30 series, 2 hidden drivers": {"variables": 30, "hidden": 2},
    "1 hidden driver": {"hidden": 1},
}


def fit(data):
    return sd.fit(data, lag=cases.LAG, **QUIET)


def coverage(options):
    rows = []
    for name, system in SYSTEMS.items():
        held = [
            cases.coverage(np.random.default_rng(100 + seed), fit, **system) for seed in _seeds(options, 20)
        ]
        shares = {question: np.concatenate([each[question] for each in held]).mean() for question in held[0]}
        met = "met" if all(0.85 <= share <= 0.95 for share in shares.values()) else "MISSED"
        rows.append({"system": name, **shares, "85-95%": met})
    note = "Simulated: 12 series of 2,000 rows, unless stated."
    print_table("Share of 90% intervals that held what a real intervention did", rows, note)


def _groups(make):
    def trial(random, planted, variables):
        data, by, truth = make(random, planted, variables)
        return cases.tally(sd.compare(data, by, cases.LAG, **QUIET), truth)

    return trial


def _changes(random, planted, variables):
    data, truth = cases.changing(random, planted, variables)
    return cases.tally(sd.changes(data, cases.LAG, **QUIET), truth, len(data))


def _since(random, planted, variables, hidden=0):
    data, truth = cases.changing(random, planted, variables, first=0.5, hidden=hidden)
    earlier, later = data.iloc[: len(data) // 2], data.iloc[len(data) // 2 :]
    return cases.tally(sd.changes(later, since=fit(earlier), **QUIET), truth, len(data))


def differences(options):
    rows, variables = [], 10 if options.quick else 100
    trials = {
        "compare, 20 against 20 subjects": _groups(cases.subjects),
        "compare, two regimes": _groups(cases.regimes),
        "changes": _changes,
        "changes since a run": _since,
        "the same, 30 series with 2 hidden drivers": lambda random, planted, _: _since(
            random, planted, 30, 2
        ),
    }
    for name, trial in trials.items():
        seeds = _seeds(options, 10)
        found, false, errors = zip(
            *(trial(np.random.default_rng(seed), PLANTED, variables) for seed in seeds), strict=True
        )
        alike = np.mean([trial(np.random.default_rng(100 + seed), 0, variables)[1] for seed in seeds])
        recall, share = sum(found) / (PLANTED * len(seeds)), sum(false) / max(sum(found) + sum(false), 1)
        errors = np.concatenate(errors)
        timing = (
            {"times within 2%": (errors <= 0.02).mean(), "median error": np.median(errors)}
            if len(errors)
            else {}
        )
        met = "met" if recall >= 0.9 and share <= 0.1 and alike <= 1 else "MISSED"
        rows.append(
            {
                "question": name,
                "found": recall,
                "false": share,
                "rows with none planted": alike,
                "targets": met,
            }
            | timing
        )
    print_table(f"{PLANTED} planted differences among {variables} simulated series", rows)


def halves(options):
    if not options.data:
        return
    data = np.load(options.data / "netsim_sim3.npz")["X"]
    run, splits = sd.fit(data, lag=1, **QUIET), _seeds(options, 40)
    labels = (np.random.default_rng(seed).permutation(len(data)) % 2 for seed in splits)
    mean = np.mean([len(sd.compare(data, by, run=run, **QUIET)) for by in labels])
    row = {"splits": len(splits), "edges that differ": mean, "at most 1": verdict(mean, 1, at_most=True)}
    print_table("Random halves of netsim_sim3's subjects", [row])


def speed(options):
    variables, rows = (30, 400) if options.quick else (3000, 2000)
    data, by, _ = cases.regimes(np.random.default_rng(0), PLANTED, variables, rows)
    fit(data.iloc[:200, :10])  # loads what every fit needs
    fitting, run = timed(lambda: fit(data))
    source = run.edges().source.mode()[0]
    table = [{"question": "fit", "seconds": fitting}]
    for name, work, limit in (
        ("effects", lambda: run.effects(source), 1),
        ("coefficients", run.coefficients, None),
        ("what_if", lambda: run.what_if(data.iloc[-100:], {source: 2}), None),
    ):
        seconds = timed(work, repeats=2)[0]
        table.append(
            {"question": name, "seconds": seconds, "target": limit and verdict(seconds, limit, at_most=True)}
        )
    for name, work in (
        ("compare", lambda: sd.compare(data, by, run=run, **QUIET)),
        ("changes", lambda: sd.changes(data, run=run, **QUIET)),
    ):
        seconds = fitting + timed(work)[0]
        row = {"question": f"{name}, with its fit", "seconds": seconds, "fits": seconds / fitting}
        table.append(row | {"target": verdict(seconds / fitting, 2, at_most=True)})
    print_table(f"{variables:,} simulated series of {rows:,} rows", table, f"On {machine()}.")


def _seeds(options, count):
    return range(1 if options.quick else count)


SECTIONS = {section.__name__: section for section in (coverage, differences, halves, speed)}

if __name__ == "__main__":
    options = parser(__doc__, SECTIONS).parse_args()
    for name in options.only:
        SECTIONS[name](options)
