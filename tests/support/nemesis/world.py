"""What the parts of one random history share: the cluster, its dice, and who has lost what."""

import asyncio
from contextlib import suppress
from itertools import combinations

from support.checked import is_majority, twin_of

import zabfast

_EXPECTED = "was removed", "and this code has version"


class NoSurvivor(Exception):
    """The only copy of the data is damaged, so the node refuses to start and the history ends."""


class World:
    def __init__(self, cluster, random):
        self.cluster, self.random = cluster, random
        self.disk_delay = random.choice((0.0002, 0.002, 0.02))
        self.version = 0  # of the machine that a node starts with from now on
        self.outdated = set()  # directories that have gone back in time
        self.starting = set()
        self.tasks = []

    def spawn(self, coroutine):
        self.tasks.append(asyncio.create_task(coroutine))

    async def finish_tasks(self):
        while self.tasks:
            await self.tasks.pop()

    def moment(self):
        """About as long as a step of the protocol."""
        return self.random.random() * 2 * (self.cluster.network.max_delay + self.disk_delay)

    @property
    def running(self):
        """Nodes of this cluster, twins included."""
        return [host for host in self.cluster.running if host < 200]

    def leading(self):
        """Those that lead or are trying to."""
        cluster = self.cluster
        return [id for id in self.running if cluster.role(id).leader == id]

    def victim(self):
        leaders = self.leading()
        choice = leaders if leaders and self.random.random() < 0.5 else self.cluster.members
        return self.random.choice(choice)

    async def await_leader(self, seconds):
        with suppress(TimeoutError):
            return await asyncio.wait_for(self.cluster.leader(), seconds)

    async def start(self, host):
        cluster = self.cluster
        if host in self.starting or host in cluster.running:
            return
        self.starting.add(host)
        disk = cluster.disk(host) if host in cluster.hosts else None
        rotten = cluster.reached[f"rot on {host}"]
        try:
            await cluster.start(host)
            cluster.process(host).max_disk_delay = self.disk_delay
            if cluster.disk(host) is disk and rotten == cluster.reached[f"rot on {host}"]:
                cluster.rotten.discard(host)  # a start checks every byte that counts
        except zabfast.DataDamaged as error:
            if host not in cluster.rotten or "No other voter" not in str(error):
                raise
            raise NoSurvivor from None
        except (zabfast.ConfigError, zabfast.Stopped) as error:
            cause = error.__cause__ and (error.__cause__.__cause__ or error.__cause__)
            injected = isinstance(cause, OSError) or not cluster.process(host).alive
            if (
                not injected
                and host in cluster.members
                and not any(each in str(error) for each in _EXPECTED)
            ):
                raise
        finally:
            self.starting.remove(host)

    def mend_disks(self):
        """End every fault of a disk that has not struck yet, or that lasts."""
        for host in self.cluster.hosts:
            disk = self.cluster.disk(host)
            disk.set_trap(0, None)
            disk.capacity = disk.good_reads = float("inf")
            disk.stalled_until = 0
        for host in self.cluster.running:
            self.cluster.process(host).directory.has_descriptors = True

    async def be_quiet(self):
        """Let whatever is under way end, so that the next fault meets no other."""
        cluster = self.cluster
        cluster.heal()
        cluster.network.misroutes.clear()
        await self.finish_tasks()
        self.mend_disks()
        cluster.heal()
        pauses = [cluster.process(host).paused_until for host in cluster.running]
        await asyncio.sleep(max(0, *pauses, cluster.now) - cluster.now + 0.1)

    # What the faults so far allow

    def whole(self, hosts):
        """The directories on these hosts that have forgotten nothing."""
        cluster = self.cluster
        identities = [cluster.identity(host) for host in hosts if host not in cluster.rotten]
        return {each.directory for each in identities if each and not each.fault} - self.outdated

    def has_quorum_without(self, *lost):
        """Whether every membership that may yet hold keeps a quorum of whole directories."""
        whole = self.whole(host for host in self.cluster.hosts if host < 100 and host not in lost)
        return all(is_majority(each, whole) for each in self.cluster.possible_memberships)

    def would_blank_a_list(self, id):
        """Nodes that are all blank found a new cluster: nothing tells that from a first start."""
        cluster = self.cluster
        if not cluster.is_founded:
            return cluster.membership.inherited > 0  # the seed has the only copy
        configs = [cluster[host].config.voters for host in cluster.running]
        for listed in (cluster.voters, *cluster.lists.values(), *configs):
            if all(self._can_show_blank(each) for each in listed if each != id):
                return True
        return False

    def _can_show_blank(self, id):
        """A twin speaks for that id wherever the first is out of reach."""
        hosts = [id, *{twin_of(id)} & set(self.cluster.running)]
        return not all(each and each.current_epoch for each in map(self.cluster.identity, hosts))

    def linked_majority(self):
        """Voters that must be able to commit: a majority, sound and all linked to each other."""
        cluster, blocked = self.cluster, self.cluster.network.blocked
        if any(host > 100 for host in cluster.running) or not cluster.is_founded:
            return None  # two processes with one id can keep each other from their peers
        fit = [id for id in cluster.running if id in cluster.members and self._is_fit(id)]
        for size in range(len(fit), 0, -1):
            for group in combinations(fit, size):
                linked = not any(a in group and b in group for a, b in blocked)
                whole = linked and self.whole(group)
                if whole and all(is_majority(each, whole) for each in cluster.possible_memberships):
                    return group
        return None

    def _is_fit(self, id):
        cluster = self.cluster
        disk, process = cluster.disk(id), cluster.process(id)
        sound = disk.capacity == float("inf") and process.directory.has_descriptors
        return sound and max(disk.stalled_until, process.paused_until) <= cluster.now
