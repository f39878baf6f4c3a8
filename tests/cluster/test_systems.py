"""Nothing that only Unix has is needed. No test runs on Windows itself."""

import subprocess
import sys

WITHOUT_UNIX = """
import builtins, importlib, pkgutil
load = builtins.__import__

def as_on_windows(name, globals=None, *args, **keywords):
    if name in ("fcntl", "resource", "pwd", "grp", "termios") and globals["__name__"].startswith("scdm_dist"):
        raise ModuleNotFoundError(name)
    return load(name, globals, *args, **keywords)

builtins.__import__ = as_on_windows
import scdm_dist as sd
for module in pkgutil.walk_packages(sd.__path__, "scdm_dist."):
    importlib.import_module(module.name)
run = sd.fit(sd.simulate("var", variables=4, length=200)[0], lag=1, out="run")
assert run.peak_memory["driver"] > 1e7
"""


def test_every_module_imports_and_a_fit_runs_without_unixs_modules():
    done = subprocess.run([sys.executable, "-c", WITHOUT_UNIX], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
