import math

import networkx
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

import scdm_dist as sd
from scdm_dist.evaluation.graphs import read_truth
from scdm_dist.evaluation.latents import match_latents
from scdm_dist.evaluation.scoring import summarise

NAMES = ["007", "NA", "c", "d"]
TRUTH = pd.DataFrame([[1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0], [0, 0, 0, 0]], NAMES, NAMES)
SCORES = pd.DataFrame([[9, 5, 4, 0], [0, 9, 3, 0], [0, 1, 9, 0], [0, 0, 0, 9.0]], NAMES, NAMES)
EDGES = pd.DataFrame({"source": ["007", "NA"], "target": ["NA", "c"]})
OFF_DIAGONAL = ~np.eye(5, dtype=bool)

tied_scores = arrays(float, (5, 5), elements=st.sampled_from([math.nan, -2, -1, 0, 0.5, 3]))
graphs = arrays(bool, (5, 5), fill=st.nothing())


@settings(deadline=None)
@given(tied_scores, graphs)
def test_measures_agree_with_scikit_learn_under_ties_and_missing_scores(scores, truth):
    wanted, given_ = truth[OFF_DIAGONAL], np.nan_to_num(scores, nan=-9)[OFF_DIAGONAL]
    assume(0 < wanted.sum() < 20)
    result = sd.evaluate(scores, truth, threshold=0)
    assert result.auprc == pytest.approx(average_precision_score(wanted, given_))
    assert result.auroc == pytest.approx(roc_auc_score(wanted, given_))
    assert result.enrichment == pytest.approx(result.auprc / wanted.mean())
    assert result.f1 == pytest.approx(f1_score(wanted, given_ >= 0))
    assert result.shd == (wanted != (given_ >= 0)).sum()


@settings(deadline=None, max_examples=40)
@given(arrays(float, (5, 5), elements=st.integers(-3, 3)), graphs)
def test_no_threshold_beats_the_one_chosen_on_the_same_system(scores, truth):
    assume(truth[OFF_DIAGONAL].any())
    best = sd.evaluate(scores, truth, validation=(scores, truth)).f1
    assert best == max(sd.evaluate(scores, truth, threshold=level).f1 for level in range(-3, 4))


def test_the_threshold_comes_from_the_validation_system():
    result = sd.evaluate(SCORES, TRUTH, validation=(SCORES + 2, TRUTH))
    assert (result.selected, result.precision, result.recall) == (1, 1, 0.5)


def test_the_result_reads_as_attributes_and_as_a_mapping():
    result = sd.evaluate(SCORES, TRUTH)
    assert result.auprc == result["auprc"] == result["AUPRC"] == pytest.approx((1 + 2 / 3) / 2)
    assert (result.selected, result.edges, result.pairs, result.shd) == (2, 2, 12, 2)
    assert "latent_auroc" not in result and dict(result)["f1"] == 0.5
    assert sd.evaluate(SCORES, TRUTH, top_k=3).recall == 1


def test_every_form_of_truth_gives_the_same_result(tmp_path):
    TRUTH.to_csv(tmp_path / "labelled.csv")
    TRUTH.to_csv(tmp_path / "header.csv", index=False)
    TRUTH.to_csv(tmp_path / "bare.tsv", sep="\t", index=False, header=False)
    EDGES.to_csv(tmp_path / "edges.csv")
    EDGES.to_parquet(tmp_path / "edges.parquet")
    np.save(tmp_path / "matrix.npy", TRUTH)
    np.savez(tmp_path / "named.npz", A=TRUTH.iloc[::-1, ::-1], variable_names=NAMES[::-1])
    in_memory = [TRUTH.to_numpy(), TRUTH.iloc[::-1, [2, 0, 3, 1]], EDGES, pd.concat([EDGES, EDGES])]
    for truth in [*in_memory, *tmp_path.iterdir()]:
        assert sd.evaluate(SCORES, truth) == sd.evaluate(SCORES, TRUTH), truth


def test_a_sparse_table_ranks_unlisted_pairs_last():
    table = SCORES.rename_axis(index="source", columns="target").stack().rename("score").reset_index()
    assert sd.evaluate(table.query("score > 0"), TRUTH) == sd.evaluate(SCORES, TRUTH)


def test_a_plain_graph_is_its_own_selection():
    result = sd.evaluate(EDGES[:1], TRUTH)
    assert (result.selected, result.precision, result.recall) == (1, 1, 0.5)


