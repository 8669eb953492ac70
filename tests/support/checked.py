"""A simulated cluster that checks zabfast's promises as it runs, and counts the paths taken."""

import asyncio
import errno
import math
import zlib
from collections import Counter
from contextlib import ExitStack
from unittest.mock import patch

import msgspec

import zabfast
from zabfast._native.wire.frame import DATA
from zabfast._native.wire.zxid import show
from zabfast._protocol.candidate import Candidate
from zabfast._protocol.follower import Follower
from zabfast._protocol.leader import Leader
from zabfast._storage import recovery
from zabfast._storage.segment import Segment
from zabfast._storage.store import Store
from zabfast.testing import Cluster

HEADER_BYTES = 88


class Broken(AssertionError):
    """A promise was broken."""


class Digest(zabfast.StateMachine):
    """Depends on every entry and on their order. Its snapshots take several turns."""

    def __init__(self):
        self.count = self.crc = 0

    def apply(self, zxid, data):
        self.count, self.crc = self.count + 1, zlib.crc32(data, self.crc)
        return zxid

    def snapshot(self):
        return iter([b"%d " % self.count, b"%d" % self.crc])

    def restore(self, source):
        self.count, self.crc = map(int, source.read().split())


class Write(msgspec.Struct):
    node: object
    entries: list[bytes]
    future: asyncio.Future
    patient: bool


