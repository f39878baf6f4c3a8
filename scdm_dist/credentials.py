"""Keeping passwords and tokens out of messages and records."""

import re


def without_credentials(text: str) -> str:
    """`text` with the user, password and query of every URI in it hidden."""
    text = re.sub(r"(?<=://)[^\s?]*\?\S*@\S*", "***", text)  # a password with "?", or a query with "@"
    text = re.sub(r"(?<=://)[^/\s]\S*@", "***@", text)
    return re.sub(r"(://[^\s?]*\?)[^\s'\"]+", r"\1***", text)
