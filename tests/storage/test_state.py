"""The state file's two copies must never overlap."""

from dataclasses import replace

import pytest

from zabfast import ConfigError
from zabfast._identity import Identity, Sighting, Start
from zabfast._membership import MAX_ID, MAX_MEMBERS, Membership
from zabfast._protocol.witness import MAX_FORMER_MEMBERS
from zabfast._storage.files import DiskDirectory
from zabfast._storage.state import State, create_state, read_state, update_state

LARGE, EPOCH = 2**63 - 1, 2**31 - 1


def largest(address):
    ids = range(MAX_ID - MAX_MEMBERS - MAX_FORMER_MEMBERS, MAX_ID)
    start = Start(2**32, LARGE)
    seen = dict.fromkeys(ids, Sighting(LARGE, start, EPOCH, LARGE, EPOCH, LARGE, True, EPOCH))
    founders = Membership({1: address}, dict.fromkeys(ids[1:MAX_MEMBERS], address))
    identity = Identity(node=1, directory=LARGE, founders=founders, starts=(start,) * 32)
    return State(identity=replace(identity, sightings=seen, introduced=seen), lineage=LARGE)


def test_the_largest_state_fits_and_a_larger_one_spoils_nothing(tmp_path):
    directory, state = DiskDirectory(tmp_path), largest("h" * 253 + ":65535")
    create_state(directory, state)
    with pytest.raises(ConfigError, match="cannot hold"):
        update_state(directory, largest("h" * 400))
    assert read_state(directory) == state
    directory.close()
