"""The files of a run that users commit."""

import re
from pathlib import Path


def committed():
    """Without the server's timestamps, which change when a second passes between two recordings."""
    text = "".join(path.read_text() for folder in ("recordings", "snapshots") for path in Path(folder).rglob("*.json"))
    return re.sub(r'"created": \d+', "", text)
