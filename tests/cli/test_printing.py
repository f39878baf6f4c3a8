import pandas as pd
from click.testing import CliRunner
from rich.cells import cell_len

from scdm_dist.cli import scdm
from scdm_dist.cli.printing import frame_text

LONG = [f"checkout_service_{part}_request_duration_seconds_p99" for part in ("cart", "payment")]
EDGES = pd.DataFrame(
    {"source": LONG, "target": LONG[::-1], "score": [12.345, 2.0], "directed": [True, False]}
)


def test_a_table_too_wide_for_the_terminal_keeps_its_names_whole_and_its_numbers_in_view(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = frame_text(EDGES, 1).splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[:2] == [f"source: {LONG[0]}", f"    target: {LONG[1]}  score: 12.3"]
    assert lines[-1] == "... and 1 more"


def test_columns_line_up_under_wide_letters(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = frame_text(pd.DataFrame({"name": ["気温", "rain"], "n": [1, 2]}), 5).splitlines()
    assert len(lines) == 3 and len(set(map(cell_len, lines))) == 1


def test_the_list_of_commands_cuts_no_summary_short():
    assert "...\n" not in CliRunner().invoke(scdm, ["--help"]).output.partition("Commands:")[2]
