import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """Gives the path of outside agents and data, which are read in place. CI has them, so there a skip is a failure."""

    def find(relative):
        if not (SHARED / relative).exists():
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"../shared/{relative} is absent")
        return SHARED / relative

    return find
