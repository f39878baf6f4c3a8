"""Planted differences and changes are found, and like groups stay alike."""

from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

import scdm_dist as sd
from benchmarks import query_cases as cases
from scdm_dist.data.dataset import Dataset
from scdm_dist.data.disk.lazy import LazyArray
from scdm_dist.execution.pool import LocalPool

QUIET = {"progress": False, "workers": 0}
RELEASED = Path(__file__).parents[1] / "released" / "format_2"


def pairs(table):
    return set(zip(table.source, table.target, strict=True))


def pair_of_series(slopes, seed=0, lag=1, shape=lambda x: x):
    """b = slope * shape(a at `lag`) + noise, beside a bystander. `slopes` has one for each row."""
    a, b, c = np.random.default_rng(seed).standard_normal((3, len(slopes)))
    return pd.DataFrame({"a": 2 * a, "b": 100 * (b + slopes * shape(np.roll(a, lag))), "c": c})


@cache
def study():
    """Twelve subjects in one table. a -> b flips its sign between the groups."""
    groups = ["patient", "control"] * 6
    tables = [
        pair_of_series(np.full(80, 0.6 if group == "patient" else -0.6), seed).assign(
            subject=f"s{seed}", time=range(80), group=group
        )
        for seed, group in enumerate(groups)
    ]
    table = pd.concat(tables, ignore_index=True)
    return table, groups, sd.fit(table, lag=1, **QUIET)


def test_five_differences_among_100_series_and_none_between_like_subjects():
    data, groups, truth = cases.subjects(np.random.default_rng(0), 5, count=24, rows=150)
    run = sd.fit(data, lag=3, **QUIET)
    assert cases.tally(sd.compare(data, groups, run=run, **QUIET), truth)[:2] == (5, 0)
    alike = [np.random.default_rng(seed).permutation(12) % 2 for seed in range(6)]
    assert np.mean([len(sd.compare(data, labels.repeat(2), run=run, **QUIET)) for labels in alike]) <= 1


def test_five_differences_between_regimes_of_100_series():
    data, labels, truth = cases.regimes(np.random.default_rng(0), 5, rows=2000)
    assert cases.tally(sd.compare(data, labels, lag=3, **QUIET), truth)[:2] == (5, 0)


def test_five_changes_among_100_series_are_timed_also_against_a_saved_run(tmp_path):
    data, truth = cases.changing(np.random.default_rng(0), 5, rows=3000, first=0.5)
    earlier = sd.fit(data[:1400], lag=3, out=tmp_path / "run", **QUIET)
    for table in (sd.changes(data, lag=3, **QUIET), sd.changes(data[1400:], since=tmp_path / "run", **QUIET)):
        found, false, errors = cases.tally(table, truth, len(data))
        assert (found, false) == (5, 0) and max(errors) <= 0.02
        assert sorted(table.kind) == ["appeared", "changed", "changed", "changed", "vanished"]
    assert sd.changes(data[:1400], run=earlier, **QUIET).empty


def test_hidden_drivers_that_are_estimated_anew_are_no_change_since_a_run():
    data, truth = cases.changing(np.random.default_rng(9), 3, variables=30, first=0.5, hidden=2)
    earlier = sd.fit(data[:2000], lag=3, **QUIET)
    assert "hidden drivers" in earlier.result.treatments
    assert cases.tally(sd.changes(data[2000:], since=earlier, **QUIET), truth)[:2] == (3, 0)


def test_a_flipped_edge_that_the_pooled_fit_lacks_is_given_in_the_units_of_the_data():
    table, _, run = study()
    found = sd.compare(table, "group", run=run, **QUIET)
    assert run.edges().empty and list(found.columns[:5]) == [
        "source",
        "target",
        "control",
        "patient",
        "probability",
    ]
    assert pairs(found) == {("a", "b")} and found.probability[0] > 0.99
    np.testing.assert_allclose(found[["control", "patient"]], [[-30, 30]], rtol=0.15)


