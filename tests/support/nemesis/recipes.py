"""Nodes and clients that lock, queue, register, set timers and watch, and what they are owed."""

import asyncio
import math
from collections import Counter
from contextlib import suppress
from itertools import count

from support.nemesis.drift import Typed
from support.nemesis.remote import RemoteClients

import zabfast
from zabfast._native.wire.frame import ALARM
from zabfast._summary import sessions_ended_by
from zabfast.recipes import Coordination, Lock, Queue, Registry
from zabfast.replicated import keeper_of

PATHS = (
    *("hold", "shared hold", "hold lost", "acquire timed out", "worker cancelled"),
    *("job acknowledged", "job timed out", "job's taker died", "registration returns"),
    *("timer", "timer cancelled", "watched", "session ended"),
)
_PATIENCE_SECONDS = 60
_EXCUSED = zabfast.Stopped, zabfast.OutcomeUnknown, zabfast.NotCommitted, zabfast.ResultLost


class Coordinated(Coordination, Typed):
    rung: dict[int, list[float]] = {}  # noqa: RUF012  # how late each timer was, each time

    @zabfast.command
    def remind(self, id: int, seconds: float) -> int:
        return self.after(seconds, Coordinated.ring, id, self.time + seconds)

    @zabfast.command
    def ring(self, id: int, due: float) -> None:
        self.rung.setdefault(id, []).append(self.time - due)
        self.notify("rung")

    @zabfast.command
    def forget(self, handle: int) -> bool:
        return self.cancel(handle)

    @zabfast.query
    def rings(self, by_topic: bool) -> int:
        if by_topic:
            self.depends_on("rung")
        return len(self.rung)


def without_noise(machine):
    digests = keeper_of(machine).digest()
    return {name: digest for name, digest in digests.items() if name != "noise"}


