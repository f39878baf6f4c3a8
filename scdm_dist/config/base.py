"""What all groups of settings have in common."""

from typing import Any

from pydantic import BaseModel, ConfigDict, field_serializer

from scdm_dist.credentials import without_credentials


class Settings(BaseModel):
    """Frozen, refuses unknown names, and takes each field's help text from its docstring."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    @field_serializer("*", when_used="json")
    def _hide_credentials(self, value: Any) -> Any:
        """A setting may be a URL, and saved settings are handed on."""
        if isinstance(value, tuple):
            return [self._hide_credentials(each) for each in value]
        return without_credentials(value) if isinstance(value, str) else value
