import gc
import pickle
import shutil
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scdm_dist as sd
from scdm_dist.api.loading import load
from scdm_dist.config import Config
from scdm_dist.data.disk import lazy
from scdm_dist.data.disk.lazy import LazyArray, View, concatenate, sequences, take
from scdm_dist.data.disk.scratch import Scratch
from scdm_dist.data.preparation import blocks
from scdm_dist.data.preparation.fit import prepare
from scdm_dist.data.preparation.new_data import NewData
from scdm_dist.data.read import read_within


@pytest.fixture(autouse=True, scope="module")
def small_pieces():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lazy, "PIECE_VALUES", 1500)
        patch.setattr(blocks, "_BLOCK_VALUES", 3000)
        yield


def flows(rows=400, columns=24, start="2024-03-20", seed=0):
    """With a daily cycle, outages, a blank stretch, a copy and a total, all beyond the first columns."""
    random = np.random.default_rng(seed)
    values = 100 + random.normal(size=(rows, columns)) + 5 * np.sin(np.arange(rows)[:, None] * np.pi / 12)
    values[50:60, 15], values[90:93, 16] = 0, np.nan
    values[:, 17], values[:, 18] = 3 * values[:, 12], values[:, 11] + values[:, 13] + values[:, 14]
    index = pd.date_range(start, periods=rows, freq="h", name="time")
    return pd.DataFrame(values, index).add_prefix("s")


def assert_same_on_disk(data, **options):
    config = Config(lag=2, **options)
    whole, fitted = prepare(sd.read(data, config), config)
    series = read_within(Scratch(0), data, config)
    dataset, preparation = prepare(series, config, 1.0, Scratch(0))
    assert isinstance(series.values, LazyArray) and isinstance(dataset.values, LazyArray)
    np.testing.assert_array_equal(np.asarray(dataset.values), whole.values)
    np.testing.assert_array_equal(dataset.bounds, whole.bounds)
    np.testing.assert_array_equal(dataset.sequence_order, whole.sequence_order)
    for name in ("names", "summary", "digest", "fingerprints", "subjects"):
        assert getattr(preparation, name) == getattr(fitted, name)
    pd.testing.assert_frame_equal(preparation.treatments(), fitted.treatments())


def indices(count):
    ends = st.integers(0, count)
    listed = st.lists(st.integers(0, count - 1), max_size=12).map(lambda each: np.array(each, int))
    return listed | st.builds(slice, ends, ends, st.integers(1, 7))


@settings(deadline=None, max_examples=60)
@given(indices(130), indices(40), st.integers(1, 129), st.randoms(use_true_random=False))
def test_a_lazy_array_is_indexed_as_the_array_itself(rows, columns, cut, random):
    values, scratch = np.arange(130 * 40.0).reshape(130, 40), Scratch(0)
    order = np.array(random.sample(range(130), 130))
    stacked = concatenate([scratch.keep(values[:cut]), values[cut:]])
    beside = concatenate([values[:, :7], take(stacked, columns=slice(7, None))], 1)
    np.testing.assert_array_equal(take(beside, order)[rows, columns], values[order][rows][:, columns])
    for part, whole in zip(sequences(beside, [0, cut, 130]), np.split(values, [cut]), strict=True):
        np.testing.assert_array_equal(np.asarray(part), whole)


def test_a_view_fills_absent_columns_and_changes_units():
    view = View(Scratch(0).keep(np.ones((3, 2))), columns=np.array([1, -1]), factors=np.array([10.0, 1.0]))
    np.testing.assert_array_equal(view[:1], [[10, np.nan]])
    with pytest.raises(IndexError):
        Scratch(0).keep(np.ones((3, 2)))[np.array([3])]


