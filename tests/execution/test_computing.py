"""The settings that work runs under, and that the caller gets its own back."""

import threading
import time
from contextlib import ExitStack
from functools import partial

import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

import scdm_dist as sd
from scdm_dist.execution.computing import computing
from tests.api.systems import quick_fit

B = torch.backends
OPERATIONS = (B.cuda.matmul, B.cudnn.conv, B.cudnn.rnn, B.mkldnn.matmul, B.mkldnn.conv, B.mkldnn.rnn)
CHOICES = [
    *(partial(torch.set_float32_matmul_precision, level) for level in ("highest", "high", "medium")),
    *(partial(setattr, each, "allow_tf32", on) for each in (B.cuda.matmul, B.cudnn) for on in (True, False)),
    *(
        partial(setattr, each, "fp32_precision", precision)
        for each in (B, B.cudnn, *OPERATIONS)
        for precision in ("tf32", "ieee")
    ),
    partial(setattr, B.mkldnn.matmul, "fp32_precision", "bf16"),
]


def reset():
    torch.set_float32_matmul_precision("highest")
    for each in (B, B.cudnn, *OPERATIONS):
        each.fp32_precision = "none"
    B.cudnn.allow_tf32 = True


@pytest.fixture(autouse=True)
def torchs_defaults():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
    reset()


def precisions():
    return [each.fp32_precision for each in (B, B.cudnn, *OPERATIONS)]


def older_switches():
    """None where torch refuses to say, because the newer ones disagree."""
    found = []
    for read in (
        torch.get_float32_matmul_precision,
        lambda: B.cuda.matmul.allow_tf32,
        lambda: B.cudnn.allow_tf32,
    ):
        try:
            found.append(read())
        except RuntimeError:
            found.append(None)
    return found


def is_full_precision():
    return set(precisions()) <= {"none", "ieee"} and older_switches() == ["highest", False, False]


@given(st.lists(st.sampled_from(CHOICES), max_size=4))
def test_any_choice_of_precision_is_set_aside_and_comes_back(choices):
    reset()
    for choose in choices:
        choose()
    before, older = precisions(), older_switches()
    with pytest.raises(ZeroDivisionError), computing():
        assert is_full_precision()
        raise ZeroDivisionError
    assert precisions() == before
    assert all(then in (None, now) for then, now in zip(older, older_switches(), strict=True))


def test_a_fit_under_autocast_and_low_precision_gives_the_same_scores():
    expected, seen = quick_fit().scores(), set()
    torch.set_float32_matmul_precision("medium")
    with torch.autocast("cpu"):
        run = quick_fit(listeners=[lambda _: seen.add(is_full_precision())])
        assert torch.is_autocast_enabled("cpu")
    assert seen == {True}
    assert run.scores().equals(expected)
    assert torch.get_float32_matmul_precision() == "medium"


def test_of_overlapping_blocks_the_last_to_end_restores_the_settings():
    torch.set_float32_matmul_precision("high")
    first, second = ExitStack(), ExitStack()
    first.enter_context(computing())
    second.enter_context(computing())
    first.close()
    assert is_full_precision()
    second.close()
    assert torch.get_float32_matmul_precision() == "high"


def test_threads_are_left_as_they_were():
    torch.set_num_threads(2)
    with threadpool_limits(2, "blas"):
        before = threadpool_info(), set(threading.enumerate())
        with computing():
            assert torch.get_num_threads() == 2
            pools = [pool for pool in threadpool_info() if pool.get("threading_layer") == "pthreads"]
            assert all(pool["num_threads"] == 1 for pool in pools)
        assert (threadpool_info(), set(threading.enumerate())) == before


@pytest.mark.skipif(
    not any(pool["prefix"] == "libgomp" for pool in threadpool_info()), reason="torch has no GNU OpenMP here"
)
def test_a_waiting_thread_sleeps():
    """Each pause is shorter than OpenMP's usual spin, so by default no thread would sleep in it."""
    torch.set_num_threads(2)
    values, pauses = torch.ones(2**17), 200

    def sleeps():
        tasks = (psutil.Process(thread.id) for thread in psutil.Process().threads())
        return sum(task.num_ctx_switches().voluntary for task in tasks)

    with computing():
        before = sleeps()
        for _ in range(pauses):
            values += 1
            until = time.perf_counter() + 3e-4
            while time.perf_counter() < until:
                pass
        assert sleeps() - before > pauses / 2


@pytest.mark.gpu
def test_tf32_changes_no_score_on_a_gpu():
    series, _ = sd.simulate("additive", variables=100, length=1000, seed=0)
    expected = sd.fit(series, lag=3, device="cuda", progress=False).scores()
    torch.set_float32_matmul_precision("high")
    scores = sd.fit(series, lag=3, device="cuda", progress=False).scores()
    assert (scores - expected).abs().max(axis=None) < 1e-3 * expected.abs().max(axis=None)