def test_the_truth_may_be_pairs_or_a_networkx_graph():
    pairs = list(zip(EDGES["source"], EDGES["target"], strict=True))
    for truth in (pairs, networkx.DiGraph(pairs)):
        assert sd.evaluate(SCORES, truth) == sd.evaluate(SCORES, EDGES)


def test_names_that_differ_are_listed():
    with pytest.raises(sd.InputError, match=r"names e, .* c, d"):
        sd.evaluate(SCORES, TRUTH.rename(index={"d": "e"}, columns={"d": "e"}))
    with pytest.raises(sd.InputError, match="typo"):
        sd.evaluate(SCORES, EDGES.replace("007", "typo"))


def test_withheld_variables_are_left_out_of_the_observed_block():
    observed = SCORES.iloc[1:, 1:]
    for truth, hidden in [
        (TRUTH, ["007"]),
        (TRUTH.iloc[:, 1:], []),
        (EDGES.assign(hidden=[True, False]), []),
    ]:
        result = sd.evaluate(observed, truth, hidden=hidden)
        assert (result.auprc, result.edges, result.pairs) == (1, 1, 6)


def test_latents_are_matched_to_drivers_and_a_driver_without_one_is_missed():
    _, truth = sd.simulate("var", variables=10, length=5, hidden=3)
    edges, hidden = read_truth(truth, truth.columns)
    driven = edges.renumbered(hidden, truth.columns)
    latents = truth.loc[["hidden2", "hidden0", "hidden1"]].set_axis(["p", "q", "r"]).iloc[:, ::-1]
    matching, block = match_latents(latents, driven)
    assert matching == {"hidden0": "q", "hidden1": "r", "hidden2": "p"} and block.auroc() == 1
    assert match_latents(latents[:1], driven)[1].auroc() < 0.7


def test_seeds_are_summarised_by_a_t_interval():
    summary = summarise([{"auprc": 0.7}, {"auprc": 0.8}, {"auprc": 0.9}]).loc["auprc"]
    assert list(summary) == pytest.approx([0.8, 0.5516, 1.0484, 3], abs=1e-4)


@pytest.mark.parametrize(
    ("truth", "options", "message"),
    [
        (np.zeros((3, 3)), {}, "does not fit 4 variables"),
        (np.zeros(4), {}, "must be a matrix"),
        (TRUTH.replace(0, np.nan), {}, "empty cells"),
        (EDGES.rename(columns={"source": "from"}), {}, "source and target"),
        ("absent.csv", {}, "absent.csv"),
        (TRUTH, {"top_k": 1, "threshold": 1}, "at most one"),
        (TRUTH, {"top_k": 1.5}, "number of edges"),
        (TRUTH, {"threshold": math.nan}, "not NaN"),
    ],
)
def test_bad_input_names_its_cause(truth, options, message):
    with pytest.raises(sd.InputError, match=message):
        sd.evaluate(SCORES, truth, **options)


@settings(deadline=None, max_examples=40)
@given(tied_scores, graphs, st.permutations(range(5)), st.permutations(range(5)))
def test_no_measure_depends_on_the_order_of_rows_or_columns(scores, truth, rows, columns):
    scores, truth = pd.DataFrame(scores), pd.DataFrame(truth)
    for top_k in (None, 3):
        expected = dict(sd.evaluate(scores, truth, top_k=top_k))
        found = sd.evaluate(scores.iloc[rows, columns], truth.iloc[columns, rows], top_k=top_k)
        assert dict(found) == pytest.approx(expected, nan_ok=True)


def test_pairs_listed_with_a_zero_are_not_edges(tmp_path):
    every_pair = TRUTH.rename_axis(index="source", columns="target").stack().reset_index()
    every_pair.to_csv(tmp_path / "gold.tsv", sep="\t", header=False, index=False)
    for truth in (every_pair, tmp_path / "gold.tsv", EDGES.assign(lag=0)):
        assert sd.evaluate(SCORES, truth) == sd.evaluate(SCORES, TRUTH)


def test_scores_may_lack_labels_or_a_header(tmp_path):
    SCORES.stack().to_csv(tmp_path / "ranked.tsv", sep="\t", header=False)
    no_diagonal = TRUTH.mask(np.eye(4, dtype=bool))
    for scores in (SCORES.to_numpy(), SCORES.set_axis(range(4), axis=1), tmp_path / "ranked.tsv"):
        assert sd.evaluate(scores, no_diagonal) == sd.evaluate(SCORES, TRUTH)
