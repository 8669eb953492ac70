"""The kinds of state machine that a random history runs."""

from itertools import count

from support.checked import Digest
from support.nemesis import drift
from support.zkwire import OPEN_ACL, OPS, pack, request

import zabfast
from zabfast._native.wire.frame import DATA
from zabfast.zookeeper.sessions import entries
from zabfast.zookeeper.sessions.machine import Machine


class LongDigest(Digest):
    ballast = 12


class BatchDigest(Digest):
    apply = zabfast.StateMachine.apply

    def apply_batch(self, batch):
        for zxid, data in zip(batch.zxids, batch, strict=True):
            Digest.apply(self, zxid, data)


class ServerEntries:
    """Makes the ZooKeeper server's entries: new sessions, and nodes that the latest one creates."""

    def __init__(self, cluster):
        self._tickets, self._session = count(1), 0
        cluster.on("apply", self._on_apply)

    def __call__(self, tag, size):
        ticket = next(self._tickets)
        if not self._session or ticket % 5 == 0:
            return entries.connect(ticket, 0, 0, 0, 30_000, bytes(16))
        create = request("create", "/n", tag + bytes(size), OPEN_ACL, 2 + ticket % 2)
        prefix = entries.request_prefix(self._session, self._session, b"")
        return prefix + pack("i", OPS["create"][0]) + create.body()

    def _on_apply(self, host, frame):
        opens = entries.connect(0, 0, 0, 0, 0, b"")[:2]
        if frame.kind == DATA and frame.data[:2] == opens:
            self._session = max(self._session, frame.first)


def choose(random):
    kinds = Digest, LongDigest, BatchDigest, Machine, None, *drift.KINDS
    return random.choices(kinds, (3, 2, 1, 1, 1, 1, 1, 1))[0]
