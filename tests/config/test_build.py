from pathlib import Path

import pytest

from scdm_dist.config import Config
from scdm_dist.config.build import build_config
from scdm_dist.errors import InputError


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.yaml", "lag: 4\nseed: 1"), ("a.json", '{"lag": 4, "seed": 1}'), ("a.toml", "lag = 4\nseed = 1")],
)
def test_keywords_override_a_file(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert (
        build_config(tmp_path / name, seed=2) == build_config(Config(lag=4), seed=2) == Config(lag=4, seed=2)
    )


@pytest.mark.parametrize(
    ("base", "message"),
    [
        ({"inner_step": 1}, "Did you mean inner_steps"),
        ({"lag": 0}, "Cannot use 0 for lag"),
        ({"tasks_per_step": 0}, "tasks_per_step"),
        ({"learn_gates": False}, "Only preset paper"),
        ("absent.yaml", "Cannot read"),
        ([1], "config must be"),
    ],
)
def test_mistakes_are_named(base, message):
    with pytest.raises(InputError, match=message):
        build_config(base)


@pytest.mark.parametrize(
    "url", ["s3://key:secret@bucket/a.yaml", "s3://key:sec/ret@b/a", "gs://b/a.json?t=secret"]
)
@pytest.mark.parametrize("use", [str, Path, lambda url: {"lag": url}])
def test_a_refused_url_is_not_repeated_with_its_password(url, use):
    with pytest.raises(InputError) as refusal:
        build_config(use(url))
    assert "sec" not in str(refusal.value)


def test_saved_settings_hold_no_password():
    assert "secret" not in Config(coordinates="s3://key:secret@bucket/meta.csv").model_dump_json()


def test_saved_settings_hide_the_password_of_each_url_in_a_list():
    saved = build_config(covariate_files=["https://me:secret@host/a.csv"]).model_dump(mode="json")
    assert saved["covariate_files"] == ["https://***@host/a.csv"]
