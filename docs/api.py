"""Rewrites api.md below its marker, from the docstrings. Run it with `python docs/api.py`."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import click

import scdm_dist as sd
from scdm_dist.attribution.effects import Effects
from scdm_dist.cli import scdm
from scdm_dist.evaluation.checks import GraphChecks
from scdm_dist.report.page import EDGE_COLUMNS

PAGE = Path(__file__).with_suffix(".md")
MARKER = "<!-- The rest is made from the docstrings: edit those, then run `python docs/api.py`. -->"
RESULTS = {"run": sd.Run, "effects": Effects, "checks": GraphChecks}
"""By the name that the guides give one."""


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    names = list(header)
    lines = [" | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row) for row in (names, *rows)]
    return "\n".join([f"| {lines[0]} |", "|---" * len(names) + "|", *(f"| {line} |" for line in lines[1:])])


def call(name: str, function: Callable[..., Any]) -> str:
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"`{name}{inspect.Signature(plain)}`"


def prose(docstring: str) -> str:
    """With its `Args:` block as a table, and its indented equations as they are."""

    def arguments(block: re.Match[str]) -> str:
        entries = re.split(r"\n(?=\S)", textwrap.dedent(block[1]).strip())
        rows = [(f"`{name}`", text) for name, _, text in (entry.partition(":") for entry in entries)]
        return table(("Argument", "Meaning"), rows) + "\n"

    return re.sub(r"Args:\n((?: +.*\n)+)", arguments, docstring + "\n").strip()


def entry(name: str, function: Callable[..., Any]) -> str:
    return f"### `{name}`\n\n{call(name, function)}\n\n{prose(inspect.getdoc(function) or '')}".strip()


def attributes(kind: type) -> Iterator[tuple[str, str]]:
    """The public fields and properties that have a docstring."""
    (definition,) = ast.parse(inspect.getsource(kind)).body
    methods = [node for node in definition.body if getattr(node, "name", "") == "__init__"]
    for statement, text in (pair for scope in (definition, *methods) for pair in pairwise(scope.body)):
        documented = isinstance(text, ast.Expr) and isinstance(text.value, ast.Constant)
        if documented and isinstance(statement, ast.Assign | ast.AnnAssign):
            yield re.match(r"(?:self\.)?(\w+)", ast.unparse(statement))[1], text.value.value
    for name, member in vars(kind).items():
        if isinstance(member, property | cached_property) and member.__doc__:
            yield name, member.__doc__


def result(name: str, kind: type) -> Iterator[str]:
    yield f"## `{kind.__name__}`"
    yield prose(inspect.getdoc(kind) or "")
    rows = [(f"`{name}.{field}`", text) for field, text in attributes(kind) if not field.startswith("_")]
    rows += [
        (call(f"{name}.{method}", member), inspect.getdoc(member) or "")
        for method, member in vars(kind).items()
        if inspect.isfunction(member) and not method.startswith("_")
    ]
    yield table(("Member", "Meaning"), rows)


def settings() -> Iterator[str]:
    yield "## Settings"
    yield f"{inspect.getdoc(sd.Config)} `scdm settings` prints this list."
    for group in sd.Config.__bases__:
        yield f"### {group.__name__.removesuffix('Settings')} settings"
        rows = [
            (f"`{name}`" if field.default in (None, ()) else f"`{name}={field.default}`", field.description)
            for name, field in group.model_fields.items()
        ]
        yield table(("Setting and default", "Meaning"), rows)


def commands() -> Iterator[str]:
    root, rows = click.Context(scdm), []
    for name in scdm.list_commands(root):
        command = scdm.get_command(root, name)
        arguments = command.collect_usage_pieces(click.Context(command))[1:]
        rows.append((f"`{' '.join(['scdm', name, *arguments])}`", command.short_help))
    yield "## Commands"
    yield "`scdm COMMAND --help` lists a command's options."
    yield table(("Command", "What it does"), rows)


def page() -> str:
    functions = {
        name: member for name in sorted(sd.__all__) if inspect.isfunction(member := getattr(sd, name))
    }
    parts = [
        PAGE.read_text("utf-8").partition(MARKER)[0] + MARKER,
        "## The columns of `edges()`",
        table(("Column", "Meaning"), ((f"`{name}`", text) for name, text in EDGE_COLUMNS.items())),
        "## Functions",
        *(entry(f"sd.{name}", function) for name, function in functions.items()),
        *(part for name, kind in RESULTS.items() for part in result(name, kind)),
        *settings(),
        *commands(),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