def test_every_way_of_giving_labels_agrees():
    table, groups, run = study()
    plain, expected = table.drop(columns="group"), sd.compare(table, "group", run=run, **QUIET)
    by_subject = dict(zip(table.subject, table.group, strict=True))
    table.to_csv("study.csv", index=False)
    long = table.melt(["subject", "time", "group"], var_name="name")
    for data, by in (
        (plain, groups),
        (plain, table.group),
        (plain, by_subject),
        (plain, pd.Series(by_subject)[::-1]),
        ("study.csv", "group"),
        (long, "group"),
    ):
        pd.testing.assert_frame_equal(sd.compare(data, by, run=run, **QUIET), expected, rtol=1e-3)
    numbered = sd.compare(plain.assign(ill=table.group == "patient"), "ill", run=run, **QUIET)
    assert numbered[True][0] == pytest.approx(expected.patient[0])


@settings(max_examples=4)
@given(seed=st.integers(0, 99))
def test_labels_stay_with_their_rows_in_any_order(seed):
    table, _, run = study()
    shuffled = table.sample(frac=1, random_state=seed)
    found = sd.compare(shuffled.drop(columns="group"), shuffled.group.to_numpy(), run=run, **QUIET)
    pd.testing.assert_frame_equal(found, sd.compare(table, "group", run=run, **QUIET), rtol=1e-3)


def test_each_subject_has_the_coefficient_of_its_own_regression():
    table, groups, run = study()
    own = sd.subject_effects(table, "group", run=run, **QUIET).set_index("subject")
    assert own.group[[f"s{n}" for n in range(12)]].tolist() == groups
    rows = table[table.subject == "s3"]
    columns = np.column_stack([rows.a.shift(1), *(rows.b.shift(lag) for lag in (1, 2, 3))])
    ols = sm.OLS(rows.b[3:].to_numpy(), sm.add_constant(columns[3:])).fit()
    np.testing.assert_allclose(
        own.loc["s3", ["effect", "low", "high"]].tolist(), [ols.params[1], *ols.conf_int(0.1)[1]], rtol=1e-3
    )


def test_subjects_and_not_rows_are_the_unit():
    strengths = [0.2, 0.9, 0.5, 0.9, 0.2, 0.3, 0.7, 0.1]  # the halves differ by 10 of the rows' errors
    data = [pair_of_series(np.full(2000, strength), seed) for seed, strength in enumerate(strengths)]
    run = sd.fit(data, lag=1, **QUIET)
    assert sd.compare(data, list("aaaabbbb"), run=run, **QUIET).empty
    two = sd.compare(data, ["a", "b", *[None] * 6], run=run, **QUIET)
    assert pairs(two) == {("a", "b")} and "that subject's own" in two.attrs["notes"][0]


