"""The simulator's checks can fail: each of these real bugs, planted alone, must be caught."""

import pytest
from scenarios import (
    test_broadcast,
    test_founding,
    test_hearsay,
    test_lost_disks,
    test_lost_seats,
    test_old_copies,
    test_recovery,
    test_rest,
    test_twins,
    test_wiped_founders,
)
from support.planting import require_caught

from zabfast._driver.backlog import Backlog
from zabfast._driver.barriers import Barriers
from zabfast._driver.links import PeerLinks
from zabfast._driver.pipeline import Pipeline
from zabfast._driver.session import OwnSession
from zabfast._protocol import electorate, seats
from zabfast._protocol.admission import Admission
from zabfast._protocol.broadcast import Broadcast
from zabfast._protocol.clearance import Clearance
from zabfast._protocol.context import Context
from zabfast._protocol.follower import Follower
from zabfast._protocol.founding import Founding
from zabfast._protocol.history import History
from zabfast._protocol.leader import Leader
from zabfast._protocol.learner import Learner
from zabfast._protocol.learner_handler import LearnerHandler
from zabfast._protocol.messages import Notification
from zabfast._protocol.reconfig import Reconfigurer
from zabfast._protocol.reign import Reign
from zabfast._protocol.witness import Witness
from zabfast._storage import recovery
from zabfast._storage.reader import Reader
from zabfast._storage.segment import Segment
from zabfast._storage.snapshot import SnapshotWriter
from zabfast._storage.store import Store
from zabfast._summary import LogSummary
from zabfast.testing._uring import SimulatedUring

