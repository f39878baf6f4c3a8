"""Keeping passwords and tokens out of messages and records."""

import re


def without_credentials(text: str) -> str:
    """`text` with the user, password and query of every URI in it hidden."""
    text = re.sub(r"(?<=://)[^\s?]*\?\S*@\S*", "***", text)  # either could hold the other's mark
    text = re.sub(r"(?<=://)[^/\s]\S*@", "***@", text)
    return re.sub(r"(://[^\s?]*\?)[^\s'\"]+", r"\1***", text)
