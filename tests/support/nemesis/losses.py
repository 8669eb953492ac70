"""Faults that make a node forget, or that put a second node in its place."""

import asyncio

from support.checked import foreigner_as, twin_of

from zabfast._admin import seed
from zabfast._native.disk.record import FIRST_RECORD


def changed_by(offset, before, data):
    """The bytes of a write, without the earlier records that it merely repeats."""
    same = next((i for i, byte in enumerate(before) if byte != data[i]), len(before))
    # A new record may begin with the same word as the leftover under it, but not with two.
    start = offset if same < 16 else offset + same - same % 8 - 8
    return range(start, offset + len(data)) if same < len(data) else range(0)


class Losses:
    """With `reckless`, disks are lost even past what the cluster can survive."""

    def __init__(self, world, clients, faults):
        self.world, self.clients, self.faults = world, clients, faults
        self.cluster, self.random = world.cluster, world.random
        self.reckless = self.random.random() < 0.15
        self.weights = {
            self.wipe: 3,
            self.wipe_behind_a_change: 1,
            self.rot: 2,
            self.put_back_old_copy: 2,
            self.twin: 2,
            self.clone: 1,
            self.foreigner: 1,
        }

    def may_lose(self, id):
        world = self.world
        if id in world.starting or id not in self.cluster.members or world.would_blank_a_list(id):
            return False
        # Blank nodes that are all that a foreign seed lacks would rightly found with it.
        reckless = self.reckless and not any(host > 200 for host in self.cluster.running)
        return reckless or world.has_quorum_without(id)

    def wipe(self, id):
        if self.may_lose(id):
            self.cluster.wipe(id)
            self.cluster.reached["wipe"] += 1

    async def wipe_behind_a_change(self, _):
        """A leader logs a removal alone. The others go on, and then one of them is wiped."""
        cluster, world = self.cluster, self.world
        leader = await world.await_leader(0.3)
        others = [id for id in cluster.voters if id != leader]
        if leader not in cluster.voters or len(others) < 2:
            return
        removed, wiped = self.random.sample(others, 2)
        cluster.partition([leader])
        removal = asyncio.ensure_future(cluster[leader].remove(removed, timeout=1))
        removal.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.sleep(5 * world.moment())
        cluster.network.reset(leader)
        self.faults.kill(leader)
        await world.await_leader(0.5)
        await self.clients.load(wiped)
        await asyncio.sleep(5 * world.moment())
        self.faults.kill(removed)
        self.wipe(wiped)
        cluster.heal()
        for id in (leader, wiped):
            await world.start(id)
        await asyncio.sleep(1.3)

    def rot(self, id):
        """Anywhere and at any time, but for the last write, where it would pass for a tear."""
        cluster, random = self.cluster, self.random
        if random.random() < 0.5:
            random.choice((self.faults.kill, self.faults.cut_power))(id)
        files = sorted(cluster.disk(id).entries.items())
        if not files or not self.may_lose(id) or not self.world.has_quorum_without(id):
            return
        name, inode = random.choice(files)
        used = len(inode.durable.rstrip(b"\0"))
        offset = random.randrange(random.choice((used, min(used, 1000))) or 1)
        changed = [changed_by(*write) for write in inode.last_synced]
        in_last_write = any(offset in each for each in changed) and offset >= FIRST_RECORD
        if used and not (name.startswith("log-") and in_last_write):
            cluster.rot(id, inode, offset, random.randrange(8))
            cluster.reached[f"rot on {id}"] += 1

    async def put_back_old_copy(self, id):
        """A witness is within its reach. Any other node may be down, and may answer sooner."""
        cluster, random, world = self.cluster, self.random, self.world
        if id not in cluster.running:
            return
        disk, tail, old = cluster.copy_disk(id), cluster.store(id).tail.copy(), cluster.identity(id)
        memberships = cluster.store(id).applied.membership, tail.membership
        was_seated = all(each.pins.get(id) == old.directory for each in memberships)
        rot = cluster.rotten & {id}
        if random.random() < 0.5:
            random.choice((self.faults.kill, self.wipe))(id)
            await world.start(id)
        await self.clients.load(id)
        await world.be_quiet()
        await asyncio.sleep(0.3)
        witnesses = [
            each for each in world.running if self._remembers_more(each, id, old, tail, was_seated)
        ]
        if not witnesses or not self.may_lose(id) or id in cluster.rotten:
            return
        witness = random.choice(witnesses)
        cluster.partition([witness])  # so that there are writes which only the others hold
        await self.clients.load(id)
        await asyncio.sleep(3 * world.moment())
        if witness not in world.running or not self.may_lose(id):
            return
        for other in world.running:
            if other not in (id, witness) and random.random() < 0.5:
                self.faults.kill(other)
        is_replaced = old.directory in cluster.membership.dropped
        cluster.put_disk(id, disk)
        cluster.rotten |= rot
        world.outdated.add(old.directory)
        cluster.heal()
        await world.start(id)
        await cluster.until(lambda: self._is_exposed(id, old) or witness not in world.running)
        cluster.reached["old copy of a replaced disk"] += is_replaced

    def _remembers_more(self, witness, id, old, tail, was_seated):
        if witness == id or witness in self.cluster.rotten or witness not in self.cluster.voters:
            return False
        seen = self.cluster.context(witness).witness.sightings.get(id)
        if seen is None or seen.directory != old.directory:
            return seen and was_seated and seen.applied > tail.zxid
        later = seen.start.count > old.starts[-1].count or seen.accepted_epoch > old.accepted_epoch
        return later or seen.applied > tail.zxid

    def _is_exposed(self, host, old):
        now = self.cluster.identity(host)
        return now.fault or now.directory != old.directory

    async def twin(self, id):
        """It starts on an empty disk while the first still runs, as when a pod is rescheduled."""
        cluster, world = self.cluster, self.world
        host = twin_of(id)
        if host in cluster.running or len(cluster.voters) == 1 or not self.may_lose(id):
            return
        if self.random.random() < 0.6:
            await self.faults.depose(id)
        if host not in cluster.running and self.may_lose(id):
            await cluster.start_twin(id)
            cluster.reached["twin"] += 1
            if self.random.random() < 0.4:
                await self._take_turns(id, host)
            world.spawn(self._end_twin(id))

    async def _take_turns(self, *hosts):
        """Each closes the other's session, while that has frames under way."""
        cluster = self.cluster
        for cut_off, other in (hosts, hosts[::-1]) * 2:
            cluster.partition([cut_off])
            cluster.network.reset(cut_off)
            if other in cluster.running and cluster[other].has_room:
                await asyncio.wait([cluster.write(other)], timeout=self.random.choice((0.05, 1.5)))
                await self.clients.load(other)

    async def _end_twin(self, id):
        """The operator keeps whichever of the two has the seat."""
        cluster, host = self.cluster, twin_of(id)
        await asyncio.sleep(self.random.choice((0.3, 1.5, 3)))
        cluster.kill(host)
        pins = [each.pins.get(id) for each in cluster.possible_memberships]
        if cluster.identity(host).directory in pins and id not in self.world.starting:
            cluster.reached["twin takes the seat"] += 1
            cluster.put_disk(id, cluster.disk(host))
            cluster.wipe(host)

    async def clone(self, id):
        """A copy of a running node's disk starts elsewhere, and reaches a peer of that node."""
        cluster, world = self.cluster, self.world
        await world.be_quiet()
        await asyncio.sleep(1.3)
        # At both ends, since a node that is paused has yet to notice what it has lost.
        links = {each: cluster.links(each) for each in cluster.voters if each in world.running}
        own = cluster.links(id) if id in world.running else {}
        linked = [each for each in links if each in own and id in links[each]]
        if linked and not cluster.rotten and cluster.identity(id).current_epoch:
            clone = await cluster.start_twin(id, cluster.copy_disk(id))
            await self.clients.load(twin_of(id))
            await cluster.until(lambda: "halted" in (clone.status().problem or ""))
            cluster.kill(twin_of(id))

    async def foreigner(self, id):
        """A node of another cluster, with the same ids and addresses, as after a restore."""
        cluster, host = self.cluster, foreigner_as(id)
        identity = cluster.identity(id)
        if host in cluster.running or id not in cluster.voters or len(cluster.voters) < 3:
            return
        if id in cluster.rotten or not identity or not identity.current_epoch or identity.fault:
            return
        if self.world.would_blank_a_list(id):
            return
        cluster.put_disk(host, cluster.copy_disk(id))
        seed.recover(cluster.directory(host), cluster.membership.seats, self.random)
        if self.random.random() < 0.5:
            self.faults.kill(id)  # so that nobody holds its links
        await cluster.start(host)
        cluster.reached["foreigner"] += 1

        async def end():
            await asyncio.sleep(1.5)
            cluster.kill(host)

        self.world.spawn(end())