# Each edit is (class or module, function, correct code, wrong code).
BUGS = {
    "ack before fsync": [
        (
            Learner,
            "on_frame",
            "self._last = frame.last",
            "self._last = frame.last; self._links.send_mark(sender, ACK, frame.last)",
        )
    ],
    "commit without a quorum": [
        (Broadcast, "on_durable", "self._acks.mark(self._id, self._durable)", "self._durable")
    ],
    "a leader that counts what it has yet to write": [
        (
            Broadcast,
            "propose",
            "self._last = ",
            "self._acks.mark(self._id, frame.last); self._last = ",
        )
    ],
    "a durable machine that runs ahead of its log": [
        (Pipeline, "follow_up", "if self._waits_for_disk:", "if False:")
    ],
    "an entry that is reported as held before it is written": [
        (Context, "sighting", "min(log.applied.zxid, log.durable)", "log.applied.zxid")
    ],
    "a ring that lets go of what is not yet written": [
        (Store, "_trim_ring", "min(self.applied.zxid, durable)", "self.applied.zxid")
    ],
    "an early commit of what the leader has yet to write": [
        (Broadcast, "on_durable", "tell_durable(self._durable)", "tell_durable(self._last)")
    ],
    "an early commit of what the follower has yet to write": [
        (
            Learner,
            "_commit_early",
            "min(self._acked, self._leaders_durable)",
            "self._leaders_durable",
        )
    ],
    "an early commit among five voters": [(Broadcast, "recount", "== 2", ">= 2")],
    "a barrier that misses an early commit": [(Broadcast, "on_barrier", "self._told_durable", "0")],
    "a direct write that is not synced": [(SimulatedUring, "_perform", "file.sync()", "pass")],
    "a quorum of half": [
        (
            electorate,
            "is_majority",
            "majority(len(membership.voters))",
            "len(membership.voters) / 2",
        )
    ],
    "currentEpoch saved before the history": [
        (
            Follower,
            "_promise",
            "self._history.promise(info.epoch)",
            "self._history.promise(info.epoch); self._history.finish_sync(info.epoch)",
        )
    ],
    "no TRUNC": [
        (LearnerHandler, "_meet_at", "UP, shared", "UP, (shared := self.promise.logged)"),
        (Learner, "on_frame", "not frame.continues(self._last)", "False"),
    ],
    "no deduplication": [
        (Broadcast, "propose_once", "frame.sequence == last + 1", "frame.sequence <= last + 1")
    ],
    "no resend to a new leader": [
        (Backlog, "_send_in_order", "for sent in self._sent:", "for sent in ():")
    ],
    "a barrier without its quorum round": [
        (Broadcast, "_pass_barriers", "probe > self._probes.reached or ", "")
    ],
    "a barrier that does not wait for apply": [
        (Barriers, "on_applied", " and self._passed[0][0] <= self._applied()", "")
    ],
    "a barrier at the reader's own commit point": [
        (Barriers, "on_reply", "(reply.zxid, calls)", "(0, calls)")
    ],
    "a wiped node that votes": [
        (
            electorate,
            "is_pinned",
            "membership.pins.get(id) == node.directory != NO_DIRECTORY",
            "id in membership.pins",
        )
    ],
    "votes ranked by zxid alone": [
        (Notification, "rank", "self.current_epoch, self.logged", "0, self.logged"),
        (Leader, "_on_handshake", "(message.current_epoch, message.logged) > mine", "False"),
    ],
    "an epoch that is used again": [
        (Leader, "_choose_epoch", "max(promises) + 1", "max(1, *promises)"),
        (Leader, "_advance", " and e.promise.fresh", ""),
    ],
    "recovery that trusts the page cache": [(Segment, "scan", "file.sync()", "pass")],
    "a new segment without a directory sync": [
        (Segment, "create", "self._directory.sync()", "pass")
    ],
    "a snapshot that is not synced": [(SnapshotWriter, "_finish", "self._file.sync()", "pass")],
    "a blank majority that founds": [
        (electorate, "choose_founders", "each.founder is Willingness.WITH_MAJORITY", "True")
    ],
    "a damaged directory that keeps its id": [
        (recovery, "_replace", "fault=Fault.DAMAGED", "directory=known.identity.directory")
    ],
    "an old copy that nobody accuses": [
        (Admission, "on_testimony", "lost or self", "False and self")
    ],
    "an old copy that its successor shields": [
        (Clearance, "_was_succeeded_by", "return has_pin and", "return False and"),
        (Witness, "hear_of_commit", "if zxid >", "if False and zxid >"),
    ],
    "a commit that nobody passes on": [
        (Witness, "hear_of_commit", "if zxid >", "if False and zxid >")
    ],
    "a refused node that is not told what is committed": [
        (Admission, "on_verdict", "(other, zxid)", "(other, 0)")
    ],
    "a testimony from another cluster that is believed": [
        (Admission, "on_testimony", "self.is_foreign(testimony.cluster)", "False")
    ],
    "a blank node that forgets the cluster that it met": [
        (Founding, "on_sight", "other.knows_of_history", "False")
    ],
    "a founding that is given up although it may have finished": [
        (Founding, "on_tick", "max(left, lost)", "left")
    ],
    "a witness that tells only what it knew as it dialled": [
        (Witness, "testimony", "self.sightings.get(id), self._introduced.get(id)", "None, None")
    ],
    "a truncation that is taken for an old copy": [
        (Store, "truncate", "held.truncations + 1", "held.truncations")
    ],
    "a later epoch that a follower ignores": [(Admission, "hear", "if is_later", "if False")],
    "a testimony that the leader does not pass on": [
        (Leader, "_pass_on_testimonies", "self._learners[id].send(told[id])", "pass")
    ],
    "a witness that forgets a process which it refused": [
        (Admission, "meet", "self._witness.meet(id, other)", "pass")
    ],
    "a witness that overlooks what is not yet applied": [
        (Context, "sighting", "log.durable,\n", "0,\n")
    ],
    "a witness that overlooks currentEpoch": [(Context, "sighting", "durable.current_epoch", "0")],
    "a clone that takes the link": [
        (
            PeerLinks,
            "is_alive",
            ".version == 1:\n        return True",
            ".version:\n        return False",
        )
    ],
    "a link to another cluster": [(Admission, "is_foreign", "bool(ours)", "False")],
    "a leader that cannot commit and stays": [
        (Reign, "on_tick", "self._stalled_ticks >= _STALL_TICKS", "False")
    ],
    "a lost directory that is never dropped": [
        (Reconfigurer, "_upkeep", "yield seats.drop(current, id)", "pass")
    ],
    "frames that keep a closed session's numbers": [
        (Backlog, "use_session", "sent.frame.renumber(session, self._sequence)", "sent.frame")
    ],
    "a snapshot that is taken to hold none of our frames": [
        (OwnSession, "skip_to", "snapshot.sequences.get(session)", "0")
    ],
    "a version that is activated before all can run it": [
        (seats, "activate", "min(each.version for", "max(each.version for")
    ],
    "a peer's news that is taken for old": [(Context, "hear", "self.weighed.clear()", "pass")],
    "a node that rests through its own change": [
        (Context, "announce", "self.weighed.clear()", "pass")
    ],
    "a read that compaction overtakes": [(Reader, "_run", "if is_stale():", "if False:")],
    "an old cluster's members in the new": [
        (LogSummary, "_record_membership", "frame.last > self.membership.inherited", "True")
    ],
    "a commit point that outruns the log": [
        (Learner, "on_frame", "frame.leader_commit", "frame.last"),
        (History, "truncate", "zxid < self.committed", "False"),
    ],
}


