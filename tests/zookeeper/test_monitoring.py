"""What probes are told about an ensemble in states that a real one leaves too soon to catch."""

from msgspec.structs import replace
from support.zkrig import Rig

from zabfast import Distribution, PeerStatus, Role, Stats, Status
from zabfast.zookeeper.monitoring import words


def peer(role, votes):
    return PeerStatus(role is not None, role, 0, 0, None, votes)


async def test_a_server_that_cannot_vote_is_no_follower():
    service, nothing = Rig(four_letter_words=["*"]).service, Distribution([], 0)
    peers = {
        2: peer(Role.FOLLOWING, votes=True),
        3: peer(Role.FOLLOWING, votes=False),  # its disk is new
        4: peer(Role.LOOKING, votes=True),
        5: peer(None, votes=False),
        6: peer(Role.OBSERVING, votes=False),
    }
    voters = dict.fromkeys(range(1, 6), "a:1")
    status = Status(1, Role.LEADING, 1, 1, 0, 0, 0, voters, {6: "b:1"}, peers, 0, None, votes=True)
    service.node.status = lambda: status
    service.node.stats = lambda: Stats(0, 0, 0, nothing, nothing, nothing)
    service.leading_since = 0.0
    said = dict(line.split("\t") for line in "".join(words.answer(service, b"mntr")).splitlines())
    kinds = ("followers", "non_voting_followers", "observers")
    assert [said[f"zk_synced_{kind}"] for kind in kinds] == ["1", "1", "1"]

    status = replace(status, role=Role.FOLLOWING, leader=2)
    assert service.mode() == "follower"
    status = replace(status, votes=False)
    assert service.mode() == "observer"
