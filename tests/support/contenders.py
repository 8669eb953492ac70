"""Processes that lock, register and work on a queue while they and the members suffer faults.

Each writes what it believes into a journal, by the monotonic clock that all processes share. The
checks read the journals afterwards.
"""

import asyncio
import contextlib
import json
import os
import random
import signal
import sys
import time
from collections import Counter, defaultdict
from itertools import count, pairwise
from pathlib import Path

from msgspec.structs import replace
from support.child import Child, environment, free_ports, print_log_tails
from support.proxy import Network
from support.waiting import until

import zabfast
from zabfast._clients import route
from zabfast.recipes import Coordination, Lock, Queue, Registry

TTL = 2.0
VISIBILITY = 1.5
MEMBERS = 1, 2, 3


# In each process


class Journal:
    def __init__(self, path):
        self._fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def __call__(self, event, *details):
        os.write(self._fd, json.dumps([time.monotonic(), event, *details]).encode() + b"\n")


async def _contend(caller, note, lingering):
    lock = Lock(caller, "it", ttl=TTL)
    while True:
        async with lock as hold:
            end = time.monotonic() + random.choice((0, 0.01))
            # Each note says from when until when it is sure that it holds the lock.
            while (now := time.monotonic()) and (seconds := hold.remaining):
                note("holds", hold.token, now, now + seconds)
                if time.monotonic() >= end and not lingering.exists():
                    break
                await hold.lost.wait(0.01)
            note("lets go", hold.token, hold.lost.is_set())


async def _produce(caller, note, name, finished):
    queue = Queue(caller, "jobs")
    for number in count():
        if finished.exists():
            return
        with contextlib.suppress(zabfast.OutcomeUnknown, zabfast.NotCommitted):
            await queue.put(item := f"{name}.{number}")
            note("put", item)
        await asyncio.sleep(0.2)


async def _consume(caller, note):
    queue = Queue(caller, "jobs", visibility=VISIBILITY, retries=None, ttl=TTL)
    while True:
        asked = time.monotonic()
        job = await queue.take()
        note("took", job.item, job.attempt, asked)
        await asyncio.sleep(VISIBILITY + 0.2 if random.random() < 0.01 else random.random() / 10)
        note("done", job.item)
        with contextlib.suppress(zabfast.OutcomeUnknown, zabfast.NotCommitted, zabfast.ResultLost):
            if await job.ack():
                note("acked", job.item, job.attempt)
        if job._order.tenant.session.lost:
            note("lost its session", job.item, job.attempt)


async def _observe(node, note):
    async def roles():
        while True:
            status = await node.changed()
            if status.leader == status.id:
                note("leads", status.epoch)

    async def watch(event, results):
        async for result in results:
            note(event, result)

    await asyncio.gather(
        roles(),
        watch("instances", Registry(node, "all").watch()),
        watch("holder", node.watch(Coordination.recipe_leader, "lock/it")),
    )


async def _main(root, name, id, voters, listen):
    note = Journal(root / f"{name}.journal")
    if id in MEMBERS:
        config = zabfast.Config(id, root / str(id), voters, listen=listen, snapshot_bytes=1 << 16)
        caller = zabfast.Node(config, Coordination())
    else:
        anonymous = route.client_hello  # the proxy tells clients apart by this unused field
        route.client_hello = lambda: replace(anonymous(), node=id)
        caller = zabfast.Client(voters.values(), Coordination)
    async with caller, asyncio.TaskGroup() as group:
        if id in MEMBERS:
            group.create_task(_observe(caller, note))
        await Registry(caller, "all", ttl=TTL).register(name)
        group.create_task(_contend(caller, note, root / "linger"))
        group.create_task(_produce(caller, note, name, root / "finished"))
        group.create_task(_consume(caller, note))


# In the process that does the faults


