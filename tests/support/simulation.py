"""One random history of clients and faults, drawn from a seed."""

import asyncio
import errno
import logging
import math
from contextlib import suppress
from functools import partial
from random import Random
from unittest.mock import patch

from support.checked import CheckedCluster, Digest

import zabfast
from zabfast._native.wire.zxid import counter_of, next_zxid
from zabfast._protocol import leader
from zabfast._protocol.follower import Follower
from zabfast._storage import state
from zabfast.testing._disk import SimulatedDirectory

STEPS = 20

# A run that reaches none of one of these has not tested it.
RARE_PATHS = (
    "TRUNC",
    "SNAP",
    "rollover",
    "crash inside sync",
    "crash inside membership change",
    "recycled segment",
    "read from disk",
    "result lost",
    "not committed",
    "halt on disk error",
    "damage",
    "unanimous election",
    "membership change",
    "hand-over",
    "trim",
)


def simulate(seed):
    """Raises if a promise is broken. Returns the cluster, whose `reached` counts rare paths."""
    nemesis = Nemesis(seed)
    logging.disable()
    try:
        nemesis.cluster.run(lambda _: nemesis.play())
    finally:
        logging.disable(logging.NOTSET)
    return nemesis.cluster


class Nemesis:
    def __init__(self, seed):
        self.random = random = Random(f"nemesis {seed}")
        self.cluster = cluster = CheckedCluster(
            Digest if random.random() < 0.9 else None,
            voters=random.choice((1, 2, 3, 3, 3, 3, 3, 4, 5, 5)),
            observers=random.choice((0, 0, 0, 1, 2)),
            seed=seed,
            snapshot_bytes=random.choice((1024, 2048, 8192, 1 << 20)),
            backlog_bytes=random.choice((4096, 1 << 20)),
        )
        cluster.network.max_delay = random.choice((0.0002, 0.002, 0.02))
        self.disk_delay = random.choice((0.0002, 0.002, 0.02))
        self.next_id = len(cluster.members) + 1
        self.changes = 0  # under way
        self.rotten = set()  # damaged, and not started since
        self.starting = set()
        self.tasks = []
        if random.random() < 0.25:
            self.shorten_counter(random.randint(10, 60))
        # Each seed leaves out some kinds of fault, so that the rest go deeper.
        faults = {
            self.kill: 3,
            self.cut_power: 3,
            self.cut_all_power: 1,
            self.crash_at_disk_step: 3,
            self.churn: 3,
            self.depose: 2,
            self.pause: 2,
            self.isolate: 3,
            self.split: 1,
            self.block_one_way: 2,
            self.flap: 1,
            self.reset: 2,
            self.fail_io: 1,
            self.fill_disk: 1,
            self.stall_disk: 2,
            self.wipe: 2,
            self.flip_bit: 1,
            self.close: 1,
            self.reconfigure: 4,
        }
        self.faults = {fault: n for fault, n in faults.items() if random.random() < 0.5} or faults

    async def play(self):
        cluster, random = self.cluster, self.random
        for _ in range(STEPS):
            if random.random() < 0.5:
                cluster.heal()
            for id in cluster.members:
                if id not in cluster.running and random.random() < 0.6:
                    self.spawn(self.start(id))
            if random.random() < 0.7:  # or the cluster would seldom get far enough to lose much
                await self.await_leader(0.3)
            victim = self.victim()
            if random.random() < 0.7:
                await self.load(victim)
                [fault] = random.choices(list(self.faults), list(self.faults.values()))
                if lasting := fault(victim):
                    await lasting
            await self.load(victim)
            await asyncio.sleep(random.choice((0, self.moment(), self.moment(), 0.1, 0.1, 1.3)))
        await self.calm()

    async def calm(self):
        """Once faults end, every member must take writes again."""
        cluster = self.cluster
        for id in range(1, self.next_id):
            cluster.disk(id).set_trap(0, None)
            cluster.disk(id).full = False
        while self.tasks:
            await self.tasks.pop()
        await asyncio.sleep(0.1)  # for a disk error that is already on its way to a node
        for id in set(cluster.running) - set(cluster.members):
            cluster.kill(id)  # a newcomer that nobody added would wait for ever
        await cluster.settle()
        for id in cluster.members:
            with suppress(zabfast.ResultLost):
                try:
                    await cluster[id].writable()
                    await cluster.write(id, timeout=30)
                except (zabfast.OutcomeUnknown, zabfast.NotCommitted, zabfast.Stopped):
                    if id in cluster.members:
                        raise

    def spawn(self, coroutine):
        self.tasks.append(asyncio.create_task(coroutine))
        return self.tasks[-1]

    def moment(self):
        """About as long as a step of the protocol."""
        return self.random.random() * 2 * (self.cluster.network.max_delay + self.disk_delay)

    def victim(self):
        cluster = self.cluster
        leaders = [id for id in cluster.running if cluster.replica(id).peer.role == "leading"]
        return self.random.choice(
            leaders if leaders and self.random.random() < 0.5 else cluster.members
        )

    async def start(self, id):
        cluster = self.cluster
        if id in self.starting or id in cluster.running:
            return
        self.starting.add(id)
        try:
            await cluster.start(id)
            cluster.process(id).max_disk_delay = self.disk_delay
        except (zabfast.ConfigError, zabfast.Stopped) as error:
            injected = isinstance(error.__cause__, OSError) or not cluster.process(id).alive
            if not injected and id in cluster.members:
                raise
        finally:
            self.starting.remove(id)

    # Clients

    async def load(self, favourite):
        cluster, random = self.cluster, self.random
        for _ in range(random.choice((0, 1, 2, 5))):
            awake = [
                id for id in cluster.running if cluster.process(id).paused_until <= cluster.now
            ]
            if not awake:
                return
            id = favourite if favourite in awake and random.random() < 0.6 else random.choice(awake)
            timeout = random.choice((math.inf, math.inf, math.inf, 0.5, self.moment()))
            if random.random() < 0.3:
                cluster.read(id, timeout)
            elif cluster[id].machine is None and random.random() < 0.2:
                self.spawn(self.trim(id))
            elif cluster[id].has_room:
                size = random.choice((0, 0, 100, 700))
                write = cluster.write(id, random.choice((1, 1, 1, 3)), size, timeout)
                if random.random() < 0.05:
                    write.cancel()
            if random.random() < 0.6:
                await asyncio.sleep(self.moment())

    async def trim(self, id):
        node = self.cluster[id]
        with suppress(zabfast.ZabError):
            await node.trim(node.status().applied, timeout=1)
            self.cluster.reached["trim"] += 1

    # Faults of processes

    def kill(self, id):
        self.crash(id, self.cluster.kill)

    def cut_power(self, id):
        self.crash(id, self.cluster.cut_power)

    def cut_all_power(self, _):
        for id in self.cluster.members:
            self.cut_power(id)

    def crash(self, id, how):
        cluster = self.cluster
        if id in cluster.running:
            replica = cluster.replica(id)
            conduct = replica.peer.conduct
            if isinstance(conduct, Follower) and not conduct.serving:
                cluster.reached["crash inside sync"] += 1
            if replica.store.tail.membership_zxid > replica.peer.committed:
                cluster.reached["crash inside membership change"] += conduct.role == "leading"
        how(id)

    def crash_at_disk_step(self, id):
        crash = partial(self.random.choice((self.kill, self.cut_power)), id)
        self.cluster.disk(id).set_trap(self.random.randrange(40), crash)

    async def churn(self, _):
        """A quick run of leaders, each of which may leave an entry or a sync half done."""
        cluster, random = self.cluster, self.random
        for _ in range(5):
            cluster.heal()
            leader = await self.await_leader(20 * self.moment())
            down = [id for id in cluster.members if id not in cluster.running]
            if leader is not None and cluster[leader].has_room and random.random() < 0.7:
                if random.random() < 0.6:
                    cluster.partition([leader])
                cluster.write(leader)
                await asyncio.sleep(2 * self.moment())
            for id in cluster.running:
                if cluster.replica(id).peer.role == "leading":
                    cluster.network.reset(id)
                    self.kill(id)
            for id in down:
                await self.start(id)
                if random.random() < 0.4:
                    cluster.disk(id).set_trap(random.randrange(12, 32), partial(self.cut_power, id))

    async def await_leader(self, seconds):
        with suppress(TimeoutError):
            return await asyncio.wait_for(self.cluster.leader(), seconds)

    def close(self, id):
        if id in self.cluster.running:
            self.spawn(self.cluster[id].close())

    def pause(self, id):
        self.cluster.pause(id, self.random.choice((self.moment(), 0.5, 2.5)))

    # Faults of the network

    def isolate(self, id):
        self.cluster.partition([id])

    async def depose(self, id):
        """The others see its connections break, and move on. It sees only silence."""
        self.isolate(id)
        for socket in list(self.cluster.network.sockets):
            if socket.other.process.id == id:
                socket.reset()
        for _ in range(3):
            await asyncio.sleep(5 * self.moment())
            await self.load(id)

    def split(self, _):
        self.cluster.partition([id for id in self.cluster.members if self.random.random() < 0.5])

    def block_one_way(self, id):
        for other in self.cluster.members:
            if self.random.random() < 0.7:
                self.cluster.block(*self.random.sample((id, other), 2))

    def flap(self, id):
        async def flap():
            for _ in range(4):
                self.isolate(id)
                await asyncio.sleep(self.moment())
                self.reset(id)
                self.cluster.heal()
                await asyncio.sleep(3 * self.moment())

        self.spawn(flap())

    def reset(self, id):
        self.cluster.network.reset(id, self.random.choice((None, *self.cluster.members)))

    # Faults of disks

    def fail_io(self, id):
        def fail():
            raise OSError(errno.EIO, "Input/output error")

        self.cluster.disk(id).set_trap(self.random.randrange(20), fail)

    def fill_disk(self, id):
        disk = self.cluster.disk(id)
        disk.full = True
        asyncio.get_running_loop().call_later(0.5, setattr, disk, "full", False)

    def stall_disk(self, id):
        self.cluster.disk(id).stalled_until = self.cluster.now + self.random.choice((0.1, 0.5, 3))

    async def wipe(self, id):
        """The voter that wins ties also syncs unseen by another, and so stands while untrusted."""
        cluster = self.cluster
        if not self.may_lose_disk(id):
            return
        cluster.wipe(id)
        others = [each for each in cluster.voters if each != id]
        leader = await self.await_leader(0.3) if id == cluster.voters[-1] else None
        if leader in others and len(others) > 1:
            cluster.block(id, min(set(others) - {leader}))
            await self.start(id)
            await asyncio.sleep(0.5)
            self.cut_all_power(id)
            cluster.heal()
            for each in cluster.members:
                await self.start(each)

    def flip_bit(self, id):
        """After a clean close: rot in the last write before a crash passes for a torn write."""

        async def rot():
            cluster, node = self.cluster, self.cluster[id]
            await node.close()
            logged, stored = node.status().logged, self.stored_state(id)
            if (
                cluster[id] is node
                and self.may_lose_disk(id)
                and stored
                and stored.logged == logged
            ):
                cluster.lost_disks.add(id)
                self.rotten.add(id)
                inode = self.random.choice(list(cluster.disk(id).entries.values()))
                if inode.durable:
                    offset = self.random.randrange(min(len(inode.durable), 1500))
                    inode.durable[offset] ^= 1 << self.random.randrange(8)
                    inode.evict()

        if id in self.cluster.running:
            self.spawn(rot())

    def stored_state(self, id):
        with suppress(zabfast.DataDamaged):
            return state.read_state(SimulatedDirectory(self.cluster.disk(id), ""))

    def may_lose_disk(self, id):
        """Only a minority may be lost, and a voter that has never synced counts as lost."""
        cluster = self.cluster
        if id in self.starting or id not in cluster.members:
            return False
        for voters in cluster.possible_voters():
            if 2 * sum(each == id or not self.is_whole(each) for each in voters) >= len(voters):
                return False
        return True

    def is_whole(self, id):
        cluster = self.cluster
        if id in self.rotten and id not in cluster.running:
            return False
        self.rotten.discard(id)
        stored = self.stored_state(id)
        synced = not cluster.disk(id).entries["state"].dirty if stored else False
        return synced and stored.trusted and stored.current_epoch > 0

    # Changes that an operator makes

    def shorten_counter(self, limit):
        def next_within_limit(last, epoch, count):
            first = next_zxid(last, epoch, count)
            return first if counter_of(first) + count <= limit else 0

        self.cluster.patches.enter_context(patch.object(leader, "next_zxid", next_within_limit))

    def reconfigure(self, id):
        if self.cluster.running and self.changes < 2:
            self.spawn(self.change_members(id))

    async def change_members(self, id):
        cluster, random = self.cluster, self.random
        observers = [each for each in cluster.members if each not in cluster.voters]
        kind = random.choice(("add", "add", "promote", "promote", "remove", "remove", "transfer"))
        if random.random() < 0.3:
            self.crash_at_disk_step(self.victim())
        self.changes += 1
        with suppress(zabfast.NotCommitted, zabfast.OutcomeUnknown, zabfast.Stopped):
            if kind == "add" and len(cluster.members) < 6:
                id, self.next_id = self.next_id, self.next_id + 1
                address = await cluster.add(id)
                await self.any_node().add_observer(id, address, timeout=2)
                await self.any_node().promote(id, timeout=2)
            elif kind == "promote" and observers:
                await self.any_node().promote(random.choice(observers), timeout=2)
            elif kind == "remove":
                await self.any_node().remove(id, timeout=2)
            else:
                await self.any_node().transfer_leadership(id, timeout=2)
        self.changes -= 1

    def any_node(self):
        return self.cluster[self.random.choice(self.cluster.running or [1])]
