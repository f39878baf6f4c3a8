import gzip

import numpy as np
import pandas as pd
import pytest

from scdm_dist.data.read import read
from scdm_dist.errors import InputError

TIMES = pd.date_range("2024-01-12", periods=12, freq="6h", name="time")
RANDOM = np.random.default_rng(0).normal([0, 0, 1500], [1, 1, 300], (12, 3)).round(2)
TABLE = pd.DataFrame(RANDOM, TIMES, ["north", "south", "flow"])
PLAIN = TABLE.to_csv()
HEAD, BODY = PLAIN.split("\n", 1)


def saved(tmp_path, text, name="table.csv", encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return tmp_path / name


def spelled(number, **options):
    return TABLE.map(number).to_csv(**options)


WAYS = {
    "byte order mark": "\ufeff" + PLAIN,
    "windows lines": PLAIN.replace("\n", "\r\n"),
    "old mac lines": PLAIN.replace("\n", "\r"),
    "tabs": TABLE.to_csv(sep="\t"),
    "bars": TABLE.to_csv(sep="|"),
    "spaces after commas": PLAIN.replace(",", ", "),
    "all quoted": TABLE.to_csv(quoting=1),
    "decimal commas": TABLE.to_csv(sep=";", decimal=","),
    "quoted decimal commas": TABLE.to_csv(decimal=","),
    "thousands commas": spelled("{:,.2f}".format),
    "thousands points": spelled(lambda x: f"{x:,.2f}".translate({44: 46, 46: 44}), sep=";"),
    "accountants' negatives": spelled(lambda x: f"({-x})" if x < 0 else str(x)),
    "separator line": "sep=;\n" + TABLE.to_csv(sep=";"),
    "title": "River gauges, 2024\n\n" + PLAIN,
    "padded title": "River gauges,,,\nExported,2024-02-01,,\n,,,\n" + PLAIN,
    "comments": "# gauges\n# version 2\n" + PLAIN,
    "units": f"{HEAD}\nUTC,m,m,m3/s\n{BODY}",
    "group titles": ",level,level,water\n" + PLAIN,
    "total": PLAIN + "Total,1,2,3\n",
    "padding": PLAIN.replace("\n", ",\n") + ",,,,\n,,,,\n",
    "row numbers": TABLE.reset_index().to_csv(),
    "day first": TABLE.to_csv(date_format="%d/%m/%Y %H:%M"),
    "month first": TABLE.to_csv(date_format="%m/%d/%y %I:%M %p"),
    "dotted dates": TABLE.to_csv(date_format="%d.%m.%Y %H:%M", sep=";", decimal=","),
    "month names": TABLE.to_csv(date_format="%d %b %Y %H:%M"),
    "bare midnight": PLAIN.replace(" 00:00:00", ""),
    "date and time apart": "date," + PLAIN.replace(" ", ","),
    "unix seconds": TABLE.set_axis(TIMES.as_unit("s").asi8).rename_axis("timestamp").to_csv(),
    "unix milliseconds": TABLE.set_axis(TIMES.as_unit("ms").asi8).rename_axis("ts").to_csv(),
    "compact digits": TABLE.to_csv(date_format="%Y%m%d%H%M"),
    "spreadsheet serials": TABLE.set_axis(45303 + np.arange(12) / 4).rename_axis("time").to_csv(),
    "newest first": TABLE[::-1].to_csv(),
    "long": TABLE.reset_index().melt("time").to_csv(index=False),
    "long with a unit": TABLE.reset_index().melt("time").assign(unit="m", quality=1).to_csv(index=False),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_saving_a_table_reads_the_same(tmp_path, way):
    series = read(saved(tmp_path, WAYS[way]))
    assert series.names == ("north", "south", "flow")
    np.testing.assert_allclose(series.values, RANDOM)
    assert list(series.times) == list(TIMES)


@pytest.mark.parametrize("options", [{"delimiter": ","}, {}, {"fmt": "%12.4f"}])
def test_a_table_without_names_keeps_its_first_row(tmp_path, options):
    np.savetxt(tmp_path / "bare.txt", RANDOM, **options)
    series = read(tmp_path / "bare.txt")
    assert series.names == ("x0", "x1", "x2")
    np.testing.assert_allclose(series.values, RANDOM)


@pytest.mark.parametrize("values", [RANDOM, np.random.default_rng(0).poisson(20, (12, 3))])
@pytest.mark.parametrize("names", [["773869", "767541", "767542"], ["0", "1", "2"], ["007", "008", "12"]])
def test_numeric_ids_are_names(tmp_path, names, values):
    series = read(saved(tmp_path, pd.DataFrame(values, columns=names).to_csv(index=False)))
    assert list(series.names) == names
    np.testing.assert_allclose(series.values, values)


def test_counts_without_names_are_all_values(tmp_path):
    counts = np.random.default_rng(0).poisson(20, (12, 3))
    np.savetxt(tmp_path / "counts.csv", counts, "%d", ",")
    np.testing.assert_array_equal(read(tmp_path / "counts.csv").values, counts)


def test_row_names_as_r_writes_them(tmp_path):
    series = read(saved(tmp_path, TABLE.reset_index(drop=True).to_csv().removeprefix(",")))
    assert series.names == ("north", "south", "flow")
    np.testing.assert_allclose(series.values, RANDOM)


def test_ids_in_a_long_table_keep_their_zeros(tmp_path):
    long = TABLE.set_axis(["007", "7", "10"], axis=1).reset_index().melt("time", var_name="sensor_id")
    assert read(saved(tmp_path, long.to_csv(index=False))).names == ("007", "7", "10")


def test_a_stray_word_is_missing_and_named(tmp_path):
    table = TABLE.astype(object)
    table.iloc[0, 0], table.iloc[3, 1] = "about 3", "#N/A"
    series = read(saved(tmp_path, table.to_csv(index=False)))
    assert np.argwhere(np.isnan(series.values)).tolist() == [[0, 0], [3, 1]]
    assert "'about 3' in north" in " ".join(series.notes)


def test_gzip_and_urls(tmp_path):
    (tmp_path / "a b.CSV.gz").write_bytes(gzip.compress(PLAIN.encode()))
    np.testing.assert_allclose(read((tmp_path / "a b.CSV.gz").as_uri()).values, RANDOM)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["température", "µg/m³ €", "É À"])
def test_usual_encodings_need_no_setting(tmp_path, encoding, name):
    assert read(saved(tmp_path, PLAIN.replace("north", name), encoding=encoding)).names[0] == name


def test_another_encoding_is_a_setting(tmp_path):
    path = saved(tmp_path, PLAIN.replace("north", "温度、北"), encoding="shift_jis")
    with pytest.raises(InputError, match="set encoding"):
        read(path)
    assert read(path, encoding="shift_jis").names[0] == "温度、北"


def test_the_order_of_day_and_month_follows_from_even_steps(tmp_path):
    table = TABLE.set_axis(pd.date_range("2024-03-02", periods=12, freq="6h"))
    for spelling in ("%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"):
        assert list(read(saved(tmp_path, table.to_csv(date_format=spelling))).times) == list(table.index)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (HEAD + "\n", "no rows"),
        ("a,b,a\n1,2,3\n4,5,6\n", "same name: a"),
        ("a;b\n1,234;5\n987;4\n2,345;6\n", "Set decimal"),
        (TABLE.set_axis(pd.date_range("2024-01-01", periods=12)).to_csv(date_format="%d/%m/%Y"), "day_first"),
        (TABLE.T.to_csv(), "on its side"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, text))


def test_a_table_on_its_side_can_be_turned(tmp_path):
    series = read(saved(tmp_path, TABLE.T.to_csv()), transpose=True)
    assert series.names == ("north", "south", "flow")
    assert list(series.times) == list(TIMES)


@pytest.mark.parametrize(("header", "blank"), [(True, ""), (True, "n/a"), (False, "NaN")])
def test_a_table_may_start_with_missing_rows(tmp_path, header, blank):
    table = TABLE.shift(2)
    series = read(saved(tmp_path, table.to_csv(sep="\t", index=False, header=header, na_rep=blank)))
    assert series.named == header
    np.testing.assert_allclose(series.values, table)


def test_region_labels_lose_their_hash_marks(tmp_path):
    text = TABLE.to_csv(sep="\t", index=False, header=["#2001", "#2002", "#2101"])
    assert read(saved(tmp_path, text, "rois.1D")).names == ("2001", "2002", "2101")
