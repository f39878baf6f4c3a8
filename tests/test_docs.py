"""The python and sh blocks of each page run, in order, in one empty folder and one namespace.

An `output` block shows what the block before it prints. `python tests/test_docs.py PAGE` rewrites them.
"""

import io
import os
import re
import runpy
import subprocess
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```$(?:\n\n```output\n(.*?)^```$)?", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)")
CODE = re.compile(r"```.*?```", re.DOTALL)
NUMBER = re.compile(r"(-?\d+(?:\.\d+)?)")


def printed_by_blocks(page):
    text = page.read_text(encoding="utf-8")
    namespace = sys.modules["__main__"].__dict__
    for block in BLOCK.finditer(text):
        language, code, _ = block.groups()
        padding = "\n" * text.count("\n", 0, block.start(2))  # so that errors give the page's line numbers
        if language == "python":
            with redirect_stdout(io.StringIO()) as stdout:
                exec(compile(padding + code, str(page), "exec"), namespace)
            yield block, stdout.getvalue()
        else:
            command = ["bash", "-e", "-c", padding + code, page.name]
            yield block, subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def run_examples(page):
    for block, printed in printed_by_blocks(page):
        print(printed, end="")
        assert block[3] is None or reads_the_same(printed, block[3]), f"Shown:\n{block[3]}Printed:\n{printed}"


def rewrite_output(page):
    with TemporaryDirectory() as folder, chdir(folder):
        outputs = [(block, printed) for block, printed in printed_by_blocks(page) if block[3] is not None]
    text = page.read_text(encoding="utf-8")
    for block, printed in reversed(outputs):
        text = text[: block.start(3)] + re.sub(r" +\n", "\n", printed) + text[block.end(3) :]
    page.write_text(text, encoding="utf-8")


def reads_the_same(printed, shown):
    """Another processor may round a last digit the other way."""
    ours, theirs = (NUMBER.split(" ".join(text.split())) for text in (printed, shown))
    return ours[::2] == theirs[::2] and all(
        abs(float(one) - float(other)) <= 1.01 * 10 ** -len(other.partition(".")[2])
        for one, other in zip(ours[1::2], theirs[1::2], strict=True)
    )


def anchors(page):
    headings = re.findall(r"^#+ (.*)", CODE.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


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
    for file, anchor in LINK.findall(re.sub(r"`[^`\n]*`", "", CODE.sub("", page.read_text("utf-8")))):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_reference_is_current():
    made = runpy.run_path(str(ROOT / "docs/api.py"))["page"]()
    assert made == (ROOT / "docs/api.md").read_text("utf-8"), "Run python docs/api.py"


@pytest.mark.parametrize(
    ("shown", "same"), [("a  1.25\n", True), ("a 1.26", True), ("a 1.27", False), ("b 1.25", False)]
)
def test_shown_output_may_differ_only_in_a_last_digit(shown, same):
    assert reads_the_same("a 1.25\n", shown) == same


def test_blocks_share_their_folder_and_a_broken_one_fails(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```sh\necho 7 > n\n```\n```python\nprint(open('n').read())\n```\n```sh\nfalse\ntrue\n```\n"
    )
    result = run_page(page)
    assert (result.stdout.strip(), result.returncode) == ("7", 1)


if __name__ == "__main__":
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    rewrite_output(Path(sys.argv[1]).absolute())
