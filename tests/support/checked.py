"""A simulated cluster that checks zabfast's promises as it runs, and counts the paths taken.

It watches through the nodes' trace events, their callers' results and the bytes on their disks.
A host is a machine. Host N runs node N; `twin_of(N)` and `foreigner_as(N)` run others with that id.
"""

import asyncio
import copy
import errno
import math
import zlib
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from dataclasses import replace
from random import Random
from unittest.mock import patch

import msgspec

import zabfast
from zabfast._native.wire.frame import DATA
from zabfast._native.wire.zxid import show
from zabfast._storage.state import read_state
from zabfast.testing import Cluster
from zabfast.testing._disk import Disk, SimulatedDirectory
from zabfast.testing._process import address_of

HEADER_BYTES = 88
_TWINS, _FOREIGNERS = 100, 200


def twin_of(id):
    return _TWINS + id


def foreigner_as(id):
    return _FOREIGNERS + id


class Broken(AssertionError):
    """A promise was broken."""


class Digest(zabfast.StateMachine):
    """Depends on every entry, on their order and on when each version began."""

    ballast = 0  # chunks that its snapshots carry besides

    def __init__(self):
        self.count = self.crc = 0

    def apply(self, zxid, data):
        self.count, self.crc = self.count + 1, zlib.crc32(data, self.crc + self.active_version)
        return zxid

    def activate_version(self, version):
        self.crc = zlib.crc32(b"%d to %d" % (self.active_version, version), self.crc)

    def snapshot(self):
        return iter([b"%d " % self.count, b"%d" % self.crc, *[b" " * 64] * self.ballast])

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
        self.acknowledged = 0  # the highest zxid that any caller has been given
        self.lists = {}  # for a host whose config is not kept current, the voters that it lists
        self.rotten = set()  # hosts on which damage may be found
        self.ignored = set()  # hosts that are in another cluster for now
        self.twinned = set()  # ids that two processes have had at once
        self.encode = lambda tag, size: tag + bytes(size)
        self.patches = ExitStack()
        self._watchers = defaultdict(list)
        self._leaders = {}
        self._memberships = []  # the latest committed, then each proposed since
        self._former_disks = []
        self._judged_halts = {}
        self._versions = Counter()  # the newest that each id has started with
        self._starting_host = None
        self._loop.set_exception_handler(self._on_loop_error)

    def run(self, scenario, **options):
        with self.patches:
            return super().run(scenario, **options)

    # Looking

    @property
    def now(self):
        return self._loop.time()

    @property
    def members(self):
        return self._members()

    @property
    def voters(self):
        return self._seats()

    @property
    def membership(self):
        return self._membership

    @property
    def possible_memberships(self):
        """The committed one, and each later one that a log may yet make good."""
        return self._memberships

    @property
    def is_founded(self):
        return bool(self._leaders)

    @property
    def network(self):
        return self._network

    @property
    def hosts(self):
        return sorted(self._disks)

    def disk(self, host):
        return self._disks[host]

    def directory(self, host):
        return SimulatedDirectory(self._disks[host], f"node-{host}")

    def process(self, host):
        return self._processes[host]

    def identity(self, host):
        """As the host's disk has it."""
        return stored_identity(self._disks[host]) if host in self._disks else None

    def history(self):
        return [frame for _, frame in sorted(self._history.items())]

    def applied_entries(self):
        frames = [frame for frame in self.history() if frame.kind == DATA]
        return [entry for frame in frames for entry in zabfast.Batch(frame, False)]

    def on(self, event, watcher):
        """Call `watcher(host, subject)` just before any node takes that step."""
        self._watchers[event].append(watcher)

    def require(self, holds, message):
        if not holds:
            self._fail(Broken(f"at {self.now:.4f} s: {message}"))

    async def until(self, condition, seconds=30):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(0.001)

    # The only ways into a node, for schedules that must be exact

    def store(self, host):
        return self[host]._replica._store

    def context(self, host):
        return self[host]._replica._context

    def role(self, host):
        return self[host]._replica._peer.role

    def links(self, host):
        return self[host]._replica._links._mesh.links

    def inject(self, host, event, *args):
        """Make an event of the protocol happen."""
        replica = self[host]._replica
        taker = replica._peer.role.stream if event == "on_frame" else replica._peer
        replica._events.handle(getattr(taker, event), *args)

    def before(self, owner, name, hook):
        """Call `hook` with the method's arguments before each call of it, until the run ends."""
        method = getattr(owner, name)

        def spy(*args, **kwargs):
            hook(*args, **kwargs)
            return method(*args, **kwargs)

        self.patches.enter_context(patch.object(owner, name, spy))

    # Disks

    def take_starting_disk(self):
        """For a machine that is being made: its host's disk, or None if it is the audit's."""
        host, self._starting_host = self._starting_host, None
        return self._disks.get(host)

    def wipe(self, host):
        self.put_disk(host, Disk(Random(self.random.random())))

    def put_disk(self, host, disk):
        self.kill(host)
        if host in self._disks:
            self._former_disks.append(self._disks[host])
        self._disks[host] = disk
        self.rotten.discard(host)

    def delete_directory(self, host):
        """Its node runs on, with the files that it has open. The next start finds nothing."""
        deleted = self._disks[host]  # it is a former disk too, if it came from another host
        self._former_disks = [each for each in self._former_disks if each is not deleted]
        self._former_disks.append(self.copy_disk(host))
        deleted.is_deleted = True
        self._disks[host] = Disk(Random(self.random.random()))
        self.rotten.discard(host)

    def copy_disk(self, host):
        """What a snapshot of the volume would hold."""
        disk = Disk(Random(self.random.random()))
        disk.entries = copy.deepcopy(self._disks[host].durable_entries)
        disk.commits = [*getattr(self._disks[host], "commits", ())]  # a durable machine's
        disk.flush_entries()
        disk.lose_power()
        return disk

    def rot(self, host, inode, offset, bit=0):
        self._former_disks.append(self.copy_disk(host))
        self.rotten.add(host)
        inode.durable[offset] ^= 1 << bit
        inode.evict()

    async def start(self, host):
        if host in self.rotten:  # it may take a new directory id, but the old one did hold these
            self._former_disks.append(self.copy_disk(host))
        self._starting_host = host
        node, id = await super().start(host), host % _TWINS
        self._versions[id] = max(self._versions[id], getattr(node.machine, "machine_version", 0))
        return node

    async def start_twin(self, id, disk=None):
        """A second process with this id, on another host. It dials, and nobody dials it."""
        self.twinned.add(id)
        self.put_disk(twin_of(id), disk or Disk(Random(self.random.random())))
        return await self.start(twin_of(id))

    def begin_era(self, seed_host, kept):
        """An operator has made that host a seed, whose log has the `kept` frames of the history."""
        self._check_writes()
        self.writes = []
        self._history = {frame.previous: frame for frame in kept}
        self.acknowledged = min(self.acknowledged, kept[-1].last if kept else 0)
        self._membership = self.identity(seed_host).founders
        self._memberships, self._leaders, self.lists = [], {}, {}
        self._newcomers.clear()

    def _config(self, host):
        id = host % _TWINS
        config = super()._config(id)
        if host in self.lists:
            voters = {each: address_of(each) for each in self.lists[host]}
            observers = {} if id in voters else {id: address_of(id)}
            config = replace(config, voters=voters, observers=observers, join=False)
        return config

    # Clients

    def write(self, host, count=1, size=0, timeout=math.inf):
        """Make a call whose fate is checked at the end. Its entries are unique."""
        node, number = self[host], self.reached["call"]
        self.reached["call"] += 1
        entries = [self.encode(b"%d.%d " % (number, index), size) for index in range(count)]
        if count == 1 and not applies_batches(node.machine):
            future = node.propose(entries[0], timeout)
        else:
            future = node.propose_many(entries, timeout)
        future.add_done_callback(lambda _: self._on_answer(host, future))
        self.writes.append(Write(node, entries, future, timeout == math.inf))
        bound = node.config.backlog_bytes + sum(len(each) + 50 for each in entries) + 256
        self.require(node.status().backlog < bound, "backlog overflows")
        return future

    def read(self, host, timeout=math.inf):
        node, acknowledged = self[host], self.acknowledged

        def check(future):
            if not future.cancelled() and not future.exception():
                self.reached["read"] += 1
                self.require(future.result() >= acknowledged, f"a stale read on node {host}")

        future = node.sync(timeout)
        future.add_done_callback(check)
        return future

    def _on_answer(self, host, future):
        if not future.cancelled() and not future.exception():
            result = future.result()
            zxid = result[-1] if isinstance(result, range) else result
            self.acknowledged = max(self.acknowledged, zxid)
            self.reached["acknowledged"] += 1
            self.on_acknowledged(host)

    def on_acknowledged(self, host):
        pass

    async def settle(self):
        await super().settle()
        pending = [write.future for write in self.writes if not write.future.done()]
        if pending:
            await asyncio.wait(pending, timeout=60)
            await super().settle()

    # Checks

    def _on_trace(self, host, event, subject):
        if host >= _FOREIGNERS or host in self.ignored:
            return
        if event != "apply":
            self.reached[event] += 1
        if event == "established":
            self._on_establish(host, subject)
        elif event == "founding" or (
            event == "membership change" and self._leaders[max(self._leaders)] is self.role(host)
        ):
            self._memberships.append(subject)
        if (
            event == "membership change"
            and subject.version > self.store(host).tail.membership.version
        ):
            unable = [
                id
                for id in {*subject.voters, *subject.observers}
                if self._versions[id] < subject.version
            ]
            self.require(not unable, f"nodes {unable} have never run version {subject.version}")
        elif event == "damage":
            self.require(host in self.rotten, f"node {host} finds damage where there is none")
        super()._on_trace(host, event, subject)
        for watcher in self._watchers[event]:
            watcher(host, subject)

    def _on_establish(self, host, epoch):
        self.reached["leader"] += 1
        leader, leap = self.role(host), epoch - max(self._leaders, default=epoch)
        self.require(leap < 10_000, f"epoch {epoch} comes from another cluster")
        self.require(self._leaders.setdefault(epoch, leader) is leader, f"two leaders in {epoch}")
        if epoch == max(self._leaders):
            tail = self.store(host).tail
            self.require(tail.zxid >= max(self._history, default=0), f"epoch {epoch} lacks entries")
            self._memberships = [tail.membership]
            if not tail.membership_zxid:  # the founder's config decided who observes
                self._membership = tail.membership

    def _on_apply(self, host, frame):
        if frame.previous not in self._history and frame.last > self._membership.inherited:
            self._check_durable(frame)
            latest = self._history.get(max(self._history, default=0))
            self.require(not latest or latest.time <= frame.time, "time went back")
        super()._on_apply(host, frame)
        if self._membership in self._memberships:
            del self._memberships[: self._memberships.index(self._membership)]

    def _check_durable(self, frame):
        """Judged by the bytes on the platters, not by what the nodes believe."""
        header = bytes(frame.wire[:HEADER_BYTES])
        holders = {
            identity.directory
            for disk in (*self._disks.values(), *self._former_disks)
            if any(header in e.durable for name, e in disk.durable_entries.items() if "log" in name)
            and (identity := stored_identity(disk))
        }
        self.require(
            any(is_majority(each, holders) for each in self._memberships),
            f"{show(frame.first)} is applied while no majority holds it durably",
        )

    def _audit(self):
        super()._audit()
        self._check_writes()
        for id in self.members:
            self.require(self[id].status().applied >= self.acknowledged, f"node {id} lost a write")

    def _check_writes(self):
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

    def _check_fate(self, write, places):
        future, name = write.future, write.entries[0][:12]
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
            excused = write.node._replica.stopped or write.node.config.id in self.twinned
            self.require(excused or not write.patient, f"write {name} failed: {error}")
            if isinstance(error, zabfast.NotCommitted):
                self.reached["not committed"] += 1
                self.require(not places, f"write {name} was refused, and applied")

    def _on_halt(self, host, error):
        if self._judged_halts.get(host) is error:
            return  # it is killed again, perhaps with the disk that excused it gone
        self._judged_halts[host] = error
        cause = error.__cause__
        while cause and cause.__cause__:
            cause = cause.__cause__
        damaged = isinstance(cause, zabfast.DataDamaged) and host in self.rotten
        if "and this code has version" in str(error):
            return  # it was away when the others turned a version on
        if isinstance(cause, OSError) and cause.errno in (errno.EIO, errno.ENOSPC, errno.ESTALE):
            self.reached["halt on disk error"] += 1
        elif not damaged and not (cause is None and (host > _TWINS or host in self.ignored)):
            super()._on_halt(host, error)

    def _on_loop_error(self, loop, context):
        if not isinstance(context.get("exception"), zabfast.ZabError):
            self._fail(context.get("exception") or Broken(context["message"]))


def applies_batches(machine):
    return machine is not None and type(machine).apply is zabfast.StateMachine.apply


def stored_identity(disk):
    reads, disk.good_reads = disk.good_reads, math.inf
    try:
        with suppress(zabfast.DataDamaged):
            return read_state(SimulatedDirectory(disk, "")).identity
    finally:
        disk.good_reads = reads


def is_majority(membership, directories):
    return 2 * len(directories & set(membership.pins.values())) > len(membership.voters)
