"""Jobs on a head with no CPU and a node that shares no folder with it, watched by a real Prometheus."""

import json
import math
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

import pandas as pd
import psutil
import pytest
import requests
import yaml
from pyarrow import fs
from ray.job_submission import JobSubmissionClient

import scdm_dist as sd
from benchmarks.local_cluster import actor_processes, can_hide_folders, free_port, local_cluster, node_apart
from scdm_dist.cluster.job import Job
from scdm_dist.cluster.submission import Submitter
from tests.tracking.stores import new_store

pytestmark = pytest.mark.ray
ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with local_cluster({"num_cpus": 0}, job_api=True) as cluster, ExitStack() as stack:
        if can_hide_folders():
            stack.enter_context(node_apart(cluster, 1, [tmp_path_factory.getbasetemp()]))
        else:
            cluster.add_node(num_cpus=1)
        cluster.url = f"http://{cluster.webui_url}"
        yield cluster
        agents = [psutil.Process(process.pid) for _, process in cluster.head_node.live_processes()]
        started = [child for agent in agents for child in agent.children(recursive=True)]
    assert eventually(lambda: not any(map(is_alive, started)), 30)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


@pytest.fixture
def series(tmp_path):
    sd.simulate("var", variables=6, length=400, seed=0)[0].to_csv(tmp_path / "series.csv", index=False)
    return tmp_path / "series.csv"


def submission(cluster, job, *options):
    return [BIN / "scdm", "submit", job, "--address", cluster.url, *options]


def run(command, **variables):
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **variables})


def write_job(**job):
    Path("job.yaml").write_text(yaml.safe_dump({"name": "trial", **job}))
    return "job.yaml"


def fetched(url):
    folder = mkdtemp(dir=".")
    fs.copy_files(url, str(Path(folder).absolute()))
    return sd.load(folder)


def query(database, sql):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute(sql).fetchall()


FIT_APART = """
import os, sys, ray, scdm_dist as sd
from scdm_dist.cluster.autoscaler import latest_report
ray.init(sys.argv[1])
assert not latest_report(), "a fixed cluster has an autoscaler too, which only watches"
assert not ray.get(ray.remote(lambda paths: any(map(os.path.exists, paths))).remote(sys.argv[2:]))
sd.fit(sys.argv[2], lag=2, workers=1, out="run")
"""


@pytest.mark.skipif(not can_hide_folders(), reason="no mount namespace can be made here")
def test_a_fit_on_a_node_that_sees_none_of_its_files_gives_the_same_scores(cluster, series):
    files = [series, Path.home() / "ray_bootstrap_config.yaml"]
    assert all(map(os.path.exists, files))
    done = run([sys.executable, "-c", FIT_APART, cluster.address, *files])
    assert done.returncode == 0, done.stderr
    there, here = (each.scores().fillna(0).to_numpy() for each in (sd.load("run"), sd.fit(series, lag=2)))
    assert abs(there - here).max() < 1e-4 * abs(here).max()


def test_the_small_job_leaves_a_graph_and_an_mlflow_run_which_an_attribution_job_explains(cluster, tmp_path):
    done = run(submission(cluster, ROOT / "jobs/small.yaml", "--set", "variables=6", "--out", "results"))
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("Running: scdm") == 3 and "AUPRC" in done.stdout.upper()
    assert len(done.stderr.splitlines()) == 2
    fitted = sd.load(tmp_path / "results/run")
    assert len(fitted.edges()) > 0
    assert set(query(tmp_path / "results/mlflow.db", "SELECT status FROM runs")) == {("FINISHED",)}

    again = run(submission(cluster, ROOT / "jobs/small.yaml", "--out", "results"))
    assert again.returncode == 2
    assert "is not empty" in again.stdout

    values = {"run": fitted.path, "data": tmp_path / "results/data/series.csv", "target": fitted.names[0]}
    assignments = [f"--set={name}={value}" for name, value in {**values, "workers": 1}.items()]
    plain = [BIN / "ray", "job", "submit", "--address", cluster.url, "--working-dir", ROOT / "jobs", "--"]
    out = tmp_path / "explained"
    done = run([*plain, BIN / "scdm", "submit", "attribution.yaml", "--here", *assignments, "--out", out])
    assert done.returncode == 0, done.stdout + done.stderr
    assert pd.read_parquet(out / "attributions.parquet")["total"].abs().sum() > 0


def test_a_sweep_nests_its_runs_copies_results_to_s3_and_resumes(
    cluster, series, bucket, s3_variables, tmp_path
):
    fit = (
        "scdm fit series.csv --out $out/run --lag 1 --preset paper --workers 0 --set steps=5 --set seed=$seed"
    )
    job = write_job(
        commands=[fit], sweep={"seed": [0, -1]}, files=[series.name], runtime_env={"env_vars": s3_variables}
    )
    command = submission(cluster, job, "--out", f"{bucket}/sweep")
    store = {"MLFLOW_TRACKING_URI": new_store(tmp_path / "team.db")}
    assert run(command, **store).returncode == 2
    assert fetched(f"{bucket}/sweep/seed=0/run").config.seed == 0

    done = run([*command, "--set", "seed=0,1", "--resume"], **store)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("Already done") == 1
    assert fetched(f"{bucket}/sweep/seed=1/run").config.seed == 1
    children = "SELECT value FROM tags JOIN runs USING (run_uuid) WHERE key = 'mlflow.parentRunId'"
    parents = query(tmp_path / "team.db", f"{children} AND status = 'FINISHED'")
    assert parents == 2 * query(tmp_path / "team.db", "SELECT run_uuid FROM runs WHERE name = 'trial'")


