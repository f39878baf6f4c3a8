"""As in measured incidents: same-step spread, lasting faults, short recordings and old normal data."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import scdm_dist as sd
from scdm_dist.cli import scdm
from scdm_dist.queries.root_causes.routes import Graph
from scdm_dist.report.incident import root_cause_section
from scdm_dist.report.sections import load_sections

CALLS = [("db", "api"), ("api", "web")]


def latencies(rows, seed, fault=slice(0), at="db", delay=15.0):
    """Each service's time adds to its caller's within the step. `cache` and `disk` act on nothing."""
    noise = np.random.default_rng(seed).normal(size=(rows, 5))
    for t in range(1, rows):
        noise[t] += 0.4 * noise[t - 1]
    own = pd.DataFrame(20 + noise, columns=["db", "api", "web", "cache", "disk"])
    own.iloc[fault, own.columns.get_loc(at)] += delay
    own[["db", "api", "web"]] = own[["db", "api", "web"]].cumsum(axis=1)
    return own


def by_service(rows, seed, **fault):
    parts = {"latency": latencies(rows, seed, **fault), "load": latencies(rows, seed + 100)}
    return pd.concat(parts, axis=1, names=["metric", "service"]).swaplevel(axis=1)


def fit(data, **options):
    return sd.fit(data, lag=1, progress=False, **options)


@pytest.fixture(scope="module")
def run():
    return fit(latencies(600, 0))


@pytest.mark.parametrize("cause", ["db", "api", "web"])
@pytest.mark.parametrize(
    ("rows", "fault"),
    [(60, slice(40, 41)), (60, slice(40, None)), (5, slice(2, 4)), (30, slice(None))],
    ids=["spike", "lasting", "five rows", "starts inside"],
)
def test_delay_that_spreads_within_the_step(run, rows, fault, cause):
    first = run.root_causes(latencies(rows, 1, fault, cause), "web").iloc[0]
    assert (first["variable"], first["time"]) == (cause, fault.start or 0)
    assert first["path"] == "db -> api -> web"["db -> api -> web".index(cause) :]


@settings(max_examples=20, deadline=None)
@given(st.integers(1, 10**6), st.floats(-1e4, 1e4), st.permutations(range(5)), st.floats(20, 2000))
def test_drift_column_order_and_the_size_of_the_fault_do_not_change_the_cause(run, seed, drift, order, delay):
    data = latencies(60, seed, slice(40, None), delay=delay).eval("disk = disk + @drift").iloc[:, order]
    causes = run.root_causes(data)
    assert causes["variable"][0] == "db"
    assert causes["score"].is_monotonic_decreasing
    assert 0.5 < causes["score"].sum() <= 1 + 1e-9


def test_cause_that_falls_to_zero_is_no_outage_even_inside_the_fitted_data():
    def metrics(rows, seed, down):
        data = latencies(rows, seed)
        data.iloc[down, :3] = data.iloc[down, :3].sub(data["db"].iloc[down], axis=0)
        return data

    normal = metrics(600, 0, slice(300, 320))
    run = fit(normal)
    assert run.root_causes(normal, "web")["variable"][0] == "db"
    for seed in range(1, 6):
        assert run.root_causes(metrics(60, seed, slice(40, None)), "web")["variable"][0] == "db"


def test_large_spike_of_a_skewed_metric_is_explained_rather_than_a_dip():
    def metrics(rows, seed):
        return latencies(rows, seed).assign(cache=lambda frame: 0.007 * np.exp(frame["cache"] - 20))

    run, data = fit(metrics(1000, 0)), metrics(60, 1)
    assert run.model().ranked[3]
    data.loc[[20, 50], "cache"] = 0.7, 1e-6
    causes = run.root_causes(data, "cache")
    assert causes.attrs["at"] == 20
    assert causes.attrs["deviation"] == pytest.approx(0.7, rel=0.1)


@pytest.mark.parametrize("held", [False, True])
def test_column_that_is_read_every_second_row(held):
    def metrics(*args):
        data = latencies(*args)
        data.loc[1::2, "cache"] = np.nan
        return data.ffill() if held else data

    causes = fit(metrics(600, 0)).root_causes(metrics(60, 1, slice(40, None)), "web").set_index("variable")
    assert causes.index[0] == "db"
    assert causes["surprise"].get("cache", 0) < 5


def test_known_edge_counts_without_a_fitted_strength():
    def metrics(rows, seed, fault=slice(0)):
        data = latencies(rows, seed)
        data.iloc[fault, 0:3] += 30
        data.iloc[fault, 3] += 12
        data.iloc[fault, 4] += 60
        return data

    known, incident = [("cache", "db"), *CALLS], metrics(60, 1, slice(40, None))
    for causes in (
        fit(metrics(600, 0), required=known).root_causes(incident, "web"),
        fit(metrics(600, 0)).root_causes(incident, "web", graph=known),
    ):
        assert causes["path"][0] == "cache -> db -> api -> web"
        assert "fitted model explains little" in causes.attrs["basis"]


@pytest.mark.parametrize("normal", [0.0, np.nan, None])
def test_variable_that_was_constant_or_absent_is_evidence(run, normal):
    data = latencies(60, 1, slice(40, None), "web").assign(errors=np.where(np.arange(60) >= 40, 7.0, 0))
    run = run if normal is None else fit(latencies(600, 0).assign(errors=normal))
    first = run.root_causes(data, "web").iloc[0]
    assert (first["variable"], first["time"], first["path"]) == ("errors", 40, "errors ?> web")


def test_symptom_without_parents_is_not_blamed_while_another_variable_is_disturbed(run):
    data = latencies(60, 1, slice(40, None), "cache")
    data.loc[40:, "disk"] += 25
    causes = run.root_causes(data, "cache")
    assert causes["path"].tolist()[:2] == ["disk ?> cache", "cache"]
    assert "timing alone" in causes.attrs["basis"]


def test_sensor_that_stops_following_its_cause():
    def signals(rows, seed):
        random = np.random.default_rng(seed)
        command = np.repeat(np.arange(rows) % 2, random.integers(8, 30, rows))[:rows].astype(float)
        position = np.roll(command, 1) + random.normal(0, 0.02, rows)
        return pd.DataFrame(
            {"command": command, "position": position, "heat": random.normal(size=rows), "alarm": 0.0}
        )

    run = fit(
        signals(1500, 0), required=[("command", "position"), ("position", "alarm"), ("command", "alarm")]
    )
    data = signals(100, 1)
    jam = int(data["command"].diff()[50:].abs().idxmax())
    data.loc[jam:, "position"], data.loc[jam + 4 :, "alarm"] = data["position"][jam], 1
    causes = run.root_causes(data[: jam + 8], "alarm")
    assert causes["variable"][0] == "position"


def test_switch_that_parts_from_its_peers_needs_no_edge():
    def switches(rows, seed):
        random = np.random.default_rng(seed)
        state = np.repeat(np.arange(rows) % 2, random.integers(10, 20, rows))[:rows, None]
        return pd.DataFrame(state + random.normal(0, 0.05, (rows, 5))).add_prefix("switch").assign(alarm=0.0)

    run, data = fit(switches(300, 0), allowed=[("switch0", "switch1")]), switches(100, 1)
    data.loc[85:, "switch3"], data.loc[88:, "alarm"] = 1 - data["switch3"], 1
    assert run.root_causes(data, "alarm").iloc[0][["variable", "time"]].tolist() == ["switch3", 85]


def test_equation_that_reads_a_known_effect_within_the_step_is_contradicted():
    known, fitted = np.array([[0, 1], [1, 2]]), np.array([[2, 0], [2, 1], [0, 1], [2, 3]])
    same_step = np.array([True, False, True, True])
    assert Graph(known, fitted, same_step, *np.zeros((3, 4), bool)).contradicted(4).tolist() == [0]


def test_cycle_that_no_calendar_keeps_is_not_trusted_months_later():
    def metrics(start, rows, phase, *fault):
        data = latencies(rows, phase, *fault)
        data["disk"] = 0.01 * data["disk"] + np.sin(2 * np.pi * (np.arange(rows) + phase) / 11)
        return data.set_axis(pd.date_range(start, periods=rows, freq="5min"))

    run = fit(metrics("2024-01-01", 600, 0))
    assert run.treatments().filter(like="cycle").loc["disk"].any()
    for phase in (2, 7):
        causes = run.root_causes(metrics("2024-06-01", 5, phase, slice(2, 4), "web"), "web")
        assert causes["variable"][0] == "web"


def test_graph_and_answer_by_service(tmp_path):
    by_service(600, 0).to_csv(tmp_path / "normal.csv")
    run, data = fit(tmp_path / "normal.csv", required=CALLS), by_service(5, 1, fault=slice(2, 4))
    assert len(run.preparation.known_edges["required"]) == 4
    causes = run.root_causes(data.drop(columns=[("disk", "load")]), ("web", "latency"), by="service")
    assert causes["service"].is_unique
    assert causes.iloc[0][["service", "path"]].tolist() == ["db", "db/latency -> api/latency -> web/latency"]
    assert root_cause_section(causes).table.columns[0].cells[0] == "db"
    with pytest.warns(UserWarning, match="proxy"):
        bridged = run.root_causes(data, ("web", "latency"), graph=[("db", "proxy"), ("proxy", "web")])
    assert bridged["path"][0].startswith("db/latency -> ")
    for question, message in [({"by": "host"}, "no level"), ({"graph": [("db", "www")]}, "www")]:
        with pytest.raises(sd.InputError, match=message):
            run.root_causes(data, **question)
    with pytest.raises(sd.InputError, match="lacks"):
        run.root_causes(data[["web"]])


def test_preset_paper_gives_an_answer():
    run = fit(latencies(300, 0), preset="paper", steps=5)
    assert run.root_causes(latencies(60, 1, slice(40, 45)), "web", graph=CALLS)["variable"][0] == "db"


@pytest.mark.parametrize("fault", [slice(40, None), slice(0)], ids=["incident", "noise"])
def test_command_table_and_report_agree(run, tmp_path, fault):
    folder, data = sd.load(run.save(tmp_path / "run")).path, latencies(60, 1, fault)
    data.set_axis(pd.date_range("2024-03-01", periods=60, freq="min", name="time")).to_csv(
        tmp_path / "new.csv"
    )
    result = CliRunner().invoke(
        scdm, ["root-cause", str(folder), str(tmp_path / "new.csv"), "--target", "web"]
    )
    stored, (section,) = pd.read_parquet(folder / "root_causes.parquet"), load_sections(folder)
    assert result.output.splitlines()[0] == stored.attrs["answer"] == section.conclusion
    if fault.stop == 0:
        assert section.conclusion.startswith("No incident")
        assert (section.table, section.figures) == (None, [])
        assert stored["score"].sum() < 0.05
        assert stored["note"].str.startswith("no incident").all()
    else:
        for words in ("db ", "at 2024-03-01 00:40:00", "rose from about ", "db -> api -> web", "score"):
            assert words in section.conclusion
        assert [chart.title for chart in section.figures] == ["1. db", "2. api", "3. web"]
        assert section.figures[0].series[0].y == pytest.approx(data["db"].tolist())


@pytest.mark.parametrize("setting", [{"ignore": ["alarm"]}, {"first_variables": 5}])
def test_a_variable_that_was_left_out_of_the_fit_is_not_blamed(setting):
    normal = latencies(600, 0).assign(alarm=np.random.default_rng(0).random(600))
    incident = latencies(60, 1, slice(40, None)).assign(alarm=100.0 * (np.arange(60) >= 39))
    causes = fit(normal, **setting).root_causes(incident, "web")["variable"].tolist()
    assert causes[0] == "db" and "alarm" not in causes