class CheckedCluster(Cluster):
    def __init__(self, machine=Digest, **options):
        super().__init__(machine, **options)
        self.reached = Counter()
        self.writes = []
        self.lost_disks = set()  # every node whose disk was ever wiped or damaged
        self.acknowledged = 0  # the highest zxid that any caller has been given
        self.patches = ExitStack()
        self._leaders = {}
        self._memberships = [self._membership]
        self._loop.set_exception_handler(self._on_loop_error)

    def run(self, scenario, **options):
        with self.patches:
            self._spy()
            return super().run(scenario, **options)

    @property
    def now(self):
        return self._loop.time()

    @property
    def members(self):
        return self._members()

    @property
    def voters(self):
        return sorted(self._membership.voters)

    @property
    def network(self):
        return self._network

    def possible_voters(self):
        """The voters as last applied, and in each change proposed since."""
        since = self._memberships.index(self._membership)
        return [set(each.voters) for each in self._memberships[since:]]

    def disk(self, id):
        return self._disks[id]

    def process(self, id):
        return self._processes[id]

    def replica(self, id):
        return self[id]._replica

    def applied_entries(self):
        frames = [frame for _, frame in sorted(self._history.items()) if frame.kind == DATA]
        return [entry for frame in frames for entry in zabfast.Batch(frame, False)]

    def require(self, holds, message):
        if not holds:
            self._fail(Broken(f"at {self.now:.4f} s: {message}"))

    def wipe(self, id):
        self.lost_disks.add(id)
        super().wipe(id)

    def before(self, owner, name, hook):
        """Call `hook` with the method's arguments before each call of it, until the run ends."""
        method = getattr(owner, name)

        def spy(*args, **kwargs):
            hook(*args, **kwargs)
            return method(*args, **kwargs)

        self.patches.enter_context(patch.object(owner, name, spy))

    async def until(self, condition, seconds=30):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(0.001)

    # Clients

    def write(self, id, count=1, size=0, timeout=math.inf):
        """Make a call whose fate is checked at the end. Its entries are unique."""
        node, number = self[id], len(self.writes)
        entries = [b"%d.%d " % (number, index) + bytes(size) for index in range(count)]
        if count == 1:
            future = node.propose(entries[0], timeout)
        else:
            future = node.propose_many(entries, timeout)
        future.add_done_callback(self._on_answer)
        self.writes.append(Write(node, entries, future, timeout == math.inf))
        limit = node.config.backlog_bytes + count * (size + 50) + 256
        self.require(node.status().backlog < limit, "backlog overflows")
        return future

    def read(self, id, timeout=math.inf):
        node, acknowledged = self[id], self.acknowledged

        def check(future):
            if not future.cancelled() and not future.exception():
                self.reached["read"] += 1
                self.require(future.result() >= acknowledged, f"a stale read on node {id}")

        future = node.sync(timeout)
        future.add_done_callback(check)
        return future

    def _on_answer(self, future):
        if not future.cancelled() and not future.exception():
            result = future.result()
            zxid = result[-1] if isinstance(result, range) else result
            self.acknowledged = max(self.acknowledged, zxid)

    # Checks

    def _on_apply(self, id, frame):
        if frame.previous not in self._history:
            self._check_durable(frame)
            latest = self._history.get(max(self._history, default=0))
            self.require(not latest or latest.time <= frame.time, "time went back")
        super()._on_apply(id, frame)

    def _check_durable(self, frame):
        """Judged by the bytes on the platters, not by what the nodes believe."""
        header = bytes(frame.wire[:HEADER_BYTES])
        holders = self.lost_disks | {
            id
            for id, disk in self._disks.items()
            if any(header in inode.durable for inode in disk._durable_entries.values())
        }
        self.require(
            any(2 * len(holders & voters) > len(voters) for voters in self.possible_voters()),
            f"{show(frame.first)} is applied while only {holders} hold it durably",
        )

    def _audit(self):
        super()._audit()
        entries = self.applied_entries()
        position = {entry: index for index, entry in enumerate(entries)}
        self.require(len(position) == len(entries), "an entry was applied twice")
        latest = {}
        for write in self.writes:
            places = [position[entry] for entry in write.entries if entry in position]
            self._check_fate(write, places)
            if places:
                self.require(places[0] > latest.get(write.node, -1), "calls applied out of order")
                latest[write.node] = places[-1]
        for id in self.members:
            self.require(self[id].status().applied >= self.acknowledged, f"node {id} lost a write")

    def _check_fate(self, write, places):
        future, name = write.future, write.entries[0].split()[0]
        whole = places and places == list(range(places[0], places[0] + len(write.entries)))
        self.require(whole or not places, f"write {name} was split")
        if future.cancelled():
            return
        self.require(future.done(), f"write {name} was never answered")
        error = future.done() and future.exception()
        if error is None or isinstance(error, zabfast.ResultLost):
            self.reached["result lost" if error else "write"] += 1
            self.require(whole, f"acknowledged write {name} was lost")
        elif error:
            stopped = write.node._replica.stopped
            self.require(stopped or not write.patient, f"write {name} failed: {error}")
            if isinstance(error, zabfast.NotCommitted):
                self.reached["not committed"] += 1
                self.require(not places, f"write {name} was refused, and applied")

    async def settle(self):
        await super().settle()
        pending = [write.future for write in self.writes if not write.future.done()]
        if pending:
            await asyncio.wait(pending, timeout=60)
            await super().settle()

    def _on_establish(self, leader):
        self.reached["leader"] += 1
        key = leader.store.state.cluster, leader.epoch
        self.require(self._leaders.setdefault(key, leader) is leader, f"two leaders in {key}")

    def _on_halt(self, id, error):
        cause = error.__cause__
        while cause and cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, OSError) and cause.errno in (errno.EIO, errno.ENOSPC):
            self.reached["halt on disk error"] += 1
        elif not (isinstance(cause, zabfast.DataDamaged) and id in self.lost_disks):
            super()._on_halt(id, error)

    def _on_set_aside(self, directory, known):
        self.reached["damage"] += 1
        id = int(directory.path.removeprefix("node-"))
        self.require(id in self.lost_disks, f"node {id} finds damage where there is none")

    def _on_loop_error(self, loop, context):
        if not isinstance(context.get("exception"), zabfast.ZabError):
            self._fail(context.get("exception") or Broken(context["message"]))

    def _spy(self):
        def count(path, taken=lambda *args: True):
            return lambda *args: self.reached.update([path] * bool(taken(*args)))

        self.before(Leader, "_establish", self._on_establish)
        self.before(Leader, "propose_membership", lambda _, new: self._memberships.append(new))
        self.before(recovery, "_set_aside", self._on_set_aside)
        self.before(Store, "truncate", count("TRUNC"))
        self.before(Follower, "_install_snapshot", count("SNAP"))
        self.before(Segment, "read", count("read from disk"))
        self.before(Segment, "create", count("recycled segment", lambda _, spare, __: spare))
        self.before(Leader, "propose_membership", count("membership change"))
        self.before(Leader, "hand_over", count("rollover", lambda me, heir: heir == me.peer.id))
        self.before(Leader, "hand_over", count("hand-over", lambda me, heir: heir != me.peer.id))
        unanimous = lambda me: me._mandate.name == "UNANIMOUS"  # noqa: E731
        self.before(Candidate, "start", count("unanimous election", unanimous))
