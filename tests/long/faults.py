"""Real processes write and read through kills, partitions, lost disks, twins and new members.

Calls are made on the members, and by clients outside them.

Faults come in rounds of one to three that overlap. After each round all is healed, and every node
must serve, and every voter vote, with no help. At the end, the whole history must be linearizable,
with no write lost, repeated or reordered, and no patient call failed on a node that lived. The seed
fixes the random choices, though not the operating system's timing.

    python tests/long/faults.py
"""

import argparse
import asyncio
import contextlib
import functools
import itertools
import random
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import uvloop
from support.clients import Numbers
from support.history import Operation, Outcome, violations
from support.node_process import Died
from support.processes import Cluster
from support.waiting import PATIENCE, until

from zabfast import Client, NotCommitted, OutcomeUnknown, ResultLost, Stopped, ZabError
from zabfast._storage.files import UnlockedDirectory
from zabfast._storage.state import read_state

TIMEOUT = 0.3  # short, so that most faults outlast it
MAX_WAITING = 400  # calls on one process
CLIENTS = 3
CLIENT_ID = 0  # to the proxies
CLONE = "running on a copy of its directory"
OUTCOMES = {
    ResultLost: Outcome.DONE,
    NotCommitted: Outcome.REFUSED,
    Stopped: Outcome.REFUSED,
    OutcomeUnknown: Outcome.UNKNOWN,
    Died: Outcome.UNKNOWN,
}


class Clients:
    """Calls go on arriving at a node that is stuck, so it wakes to reads that it must not rush."""

    def __init__(self, nemesis, outsiders, chance):
        self._nemesis, self._outsiders, self._chance = nemesis, outsiders, chance
        self._values = itertools.count(1)
        self._waiting = Counter()
        self.operations = []
        self.surprises = []

    async def run(self):
        while True:
            for member in self._nemesis.nodes() + self._outsiders:
                for _ in range(self._chance.randrange(4)):
                    if self._waiting[member] < MAX_WAITING:
                        self._call(member)
            await asyncio.sleep(0.005)

    async def drain(self):
        await until(lambda: not self._waiting.total(), "the last calls to end")

    def _call(self, member):
        chance = self._chance
        is_client = isinstance(member, Client)
        process = -id(member) if is_client else member.process.pid
        operation = Operation(chance.random() < 0.6, process, time.monotonic())
        timeout = chance.choice([0.05, None, None, None])
        if operation.is_write:
            operation.value = next(self._values)
            padding = bytes(chance.choice([0, 100, 2000]))
            call = member.call(Numbers.append, operation.value, padding, timeout=timeout)
        elif is_client:
            call = asyncio.create_task(member.read(Numbers.end, timeout=timeout))
        else:
            call = member.read("end", timeout)
        self.operations.append(operation)
        self._waiting[member] += 1
        call.add_done_callback(functools.partial(self._record, member, operation, timeout))

    def _record(self, member, operation, timeout, call):
        self._waiting[member] -= 1
        operation.ended = time.monotonic()
        if error := call.exception():
            operation.outcome = OUTCOMES.get(type(error), Outcome.UNKNOWN)
            is_spared = isinstance(member, Client) and timeout is None  # by every fault
            if is_spared or not _is_excused(error, timeout, member in self._nemesis.twinned):
                self.surprises.append(f"unexpected error: {error!r} from {operation}")
        elif operation.is_write:
            operation.outcome, operation.length = Outcome.DONE, call.result()
        else:
            operation.outcome, (operation.length, operation.value) = Outcome.DONE, call.result()


def _is_excused(error, timeout, twinned):
    """A call that is willing to wait may fail only if its node dies, is removed or has a twin."""
    # A start can fail only by that removal: `Nemesis` raises on any other.
    if isinstance(error, Died | ResultLost) or re.search("was removed|has not started", str(error)):
        return True
    if twinned and re.search(f"took over this node's id|{CLONE}", str(error)):
        return True
    return timeout is not None and isinstance(error, NotCommitted | OutcomeUnknown)


