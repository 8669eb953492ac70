"""Random histories with clients, and bugs that those histories must catch."""

from collections import Counter

import pytest
from support.nemesis import remote
from support.nemesis.run import CLIENT_SEEDS, simulate
from support.planting import require_caught

from zabfast._client_sessions import ClientSessions
from zabfast._clients.desk import Desk
from zabfast._clients.feed import Feed
from zabfast._clients.lookups import Lookups
from zabfast._clients.session import Session
from zabfast._protocol.sponsor import Sponsor

BUGS = {
    "a resend is logged again": [(Sponsor, "on_frame", "!= sequence - 1", "is None")],
    "gathered parts are not counted": [
        (Sponsor, "on_frame", "self._sequences[session] = sequence", "pass")
    ],
    "results are not kept": [(ClientSessions, "keep", "kept.results.append(result)", "pass")],
    "results are dropped unconfirmed": [
        (ClientSessions, "keep", "kept.results[-1].sequence <= part.confirmed", "True")
    ],
    "a snapshot has no results": [(ClientSessions, "copy", "kept.size <= room", "False")],
    "no resend to a new leader": [
        (Desk, "on_change", "_view(afresh=afresh)", "_view(afresh=False)")
    ],
    "a session's end passes for a refusal": [
        (Session, "on_reply", "self.backlog.lose_session(reason)", "pass")
    ],
    "a keepalive is confirmed unheard": [
        (Sponsor, "on_request", "for each in request.sessions if each in leases", "for each in ()")
    ],
    "a read without a barrier": [(Lookups, "take", "may_go = False", "may_go = True")],
    "a subscription skips an entry": [(Feed, "__anext__", "= frame.last", "= frame.last + 1")],
}


def test_the_promises_hold_and_every_path_is_reached():
    reached = sum((simulate(CLIENT_SEEDS + seed).reached for seed in range(40)), Counter())
    assert [path for path in remote.PATHS if not reached[path]] == []


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", BUGS)
def test_the_simulator_catches(name):
    require_caught(BUGS[name], CLIENT_SEEDS)
