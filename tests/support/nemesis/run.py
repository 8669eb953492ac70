"""One random history, drawn from a seed."""

import asyncio
import logging
from contextlib import suppress
from random import Random
from unittest.mock import patch

from support.checked import CheckedCluster, Digest
from support.nemesis import drift, machines, recipes, remote
from support.nemesis.clients import Clients
from support.nemesis.faults import Faults
from support.nemesis.hosts import Hosts
from support.nemesis.losses import Losses
from support.nemesis.operators import Operators
from support.nemesis.world import NoSurvivor, World

import zabfast
from zabfast import ConfigError
from zabfast._admin.seed import vouch_for
from zabfast._driver import snapshotter
from zabfast._native.wire.zxid import counter_of, next_zxid
from zabfast._protocol import broadcast, learner_handler
from zabfast._storage.segment import Segment
from zabfast.testing._uring import SimulatedUring

STEPS = 16
CLIENT_SEEDS = 1_000_000  # from here on, histories have clients outside the cluster too
RECIPE_SEEDS = 2_000_000  # and from here on, those and the members use the recipes

# A run that reaches none of one of these has not tested it.
RARE_PATHS = (
    *(
        "TRUNC",
        "SNAP",
        "rollover",
        "hand-over",
        "membership change",
        "activation",
        "stalled leader",
        "outranked in discovery",
    ),
    *("crash inside sync", "crash inside membership change", "halt on disk error", "damage"),
    *("recycled segment", "read from disk", "full window", "long snapshot"),
    *("direct write", "applied ahead of the disk", "early commit", "old news"),
    *("result lost", "not committed", "trim", "subscription", "progress during faults"),
    *("wipe", "old copy", "renewal", "twin", "twin takes the seat", "clone", "foreigner"),
    "old copy of a replaced disk",
    *("wrong dial", "outdated config", "growth by config", "id returns", "init"),
    *("wrong clock", "no descriptor", "deleted directory", "trim of a full volume"),
    *("restore", "recover", "BatchDigest", "Machine"),
    *("drift", "repair", "Compared", "Durable", "Typed"),
)
VERY_RARE_PATHS = ("failed founding",)  # a few in a thousand seeds


def simulate(seed):
    """Raises if a promise is broken. Returns the cluster, whose `reached` counts rare paths."""
    history = History(seed)
    logging.disable()
    try:
        with suppress(NoSurvivor):
            history.cluster.run(lambda _: history.play(), seconds=600)
    finally:
        logging.disable(logging.NOTSET)
    return history.cluster


