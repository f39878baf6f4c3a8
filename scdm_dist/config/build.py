"""A `Config` from a file, a mapping and keywords, with errors that say what to change."""

import difflib
import json
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from scdm_dist.config import Config
from scdm_dist.config.paper import PaperSettings
from scdm_dist.credentials import without_credentials
from scdm_dist.errors import InputError

ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str] | None


def build_config(base: ConfigSource = None, /, **settings: Any) -> Config:
    """`settings` override `base`."""
    if isinstance(base, str | os.PathLike):
        if re.match(r"\w\w+:/", os.fspath(base)):  # not repeated here, as it may hold a password
            raise InputError("config must be a file on this machine, not a URL. Download it first.")
        base = _read(Path(base).expanduser())
    if not isinstance(base, Config | Mapping | None):
        raise InputError(
            "config must be a Config, a dict, or a YAML, JSON or TOML file of `name: value` settings."
        )
    try:
        config = Config.model_validate(dict(base or {}) | settings)
    except ValidationError as error:
        raise InputError(_explain(error)) from None
    unused = [
        name for name, field in PaperSettings.model_fields.items() if getattr(config, name) != field.default
    ]
    if unused and config.preset != "paper":
        raise InputError(f"Only preset paper has {', '.join(unused)}. Leave it out, or set preset to paper.")
    return config


def _read(path: Path) -> Any:
    import yaml

    parsers = {".json": json.load, ".toml": tomllib.load, ".yaml": yaml.safe_load, ".yml": yaml.safe_load}
    if path.suffix.lower() not in parsers:
        raise InputError(f"The settings file {path} must end in {', '.join(parsers)}.")
    try:
        with path.open("rb") as file:
            return parsers[path.suffix.lower()](file)  # type: ignore[operator]
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(without_credentials(f"Cannot read the settings in {path}: {error}")) from None


def _explain(error: ValidationError) -> str:
    sentences: dict[str, str] = {}
    for problem in error.errors():
        name = str(problem["loc"][0]) if problem["loc"] else "the settings"
        if problem["type"] == "extra_forbidden":
            close = difflib.get_close_matches(name, Config.model_fields, n=1)
            hint = f"Did you mean {close[0]}?" if close else "`scdm settings` lists them all."
            sentences[name] = f"There is no setting called {name}. {hint}"
        else:  # a setting with several forms has one problem per form
            start = sentences.get(
                name, f"Cannot use {without_credentials(repr(problem['input'])):.80} for {name}."
            )
            sentences[name] = f"{start} {problem['msg']}."
    return " ".join(sentences.values())
