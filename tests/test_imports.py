"""What each way in loads. Each case needs an interpreter of its own."""

import subprocess
import sys

import pytest

from tests.api.systems import quick_fit

HEAVY = {"torch", "pandas", "numpy", "pydantic", "scipy", "pyarrow", "matplotlib", "ray", "mlflow"}
FIT = """
import scdm_dist as sd
series, _ = sd.simulate('var', variables=5, length=400)
sd.fit(series, lag=2, steps=5, preset={!r})
"""


def loaded_by(code):
    script = f"{code}\nimport sys; print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return set(result.stdout.splitlines()[-1].split())


@pytest.mark.parametrize(
    "code",
    [
        "import scdm_dist",
        "import scdm_dist.tracking.tracker",
        "import sys; from scdm_dist.cli import main; sys.argv[1:] = ['--help']\ntry: main()\n"
        "except SystemExit as exit: assert not exit.code",
    ],
    ids=["package", "tracker", "help"],
)
def test_nothing_heavy_is_loaded_at_the_start(code):
    assert not loaded_by(code) & HEAVY


def test_a_job_and_a_report_load_only_what_they_need(tmp_path):
    assert not loaded_by("import scdm_dist.cli.job") & {"torch", "pandas", "pyarrow", "ray", "mlflow"}
    quick_fit(out=tmp_path / "run")
    report = "from scdm_dist.cli import scdm; scdm(['report', 'run'], standalone_mode=False)"
    assert not loaded_by(report) & {"torch", "matplotlib"}


@pytest.mark.parametrize("preset", ["screened", "paper"])
def test_a_fit_in_this_process_loads_only_what_it_needs(preset):
    loaded = loaded_by(FIT.format(preset))
    assert "torch" in loaded
    assert not loaded & {"ray", "mlflow", "matplotlib", "networkx", "torch._dynamo"}