def test_a_label_keeps_the_history_of_its_rows_among_three_groups():
    times = pd.date_range("2024-01-01", periods=2400, freq="8h")
    data = (
        pair_of_series(np.array([0.5, -0.5, 0])[times.hour // 8], lag=2).set_axis(times).drop(times[100:110])
    )
    found = sd.compare(data, lambda times: times.hour, lag=2, **QUIET)
    assert found[["source", "target", "lag"]].to_numpy().tolist() == [["a", "b", 2]]
    np.testing.assert_allclose(found[[0, 8, 16]], [[25, -25, 0]], atol=5)


@pytest.mark.parametrize(
    ("lag", "shape", "term"), [(0, lambda x: x, "level"), (1, lambda x: x**2 - 1, "curve")]
)
def test_a_flip_within_the_step_or_of_a_curve_is_found_once(lag, shape, term):
    labels = np.arange(2000) // 50 % 2
    found = sd.compare(pair_of_series(labels - 0.5, lag=lag, shape=shape), labels, lag=1, **QUIET)
    assert len(found) == 1 and {found.source[0], found.target[0]} == {"a", "b"}
    assert (found.lag[0], found.term[0], found.directed[0]) == (lag, term, lag > 0)


def test_an_edge_comes_and_goes_while_changes_of_noise_and_level_count_for_nothing():
    days, rows = pd.date_range("2015-01-01", periods=3000), np.arange(3000)
    data = pair_of_series(0.8 * ((rows >= 1000) & (rows < 1900))).set_axis(days)
    data["c"] = data.c * np.where(rows > 500, 4, 1) + 5 * (rows > 2200) + data.a.shift(1, fill_value=0)
    found = sd.changes(data, lag=1, **QUIET)
    assert pairs(found) == {("a", "b")} and found.kind.tolist() == ["appeared", "vanished"]
    assert (found.earliest - pd.Timedelta(days=5) <= days[[1000, 1900]]).all()
    assert (found.latest + pd.Timedelta(days=5) >= days[[1000, 1900]]).all()
    np.testing.assert_allclose(found[["before", "after"]], [[0, 40], [40, 0]], atol=5)


def test_an_edge_that_is_there_in_all_the_new_data_appeared_at_its_start():
    run = sd.fit(pair_of_series(np.zeros(1000)), lag=1, **QUIET)
    found = sd.changes(pair_of_series(np.full(300, 0.8), seed=1), since=run, **QUIET)
    assert found[["time", "source", "target", "kind"]].to_numpy().tolist() == [[0, "a", "b", "appeared"]]
    assert sd.changes(pair_of_series(np.zeros(300), seed=1), since=run, **QUIET).empty


def test_memory_and_forbidden_edges_are_respected():
    table, _, run = study()
    small = sd.compare(table, "group", run=run, memory="1MiB", **QUIET)
    pd.testing.assert_frame_equal(small, sd.compare(table, "group", run=run, **QUIET))
    assert sd.compare(table, "group", lag=1, forbidden=[("a", "b")], **QUIET).empty


def test_data_larger_than_the_memory_stays_on_disk_and_gives_the_same_answers(monkeypatch):
    data, truth = cases.changing(np.random.default_rng(0), 2, variables=24, rows=3000)
    data.to_parquet("data.parquet")
    run, kinds, share = sd.fit(data, lag=3, **QUIET), [], LocalPool.share

    def spy(pool, name, value):
        kinds.extend([type(value.values)] if isinstance(value, Dataset) else [])
        share(pool, name, value)

    monkeypatch.setattr(LocalPool, "share", spy)
    for ask in (sd.changes, partial(sd.compare, by=lambda times: times >= min(truth.values()))):
        whole, streamed = (ask("data.parquet", run=run, memory=size, **QUIET) for size in (None, "1MiB"))
        assert len(whole) and kinds[-2] is np.ndarray and issubclass(kinds[-1], LazyArray)
        pd.testing.assert_frame_equal(streamed, whole, rtol=1e-4)


@pytest.mark.ray
def test_workers_give_the_same_differences():
    data, labels, _ = cases.regimes(np.random.default_rng(0), 2, variables=16, rows=800)
    run = sd.fit(data, lag=3, **QUIET)
    alone = sd.compare(data, labels, run=run, **QUIET)
    assert len(alone) == 2
    pd.testing.assert_frame_equal(
        sd.compare(data, labels, run=run, workers=2, progress=False), alone, rtol=1e-4
    )


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda table: sd.compare(table, "sex"), "by is sex"),
        (lambda table: sd.compare(table, [0, 1, 0]), "960 rows or of the 12 sequences"),
        (lambda table: sd.compare(table, ["x"] * 12), "2 to 64 groups"),
        (lambda table: sd.compare(table, "a"), "2 to 64 groups"),
        (lambda table: sd.compare(table, np.arange(960) < 5), "Fewer than 20 rows"),
        (lambda table: sd.compare(table, {"s0": 1}), "no label for s1"),
        (lambda table: sd.compare(table, None), "by takes"),
        (lambda table: sd.compare(np.zeros((99, 3)), "group"), "no table"),
        (lambda table: sd.compare(table, "group", preset="paper"), "default preset"),
        (lambda table: sd.compare(table, "group", lag=5, run=study()[2]), "Leave out lag"),
        (lambda table: sd.changes(table[:40]), "at least 60 rows"),
        (lambda table: sd.changes(table, since=RELEASED / "messy"), "no standard errors"),
    ],
)
def test_a_bad_question_is_refused(ask, message):
    with pytest.raises(sd.InputError, match=message):
        ask(study()[0])