class Users(RemoteClients):
    """The clients' faults are inherited. Each era, until a `retire`, has names of its own."""

    machine_class = Coordinated

    def __init__(self, world, members):
        super().__init__(world.cluster, world.random)
        self.members, self.ids, self.sessions = members, count(1), []
        cluster, every_entry = self.cluster, self.cluster.applied_entries
        self.put = cluster.encode(b"", 0)[:10]  # other calls may well be repeated
        cluster.applied_entries = lambda: [e for e in every_entry() if e.startswith(self.put)]
        cluster.before(zabfast.Session, "_keep", self.sessions.append)
        cluster.on("apply", self._on_engine_entry)
        self._begin_era()

    def _begin_era(self):
        self.name, self.workers = str(next(self.ids)), {}
        self.holds, self.token, self.registrations = [], 0, {}
        self.owed, self.done, self.deliveries = set(), set(), {}
        self.timers, self.seen = {}, {}
        self.sessions.clear()

    async def load(self):
        cluster, random = self.cluster, self.random
        await self.add_client()
        callers = self.clients + [cluster[id] for id in self.members.awake() if id < 100]
        works = *[self.lock] * 4, *[self.produce, self.consume, self.remind] * 2
        for caller in random.choices(callers, k=random.choice((1, 3, 5)) * bool(callers)):
            work = random.choice((*works, self.register, self.watch))
            self.workers[asyncio.create_task(self._run(work, caller))] = caller
        await asyncio.sleep(random.choice((0, 0.02, 0.2)))
        if random.random() < 0.1:
            self.cancel_some()

    async def _run(self, work, caller):
        with suppress(*_EXCUSED):
            await work(caller)

    def cancel_some(self):
        for task in self.workers:
            if self.random.random() < 0.3:
                self._count("worker cancelled", task.cancel())

    def _ttl(self):
        return self.random.choice((1, 1, 3))

    def _time(self):
        """Replicated time, as of the latest entry that any node has applied."""
        history = self.cluster._history
        return history[max(history)].time / 1e6 if history else 0

    # What users do

    async def lock(self, caller):
        random, require = self.random, self.cluster.require
        shared, timeout = random.random() < 0.3, random.choice((None, None, 0, 0.05, 1))
        try:
            async with Lock(
                caller, self.name, ttl=self._ttl(), shared=shared, timeout=timeout
            ) as hold:
                self.holds = [each for each in self.holds if each[0].remaining]
                require(all(shared and each[1] for each in self.holds), "two hold one lock")
                require(shared or hold.token > self.token, "a token has fallen")
                self._count("shared hold", self.holds)
                self._count("hold", True)
                self.holds.append((hold, shared))
                self.token = max(self.token, hold.token)
                self._count("hold lost", await hold.lost.wait(random.choice((0, 0.05, 0.5, 2))))
        except TimeoutError:
            self._count("acquire timed out", True)

    async def produce(self, caller):
        queue, items = Queue(caller, self.name), [next(self.ids) for _ in range(3)]

        async def put(item):
            await queue.put(item)
            self.owed.add(item)

        await asyncio.gather(*map(put, items))

    async def consume(self, caller):
        visibility = self.random.choice((0.3, 30))
        queue = Queue(caller, self.name, visibility=visibility, retries=None, ttl=self._ttl())
        for _ in range(3):
            job = await self._take(queue)
            await asyncio.sleep(self.random.choice((0, 0, 0.1, 1)))
            await self._acknowledge(job)

    async def _take(self, queue, timeout=None):
        asked, require = self._time(), self.cluster.require
        job = await queue.take(timeout)
        attempts = self.deliveries.setdefault(job.item, {})
        require(job.attempt not in attempts, "one attempt at a job went to two takers")
        if before := attempts.get(job.attempt - 1):
            session, earliest = before
            self._count("job's taker died" if session.lost else "job timed out", True)
            require(session.lost or self._time() >= earliest, "a job was delivered again too soon")
        attempts[job.attempt] = job._order.tenant.session, asked + queue.visibility
        return job

    async def _acknowledge(self, job):
        was_owed = job.item in self.owed
        self.owed.discard(job.item)  # unless the answer is a clear no
        if await job.ack():
            self.cluster.require(job.item not in self.done, "a job was acknowledged twice")
            self.done.add(job.item)
            self._count("job acknowledged", True)
        elif was_owed and job.attempt == max(self.deliveries[job.item]):
            self.owed.add(job.item)

    async def register(self, caller):
        name = str(next(self.ids))
        async with await Registry(caller, self.name, ttl=1).register(name) as registration:
            self.registrations[name] = caller, registration, registration._tenant
            try:
                await asyncio.Future()
            finally:
                self.registrations.pop(name, None)

    async def remind(self, caller):
        id, seconds = next(self.ids), self.random.choice((0, 0.01, 0.3, 3))
        handle = await caller.call(Coordinated.remind, id, seconds)
        is_cancelled = self.random.random() < 0.3 and await caller.call(Coordinated.forget, handle)
        self._count("timer cancelled", is_cancelled)
        self.timers[id] = 0 if is_cancelled else 1

    async def watch(self, caller):
        me = asyncio.current_task()
        self.seen[me] = -1
        try:
            async for rings in caller.watch(Coordinated.rings, self.random.random() < 0.5):
                self.cluster.require(rings > self.seen[me], "a watch repeats itself or goes back")
                self.seen[me] = rings
                self._count("watched", True)
        finally:
            self.seen.pop(me, None)

    # Checks

    async def retire(self, *, serving):
        if serving:
            await self._check_standing_work()
        for task in self.workers:
            task.cancel()
        for outcome in await asyncio.gather(*self.workers, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome
        if serving:
            await self._check_what_is_left()
        self._begin_era()
        await super().retire(serving=serving)

    async def _eventually(self, holds, fault):
        for _ in range(4 * _PATIENCE_SECONDS):
            if holds(self.cluster[self.cluster.members[0]].machine):
                return
            await asyncio.sleep(0.25)
        self.cluster.require(False, fault)

    async def _check_standing_work(self):
        def is_listed(machine):
            live = {n for n, (it, *_) in self.registrations.items() if not it._engine.stopped}
            return machine.recipe_instances(f"registry/{self.name}").keys() == live

        await self._eventually(is_listed, "the registry does not list just the live instances")
        for _, registration, first in self.registrations.values():
            self._count("registration returns", registration._tenant is not first)
        await self._eventually(
            lambda it: all(len(it.rung.get(id, ())) == times for id, times in self.timers.items()),
            "a timer was lost, or fired though it was cancelled",
        )
        await self._eventually(
            lambda it: set(self.seen.values()) <= {len(it.rung)}, "a watch has missed a change"
        )
        await self._eventually(
            lambda it: f"lock/{self.name}" not in it.recipe_locks, "a lock is stuck"
        )

    async def _check_what_is_left(self):
        cluster = self.cluster

        def has_no_ghost(machine):
            orders = [it for each in machine.recipe_orders.values() for it in each.values()]
            return not machine.recipe_locks and not orders

        await self._eventually(has_no_ghost, "a cancelled worker has left a ghost")
        node = cluster[cluster.members[0]]
        await node.sync(math.inf)
        for lateness in node.machine.rung.values():
            cluster.require(len(lateness) == 1, "a timer fired twice")
            cluster.require(lateness[0] >= 0, "a timer fired early")
        queue = node.machine.recipe_queues.get(f"queue/{self.name}")
        left = Counter(item for _, _, item in queue.ready) if queue else Counter()
        cluster.require(self.owed - self.done <= left.keys(), "a job was lost")
        cluster.require(not self.done & left.keys(), "an acknowledged job is back")
        cluster.require(set(left.values()) <= {1}, "a job is queued twice")

    def _on_engine_entry(self, host, frame):
        self._count("timer", frame.kind == ALARM)
        ended = sessions_ended_by(frame)
        for session in self.sessions if ended else ():
            if session.id in ended:
                self._count("session ended", True)
                self.cluster.require(session.lost, "a session ended before it was lost")

    def _log(self):
        return [each for each in super()._log() if each[1].startswith(self.put)]
