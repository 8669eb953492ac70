"""What operators do: change members and configs, upgrade, back up, restore and recover."""

import asyncio
from contextlib import suppress

import zabfast
from zabfast._admin import messages as m
from zabfast._admin import seed
from zabfast._native.wire.frame import Frame
from zabfast._net.credentials import Credentials
from zabfast._net.dialler import Dialler
from zabfast._net.handshake import command_hello
from zabfast._storage.recovery import examine, scan_log
from zabfast._storage.state import read_state
from zabfast.testing._process import Process, address_of

_MAX_MEMBERS = 6
_FAILURES = zabfast.NotCommitted, zabfast.OutcomeUnknown, zabfast.Stopped


class Operators:
    def __init__(self, world, faults):
        self.world, self.faults = world, faults
        self.cluster, self.random = world.cluster, world.random
        self.next_id = len(self.cluster.members) + 1
        self.changes = 0  # under way
        self.weights = {
            self.reconfigure: 4,
            self.grow_by_config: 2,
            self.freeze_config: 2,
            self.upgrade: 1,
        }

    async def found_with_a_majority(self):
        """`zabfast init` on some of the voters, before any has heard of another."""
        cluster, voters = self.cluster, self.cluster.voters
        for id in cluster.members:
            cluster.wipe(id)
        cluster.partition(*([id] for id in cluster.members))
        chosen = self.random.sample(voters, self.random.randint(len(voters) // 2 + 1, len(voters)))
        for id in chosen:
            await self.world.start(id)
            seed.vouch_for(cluster.directory(id))
        if self.random.random() < 0.7:
            cluster.on("founding", self._cut_off_first_founder)
        cluster.heal()
        cluster.reached["init"] += 1

    def _cut_off_first_founder(self, id, _):
        if self.cluster.reached["founding"] == 1:
            self.cluster.partition([id])
            self.cluster.network.reset(id)

    def reconfigure(self, id):
        if self.world.running and self.changes < 2:
            self.world.spawn(self._change_members(id))

    async def _change_members(self, id):
        cluster, random = self.cluster, self.random
        observers = [each for each in cluster.members if each not in cluster.voters]
        kind = random.choice(("add", "add", "promote", "promote", "remove", "remove", "transfer"))
        if random.random() < 0.3:
            self.faults.crash_at_disk_step(self.world.victim())
        self.changes += 1
        with suppress(*_FAILURES):
            if kind == "add" and len(cluster.members) < _MAX_MEMBERS:
                id = self._unused_id()
                address = await cluster.add(id)
                await self._any_node().add_observer(id, address, timeout=2)
                await self._any_node().promote(id, timeout=2)
            elif kind == "promote" and observers:
                await self._any_node().promote(random.choice(observers), timeout=2)
            elif kind == "remove" and not self.world.would_blank_a_list(id):
                await self._any_node().remove(id, timeout=2)
            else:
                await self._any_node().transfer_leadership(id, timeout=2)
        self.changes -= 1

    def _unused_id(self):
        """Sometimes one that was removed, which then starts blank."""
        cluster = self.cluster
        retired = [
            id
            for id in cluster.membership.retired
            if all(id in each.retired for each in cluster.possible_memberships)
            and id not in self.world.starting
        ]
        if retired and self.changes == 1 and self.random.random() < 0.7:
            id = self.random.choice(retired)
            cluster.wipe(id)
            cluster.lists.pop(id, None)
            cluster.reached["id returns"] += 1
            return id
        self.next_id += 1
        return self.next_id - 1

    def _any_node(self):
        return self.cluster[self.random.choice(self.world.running or [1])]

    async def grow_by_config(self, _):
        """List one or two more voters everywhere, and restart the nodes in any order."""
        cluster, world = self.cluster, self.world
        if len(cluster.members) + 2 > _MAX_MEMBERS or not cluster.is_founded:
            return
        added = range(self.next_id, self.next_id + self.random.choice((1, 2)))
        self.next_id = added.stop
        listed = [*cluster.voters, *added]
        for id in self.random.sample(listed, len(listed)):
            cluster.lists[id] = listed
            if id not in world.starting:
                cluster.kill(id)
                await world.start(id)
            await asyncio.sleep(world.moment())
        cluster.reached["growth by config"] += 1

    def freeze_config(self, _):
        """From now on these configs are not kept current."""
        cluster = self.cluster
        for id in cluster.voters:
            if self.random.random() < 0.7 and not self.world.would_blank_a_list(None):
                cluster.lists.setdefault(id, cluster.voters)
                cluster.reached["outdated config"] += 1

    async def upgrade(self, _):
        cluster, world = self.cluster, self.world
        world.version += 1
        for id in cluster.members:
            if self.random.random() < 0.9 and id not in world.starting:
                cluster.kill(id)
                await world.start(id)
                await asyncio.sleep(3 * world.moment())

    async def back_up_and_restore(self):
        cluster = self.cluster
        acknowledged, id = cluster.acknowledged, self.random.choice(cluster.voters)
        manifest, parts = await self._take_backup(self.random.choice(cluster.members))
        cluster.require(manifest.end >= acknowledged, "a backup lacks an acknowledged write")
        voters = {each: address_of(each) for each in cluster.voters}
        await self._stop_all()
        for host in cluster.hosts:
            cluster.wipe(host)
        config = zabfast.Config(id, "restored", voters)
        seed.plant(cluster.directory(id), config, manifest, parts, self.random)
        cluster.begin_era(id, [each for each in cluster.history() if each.last <= manifest.end])
        cluster.reached["restore"] += 1

    async def _take_backup(self, id, may_retry=True):
        cluster = self.cluster
        laptop = Process(999, cluster.network, None, None)
        dialler = Dialler(Credentials(None, None), 30, laptop.sockets)
        link, _ = await dialler.dial(address_of(id), command_hello)
        link.write(m.encode(m.Backup(True, 30)))
        manifest, parts = m.decode(await link.receive(), m.REPLIES).manifest, []
        while True:
            packet = await link.receive()
            part = packet if isinstance(packet, Frame) else m.decode(packet, m.REPLIES)
            if isinstance(part, m.Failure):
                assert may_retry and "try again" in part.reason, part.reason
                link.close("done")
                await asyncio.sleep(1)  # for the snapshots that it is still taking
                return await self._take_backup(id, may_retry=False)
            if isinstance(part, m.End):
                link.close("done")
                return manifest, parts
            parts.append(part if isinstance(part, Frame) else part.data)

    async def recover(self):
        """The majority of the disks is gone. The best survivor becomes the seed."""
        cluster, survivors = self.cluster, []
        await self._stop_all()
        for id in cluster.members:
            identity = cluster.identity(id)
            if identity and identity.founders and self.world.whole([id]):
                state = read_state(cluster.directory(id))
                contents = examine(cluster.directory(id), state, identity.founders)
                survivors.append((identity.current_epoch, contents.tail.zxid, id, contents))
        if not survivors:
            return False
        *_, id, contents = max(survivors)
        frames = scan_log(cluster.directory(id), contents.state, [], contents.start.zxid)
        held = {each.first for each in frames}
        kept = [e for e in cluster.history() if e.last <= contents.start.zxid or e.first in held]
        voters = {each: address_of(each) for each in {id, *cluster.voters}}
        seed.recover(cluster.directory(id), voters, self.random)
        for host in cluster.hosts:
            if host != id:
                cluster.wipe(host)
        cluster.begin_era(id, kept)
        cluster.reached["recover"] += 1
        return True

    async def _stop_all(self):
        for host in self.cluster.hosts:
            self.cluster.kill(host)
        await asyncio.sleep(0.1)