class Nemesis:
    FAULTS = (
        *("kill", "kill_all", "pause", "depose"),
        *("isolate", "split", "cut_one_way", "cut_one_link", "reset", "cut_clients"),
        *("transfer", "change_members"),
        *("wipe", "wipe_behind_laggards", "old_copy", "twin", "clone"),
    )

    def __init__(self, cluster, chance):
        self._cluster, self._chance = cluster, chance
        self._leader = self._leaving = self._twin = None
        self._spare = cluster.root / "spare"  # a copy of a directory, or a twin's
        self._requests = []
        self._changing = self._losing = False
        self._deck = []
        self.tally, self.changes = Counter(), Counter()
        self.twinned = set()  # processes that have shared an id with another

    def nodes(self):
        return [*self._cluster.running.values(), *filter(None, [self._twin])]

    async def round(self, faults):
        self._leader = await self._cluster.leader()
        for _ in range(faults):
            # Dealt from a deck, so that even a short run has every kind.
            self._deck = self._deck or self._chance.sample(self.FAULTS, len(self.FAULTS))
            self.tally[fault := self._deck.pop()] += 1
            await getattr(self, fault)()
            await asyncio.sleep(self._chance.choice([0.01, 1, 3]) * TIMEOUT * self._chance.random())
        await self._heal()

    async def kill(self):
        if (victim := self._victim()) in self._cluster.running:
            await self._cluster.kill(victim)

    async def kill_all(self):
        await self._cluster.kill()
        await self._restart()

    async def pause(self):
        if member := self._cluster.running.get(self._victim()):
            member.pause()

    async def depose(self):
        """The leader sleeps through its replacement, and wakes cut off from the news."""
        if member := self._cluster.running.get(self._leader):
            member.pause()
            self._cluster.network.split({self._leader}, self._members())
            await asyncio.sleep(3 * TIMEOUT)
            member.resume()
            await asyncio.sleep(TIMEOUT / 3)

    async def isolate(self):
        self._cluster.network.split({self._victim()}, self._members())

    async def split(self):
        side = {self._victim(), self._chance.choice(self._members())}
        self._cluster.network.split(side, set(self._members()) - side)

    async def cut_one_way(self):
        self._cluster.network.cut(*self._chance.sample([{self._victim()}, self._members()], 2))

    async def cut_one_link(self):
        victim = self._victim()
        other = self._chance.choice([id for id in self._members() if id != victim])
        self._cluster.network.split({victim}, {other})

    async def reset(self):
        self._cluster.network.reset(self._victim())

    async def cut_clients(self):
        self._cluster.network.cut(*self._chance.sample([{self._victim()}, {CLIENT_ID}], 2))

    async def transfer(self):
        heirs = sorted(self._cluster.voters - {self._leader, self._leaving})
        heir = self._chance.choice(heirs)
        self._requests.append(asyncio.create_task(self._insist("transfer_leadership", heir)))

    async def change_members(self):
        """Grow from three voters to five and shrink again, by whatever step comes to hand."""
        cluster = self._cluster
        if self._changing:
            await self._heal()
        self._changing = True
        voters, observers = sorted(cluster.voters), sorted(cluster.observers)
        steps = {
            "add_observer": [None] if len(voters + observers) < 6 else [],
            "promote": observers if len(voters) < 5 else [],
            "remove": voters + observers if len(voters) > 3 else observers,
        }
        action = self._chance.choice([action for action, ids in steps.items() if ids])
        id = self._chance.choice(steps[action])
        self.changes[action] += 1
        self._leaving = id if action == "remove" else None
        if action == "add_observer":
            id = await cluster.enlist()
            await cluster.start(id)
        self._requests.append(asyncio.create_task(self._change(action, id)))

    async def wipe(self):
        victim = await self._doom()
        await self._cluster.wipe(victim)
        await self._cluster.start(victim)

    async def wipe_behind_laggards(self):
        await self._heal()
        await self._lose_behind_laggards(await self._doom())

    async def old_copy(self):
        """Every other node has seen a later start, so whichever the copy reaches can expose it."""
        cluster = self._cluster
        await self._heal()
        self._copy(victim := await self._doom())
        await cluster.kill(victim)
        await cluster.start(victim)
        start = self._identity(victim).starts[-1]

        def witnessed():
            seen = [
                self._identity(id).sightings.get(victim) for id in cluster.running.keys() - {victim}
            ]
            return all(each and each.start == start for each in seen)

        await until(witnessed, "the others to record a start")
        await self._lose_behind_laggards(victim, self._spare)

    async def twin(self):
        """It starts blank while the first still runs, and may take the seat if that one stalls."""
        victim = await self._doom()
        await self._start_twin(victim)
        first = self._cluster.running.get(victim)
        if first and self._chance.random() < 0.7:
            first.pause()
            await asyncio.sleep(4 * TIMEOUT)
            first.resume()
        await asyncio.sleep(2 * TIMEOUT)

    async def clone(self):
        """A copy of a running node's disk starts beside it. One of the two must lose its vote."""
        await self._heal()
        self._copy(victim := await self._doom())
        await self._heal_seats()  # the copy may have cost it its links
        directory = self._identity(victim).directory
        await self._start_twin(victim)

        async def exposed():
            first = self._identity(victim)
            halted = CLONE in ((await self._twin.status()).problem or "")
            return halted or first.fault or first.directory != directory

        await until(exposed, "a clone to be found out")

    async def _doom(self):
        """A voter whose disk may be lost. One at a time leaves every membership a quorum."""
        if self._losing:
            await self._heal()
        self._losing = True
        voters = sorted(self._cluster.voters - {self._leaving})
        victim = self._victim()
        return victim if victim in voters else self._chance.choice(voters)

    async def _lose_behind_laggards(self, victim, copy=None):
        """Some writes rest on its disk. It comes back without them, to nodes that lack them too."""
        cluster = self._cluster
        others = sorted(cluster.voters - {victim})
        laggards = set(self._chance.sample(others, len(others) // 2))
        holders = cluster.running.keys() - laggards
        cluster.network.split(laggards, holders)
        await cluster.leader(*holders)
        await asyncio.sleep(2 * TIMEOUT)
        await cluster.kill(*holders)
        await cluster.wipe(victim)
        if copy:
            copy.rename(cluster.config(victim).data_dir)
        for id in laggards:
            cluster.network.reset(id)
        cluster.network.heal()
        await cluster.start(victim)
        await asyncio.sleep(4 * TIMEOUT)

    async def _start_twin(self, id):
        self._twin = await self._cluster.start_twin(id, self._spare)
        self.twinned |= {self._twin, self._cluster.running.get(id)}

    def _copy(self, id):
        """As a snapshot of its volume would be."""
        self._cluster[id].pause()
        shutil.copytree(self._cluster.config(id).data_dir, self._spare)
        self._cluster[id].resume()

    def _identity(self, id):
        with contextlib.closing(UnlockedDirectory(self._cluster.config(id).data_dir)) as directory:
            return read_state(directory).identity

    async def _change(self, action, id):
        cluster = self._cluster
        address = [cluster.config(id).addresses[id]] if action == "add_observer" else []
        await self._insist(action, id, *address)
        if action == "promote":
            cluster.observers.remove(id)
            cluster.voters.add(id)

    async def _insist(self, action, id, *args):
        """Ask one node after another until it is done."""
        askers = itertools.cycle(self._members())

        async def done():
            member = self._cluster.running.get(next(askers))
            if member and not (action == "transfer_leadership" and id == self._leaving):
                with contextlib.suppress(ZabError, Died):
                    await getattr(member, action)(id, *args, timeout=5 * TIMEOUT)
                    return True
                return False
            return bool(member)  # the heir is being removed, so there is nothing to insist on

        await until(done, f"{action}({id})")

    async def _heal(self):
        cluster = self._cluster
        cluster.network.heal()
        if twin := self._twin:
            self._twin = None
            await twin.kill()
            shutil.rmtree(self._spare)
        for member in cluster.running.values():
            member.resume()
        await self._restart()
        await asyncio.gather(*self._requests)
        if self._leaving:
            await cluster.kill(self._leaving)
            cluster.voters.discard(self._leaving)
            cluster.observers.discard(self._leaving)
        await self._heal_seats()
        self._requests, self._leaving = [], None
        self._changing = self._losing = False

    async def _heal_seats(self):
        cluster = self._cluster

        async def seated():
            await asyncio.gather(*(member.sync() for member in cluster.running.values()))
            statuses = await asyncio.gather(*(each.status() for each in cluster.running.values()))
            views = [status.peers | {status.id: status} for status in statuses]
            return all(id in view and view[id].votes for view in views for id in cluster.voters)

        await until(seated, "every voter to have its vote")

    async def _restart(self):
        ids = [id for id in self._members() if id not in self._cluster.running]
        starts = await asyncio.gather(*map(self._cluster.start, ids), return_exceptions=True)
        for id, error in zip(ids, starts, strict=True):
            excused = id == self._leaving and "was removed" in str(error)
            if isinstance(error, BaseException) and not excused:
                raise error

    def _members(self):
        return sorted(self._cluster.voters | self._cluster.observers)

    def _victim(self):
        """Half of the time, whoever led when the round began."""
        members = self._members()
        other = self._chance.choice(members)
        return self._leader if self._chance.random() < 0.5 and self._leader in members else other


async def run(root, faults, seed):
    """Print what happened, and return the violations."""
    chance, began = random.Random(seed), time.monotonic()
    settings = {"timeout": TIMEOUT, "snapshot_bytes": 64 << 10}
    async with Cluster(root, 3, 1, Numbers, proxied=True, **settings) as cluster:
        await cluster.start()
        await cluster.healthy()
        nemesis = Nemesis(cluster, chance)
        addresses = cluster.addresses(cluster.voters).values()
        outsiders = [
            await cluster.enter_async_context(Client(addresses, Numbers, call_timeout=PATIENCE))
            for _ in range(CLIENTS)
        ]
        clients = Clients(nemesis, outsiders, random.Random(chance.random()))
        calling, left = asyncio.create_task(clients.run()), faults
        try:
            while left:
                left -= (count := min(left, chance.randint(1, 3)))
                await nemesis.round(count)
        finally:
            calling.cancel()
        await clients.drain()
        final = await cluster.state()
        status = await cluster[await cluster.leader()].status()
        assert status.voters.keys() == cluster.voters
        assert status.observers.keys() == cluster.observers

    print(f"seed {seed}: {faults} faults, {status.epoch} epochs, {time.monotonic() - began:.0f} s")
    print("faults:", _listing(nemesis.tally))
    print("changes of members:", _listing(nemesis.changes))
    print("the nodes logged:", _listing(_signs(root)))
    for name, is_write in ("writes:", True), ("reads:", False):
        for whose, is_client in ("members'", False), ("clients'", True):
            chosen = [each for each in clients.operations if (each.process < 0) == is_client]
            outcomes = Counter(each.outcome for each in chosen if each.is_write == is_write)
            print(whose, name, _listing(outcomes))
            assert outcomes[Outcome.DONE], "an empty history proves nothing"
    print(f"{len(final):,} entries on each of {len(status.voters | status.observers)} replicas")
    return clients.surprises + violations(clients.operations, final)


def _signs(root):
    """What shows that the faults were met, and not merely dealt."""
    text = "".join(log.read_text() for log in Path(root).glob("*.log"))
    signs = {
        "old copies": "runs on an old copy",
        "clones halted": f"has halted: another process is {CLONE}",
        "twins refused": r"refuses a node \d+: another process",
    }
    return {name: len(re.findall(pattern, text)) for name, pattern in signs.items()}


def _listing(counts):
    return ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        found = uvloop.run(run(root, options.faults, options.seed))
    for each in found[:20]:
        print(each)
    print("violations:", _listing(Counter(each.partition(":")[0] for each in found)) or "none")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
