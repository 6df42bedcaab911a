"""The fuzz targets run without atheris too, so their seeds, and what the fuzzer has found, are tests."""

import runpy

import pytest

from support import ROOT

TARGETS = runpy.run_path(str(ROOT / "fuzz/targets.py"))["TARGETS"]
SEEDS = sorted(ROOT.glob("fuzz/seeds/*/*"))


def test_every_target_has_seeds():
    assert {seed.parent.name for seed in SEEDS} == set(TARGETS)


@pytest.mark.filterwarnings("ignore::towtank.core.errors.Notice")
@pytest.mark.parametrize("seed", SEEDS, ids=lambda seed: f"{seed.parent.name}/{seed.name}")
def test_a_seed_is_read_or_refused_without_a_crash(seed):
    data = seed.read_bytes()
    for part in (data, data[: len(data) // 2]):
        TARGETS[seed.parent.name](part)
