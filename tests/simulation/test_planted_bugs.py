"""The simulator's checks can fail: each of these real bugs, planted alone, must be caught."""

import inspect
import sys
import textwrap

import pytest
from support.simulation import simulate

from zabfast._driver.backlog import Backlog
from zabfast._driver.barriers import Barriers
from zabfast._protocol.candidate import Candidate
from zabfast._protocol.follower import Follower
from zabfast._protocol.leader import Leader
from zabfast._protocol.learner import Learner
from zabfast._protocol.mandate import Mandate
from zabfast._protocol.messages import Notification
from zabfast._storage.segment import Segment
from zabfast._storage.snapshot import SnapshotWriter

# Each edit is (class, method, correct code, wrong code).
BUGS = {
    "ack before fsync": [
        (
            Follower,
            "on_frame",
            "self.store.append(frame)",
            "self.store.append(frame); self._send(m.Ack(frame.last))",
        )
    ],
    "commit without a quorum": [
        (Leader, "_commit", "min(reached, self._durable)", "self._durable")
    ],
    "a quorum of half": [
        (Mandate, "is_met", ">= majority(len(voters))", ">= (len(voters) + 1) // 2")
    ],
    "currentEpoch saved before the history": [
        (
            Follower,
            "_adopt_cluster",
            "self.store.adopt_cluster(info.cluster, info.founders)",
            "self.store.adopt_cluster(info.cluster, info.founders);"
            " self.store.save(current_epoch=info.epoch)",
        )
    ],
    "no TRUNC": [
        (Learner, "synchronise", "self._store.floor(logged)", "logged"),
        (Follower, "on_frame", "not frame.continues(last)", "False"),
    ],
    "no deduplication": [
        (Leader, "_propose_once", "frame.sequence == last + 1", "frame.sequence <= last + 1")
    ],
    "no resend to a new leader": [(Backlog, "connect", "submit(sent.frame)", "pass")],
    "a barrier without its quorum round": [
        (Leader, "_on_request", "self._probes.mark(self.peer.id, self._probe)", "self._probe")
    ],
    "a barrier that does not wait for apply": [
        (Barriers, "on_applied", " and self._passed[0][0] <= self._applied()", "")
    ],
    "a wiped node that votes": [
        (Mandate, "is_met", "[each for each in counted if each.trusted]", "counted")
    ],
    "votes ranked by zxid alone": [
        (Notification, "history", "self.current_epoch, self.logged", "0, self.logged"),
        (Notification, "blank", "self.history == (0, 0)", "not self.current_epoch"),
        (Candidate, "_is_outranked_by", "return (epoch,", "return (0,"),
    ],
    "an epoch that is used again": [
        (Candidate, "_choose_epoch", "1 + max(", "max(1,"),
        (Candidate, "_advance", " and each.promise.fresh", ""),
    ],
    "recovery that trusts the page cache": [(Segment, "scan", "file.sync()", "pass")],
    "a new segment without a directory sync": [
        (Segment, "create", "self._directory.sync()", "pass")
    ],
    "a snapshot that is not synced": [(SnapshotWriter, "_finish", "self._file.sync()", "pass")],
}


def plant(monkeypatch, edits):
    for owner, name, correct, wrong in edits:
        method = vars(owner)[name]
        source = textwrap.dedent(inspect.getsource(getattr(method, "fget", method)))
        assert source.count(correct) == 1, f"{owner.__name__}.{name} has changed"
        planted = {}
        exec(source.replace(correct, wrong), vars(sys.modules[owner.__module__]), planted)
        monkeypatch.setattr(owner, name, planted[name])


def first_failing_seed():
    for seed in range(1000):
        try:
            simulate(seed)
        except Exception as error:
            print(f"caught by seed {seed}: {error!r:.150}")
            return seed
    return None


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", BUGS)
def test_the_simulator_catches(name):
    with pytest.MonkeyPatch.context() as monkeypatch:
        plant(monkeypatch, BUGS[name])
        seed = first_failing_seed()
    assert seed is not None
    simulate(seed)  # so it was the bug that failed it
