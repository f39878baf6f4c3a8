"""The pool's contract, on one embedded Ray."""

import os
import signal
from functools import partial

import numpy as np
import pytest
import ray
from hypothesis import given, settings
from hypothesis import strategies as st

from scdm_dist.cluster import pool as pool_module
from scdm_dist.cluster.connect import ray_pool
from scdm_dist.errors import InputError, RunError
from scdm_dist.execution.events import Recovered
from scdm_dist.execution.pool import ServerLostError
from tests.cluster.work import Tally, die_once, look_up, report, whereabouts

pytestmark = pytest.mark.ray
EVENTS = []


@pytest.fixture(scope="module")
def pool():
    with ray_pool(3, None, "cpu", EVENTS.append) as pool:
        yield pool


@pytest.fixture(autouse=True)
def no_earlier_events():
    EVENTS.clear()


def test_each_worker_is_a_process_with_its_share_of_the_cores(pool):
    places = list(pool.map(whereabouts, range(3)))
    assert len({pid for pid, *_ in places} - {os.getpid()}) == pool.size == 3
    assert all(threads <= max(1, os.cpu_count() // 3) for *_, threads in places)


@settings(max_examples=15)
@given(blocks=st.lists(st.integers(0, 99), max_size=40), offset=st.integers(0, 9))
def test_results_are_in_order_and_use_the_latest_shared_value(pool, blocks, offset):
    pool.share("table", np.arange(100) + offset)
    assert list(pool.map(look_up, blocks)) == [block + offset for block in blocks]


def test_a_dropped_value_leaves_the_workers(pool):
    pool.share("table", np.arange(3))
    list(pool.map(look_up, range(3)))
    pool.share("table", None)
    assert not any(pool.map(lambda worker, _: "table" in worker.shared, range(3)))


def test_results_belong_to_the_caller(pool):
    (result,) = pool.map(lambda worker, size: {"large": np.ones(size)}, [100_000])
    assert result["large"].flags.writeable


def test_work_runs_only_a_little_ahead_of_the_caller(pool):
    server = pool.serve(Tally)
    results = pool.map(report, range(1000))
    next(results)
    assert server.call("total") <= sum(range(pool_module.LEAD_PER_WORKER * pool.size))
    list(results)
    assert server.call("total") == sum(range(1000))


def test_an_error_comes_back_as_itself_after_the_results_before_it(pool):
    def fussy(worker, block):
        if block == 2:
            raise InputError("column 2 is text")
        return block

    results = pool.map(fussy, range(20))
    assert [next(results), next(results)] == [0, 1]
    with pytest.raises(InputError) as raised:
        next(results)
    assert (type(raised.value), str(raised.value)) == (InputError, "column 2 is text")


def test_the_servers_error_reaches_the_driver_through_a_worker(pool):
    pool.serve(Tally)
    with pytest.raises(KeyError, match="no such row"):
        list(pool.map(lambda worker, _: worker.server.call("refuse"), [0]))


def test_a_replaced_server_refuses_calls_meant_for_the_old_one(pool):
    old, new = pool.serve(Tally), pool.serve(Tally)
    with pytest.raises(ServerLostError):
        old.call("add", 5)
    assert new.call("total") == 0


def test_a_lost_server_is_an_error_until_it_is_served_again(pool):
    with pytest.raises(ServerLostError):
        pool.serve(Tally).call("die")
    with pytest.raises(ServerLostError):
        list(pool.map(report, range(5)))
    server = pool.serve(Tally)
    list(pool.map(report, range(5)))
    assert server.call("total") == 10


def test_a_killed_workers_blocks_are_redone_and_its_replacement_is_caught_up(pool, tmp_path):
    pool.share("table", np.arange(20))
    server = pool.serve(Tally)
    assert list(pool.map(partial(die_once, tmp_path / "died"), range(20))) == list(range(20))
    assert server.call("total") == sum(range(20))
    assert [Recovered("worker")] == EVENTS

    ray.get([member.arrival for member in pool.members])
    while len({pid for pid, *_ in pool.map(whereabouts, range(3))}) < 3:
        pass
    assert list(pool.map(partial(die_once, tmp_path / "died"), range(3))) == [0, 1, 2]


def test_a_callers_session_is_not_swapped_for_another(pool):
    with pytest.raises(InputError, match="is connected to Ray at"), ray_pool(1, "127.0.0.1:1", None, print):
        pass
    assert ray.is_initialized()


def test_work_that_kills_every_worker_is_given_up(pool, monkeypatch):
    monkeypatch.setattr(pool_module, "ATTEMPTS", 1)
    with pytest.raises(RunError, match="4 workers died on one block"):
        list(pool.map(lambda worker, _: os.kill(os.getpid(), signal.SIGKILL), [0]))