TABLES = {
    "dated": flows,
    "float32": lambda: flows().astype("float32"),
    "counts": lambda: flows().fillna(0).round().astype("int16"),
    "unnamed": lambda: pd.DataFrame(flows().to_numpy()),
    "shuffled with repeats and gaps": lambda: pd.concat(
        [flows()[:300], flows()[295:300], flows()[320:]]
    ).sample(frac=1, random_state=0),
    "blank rows": lambda: pd.concat([flows()[:100], flows()[100:250] * np.nan, flows()[250:]]),
    "keys last": lambda: flows().reset_index(drop=True).assign(note="a", subject=np.arange(400) % 4, month=1),
    "levels": lambda: flows().set_axis(pd.MultiIndex.from_product([list("abcd"), list("uvwxyz")]), axis=1),
    "long with many measures": lambda: pd.concat(
        [flows().assign(sensor="a"), flows(seed=1).assign(sensor="b")]
    ),
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_parquet_file_is_prepared_the_same_on_disk(kind, tmp_path):
    TABLES[kind]().to_parquet(tmp_path / "a.parquet", row_group_size=70)
    assert_same_on_disk(tmp_path / "a.parquet")


@pytest.mark.parametrize(
    "options",
    [{"ignore": ["s2", "s20"]}, {"first_variables": 20}, {"resample": "2h"}, {"time": False}],
    ids=str,
)
def test_settings_act_the_same_on_disk(options, tmp_path):
    flows().to_parquet(tmp_path / "a.parquet")
    assert_same_on_disk(tmp_path / "a.parquet", **options)


def test_parts_may_differ_in_columns_and_be_partitioned(tmp_path):
    for site, table in (("north", flows()), ("south", flows(seed=1).iloc[:, ::-1].drop(columns="s20"))):
        (folder := tmp_path / f"subject={site}").mkdir()
        for number, rows in enumerate((slice(150), slice(0), slice(150, None))):
            table[rows].to_parquet(folder / f"part-{number}.parquet")
    assert_same_on_disk(tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", ["parquet", "arrow", "h5", "csv"])
def test_several_files_are_joined_on_disk(suffix, tmp_path):
    for number, table in enumerate(
        [flows(start="2024-06-01").iloc[:, ::-1], flows(seed=1).drop(columns="s21")]
    ):
        writers = {
            "parquet": table.to_parquet,
            "arrow": partial(table.reset_index().to_feather, chunksize=130),
            "h5": partial(table.to_hdf, key="t"),
            "csv": table.to_csv,
        }
        writers[suffix](tmp_path / f"{number}.{suffix}")
    assert_same_on_disk(tmp_path)


@pytest.mark.parametrize(
    "shaped", [np.ascontiguousarray, np.asfortranarray, lambda x: x.reshape(8, 50, 24).astype("int32")]
)
def test_an_npy_file_is_prepared_the_same_on_disk(shaped, tmp_path):
    np.save(path := tmp_path / "a.npy", shaped(flows().fillna(0).to_numpy().copy()))
    assert_same_on_disk(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(sd.InputError, match="ends before its last row"):
        read_within(Scratch(0), path, Config())


def test_two_values_for_one_time_are_found_on_disk(tmp_path):
    pd.concat([flows(), flows()[7:8].assign(s22=1.0)]).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(sd.InputError, match="s22 has two different values at 2024-03-20 07:00"):
        read_within(Scratch(0), tmp_path / "a.parquet", Config())


def test_no_array_the_size_of_the_data_is_made(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy, "PIECE_VALUES", 200_000)
    monkeypatch.setattr(blocks, "_BLOCK_VALUES", 80_000)
    values = np.random.default_rng(0).normal(size=(20_000, 200))
    pd.DataFrame(values).add_prefix("s").to_parquet(tmp_path / "a.parquet")
    monkeypatch.setattr("scdm_dist.data.preparation.loader._SAMPLE_CELLS", 1)
    monkeypatch.setattr("scdm_dist.data.treatments.totals._MOST_SEARCHED", 100)
    config = Config(lag=2, cycles=False)
    tracemalloc.start()
    try:
        series = read_within(Scratch(0), tmp_path / "a.parquet", Config())
        prepare(series, config, 1.0, Scratch(0), partial(blocks.on_threads, memory=1))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < values.nbytes / 2


def test_the_disk_changes_neither_the_fit_nor_its_check(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy, "PIECE_VALUES", 5000)
    table, subject = sd.simulate("var", variables=12, length=900)[0], np.arange(900) // 300
    table.iloc[100:130, 10] = np.nan
    table.mul(1 + 3 * subject, axis=0).assign(subject=subject).to_parquet(path := tmp_path / "a.parquet")
    whole = sd.fit(path, lag=3, progress=False)
    checks = sd.check_graph(whole, path, progress=False)
    assert len(whole.edges()) > 12 and whole.preparation.treatments()["scale"].all()
    monkeypatch.setattr("scdm_dist.api.loading.room_for_data", lambda memory: 0)
    pd.testing.assert_frame_equal(sd.fit(path, lag=3, progress=False).scores(), whole.scores())
    pd.testing.assert_frame_equal(sd.check_graph(whole, path, progress=False).by_target, checks.by_target)


def test_data_beyond_a_quarter_of_the_memory_goes_to_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy, "PIECE_VALUES", 50_000)
    flows(3000).to_parquet(path := tmp_path / "a.parquet")
    small, large = (load(path, Config(lag=2), memory, (0, None, None))[0] for memory in (2**20, 2**21))
    assert isinstance(small.values, LazyArray) and isinstance(large.values, np.ndarray)


def test_new_data_is_aligned_the_same_in_blocks():
    tables = [flows(), 2 * flows(seed=1, start="2024-06-01")]
    tables[0].iloc[200:230] = tables[0].iloc[199].to_numpy()
    preparation = prepare(sd.read(tables), Config(lag=2))[1]
    assert preparation.treatments()[["outages", "held", "scale"]].any().all()
    whole, (values, scale) = (
        preparation.apply(tables),
        NewData(preparation, sd.read(tables)).stored(Scratch(0)),
    )
    np.testing.assert_allclose(np.asarray(values), whole.values, atol=1e-4)
    np.testing.assert_allclose(np.asarray(scale), whole.scale)


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path


def test_a_file_is_private_and_goes_with_its_last_array(temporary):
    array = Scratch(0).keep(np.ones((5, 2)))
    sent = pickle.loads(pickle.dumps(array))
    assert sent[:].sum() == 10
    del sent
    Scratch(0).keep(np.ones((5, 2)))
    assert [path.stat().st_mode & 0o777 for path in temporary.glob("*.tiles")] == [0o600]
    assert array[:].sum() == 10
    del array
    gc.collect()
    assert not list(temporary.iterdir())


def test_what_a_killed_process_left_is_removed(temporary):
    program = "import os; from scdm_dist.data.disk.scratch import *; held = ScratchFile(); os._exit(0)"
    subprocess.run([sys.executable, "-c", program], check=True)
    (left,) = temporary.glob("*.tiles")
    Scratch(0).keep(np.ones((5, 2)))
    assert not left.exists()


def test_too_small_a_disk_is_refused_before_writing(temporary):
    with pytest.raises(sd.InputError, match="Set TMPDIR"):
        Scratch(0).empty(10_000, shutil.disk_usage(temporary).total // 10_000, np.float32)
