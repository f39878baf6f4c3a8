import numpy as np
import pandas as pd
import pytest

from scdm_dist.data.preparation import Preparation
from scdm_dist.errors import InputError
from tests.data.systems import chain, prepared, ramps, stamped, wave, with_holes, with_outages

BASE = chain(1400)
MOVING = BASE + wave(1400) + ramps(1400)
SUBJECTS = [(chain(200, seed) + 10 * seed) * 2**seed for seed in range(5)]


@pytest.mark.parametrize("share", [0.7, 1.0])
@pytest.mark.parametrize(
    "data",
    [
        BASE,
        MOVING,
        stamped(with_holes(MOVING), zone="Asia/Tokyo"),
        SUBJECTS,
        MOVING.assign(copy=-2 * MOVING.x1, flat=3.0),
    ],
)
def test_a_saved_preparation_repeats_itself_and_can_be_undone(tmp_path, data, share):
    dataset, fitted = prepared(data, share)
    fitted.save(tmp_path)
    loaded = Preparation.load(tmp_path)
    aligned = loaded.apply(data)
    np.testing.assert_allclose(aligned.values, dataset.values, atol=1e-3)
    np.testing.assert_allclose(
        aligned.restore(aligned.values), pd.concat(data) if isinstance(data, list) else data, atol=1e-3
    )
    assert (loaded.summary, loaded.digest, loaded.step) == (fitted.summary, fitted.digest, fitted.step)


@pytest.mark.parametrize("dress", [stamped, pd.DataFrame.to_numpy])
@pytest.mark.parametrize("start", [333, 1000, 1111])
def test_trends_and_cycles_are_put_back_for_new_rows(dress, start):
    data = dress(MOVING)
    aligned = prepared(data[:1000])[1].apply(data[start:])
    error = aligned.restore(np.zeros_like(aligned.values)).to_numpy() - (MOVING - BASE)[start:].to_numpy()
    assert np.sqrt(np.mean(error[20:] ** 2)) < 0.6


def test_a_few_rows_show_the_phase():
    data = (BASE + wave(1400)).to_numpy()
    aligned = prepared(data[:1000])[1].apply(data[1205:1213])
    assert np.abs(aligned.offset - wave(1400)[1205:1213]).max() < 1


def test_a_new_subject_is_levelled_by_its_own_past_only():
    preparation = prepared(SUBJECTS)[1]
    newcomer = chain(300, 9) * 50 - 1000
    aligned = preparation.apply(newcomer)
    assert np.abs(aligned.values[100:].mean(axis=0)).max() < 0.5
    np.testing.assert_allclose(aligned.values[100:].std(axis=0), 1, atol=0.3)
    newcomer.iloc[-1] += 1e4
    later = preparation.apply(newcomer)
    np.testing.assert_array_equal(later.offset, aligned.offset)
    np.testing.assert_array_equal(later.scale, aligned.scale)


def test_a_known_subject_keeps_its_level():
    table = pd.concat([part.assign(subject=f"s{i}") for i, part in enumerate(SUBJECTS)], ignore_index=True)
    dataset, preparation = prepared(table)
    np.testing.assert_allclose(preparation.apply(table[650:700]).values, dataset.values[650:700], atol=1e-3)


def test_columns_match_by_name_and_absent_ones_are_listed():
    dataset, preparation = prepared(BASE)
    np.testing.assert_allclose(
        preparation.apply(BASE.iloc[:, ::-1].assign(more=1.0)).values, dataset.values, atol=1e-5
    )
    with pytest.raises(InputError, match="lacks x1, x3"):
        preparation.apply(BASE[["x0", "x2", "x4"]])


def test_a_column_that_was_constant_shows_its_jump():
    aligned = prepared(BASE.assign(errors=0))[1].apply(BASE[:10].assign(errors=[0] * 9 + [7]))
    assert aligned.values[:, -1].tolist() == [0] * 9 + [7]


def test_a_drop_to_zero_is_an_outage_only_where_there_were_outages():
    preparation = prepared(with_outages(BASE + 100, 0))[1]
    assert np.isnan(preparation.apply(BASE[:5] * 0).values[0]).tolist() == [False, False, False, True, True]


def test_coarser_steps_are_refused():
    with pytest.raises(InputError, match="steps of 1 d"):
        prepared(stamped(BASE))[1].apply(stamped(BASE, step="D"))


def test_the_digest_follows_values_names_and_times():
    changed = BASE.copy()
    changed.iloc[5, 2] += 1e-9
    tables = [BASE, changed, BASE.add_prefix("a"), BASE.set_axis([*range(1399), 1405])]
    assert len({prepared(table)[1].digest for table in tables}) == 4
    assert prepared(BASE.copy())[1].digest == prepared(BASE)[1].digest


def test_subjects_that_start_blank_are_not_taken_for_each_other():
    subjects = [subject.shift(10) for subject in SUBJECTS]
    dataset, preparation = prepared(subjects)
    np.testing.assert_allclose(preparation.apply(subjects).values, dataset.values, atol=1e-3)
