"""A sample of the long run (tests/long/simulate.py)."""

from collections import Counter

import pytest
from support.nemesis.run import RARE_PATHS, simulate


@pytest.mark.timeout(900)
def test_the_promises_hold_and_every_rare_path_is_reached():
    reached = sum((simulate(seed).reached for seed in range(150)), Counter())
    assert [path for path in RARE_PATHS if not reached[path]] == []


def test_a_seed_replays_exactly():
    for seed in range(3):
        one, other = simulate(seed), simulate(seed)
        assert (one.now, one.reached) == (other.now, other.reached)
        assert one.applied_entries() == other.applied_entries()
