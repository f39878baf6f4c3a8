"""The embedded Ray keeps to itself: every network system call of every process is watched."""

import atexit
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import ray

from scdm_dist.cluster.connect import ray_pool
from scdm_dist.cluster.embedded import embedded_ray
from scdm_dist.cluster.submission import Submitter
from scdm_dist.errors import InputError

pytestmark = pytest.mark.ray
SCRIPT = Path(__file__).with_name("embedded_run.py")
LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def succeeds(*command):
    return shutil.which(command[0]) and subprocess.run(command, capture_output=True).returncode == 0


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """The script's report, its home folder, and its trace if this machine can take one."""
    home, trace = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("trace") / "calls"
    calls = "trace=bind,listen,connect,sendto,sendmsg,sendmmsg"
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-yy", "-s0", "-e", calls, "-o", str(trace)]
    command = [*(strace if succeeds(*strace, "true") else []), sys.executable, str(SCRIPT)]
    trace.unlink(missing_ok=True)
    done = subprocess.run(command, env={**os.environ, "HOME": str(home)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), home, trace


def addresses(trace, calls):
    lines = [line for line in trace.read_text().splitlines() if re.match(rf"\d+ +({calls})\(", line)]
    found = (re.search(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', line) for line in lines)
    return [(match[1], match.string) for match in found if match]


def test_it_contacts_nothing_and_listens_on_loopback(watched):
    _, _, trace = watched
    if not trace.exists():
        pytest.skip("strace cannot run here")
    contacted = addresses(trace, "connect|sendto|sendmsg|sendmmsg")
    assert contacted
    assert [line for host, line in contacted if host not in LOOPBACK or "htons(53)" in line] == []
    listening = re.findall(r"listen\(\d+<TCP(?:v6)?:\[\[?(.*?)\]?:\d+\]>", trace.read_text())
    assert listening
    assert set(listening) <= LOOPBACK


def test_it_needs_its_token(watched):
    facts, _, _ = watched
    assert facts["results"] == [0, 2, 4]
    assert facts["admits_own_token"]
    assert not facts["admits_other_token"]


def test_sigterm_reaches_the_callers_handler_and_leaves_nothing_behind(watched):
    facts, home, _ = watched
    assert facts["exit_code"] == 77
    assert facts["host_restored"]
    assert facts["left_running"] == []
    assert not facts["scratch_left"]
    assert list(home.iterdir()) == []


@pytest.mark.parametrize(
    ("workers", "address", "device", "complaint"),
    [
        (100_000, None, "cpu", "too many for this machine"),
        (1, None, "cuda:1", "CUDA_VISIBLE_DEVICES"),
        (1, "http://127.0.0.1:8265", None, "scdm submit"),
        (1, "nonsense", None, "a host and a port"),
    ],
)
def test_what_cannot_be_had_is_refused_before_ray_starts(workers, address, device, complaint):
    with pytest.raises(InputError, match=complaint), ray_pool(workers, address, device, print):
        pass


def test_an_address_where_nothing_listens_is_refused():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(InputError, match="No Ray cluster answers"), ray_pool(1, address, None, print):
            pass
        with pytest.raises(InputError, match=r"answers at http://\*\*\*@127"):
            Submitter(f"http://ada:hunter2@{address}")


def test_a_worker_that_hangs_on_its_way_out_does_not_outlive_the_run():
    @ray.remote
    class Hanging:
        def pid(self):
            return os.getpid()

        def leave(self):
            for number in (signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, signal.SIG_IGN)
            atexit.register(time.sleep, 60)
            ray.actor.exit_actor()

    with embedded_ray(cpus=1, gpus=0):
        actor = Hanging.remote()
        stuck = psutil.Process(ray.get(actor.pid.remote()))
        with pytest.raises(ray.exceptions.RayActorError):
            ray.get(actor.leave.remote())
    psutil.wait_procs([stuck], timeout=3)
    assert not stuck.is_running() or stuck.status() == psutil.STATUS_ZOMBIE
