"""Clients outside the cluster, their own faults, and the promises made to them."""

import asyncio
import math
from contextlib import suppress

from support.checked import Broken, Write

import zabfast
from zabfast._client_sessions import Roll
from zabfast._clients.session import Session
from zabfast._native.wire.frame import DATA, ROLL
from zabfast._summary import decode_entry

PATHS = (
    *("client write", "client read", "client subscription", "client outcome unknown"),
    *("session expiry", "gathered parts", "result kept", "result from a snapshot"),
)


class RemoteClients:
    machine_class = None

    def __init__(self, cluster, random):
        self.cluster, self.random = cluster, random
        self.clients, self.writes, self.subscribers = [], [], []
        self.ended = {}  # when each session's end was first applied
        self.weights = {
            self.cut_off: 3,
            self.strand: 5,
            self.freeze: 1,
            self.reset: 2,
            self.kill: 1,
        }
        cluster.on("apply", self._on_apply)
        cluster.on("gathered", lambda _, frames: self._count("gathered parts", len(frames) > 1))
        cluster.before(Session, "_renew", self._on_renewal)
        cluster.before(Session, "_on_result", self._on_result)

    async def add_client(self):
        if len(self.clients) < 3:
            ttl = self.random.choice((1, 3, 600, 600))
            with suppress(zabfast.ProtocolError):  # it met only a member that refuses everyone
                self.clients.append(await self.cluster.client(self.machine_class, session_ttl=ttl))

    async def load(self):
        cluster, random = self.cluster, self.random
        await self.add_client()
        for client in random.choices(self.clients, k=random.choice((1, 3, 6)) * bool(self.clients)):
            if random.random() < 0.2:
                self.read(client)
            elif random.random() < 0.05:
                self.subscribers.append(asyncio.create_task(self.subscribe(client)))
            else:
                self.write(client, random.choice((math.inf, math.inf, math.inf, 0.01)))
            if random.random() < 0.4:
                await asyncio.sleep(random.random() * cluster.network.max_delay)

    def write(self, client, timeout=math.inf):
        cluster, count = self.cluster, self.random.choice((1, 1, 1, 3))
        number, size = cluster.reached["call"], self.random.choice((0, 100, 700))
        cluster.reached["call"] += 1
        entries = [cluster.encode(b"%d.%d " % (number, index), size) for index in range(count)]
        future = (
            client.propose(entries[0], timeout)
            if count == 1
            else client.propose_many(entries, timeout)
        )
        future.add_done_callback(lambda _: cluster._on_answer(None, future))
        self.writes.append(Write(client, entries, future, timeout == math.inf))

    def read(self, client):
        cluster, acknowledged = self.cluster, self.cluster.acknowledged

        def check(future):
            if not future.exception():
                cluster.reached["client read"] += 1
                cluster.require(future.result() >= acknowledged, "a client's read is stale")

        client.sync(5).add_done_callback(check)

    async def subscribe(self, client):
        cluster = self.cluster
        after = self.random.choice([0, *(frame.first for frame in cluster.history()[-5:])])
        with suppress(zabfast.Stopped, zabfast.Compacted):
            async for batch in client.subscribe(after):
                due = [each for each in self._log() if each[0] > after][: len(batch)]
                got = list(zip(batch.zxids, batch, strict=True))
                cluster.require(got == due, "a client's subscription has a gap or a repeat")
                cluster.reached["client subscription"] += 1
                after = batch.zxids[-1]

    # Faults. Those of the members reach the clients too.

    def cut_off(self, member):
        """Its calls still arrive, but their results do not."""
        for client in self.clients:
            self.cluster.block(member, client)
            self.write(client)

    async def strand(self, _):
        """Perhaps for longer than a session lasts, and perhaps just after a call has arrived."""
        for client in self.clients:
            for member in self.cluster.hosts:
                self.cluster.block(*self.random.sample((member, client), 2))
            self.write(client)
        await asyncio.sleep(self.random.choice((0.5, 2, 4, 6)))

    def freeze(self, _):
        for client in self.clients[:1]:
            self.cluster.pause(client, self.random.choice((0.5, 2, 4)))

    async def reset(self, _):
        for client in self.clients:
            self.write(client)
            await asyncio.sleep(self.random.random() * 4 * self.cluster.network.max_delay)
            self.cluster.network.reset(self.cluster._host_of(client))

    def kill(self, _):
        if self.clients:
            self.cluster.kill(self.clients.pop(0))

    # Checks

    async def retire(self, *, serving):
        """If the cluster serves, every call must be answered first."""
        pending = [each.future for each in self.writes if not each.future.done()]
        if serving and pending:
            _, pending = await asyncio.wait(pending, timeout=120)
            if pending:
                raise Broken("a client's call was never answered")
        for client in self.clients:
            await client.close()
        for outcome in await asyncio.gather(*self.subscribers, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome
        self._check_writes()
        self.clients, self.writes, self.subscribers, self.ended = [], [], [], {}

    def _log(self):
        batches = [zabfast.Batch(it, False) for it in self.cluster.history() if it.kind == DATA]
        return [pair for batch in batches for pair in zip(batch.zxids, batch, strict=True)]

    def _check_writes(self):
        require, log, latest = self.cluster.require, self._log(), {}
        zxid_of = {entry: zxid for zxid, entry in log}
        require(len(zxid_of) == len(log), "an entry was applied twice")
        for write in self.writes:
            client, name, error = write.node, write.entries[0][:12], write.future.exception()
            zxids = [zxid_of[entry] for entry in write.entries if entry in zxid_of]
            if zxids:
                require(zxids[0] > latest.get(client, 0), "a client's calls applied out of order")
                latest[client] = zxids[-1]
            if error is None:
                self.cluster.reached["client write"] += 1
                result = write.future.result()
                results = list(result) if isinstance(result, range) else [result]
                require(
                    results == zxids, f"a client's write {name} got another's result, or is lost"
                )
            elif isinstance(error, zabfast.NotCommitted):
                require(not zxids, f"a client's write {name} was refused, and applied")
            if error and write.patient and not any(it in str(error) for it in ("closed", "killed")):
                self.cluster.reached["client outcome unknown"] += 1
                has_expired = self.ended.keys() & client._agent.session.all
                excused = has_expired and isinstance(error, zabfast.OutcomeUnknown)
                require(excused, f"a client's write {name} failed: {error!r}")

    def _on_apply(self, host, frame):
        for id in decode_entry(frame, Roll).ended if frame.kind == ROLL else ():
            self.ended.setdefault(id, self.cluster.now)
            for client in self.clients:
                if not client._agent.stopped:
                    self._check_lease(client._agent.session, client._agent.session.renewed)

    def _on_renewal(self, session):
        self._check_lease(session, session._asked or -math.inf)

    def _check_lease(self, session, began):
        ended = self.ended.get(session.backlog.session, math.inf)
        self.cluster.require(began + session._ttl <= ended, "a session ended within its lease")

    def _on_result(self, session, result):
        """Count those that its present member had before this client came to it."""
        view = session._route.view
        if view.status.applied >= result.last and view.status.id in self.cluster.running:
            self.cluster.reached["result kept"] += 1
            restored = self.cluster[view.status.id].stats().snapshots_restored
            covered = self.cluster.store(view.status.id).snapshot_zxid >= result.last
            self._count("result from a snapshot", restored and covered)

    def _count(self, path, taken):
        self.cluster.reached[path] += bool(taken)
