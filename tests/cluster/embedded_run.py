"""Run as a script: use an embedded Ray until SIGTERM, and print as JSON what it did to this process."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
import ray  # A user may well have imported it first.
from ray._private import ray_constants

from scdm_dist.cluster.connect import ray_pool

INTRUDER = "import sys; from ray._raylet import GcsClient; GcsClient(address=sys.argv[1]).get_all_job_info()"


def host_state():
    handlers = [repr(signal.getsignal(number)) for number in (signal.SIGTERM, signal.SIGINT)]
    return dict(os.environ), handlers, ray_constants.ENABLE_RAY_CLUSTER, ray.is_initialized()


def admits(token):
    command = [sys.executable, "-c", INTRUDER, ray.get_runtime_context().gcs_address]
    environment = {**os.environ, "RAY_AUTH_TOKEN": token, "RAY_py_gcs_connect_timeout_s": "1"}
    return subprocess.run(command, env=environment, capture_output=True).returncode == 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(77))
    before = host_state()
    with pytest.raises(SystemExit) as ending, ray_pool(1, None, "cpu", print) as pool:
        facts = {
            "results": list(pool.map(lambda worker, block: block * 2, range(3))),
            "admits_own_token": admits(os.environ["RAY_AUTH_TOKEN"]),
            "admits_other_token": admits("another"),
        }
        scratch, started = os.environ["RAY_TMPDIR"], psutil.Process().children(recursive=True)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGTERM)).start()
        list(pool.map(lambda worker, seconds: time.sleep(seconds), [300]))
    facts["exit_code"] = ending.value.code
    facts["host_restored"] = host_state() == before
    facts["left_running"] = [process.pid for process in psutil.wait_procs(started, timeout=60)[1]]
    facts["scratch_left"] = os.access(scratch, os.F_OK)
    print(json.dumps(facts))
