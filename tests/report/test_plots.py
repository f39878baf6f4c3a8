import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import scdm_dist as sd
from scdm_dist.errors import InputError
from scdm_dist.report import plots
from scdm_dist.report.charts import loss_chart, rank_chart
from scdm_dist.report.figures import MOST_POINTS
from scdm_dist.report.overview import Overview
from tests.report.runs import LONG_NAMES, ODD_NAMES, chain, large_run


def test_causes_stand_left_of_a_variable_and_effects_right(odd_run):
    figure = plots.causes_and_effects(odd_run, ODD_NAMES[1])
    across = {
        text.get_text().split("\n(")[0].replace("\n", ""): text.get_position()[0]
        for text in figure.axes[0].texts
    }
    assert across[ODD_NAMES[0]] < across[ODD_NAMES[1]] < across[ODD_NAMES[2]]
    with pytest.raises(InputError, match="absent"):
        plots.causes_and_effects(odd_run, "absent")


def test_arrows_are_as_thick_as_their_effects_and_a_link_has_no_head(long_run):
    def arrows(name):
        texts = plots.causes_and_effects(long_run, name).axes[0].texts
        return [text.arrowprops for text in texts if not text.get_text()]

    widths = [arrow["linewidth"] for arrow in arrows(LONG_NAMES[0])]
    assert widths == sorted(set(widths), reverse=True) and len(widths) == 4
    assert [(arrow["arrowstyle"], arrow["linestyle"]) for arrow in arrows(LONG_NAMES[3])] == [("-", "--")]


def test_the_score_picture_has_sources_down_and_names_are_not_read_as_maths(odd_run):
    figure = plots.score_overview(odd_run)
    figure.savefig("scores.png")
    shades = figure.axes[0].images[0].get_array()
    assert np.argwhere(shades > 0.3).tolist() == [[0, 1], [1, 2]]


def test_training_curves_hold_the_history():
    run = sd.fit(chain(ODD_NAMES), lag=2, preset="paper", steps=5)
    losses = run.result.history["validation_loss"]
    _, validation = plots.training_curves(run).axes[0].lines
    np.testing.assert_allclose(validation.get_ydata(), losses[~np.isnan(losses)])


def test_the_map_needs_coordinates_and_keeps_distances(odd_run):
    with pytest.raises(InputError, match="coordinates"):
        plots.edge_map(odd_run)
    run = large_run(odd_run, variables=400, causes=2)
    assert len(plots.edge_map(run).axes[0].collections[0].get_segments()) == 800
    places = Overview(run).places
    np.testing.assert_allclose(places[1] - places[0], [0.92, 0], atol=0.01)  # 0.01 degrees east at 34 north


@given(arrays(float, st.integers(1, 1000), elements=st.floats(0, 1e6) | st.just(np.nan)))
def test_a_loss_curve_is_short_and_stays_within_the_losses(losses):
    chart = loss_chart({"step": np.arange(len(losses)), "train_loss": losses})
    assert (chart is None) == np.isnan(losses).all()
    for line in chart.series if chart else []:
        assert len(line.x) <= MOST_POINTS
        assert np.nanmin(losses) - 1e-6 <= min(line.y) <= max(line.y) <= np.nanmax(losses) + 1e-6


@given(st.integers(1, 5000), st.integers(0, 5000))
def test_the_rank_chart_keeps_both_sides_of_the_cut(pairs, selected):
    chart = rank_chart(-np.arange(pairs, dtype=float), np.arange(pairs) < selected)
    ranks = np.concatenate([line.x for line in chart.series])
    assert {1, pairs, min(selected + 1, pairs), min(max(selected, 1), pairs)} <= set(ranks)
