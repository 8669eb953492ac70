"""Machines that take part in checkpoints, and faults that make their replicas differ.

The faults change only `noise`. So the audit, which ignores that, still shows any entry that a
repair loses or applies twice.
"""

import asyncio
import zlib
from contextlib import suppress
from unittest.mock import patch

from support.checked import Digest

import zabfast
from zabfast._driver import checkpoints, hosted, judge
from zabfast._replicated.schema import schema_of
from zabfast.testing._process import Process

_PATIENCE_SECONDS = 150


class Compared(Digest):
    def __init__(self):
        super().__init__()
        self.noise = [0]

    def state_digest(self):
        return {"entries": b"%d %d" % (self.count, self.crc), "noise": b"%d" % self.noise[0]}

    def snapshot(self):
        return b"%d %d %d" % (self.count, self.crc, self.noise[0])

    def restore(self, source):
        self.count, self.crc, self.noise[0] = map(int, source.read().split())


class Durable(Compared, zabfast.DurableMachine):
    """`commits` is its storage: the last flushed state, and those since, which a stop may undo."""

    def __init__(self):
        super().__init__()
        self.commits, self.zxid = [], 0

    def attach(self, commits, random):
        self.commits = commits
        if commits:
            del commits[random.randint(1, len(commits)) :]
            self._load(commits[-1])
        else:
            self._commit()

    def apply(self, zxid, data):
        super().apply(zxid, data)
        self.zxid = zxid
        self._commit()
        return zxid

    def activate_version(self, version):
        super().activate_version(version)
        self.zxid = self.activation_zxid
        self._commit()

    def last_applied(self):
        return self.zxid

    def flush(self):
        del self.commits[:-1]

    def snapshot(self):
        return b"%b %d" % (super().snapshot(), self.zxid)

    def restore(self, source):
        self._load(source.read())
        self._commit()

    def _load(self, data):
        *state, self.zxid = map(int, data.split())
        self.count, self.crc, self.noise[0] = state

    def _commit(self):
        self.commits.append(self.snapshot())


class Typed(zabfast.Replicated):
    count: int = 0
    crc: int = 0
    noise: list[int] = [0]  # noqa: RUF012

    @zabfast.command
    def put(self, data: bytes) -> int:
        self.count, self.crc = self.count + 1, zlib.crc32(data, self.crc)
        return self.zxid


KINDS = Compared, Durable, Typed


def without_noise(machine):
    return machine.count, machine.crc


class Drift:
    def __init__(self, world, clients, kind):
        self.world, self.clients = world, clients
        self.cluster, self.random = cluster, random = world.cluster, world.random
        self.weights = {self.drift: 8, self.drift_and_wait: 4}
        self.has_drifted = False
        for owner, name, value in (
            (judge, "LEAST_SECONDS", random.choice((0.1, 2))),
            (judge, "PATIENCE_SECONDS", random.choice((0.3, 5))),
            (checkpoints, "QUIET_SECONDS", random.choice((0.5, 10))),
            (hosted, "INLINE_BYTES", random.choice((0, 1000))),  # as if the state were large
            (Process, "keeps_machines", True),
        ):
            cluster.patches.enter_context(patch.object(owner, name, value))
        cluster.on("repair", self._on_repair)
        cluster.before(checkpoints.Checkpoints, "_suspect", self._on_suspicion)
        if issubclass(kind, Typed):
            encode = schema_of(Typed).interface.encode
            cluster.encode = lambda tag, size: encode(Typed.put, (tag + bytes(size),), {})

    def drift(self, id):
        if id in self.cluster.running:
            self.has_drifted = True
            self.cluster[id].machine.noise[0] = self.random.randrange(1, 2**31)
            self.cluster.reached["drift"] += 1

    async def drift_and_wait(self, id):
        """Once the drift is found, writes race with the repair, and the victim may fall behind."""
        cluster, world = self.cluster, self.world
        found, repaired = cluster.reached["drift found"], cluster.reached["repair"]
        self.drift(id)
        await self.clients.load(id)
        with suppress(TimeoutError):
            await cluster.until(lambda: cluster.reached["drift found"] > found, 3)
        if self.random.random() < 0.5:
            for leader in set(world.leading()) - {id}:
                cluster.block(leader, id)
        end = cluster.now + 0.6
        while cluster.reached["repair"] == repaired and cluster.now < end:
            await self.clients.load(id)
            await asyncio.sleep(0.005 + 2 * world.moment())
        cluster.heal()

    async def require_agreement(self):
        cluster = self.cluster
        if self.random.random() < 0.3:  # with no write to follow it
            await asyncio.sleep(6)
            self.drift(self.random.choice(cluster.members))
        end = cluster.now + _PATIENCE_SECONDS
        while len({cluster[id].machine.noise[0] for id in cluster.members}) > 1:
            if cluster.now > end:
                problems = {id: cluster[id].status().problem for id in cluster.members}
                cluster.require(False, f"the replicas still differ: {problems}")
            await asyncio.sleep(1)
        await cluster.settle()

    def _on_repair(self, host, _):
        self.cluster.require(self.has_drifted, f"node {host} is repaired, though none drifted")

    def _on_suspicion(self, _, reason):
        self.cluster.reached["drift found"] += 1
        self.cluster.require(self.has_drifted, f"false drift: {reason}")
