"""Faults of the machine under a node: its clock, its descriptors, its directory and its volume."""

import asyncio
from contextlib import suppress

import zabfast
from zabfast._native.wire.zxid import epoch_of, show
from zabfast.testing._process import EPOCH_SECONDS, MAX_SKEW_SECONDS

YEAR = 365 * 86_400


class Hosts:
    def __init__(self, world, clients, losses):
        self.world, self.clients, self.losses = world, clients, losses
        self.cluster, self.random = world.cluster, world.random
        self.weights = {
            self.set_clock: 2,
            self.use_up_descriptors: 2,
            self.delete_directory: 1,
        }
        self._culprit = self.random.choice(self.cluster.voters)  # the only one with a wrong clock
        self._was_alone = False
        self._latest = {}
        self.cluster.on(
            "established", lambda host, _: self._note(self.cluster.store(host).tail.membership)
        )
        self.cluster.on("membership change", lambda _, new: self._note(new))
        self.cluster.on("proposal", self._check_time)

    def check_statuses(self):
        """Whatever keeps a node from being ready must be put into words."""
        for id in self.cluster.running:
            status = self.cluster[id].status()
            self.cluster.require(status.ready or status.problem, f"node {id} hides a problem")

    # Clocks

    async def set_clock(self, _):
        cluster, id = self.cluster, self._culprit
        if id not in cluster.hosts:
            return
        error = self.random.choice((YEAR, YEAR, -YEAR, 30, -30, 0))
        cluster.disk(id).clock_error = error
        cluster.reached["wrong clock"] += bool(error)
        if self.random.random() < 0.5:  # a start is when wall clocks count for most
            for each in cluster.members:
                cluster.kill(each)
            for each in cluster.members:
                await self.world.start(each)
            await self.world.await_leader(1.5)

    def _note(self, membership):
        self._was_alone |= membership.voters.keys() == {self._culprit}

    def _check_time(self, host, frame):
        cluster, time = self.cluster, frame.time / 1e6
        is_early = time > EPOCH_SECONDS + 1.001 * cluster.now + MAX_SKEW_SECONDS
        cluster.require(self._was_alone or not is_early, f"one clock moved {show(frame.first)}")
        reign = cluster.process(host), epoch_of(frame.first)
        then, before = self._latest.get(reign, (cluster.now, time))
        cluster.require(time - before > 0.999 * (cluster.now - then) - 1e-5, "time stands still")
        self._latest[reign] = cluster.now, time

    # Files

    def use_up_descriptors(self, id):
        """Even those that it holds back. Any halt that follows fails the run."""
        if id in self.cluster.running:
            directory = self.cluster.process(id).directory
            directory.has_descriptors = False
            seconds = self.random.choice((0.1, 0.5, 3))
            asyncio.get_running_loop().call_later(
                seconds, setattr, directory, "has_descriptors", True
            )
            self.cluster.reached["no descriptor"] += 1

    async def delete_directory(self, id):
        """The others may be cut off, so that writes depend on this node."""
        cluster = self.cluster
        if id not in cluster.running or not self.losses.may_lose(id):
            return
        cluster.delete_directory(id)
        cluster.reached["deleted directory"] += 1
        cluster.partition([self.random.choice(cluster.members)])
        for _ in range(3):
            await self.clients.load(id)
            await asyncio.sleep(2 * self.world.moment())
        cluster.kill(id)

    async def fill_volumes(self):
        """A plain log fills every voter's volume. After a restart, a trim must make room."""
        cluster = self.cluster
        if not await self._is_whole():
            return
        voters = cluster.voters
        for id in voters:
            cluster.disk(id).capacity = cluster.disk(id).used + 200_000
        writer, entry = self.random.choice(voters), 20_000
        with suppress(zabfast.ZabError):
            while True:
                await cluster.write(writer, size=entry, timeout=2)
        for id in voters:
            cluster.kill(id)
        for id in voters:
            await cluster.start(id)
        await cluster[writer].trim(await cluster[writer].sync(), timeout=20)
        await cluster.write(writer, size=entry, timeout=20)
        cluster.reached["trim of a full volume"] += 1
        # A minority may have run out of room all the same, and may have yet to halt.
        await self.world.be_quiet()
        await cluster.settle()

    async def _is_whole(self):
        """And with segments so small that a trim frees some."""
        cluster = self.cluster
        await self.world.be_quiet()
        await asyncio.sleep(1.5)
        if cluster.rotten or cluster.lists or set(cluster.running) != set(cluster.members):
            return False
        nodes = [cluster[id] for id in cluster.members]
        return all(each.status().ready and each.config.snapshot_bytes < 10_000 for each in nodes)
