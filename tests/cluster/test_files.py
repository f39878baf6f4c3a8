"""The job files and cluster descriptions, as far as they can be checked without a cloud."""

import itertools
import shlex
import tomllib
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.version import Version

from scdm_dist.cli import scdm
from scdm_dist.cluster.job import JOB_FILE, Job, load_job, pack
from scdm_dist.config import Config
from scdm_dist.errors import InputError

ROOT = Path(__file__).parents[2]
JOBS = sorted((ROOT / "jobs").glob("*.yaml"))


def pinned(package):
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    return next(line.partition("==")[2] for line in lines if line.startswith(f"{package}=="))


def assert_understood(words):
    """The command exists and has every option used, and every `--set` of a fit is a setting."""
    options = {name for parameter in scdm.get_command(None, words[0]).params for name in parameter.opts}
    assert {word.partition("=")[0] for word in words if word.startswith("--")} <= options
    if words[0] == "fit":
        settings = {after.partition("=")[0] for word, after in itertools.pairwise(words) if word == "--set"}
        assert settings <= set(Config.model_fields)


@pytest.mark.parametrize("path", JOBS, ids=lambda path: path.stem)
def test_a_ready_job_uses_commands_and_settings_that_exist(path):
    blanks = [name for name, value in yaml.safe_load(path.read_text())["values"].items() if value is None]
    job = load_job(path, tuple(f"{name}=x" for name in blanks))
    assert job.name == path.stem
    for words in job.arguments(job.points()[0], Path("/out")):
        assert_understood(words)


@given(st.text())
def test_a_value_stays_one_word(text):
    job = Job(name="a", commands=["scdm fit $data --out $out/run"], values={"data": text})
    assert job.arguments({}, Path("/a b")) == [["fit", text, "--out", "/a b/run"]]


def test_a_sweep_has_every_combination_and_can_be_changed():
    job = load_job(ROOT / "jobs/sweep.yaml", ("data=x", "seed=7,8"))
    assert [tuple(point.values()) for point in job.points()] == list(itertools.product("78", "36"))


def test_values_reach_the_commands_as_they_were_typed_also_on_the_head(tmp_path):
    (tmp_path / "job.yaml").write_text(
        "name: a\ncommands: [scdm root-cause $sensor $at $day $flag]\n"
        "values:\n  sensor: 010\n  at: 12:30\n  day: 2019-01-01\nsweep: {flag: [no, 1.10]}"
    )
    pack(load_job(tmp_path / "job.yaml"), tmp_path)
    job = load_job(tmp_path / JOB_FILE)
    assert [job.arguments(point, tmp_path) for point in job.points()] == [
        [["root-cause", "010", "12:30", "2019-01-01", flag]] for flag in ("no", "1.10")
    ]


@pytest.mark.parametrize(
    ("text", "assignments", "complaint"),
    [
        ("[", (), "Cannot read"),
        ("", (), "not a job file"),
        ("{name: a, commands: [scdm demo], swep: {}}", (), "swep"),
        ("{name: a, commands: [scdm demo], values: {data: }}", (), "needs --set data="),
        ("{name: a, commands: [scdm demo]}", ("lag=3",), "name of this job"),
        ("{name: a, commands: [scdm fit $data]}", (), "uses 'data'"),
        ("{name: a, commands: [ls]}", (), "start with scdm"),
        ("{name: a, commands: [scdm demo], sweep: {seed: []}}", (), "combinations"),
    ],
)
def test_a_faulty_job_is_refused(tmp_path, text, assignments, complaint):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(InputError, match=complaint):
        load_job(tmp_path / "job.yaml", assignments)


@pytest.mark.ray
def test_cluster_yaml_fits_rays_schema_and_installs_pinned_versions():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert all((ROOT / source).exists() for source in config["file_mounts"].values())
    for role in ("head", "worker"):
        installs = [command for command in config[f"{role}_setup_commands"] if "pip install" in command]
        assert installs
        assert all("constraints.txt" in command for command in installs)
    head, gpu = (config["available_node_types"][name] for name in ("head", "gpu"))
    assert not head["node_config"]["ImageId"].startswith("resolve:"), "the head's role cannot read SSM"
    assert any("cuda" in command for command in config["worker_setup_commands"])
    assert "GPU" not in head["resources"]
    assert gpu["resources"]["GPU"] > 1
    assert gpu["min_workers"] < gpu["max_workers"]


@pytest.mark.parametrize("package", ["ray", "torch"])
def test_no_minor_version_after_the_tested_one_is_admitted_where_private_names_are_used(package):
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (admitted,) = (each.specifier for each in map(Requirement, listed) if each.name == package)
    tested = Version(pinned(package))
    assert tested in admitted
    assert f"{tested.major}.{tested.minor + 1}" not in admitted


def test_the_kuberay_job_agrees_with_the_project():
    spec = yaml.safe_load((ROOT / "jobs/kuberay/rayjob.yaml").read_text())["spec"]
    assert spec["rayClusterSpec"]["authOptions"] == {"mode": "token"}
    assert spec["rayClusterSpec"]["rayVersion"] == pinned("ray")
    assert f"rayproject/ray:{pinned('ray')}-" in (ROOT / "jobs/kuberay/Dockerfile").read_text()
    _, *words = shlex.split(spec["entrypoint"])
    assert_understood(words)
    load_job(ROOT / "jobs" / Path(words[1]).name, (words[words.index("--set") + 1],))