def test_following_outlasts_a_lost_connection_and_repeats_no_output(cluster, monkeypatch):
    submitter, heard, failed = Submitter(cluster.url), [], []
    submitter.submit(
        Job(name="a", commands=["scdm --version"]), "patchy", ["--out", str(Path("a").absolute())]
    )
    get_logs = JobSubmissionClient.get_job_logs

    def fail_once(client, job_id):
        if any(heard) and not failed:
            failed.append(True)
            raise requests.ConnectionError
        return get_logs(client, job_id)

    monkeypatch.setattr(JobSubmissionClient, "get_job_logs", fail_once)
    assert submitter.follow("patchy", heard.append).exit_code == 0
    assert failed and "".join(heard) == JobSubmissionClient(cluster.url).get_job_logs("patchy")


def test_another_token_is_refused(cluster):
    done = run(submission(cluster, ROOT / "jobs/small.yaml"), RAY_AUTH_TOKEN="another")
    assert done.returncode == 2
    assert "token" in done.stderr
    assert "Traceback" not in done.stderr


@contextmanager
def started(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def prometheus(cluster, folder):
    """The shipped configuration, pointed at this cluster's token and folder. Yields the API's address."""
    config = yaml.safe_load((ROOT / "dashboards/prometheus.yml").read_text())
    (scrape,) = config["scrape_configs"]
    (folder / "token").write_text(os.environ["RAY_AUTH_TOKEN"])
    scrape["authorization"]["credentials_file"] = str(folder / "token")
    files = scrape["file_sd_configs"][0]["files"]
    files[0] = files[0].replace("/tmp/ray", cluster.head_node.temp_dir)
    config["global"]["scrape_interval"] = "1s"
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    options = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/series"]
    with started(["prometheus", *options, f"--web.listen-address={address}"]):
        yield f"http://{address}/api/v1"


def answers(api, expression):
    """Grafana fills in these variables."""
    for variable, value in {"$run": ".*", "$__rate_interval": "1m", "$__range": "1h"}.items():
        expression = expression.replace(variable, value)
    try:
        reply = requests.get(f"{api}/query", {"query": expression}, timeout=30)
        reply.raise_for_status()
    except requests.RequestException:
        return []
    return [float(each["value"][1]) for each in reply.json()["data"]["result"]]


def eventually(find, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := find()) and time.monotonic() < deadline:
        time.sleep(0.5)
    return found


@contextmanager
def endless_job(cluster, series):
    """Yields once it has a worker. Stopping it must not count as a success."""
    settings = "--set steps=1000000 --set patience=1000000"
    job = write_job(commands=[f"scdm fit {series} --out $out/run --lag 1 --preset paper {settings}"])
    with started(
        submission(cluster, job, "--out", "results"), stderr=subprocess.PIPE, text=True
    ) as submitter:
        job_id = (
            next(line for line in submitter.stderr if line.startswith("Submitted")).split()[1].rstrip(".")
        )
        try:
            assert eventually(lambda: actor_processes(cluster.global_state, "WorkerActor"))
            yield
        finally:
            JobSubmissionClient(cluster.url).stop_job(job_id)
        assert "was stopped" in submitter.stderr.read()
        assert submitter.wait() == 1


@pytest.mark.skipif(not shutil.which("prometheus"), reason="Prometheus is not installed")
def test_every_panel_charts_a_live_run_and_a_stopped_job_is_no_success(cluster, series, tmp_path):
    dashboard = json.loads((ROOT / "dashboards/grafana.json").read_text())
    panels = {panel["title"]: panel["targets"][0]["expr"] for panel in dashboard["panels"]}
    assert sum(len(panel["targets"]) for panel in dashboard["panels"]) == len(panels) == 7
    with prometheus(cluster, tmp_path) as api, endless_job(cluster, series):
        assert eventually(lambda: any(answers(api, panels["Tasks per second"])))
        os.kill(*actor_processes(cluster.global_state, "WorkerActor"), signal.SIGKILL)
        assert eventually(lambda: answers(api, panels["Recoveries"])) == [1]
        for title, expression in panels.items():
            values = eventually(lambda expression=expression: answers(api, expression), 60)
            assert values, title
            assert all(math.isfinite(value) and value >= 0 for value in values), title
            assert any(values) or title == "GPU memory", title
        assert requests.get(f"{api}/label/run/values", {"match[]": "ray_scdm_progress"}).json()["data"]
