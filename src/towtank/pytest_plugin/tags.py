"""A case's tags as markers."""

import re

import pytest

# These would change how a case runs, and a tag does not under `towtank run`.
_ACTING_MARKERS = {
    *("skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings"),
    *("anyio", "asyncio", "flaky", "repeat", "timeout", "trio", "xdist_group"),
}
_REGISTERED = pytest.StashKey[set[str]]()


def marker_name(tag: str) -> str:
    """A name that `-m` can select, and that `--strict-markers` can read back from its registration."""
    name = re.sub(r"[^\w.+/-]", "_", tag)
    return f"tag_{name}" if name in _ACTING_MARKERS or name[:1] in ("", "_") else name


def add_markers(item: pytest.Item, tags: tuple[str, ...]) -> None:
    registered = item.config.stash.setdefault(_REGISTERED, set())
    for name in map(marker_name, tags):
        if name not in registered:
            registered.add(name)
            item.config.addinivalue_line("markers", f"{name}: a tag in a towtank suite")
        item.add_marker(name)