def cut_power_at_each_step_of_a_sync():
    for step in range(32):
        test_recovery.test_a_power_cut_at_any_step_of_a_sync_loses_nothing(step=step)


# Random histories can take hundreds of seeds, or minutes, to catch these.
SCHEDULES = {
    "an entry that is reported as held before it is written": (
        test_broadcast.test_a_node_that_applied_ahead_of_its_disk_is_no_old_copy_after_a_power_cut
    ),
    "a ring that lets go of what is not yet written": (
        test_broadcast.test_a_subscriber_reads_what_has_yet_to_reach_the_disk
    ),
    "a barrier that misses an early commit": (
        test_broadcast.test_a_read_sees_a_write_that_only_its_follower_knows_to_be_committed
    ),
    "a commit that nobody passes on": (
        test_lost_seats.test_a_copy_from_before_its_pin_does_not_elect_a_node_that_missed_its_drop
    ),
    "a witness that tells only what it knew as it dialled": (
        test_old_copies.test_a_witness_tells_what_it_has_seen_during_a_slow_handshake
    ),
    "a refused node that is not told what is committed": (
        test_lost_seats.test_a_copy_elects_nobody_while_its_successor_holds_the_links
    ),
    "a testimony from another cluster that is believed": (
        test_twins.test_a_late_testimony_from_the_cluster_before_a_recovery_is_ignored
    ),
    "a blank node that forgets the cluster that it met": lambda: (
        test_wiped_founders.test_a_wiped_node_that_a_member_has_reached_never_founds(
            restarts=False, damaged=False
        )
    ),
    "a founding that is given up although it may have finished": (
        test_founding.test_a_founder_that_never_synced_keeps_its_seat_in_a_cluster_that_has_grown
    ),
    "a truncation that is taken for an old copy": (
        test_old_copies.test_a_node_whose_log_was_truncated_since_a_peer_saw_it_is_no_old_copy
    ),
    "a later epoch that a follower ignores": (
        test_hearsay.test_a_follower_that_hears_of_a_later_epoch_stops_backing_its_leader
    ),
    "a testimony that the leader does not pass on": (
        test_old_copies.test_a_witness_exposes_a_copy_that_it_has_no_link_to_through_their_candidate
    ),
    "a witness that forgets a process which it refused": lambda: (
        test_twins.test_a_copy_that_was_cleared_loses_its_vote_once_the_original_shows_more(
            copy_is_down=False
        )
    ),
    "a witness that overlooks what is not yet applied": (
        test_old_copies.test_a_copy_is_exposed_by_an_entry_that_it_had_logged_and_not_yet_applied
    ),
    "a witness that overlooks currentEpoch": (
        test_old_copies.test_a_copy_from_the_middle_of_a_sync_is_exposed
    ),
    "a node that rests through its own change": (
        test_rest.test_a_change_of_its_own_has_a_node_weigh_old_news_again
    ),
    "currentEpoch saved before the history": cut_power_at_each_step_of_a_sync,
    "votes ranked by zxid alone": test_recovery.test_a_later_epoch_beats_a_longer_log,
    "a damaged directory that keeps its id": (
        test_lost_disks.test_a_damaged_node_helps_to_elect_nobody_and_then_recovers
    ),
    "a link to another cluster": (
        test_twins.test_a_node_of_another_cluster_neither_joins_nor_disturbs
    ),
    "a leader that cannot commit and stays": (
        test_broadcast.test_a_leader_whose_quorum_cannot_commit_steps_down
    ),
    "a lost directory that is never dropped": (
        test_lost_disks.test_a_wiped_voter_is_dropped_and_then_seated_in_two_steps
    ),
    "frames that keep a closed session's numbers": (
        test_twins.test_twins_that_take_turns_apply_each_write_once_and_in_order
    ),
    "a snapshot that is taken to hold none of our frames": (
        test_broadcast.test_a_write_that_a_snapshot_swallows_says_so
    ),
    "a read that compaction overtakes": (
        test_broadcast.test_a_read_that_compaction_overtakes_is_not_believed
    ),
    "an old cluster's members in the new": (
        test_lost_disks.test_an_uncommitted_removal_does_not_let_a_wiped_node_elect
    ),
}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", BUGS)
def test_the_simulator_catches(name):
    require_caught(BUGS[name], by=SCHEDULES.get(name))
