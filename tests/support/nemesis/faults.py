"""Faults of processes, the network and disks, after which every node still has its data."""

import asyncio
import errno
from contextlib import suppress
from functools import partial
from unittest.mock import patch

from zabfast._protocol.election import Election
from zabfast._protocol.follower import Follower
from zabfast._protocol.messages import Notification


class Faults:
    def __init__(self, world, clients):
        self.world, self.clients = world, clients
        self.cluster, self.random = world.cluster, world.random
        self.weights = {
            self.kill: 3,
            self.cut_power: 3,
            self.cut_all_power: 1,
            self.crash_at_disk_step: 3,
            self.churn: 3,
            self.close: 1,
            self.pause: 2,
            self.depose: 2,
            self.isolate: 3,
            self.split: 1,
            self.cut_links: 2,
            self.block_one_way: 2,
            self.flap: 1,
            self.reset: 2,
            self.misroute: 1,
            self.fail_io: 1,
            self.fail_read: 1,
            self.fill_disk: 1,
            self.stall_disk: 2,
            self.slow_disk: 2,
            self.race_the_leader: 2,
            self.strand_leader: 1,
            self.elect_blindly: 1,
        }

    # Processes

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
            role = cluster.role(id)
            if isinstance(role, Follower) and not role.serving:
                cluster.reached["crash inside sync"] += 1
            if cluster.store(id).tail.membership_zxid > cluster[id].status().committed:
                cluster.reached["crash inside membership change"] += role.leader == id
        how(id)

    def crash_at_disk_step(self, id):
        crash = partial(self.random.choice((self.kill, self.cut_power)), id)
        self.cluster.disk(id).set_trap(self.random.randrange(40), crash)

    async def churn(self, _):
        """A quick run of leaders, each of which may leave an entry or a sync half done."""
        cluster, random, world = self.cluster, self.random, self.world
        for _ in range(5):
            cluster.heal()
            leader = await world.await_leader(20 * world.moment())
            down = [id for id in cluster.members if id not in cluster.running]
            if leader in world.running and cluster[leader].has_room and random.random() < 0.7:
                if random.random() < 0.6:
                    cluster.partition([leader])
                cluster.write(leader)
                await asyncio.sleep(2 * world.moment())
            for id in world.leading():
                cluster.network.reset(id)
                self.kill(id)
            for id in down:
                await world.start(id)
                if random.random() < 0.4:
                    cluster.disk(id).set_trap(random.randrange(12, 32), partial(self.cut_power, id))

    async def elect_blindly(self, id):
        """Votes are only a guess. For a while they ignore rank, and discovery alone must hold."""
        cluster, world, decide = self.cluster, self.world, Election._decide

        def decide_blindly(election):
            with patch.object(Notification, "rank", (0, 0)):
                decide(election)

        last = cluster.voters[-1]  # which wins every tie
        self.kill(last)
        await self.clients.load(id)
        await asyncio.sleep(5 * world.moment())
        with patch.object(Election, "_decide", decide_blindly):
            for leader in world.leading():
                self.kill(leader)
            await world.start(last)
            await asyncio.sleep(15 * world.moment())

    def close(self, id):
        if id in self.cluster.running:
            self.world.spawn(self.cluster[id].close())

    def pause(self, id):
        self.cluster.pause(id, self.random.choice((self.world.moment(), 0.5, 2.5)))

    # The network

    def isolate(self, id):
        self.cluster.partition([id])

    async def depose(self, id):
        """The others see its connections break, and move on. It sees only silence."""
        self.isolate(id)
        for socket in list(self.cluster.network.sockets):
            if socket.other.process.id == id:
                socket.reset()
        for _ in range(3):
            await asyncio.sleep(5 * self.world.moment())
            await self.clients.load(id)

    def split(self, _):
        self.cluster.partition([host for host in self.cluster.hosts if self.random.random() < 0.5])

    def cut_links(self, id):
        for other in self.cluster.members:
            if self.random.random() < 0.5:
                self.cluster.block(id, other)
                self.cluster.block(other, id)

    def block_one_way(self, id):
        for other in self.cluster.members:
            if self.random.random() < 0.7:
                self.cluster.block(*self.random.sample((id, other), 2))

    def flap(self, id):
        async def flap():
            for _ in range(4):
                self.isolate(id)
                await asyncio.sleep(self.world.moment())
                self.reset(id)
                self.cluster.heal()
                await asyncio.sleep(3 * self.world.moment())

        self.world.spawn(flap())

    def reset(self, id):
        self.cluster.network.reset(id, self.random.choice((None, *self.cluster.members)))

    def misroute(self, id):
        """Its name now leads to another node."""
        self.cluster.network.misroutes = {id: self.random.choice(self.cluster.members)}
        self.cluster.reached["wrong dial"] += 1
        self.reset(id)

    # Disks

    def fail_io(self, id):
        def fail():
            raise OSError(errno.EIO, "Input/output error")

        self.cluster.disk(id).set_trap(self.random.randrange(20), fail)

    def fail_read(self, id):
        self.cluster.disk(id).good_reads = self.random.randrange(20)

    def fill_disk(self, id):
        disk = self.cluster.disk(id)
        disk.capacity = 0
        asyncio.get_running_loop().call_later(0.5, setattr, disk, "capacity", float("inf"))

    def stall_disk(self, id):
        self.cluster.disk(id).stalled_until = self.cluster.now + self.random.choice((0.1, 0.5, 3))

    def slow_disk(self, id):
        if id in self.cluster.running:
            self.cluster.process(id).max_disk_delay = self.random.choice((0.02, 0.1))

    async def race_the_leader(self, _):
        """A follower commits while its acks are held up. Then a reader asks, or a disk is gone."""
        cluster, random, world = self.cluster, self.random, self.world
        leader = await world.await_leader(0.3)
        others = [id for id in world.running if id != leader and cluster[id].has_room]
        if leader is None or not others:
            return
        writer, logged = random.choice(others), cluster.store(leader).tail.zxid
        for id in set(others) - {writer}:
            cluster.block(leader, id)
        if random.random() < 0.3:
            self.stall_disk(random.choice((leader, writer)))
        write = cluster.write(writer)
        with suppress(TimeoutError):
            await cluster.until(lambda: cluster.store(leader).tail.zxid > logged, 0.1)
        cluster.block(writer, leader)
        await asyncio.wait([write], timeout=0.1)
        if leader in cluster.running:
            cluster.read(leader)
        if random.random() < 0.3:
            self.cut_power(random.choice((leader, writer)))
        cluster.heal()
        cluster.block(writer, leader)
        for id in others:  # they answer the probe, and still ack nothing
            cluster.disk(id).stalled_until = max(cluster.disk(id).stalled_until, cluster.now + 0.1)
        await asyncio.sleep(5 * world.moment())

    async def strand_leader(self, _):
        """Its quorum has live links, but a disk in it hangs. The others could commit without it."""
        cluster, world = self.cluster, self.world
        leader = await world.await_leader(0.3)
        others = [id for id in cluster.voters if id != leader]
        if leader is None or not others:
            return
        self.random.shuffle(others)
        disk = cluster.disk(others[0])
        disk.stalled_until = float("inf")
        for other in others[len(cluster.voters) // 2 :]:
            cluster.block(leader, other)
            cluster.block(other, leader)
        await self.clients.require_progress()
        disk.stalled_until = 0