class Contest(contextlib.AsyncExitStack):
    """The three members contend too. A process is named by its id and the number of its start."""

    def __init__(self, root, processes, seed):
        super().__init__()
        self.root, self.random, self.network = Path(root), random.Random(seed), Network()
        self.ids, self.running, self.counts = range(1, processes + 1), {}, Counter()
        self.killed = {}  # when, by name
        self._starts, self._journals = count(), {}

    async def __aenter__(self):
        self.push(lambda error_type, *_: error_type and print_log_tails(self.root))
        self.push_async_callback(self.network.close)
        ports = free_ports(6)
        self.voters = {id: f"127.0.0.1:{ports[id - 1]}" for id in MEMBERS}
        self.listen = {id: f"127.0.0.1:{ports[id + 2]}" for id in MEMBERS}
        for id in MEMBERS:
            await self.network.expose(id, ports[id - 1], ports[id + 2])
        self.callback(lambda: [self.kill(id) for id in list(self.running)])
        for id in self.ids:
            self.start(id)
        await self.recover()
        return self

    def start(self, id):
        name = f"{id}-{next(self._starts)}"
        arguments = json.dumps([str(self.root), name, id, self.voters, self.listen.get(id)])
        command = [sys.executable, "-P", "-m", "support.contenders", arguments]
        self.running[id] = name, Child(command, self.root / f"{name}.log", env=environment())

    def kill(self, id):
        name, process = self.running.pop(id)
        with process:
            process.kill()
        self.killed[name] = time.monotonic()
        assert process.returncode == -signal.SIGKILL, f"{name} had died by itself"

    def events(self, wanted):
        """Each is the time, the process's name, and the details."""
        for path in self.root.glob("*.journal"):
            size, by_event = self._journals.get(path, (0, defaultdict(list)))
            with path.open("rb") as file:
                file.seek(size)
                whole = b"".join(file.read().rpartition(b"\n")[:2])
            for at, event, *details in map(json.loads, whole.splitlines()):
                by_event[event].append((at, path.stem, *details))
            self._journals[path] = size + len(whole), by_event
        return sorted(
            (it for _, by_event in self._journals.values() for it in by_event[wanted]),
            key=lambda each: each[:2],
        )

    async def until(self, condition, what):
        async def slowly():
            await asyncio.sleep(0.05)
            return condition()

        return await until(slowly, what)

    async def recover(self):
        """Until just the live are listed, and the lock changes hands."""
        began, names = time.monotonic(), {name for name, _ in self.running.values()}

        def has_recovered():
            views = self.events("instances")
            is_moving = len({it[2] for it in self.events("holds")[-200:] if it[0] > began}) > 1
            return views and views[-1][2].keys() == names and is_moving

        await self.until(has_recovered, "every process to be listed and the lock to move")

    async def fault(self, kind, whom, seconds):
        """A holder keeps the lock meanwhile, for as long as it may."""
        (linger := self.root / "linger").touch()
        began = time.monotonic()
        await self.until(lambda: self.events("holds")[-1][0] > began + 0.03, "a holder")
        holder, leader = (int(self.events(it)[-1][1].split("-")[0]) for it in ("holds", "leads"))
        victims = {
            "holder": {holder},
            "leader": {leader},
            "member": {self.random.choice(MEMBERS)},
            "holder and leader": {holder, leader if holder not in MEMBERS else holder},
        }[whom]
        self.counts[f"{kind} {whom}"] += 1
        if kind == "kill":
            for id in victims:
                self.kill(id)
                self.start(id)
            await asyncio.sleep(seconds)
        elif kind == "pause":
            for id in victims:
                self.running[id][1].pause()
            await asyncio.sleep(seconds)
            for id in victims:
                self.running[id][1].resume()
        else:
            others = set(self.ids) - victims
            self.random.choice((self.network.split, self.network.cut))(victims, others)
            await asyncio.sleep(seconds)
            self.network.heal()
        linger.unlink()
        await self.recover()

    async def run(self, faults):
        for fault in faults:
            await self.fault(*fault)
        (self.root / "finished").touch()
        await self.until(lambda: not self._undone(), "every job to be done")
        return {**self.counts, **self._check_lock(), **self._check_expiry(), **self._check_queue()}

    def _undone(self):
        return {it[2] for it in self.events("put")} - {it[2] for it in self.events("done")}

    def _check_lock(self):
        """Even a paused holder's belief ends on time, since it goes by the clock."""
        beliefs, releases = {}, {it[2]: it for it in self.events("lets go")}
        for _, name, token, at, sure in self.events("holds"):
            owner, began, _ = beliefs.get(token, (name, at, 0))
            assert owner == name, f"{owner} and {name} both got token {token}"
            ended = min(sure, releases[token][0] if token in releases else sure)
            beliefs[token] = name, began, min(ended, self.killed.get(name, ended))
        in_time = sorted((began, ended, token) for token, (_, began, ended) in beliefs.items())
        for (_, ended, token), (began, _, later) in pairwise(in_time):
            assert ended <= began, f"the holders of {token} and {later} overlap by {ended - began}"
            assert token < later, f"token {later} came after {token}"
        return {"holds": len(beliefs), "holds lost": sum(it[3] for it in releases.values())}

    def _check_expiry(self):
        epochs = {}
        for at, _, epoch in self.events("leads"):
            epochs.setdefault(epoch, at)
        released = {it[2] for it in self.events("lets go")}
        held = {name: token for _, name, token, *_ in self.events("holds")}
        lags = defaultdict(list)

        def measure(what, name, event, is_gone):
            killed = self.killed[name]
            gone = next(it[0] for it in self.events(event) if it[0] > killed and is_gone(it[2]))
            lags[what].append(gone - max([killed, *(at for at in epochs.values() if at < gone)]))
            assert lags[what][-1] <= TTL + 1, f"{name}'s {what} lasted {lags[what][-1]:.2f} s"

        for name in self.killed:
            measure("entry", name, "instances", lambda listed, name=name: name not in listed)
            if (token := held.get(name)) and token not in released:
                measure("lock", name, "holder", lambda it, token=token: not it or it[1] > token)
        return {
            "epochs": len(epochs),
            **{f"{what} of a killed process": len(each) for what, each in lags.items()},
            **{f"slowest {what} to go, s": round(max(each), 2) for what, each in lags.items()},
        }

    def _check_queue(self):
        deliveries = {}
        for at, name, item, attempt, asked in self.events("took"):
            assert (item, attempt) not in deliveries, f"two took attempt {attempt} at {item}"
            deliveries[item, attempt] = at, name, asked
        acked = {(item, attempt) for _, _, item, attempt in self.events("acked")}
        lost = {(item, attempt) for _, _, item, attempt in self.events("lost its session")}
        causes = Counter()
        for (item, attempt), (at, _, _) in deliveries.items():
            if attempt > 1 and (earlier := (item, attempt - 1)) in deliveries:
                _, taker, asked = deliveries[earlier]
                has_died = earlier in lost or self.killed.get(taker, at) < at
                assert earlier not in acked, f"{item} came again after its acknowledgement"
                assert has_died or at - asked >= VISIBILITY, f"{item} came again too soon"
                causes["jobs again, taker died" if has_died else "jobs again, timed out"] += 1
        return {"jobs": len(self.events("put")), **causes}


if __name__ == "__main__":
    root, name, id, voters, listen = json.loads(sys.argv[1])
    asyncio.run(_main(Path(root), name, id, {int(k): v for k, v in voters.items()}, listen))