class History:
    def __init__(self, seed):
        self.random = random = Random(f"nemesis {seed}")
        self.kind = machines.choose(random)
        has_remote = seed >= CLIENT_SEEDS
        if has_remote:
            self.kind = random.choice((Digest, Digest, machines.LongDigest, None))
        state = drift.without_noise if self.kind in drift.KINDS else None
        if seed >= RECIPE_SEEDS:
            self.kind, state = recipes.Coordinated, recipes.without_noise
        self.cluster = cluster = CheckedCluster(
            self.kind and self.make_machine,
            voters=random.choice((1, 2, 3, 3, 3, 3, 3, 4, 5, 5)),
            observers=random.choice((0, 0, 0, 1, 2)),
            seed=seed,
            state=state,
            snapshot_bytes=random.choice((1024, 2048, 8192, 1 << 20)),
            backlog_bytes=random.choice((4096, 1 << 20)),
        )
        cluster.network.max_delay = random.choice((0.0002, 0.002, 0.02))
        self.world = world = World(cluster, random)
        self.clients = Clients(world)
        faults = Faults(world, self.clients)
        self.operators = Operators(world, faults)
        losses = Losses(world, self.clients, faults)
        self.hosts = Hosts(world, self.clients, losses)
        weights = faults.weights | losses.weights | self.hosts.weights
        weights |= self.operators.weights
        self.drift = None
        if state:
            self.drift = drift.Drift(world, self.clients, self.kind)
            weights |= self.drift.weights
        self.remote = None
        if seed >= RECIPE_SEEDS:
            self.remote = recipes.Users(world, self.clients)
        elif has_remote:
            self.remote = remote.RemoteClients(cluster, random)
        if self.remote:
            weights |= self.remote.weights
        # Each seed leaves out some kinds of fault, so that the rest go deeper.
        self.weights = {
            fault: n for fault, n in weights.items() if random.random() < 0.4
        } or weights
        self.shrink_limits()
        self.count_paths()

    def make_machine(self):
        machine = self.kind()
        if self.kind is not machines.Machine and not isinstance(machine, drift.Typed):
            machine.machine_version += self.world.version
        if self.kind is drift.Durable and (disk := self.cluster.take_starting_disk()):
            machine.attach(vars(disk).setdefault("commits", []), self.random)
        return machine

    async def play(self):
        cluster, random, world = self.cluster, self.random, self.world
        if random.random() < 0.1 and len(cluster.voters) > 1:
            await self.operators.found_with_a_majority()
        for _ in range(STEPS):
            await self.step()
        await self.calm()
        if not self.kind:
            await self.hosts.fill_volumes()
        if random.random() < 0.1:
            await self.clients.stop_subscribers()
            await self.operators.back_up_and_restore()
            for _ in range(2):
                await self.step()
            await self.calm()
        await self.clients.stop_subscribers()
        if self.drift:
            await self.drift.require_agreement()
        world.version += 1  # the audit replays every version

    async def step(self):
        cluster, random, world = self.cluster, self.random, self.world
        if random.random() < 0.5:
            cluster.heal()
            cluster.network.misroutes.clear()
        for id in cluster.members:
            if id not in cluster.running and (random.random() < 0.6 or id not in cluster.hosts):
                world.spawn(world.start(id))
        await asyncio.sleep(0)
        if random.random() < 0.7:  # or the cluster would seldom get far enough to lose much
            await world.await_leader(0.3)
        victim = world.victim()
        if random.random() < 0.8:
            await self.load(victim)
            [fault] = random.choices(list(self.weights), list(self.weights.values()))
            if lasting := fault(victim):
                await lasting
        await self.load(victim)
        self.hosts.check_statuses()
        if random.random() < 0.1:
            await self.clients.require_progress()
        await asyncio.sleep(random.choice((0, world.moment(), world.moment(), 0.1, 0.1, 1.3)))

    async def load(self, victim):
        await self.clients.load(victim)
        if self.remote:
            await self.remote.load()

    async def calm(self):
        """Once faults end, every member must take writes. Only lost disks need an operator."""
        cluster, world = self.cluster, self.world
        await world.be_quiet()
        for host in sorted(cluster.rotten):
            cluster.kill(host)  # so that the damage is found now
        while not await self.is_serving():
            await self.clients.stop_subscribers()
            if self.remote:
                await self.remote.retire(serving=False)
            if not await self.operators.recover():
                raise NoSurvivor
        for host in set(cluster.running) - set(cluster.members):
            cluster.kill(host)  # a newcomer that nobody added would wait for ever
        await cluster.settle()
        for id in cluster.members:
            with suppress(zabfast.ResultLost):
                try:
                    await cluster[id].writable()
                    await cluster.write(id, timeout=30)
                except (zabfast.OutcomeUnknown, zabfast.NotCommitted, zabfast.Stopped):
                    if id in cluster.members:
                        raise
        if self.remote:
            await self.remote.retire(serving=True)

    async def is_serving(self):
        """With too few disks left it may stop. If it goes on, reads show that it lost nothing."""
        cluster, world = self.cluster, self.world
        for _ in range(20):
            cluster.heal()  # of a cut that waited for the founding
            for id in cluster.members:
                if (
                    "was removed" in (cluster[id].status().problem or "")
                    or self.is_foreign(id)
                    or self.spoils_founding(id)
                ):
                    cluster.wipe(id)  # as its message asks
                await world.start(id)
            self.vouch_if_asked()
            reads = [cluster.read(id, 3) for id in cluster.members if id in cluster.running]
            outcomes = await asyncio.gather(*reads, return_exceptions=True)
            served = [isinstance(each, int) for each in outcomes]
            if len(reads) == len(cluster.members) and all(served) and world.has_quorum_without():
                return True
            if not any(served) and not world.has_quorum_without():
                return False
        problems = {id: cluster[id].status().problem for id in cluster.members}
        cluster.require(False, f"it stays down with a majority of its disks: {problems}")
        await asyncio.sleep(1)

    def spoils_founding(self, id):
        """A damaged directory never founds, as it cannot tell that it had no history."""
        identity = self.cluster.identity(id)
        return identity and identity.fault and not self.cluster.is_founded

    def vouch_if_asked(self):
        """Nor can its peers, which then wait for an operator's word."""
        cluster = self.cluster
        running = [id for id in cluster.voters if id in cluster.running]
        is_asked = any("has reached" in (cluster[id].status().problem or "") for id in running)
        for id in running if is_asked and not cluster.is_founded else ():
            with suppress(ConfigError):
                vouch_for(cluster.directory(id))

    def is_foreign(self, id):
        """It joined another cluster that it could reach, or was damaged in a failed founding."""
        cluster = self.cluster
        foreign = [cluster.identity(host) for host in cluster.hosts if host > 200]
        identity = cluster.identity(id)
        if (
            identity
            and identity.fault
            and "another cluster" in (cluster[id].status().problem or "")
        ):
            return True
        return identity and identity.cluster in {each.cluster for each in foreign if each}

    def shrink_limits(self):
        """So that a short history reaches them."""
        random, limit = self.random, self.random.randint(10, 60)

        def next_within_limit(last, epoch, count):
            first = next_zxid(last, epoch, count)
            return first if counter_of(first) == 1 or counter_of(first) + count <= limit else 0

        for owner, name, value, share in (
            (broadcast, "next_zxid", next_within_limit, 0.25),
            (learner_handler, "WINDOW_BYTES", 2000, 0.3),
            (broadcast, "UNWRITTEN_BYTES", 1000, 0.3),
            (snapshotter, "_SLICE_BYTES", 64, self.kind is machines.LongDigest),
        ):
            if random.random() < share:
                self.cluster.patches.enter_context(patch.object(owner, name, value))

    def count_paths(self):
        cluster = self.cluster

        def count(path, taken=lambda *args: True):
            return lambda *args: cluster.reached.update([path] * bool(taken(*args)))

        if self.kind:
            cluster.reached[self.kind.__name__] += 1
        if self.kind is machines.Machine:
            cluster.encode = machines.ServerEntries(cluster)
        cluster.on("hand-over", count("rollover", lambda host, heir: host == heir))
        cluster.on("SNAP", count("long snapshot", lambda *_: self.kind is machines.LongDigest))
        activates = lambda _, new: new.version > cluster.membership.version  # noqa: E731
        cluster.on("membership change", count("activation", activates))
        cluster.before(Segment, "read", count("read from disk"))
        cluster.before(Segment, "create", count("recycled segment", lambda *args: args[2]))
        cluster.before(SimulatedUring, "_perform", count("direct write"))
        ahead = lambda host, frame: frame.last > cluster.store(host).durable  # noqa: E731
        cluster.on("apply", count("applied ahead of the disk", self.if_running(ahead)))
        cluster.on("apply", count("early commit", self.if_running(self.is_ahead_of_leader)))

    def if_running(self, check):
        return lambda host, frame: host in self.cluster.running and check(host, frame)

    def is_ahead_of_leader(self, host, frame):
        cluster, leader = self.cluster, self.cluster.role(host).leader
        if leader not in cluster.running or not cluster.role(leader).serving:
            return False
        return frame.last > cluster.context(leader).history.committed
