"""Exhaustive searches of zab.pml, at bounds small enough for every run of the tests.

Each planted bug and each state of interest is sought at bounds that the rules themselves pass, so
a pass there cannot come from bounds that leave no room. tests/long/model.py has larger ones.
"""

import shutil

import pytest
from support.spin import search

pytestmark = pytest.mark.skipif(
    not (shutil.which("spin") and shutil.which("gcc")),
    reason="the model needs spin and gcc: apt-get install spin gcc",
)

BOUNDS = {
    "late acks": "NODES=3 LISTED=3 EPOCHS=2 ENTRIES=1 WIPES=1",
    "late acks, three epochs": "NODES=3 LISTED=3 EPOCHS=3 ENTRIES=1 WIPES=0 FOUNDED",
    "late acks, five voters": "NODES=5 LISTED=5 EPOCHS=2 ENTRIES=1 WIPES=0 FOUNDED",
    "founding": "NODES=3 LISTED=3 EPOCHS=2 ENTRIES=0 WIPES=2 PROMPT",
    "initialize": "NODES=5 LISTED=5 EPOCHS=1 ENTRIES=0 WIPES=1 INIT=5 RIVALS=2 PROMPT",
    "sound disks": "NODES=3 LISTED=3 EPOCHS=3 ENTRIES=2 WIPES=0 FOUNDED PROMPT",
    "elections": "NODES=3 LISTED=3 EPOCHS=3 ENTRIES=2 WIPES=1 FOUNDED PROMPT",
    "healing": "NODES=3 LISTED=3 EPOCHS=2 ENTRIES=3 WIPES=1 FOUNDED PROMPT",
    "growth": "NODES=3 LISTED=1 EPOCHS=2 ENTRIES=2 WIPES=1 FOUNDED PROMPT",
    "four voters": "NODES=4 LISTED=4 EPOCHS=2 ENTRIES=1 WIPES=0 FOUNDED PROMPT",
}


@pytest.mark.parametrize("bounds", BOUNDS)
def test_the_rules_are_safe(bounds):
    schedule = search(BOUNDS[bounds]).schedule
    assert schedule is None, schedule


def test_the_old_rules_lose_a_write_with_one_disk():
    assert "is wiped" in search(f"{BOUNDS['elections']} RULES=OLD FIND=LOST_WRITE").schedule


def test_the_old_rules_are_safe_while_no_disk_is_lost():
    assert search(f"{BOUNDS['sound disks']} RULES=OLD").schedule is None


@pytest.mark.parametrize(
    ("bug", "breach", "bounds"),
    [
        ("SWAP_AT_ONCE", "LOST_WRITE", "healing"),
        ("COUNT_BY_ID", "LOST_WRITE", "late acks"),
        ("MAJORITY_FOUNDS", "SECOND_CLUSTER", "founding"),
        ("STALE_BLANKS", "SECOND_CLUSTER", "founding"),
        ("VACANT_FOUNDERS", "SECOND_CLUSTER", "initialize"),
        ("REPEATED_PROMISE", "TWO_LEADERS", "late acks"),
        ("OVERLAPPING_CHANGES", "LOST_WRITE", "healing"),
        ("EARLY_CHANGE", "LOST_CHANGE", "sound disks"),
        ("EPOCH_FIRST", "LOST_WRITE", "sound disks"),
        ("COUNT_UNWRITTEN", "LOST_WRITE", "late acks"),
        ("ANNOUNCE_UNWRITTEN", "LOST_WRITE", "late acks"),
        ("AMONG_MANY", "LOST_WRITE", "late acks, five voters"),
        ("WHILE_UNPINNED", "LOST_WRITE", "late acks"),
        ("WHILE_UNSYNCED", "LOST_WRITE", "late acks, three epochs"),
        ("BARRIER_AT_COMMIT", "STALE_READ", "late acks"),
        ("BARRIER_AT_DURABLE", "STALE_READ", "late acks"),
    ],
)
def test_the_model_catches(bug, breach, bounds):
    assert search(f"{BOUNDS[bounds]} RULES={bug} FIND={breach}").schedule


@pytest.mark.parametrize(
    ("state", "bounds"),
    [
        ("HEALED", "healing"),
        ("SHRUNK", "healing"),
        ("GROWN", "growth"),
        ("REFOUNDED", "growth"),
        ("STALE_LEADER", "late acks"),
        ("CUT_SHORT", "sound disks"),
        ("AHEAD_OF_LEADER", "late acks"),
        ("AHEAD_OF_DISK", "late acks"),
        ("OUTDATED", "four voters"),
    ],
)
def test_the_bounds_reach(state, bounds):
    assert search(f"{BOUNDS[bounds]} FIND={state}").schedule


def test_a_search_that_runs_out_of_memory_does_not_pass():
    with pytest.raises(RuntimeError, match="MEMLIM"):
        search(BOUNDS["healing"], memory_mib=16)
