"""The python and sh blocks of each page run, in order, in one empty folder and one namespace."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!\w+:|#)([^)#\s]+)")


def run_examples(page):
    text = page.read_text(encoding="utf-8")
    namespace = sys.modules["__main__"].__dict__
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        padding = "\n" * text.count("\n", 0, block.start(2))  # so that errors give the page's line numbers
        if language == "python":
            exec(compile(padding + code, str(page), "exec"), namespace)
        else:
            subprocess.run(["bash", "-e", "-c", padding + code, page.name], check=True)


def run_page(page):
    """In a new interpreter, so that a page relies on no import but its own."""
    driver = (
        "import runpy, sys, pathlib; runpy.run_path(sys.argv[1])['run_examples'](pathlib.Path(sys.argv[2]))"
    )
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        [sys.executable, "-c", driver, __file__, page],
        env={**os.environ, "PATH": path, "MPLBACKEND": "agg"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def name_of(page):
    return page.name


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=name_of
)
def test_examples_run(page):
    result = run_page(page)
    assert result.returncode == 0, result.stderr[-4000:]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    assert [link for link in LINK.findall(prose) if not (page.parent / link).exists()] == []


def test_blocks_share_their_folder_and_a_broken_one_fails(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```sh\necho 7 > n\n```\n```python\nprint(open('n').read())\n```\n```sh\nfalse\ntrue\n```\n"
    )
    result = run_page(page)
    assert (result.stdout.strip(), result.returncode) == ("7", 1)
