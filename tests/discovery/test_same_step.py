"""Edges within the step, inexact instruments and hidden drivers."""

import networkx
import numpy as np
import pandas as pd
import pytest

import scdm_dist as sd
from tests.discovery.test_fit import described, fit, pairs


def linked(draw="normal", memory=0.0):
    x = getattr(np.random.default_rng(0), draw)(size=(2000, 4))
    for t in range(1, len(x)):
        x[t] += memory * x[t - 1]
        x[t, 0] += 0.7 * x[t, 2]
    return x


@pytest.mark.parametrize("data", [linked("laplace"), linked(memory=0.7)], ids=["by noise", "by history"])
def test_an_edge_within_the_step_is_oriented(data):
    run = fit(data)
    assert described(run) == [("x2", "x0", 0, 1)] and run.edges().directed.all()


def test_a_link_that_the_data_cannot_orient_is_one_row_and_scores_both_ways():
    run = fit(linked())
    (edge,) = run.edges().itertuples()
    assert {edge.source, edge.target} == {"x0", "x2"} and not edge.directed
    assert run.scores().loc["x0", "x2"] == run.scores().loc["x2", "x0"]
    assert "direction" in run.verdict
    result = sd.evaluate(run, pd.DataFrame({"source": ["x2"], "target": ["x0"]}))
    assert (result.precision, result.recall) == (1, 0.5)


@pytest.mark.parametrize("ends", [("x0", "x2"), ("x2", "x0")])
def test_prior_knowledge_orients_a_link(ends):
    for knowledge in ({"required": [ends]}, {"forbidden": [ends[::-1]]}):
        run = fit(linked(), **knowledge)
        assert pairs(run) == {ends} and run.edges().directed.all()


def test_a_required_edge_stays_without_evidence_and_others_are_still_found():
    assert pairs(fit(linked("laplace"), required=[("x1", "x3")])) == {("x1", "x3"), ("x2", "x0")}


def test_same_step_can_be_turned_off():
    assert fit(linked(), same_step=False).edges().empty


@pytest.mark.parametrize(
    ("system", "options"),
    [
        ("sensors", {"within": 0}),
        ("sensors", {"noise": 0}),
        ("sensors", {}),
        ("continuous", {}),
        ("continuous", {"averaged": 1}),
    ],
)
def test_graphs_are_found_through_instruments_and_have_no_cycle_within_a_step(system, options):
    series, truth = sd.simulate(system, **options)
    run = fit(series)
    result, within = sd.evaluate(run, truth), run.edges().query("lag == 0")
    assert result.precision >= 0.9 and result.recall >= 0.9 and not run.verdict.startswith("Weak")
    assert networkx.is_directed_acyclic_graph(
        networkx.DiGraph(zip(within.source, within.target, strict=True))
    )


@pytest.mark.parametrize("seed", range(2))
def test_weak_edges_are_found_under_hidden_drivers(seed):
    series, truth = sd.simulate("driven", seed=seed)
    run = fit(series)
    assert "3 hidden common drivers" in run.summary and sd.evaluate(run, truth).auprc > 0.9


def test_a_driver_that_acts_only_late_in_the_record_makes_no_edges():
    random = np.random.default_rng(0)
    x, driver = (
        random.normal(size=(9000, 16)),
        np.convolve(random.normal(size=3000), 0.8 ** np.arange(30), "same"),
    )
    x[6000:] += driver[:, None] * random.uniform(0.4, 0.8, 16)
    assert len(fit(x).edges()) <= 1


def test_a_series_with_several_children_is_not_mixed_into_a_driver():
    random = np.random.default_rng(0)
    shocks, market = random.normal(size=(3000, 20)), random.normal(size=(3000, 2))
    x = shocks + market @ random.uniform([[2], [-1]], [[3], [1]], (2, 20))
    x[1:, 1:4] += 0.9 * shocks[:-1, :1]
    edges = fit(x).edges()
    assert set(edges.source[:3] + edges.target[:3]) == {"x0x1", "x0x2", "x0x3"}
    assert len(edges) <= 5 and (edges.effect[3:] < 0.1).all()
