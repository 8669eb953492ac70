"""A cluster of real processes on loopback, one node each.

async with Cluster(tmp_path, voters=3) as cluster:
    await cluster.start()
    await cluster.load()
    leader = await cluster.leader()
    await cluster.kill(leader)
    print(await cluster[await cluster.leader()].status())
"""

import asyncio
import contextlib
import functools
from pathlib import Path

from support.ensemble import free_ports, print_log_tails
from support.machines import Streams
from support.proxy import Network
from support.remote import Remote
from support.servant import Servant
from support.waiting import PATIENCE, until

import zabfast


class Cluster:
    """Voters are numbered from 1, and observers after them. `settings` go to each `Config`.

    With `proxied`, nodes reach each other through `network`. Methods that take ids default to
    every node that they could apply to.
    """

    def __init__(self, root, voters=3, observers=0, machine=Streams, proxied=False, **settings):
        self.root, self.machine = Path(root), machine
        self.settings = {"call_timeout": PATIENCE, **settings}
        self.network = Network() if proxied else None
        self.voters = set(range(1, voters + 1))
        self.observers = set(range(voters + 1, voters + observers + 1))
        self.running = {}
        self._founders = self.voters | self.observers
        self._ports, self._advertised, self._configs = {}, {}, {}
        self._writers = {}  # each load's number, and the node that runs it while it lasts

    async def __aenter__(self):
        for id in self._founders:
            await self._place(id)
        for id in self._founders:
            self._configure(id)
        return self

    async def __aexit__(self, error_type, *_):
        await self.kill(*self.running)
        if self.network:
            await self.network.close()
        if error_type:
            print_log_tails(self.root)

    def __getitem__(self, id):
        return self.running[id]

    def config(self, id):
        return self._configs[id]

    def disk_use(self, id):
        total = 0
        for file in self.config(id).data_dir.iterdir():
            with contextlib.suppress(FileNotFoundError):
                total += file.stat().st_size
        return total

    # Processes

    async def start(self, *ids, wrapper=()):
        """`wrapper` is a command to run each under, which must keep its process id."""
        ids = ids or (self.voters | self.observers) - self.running.keys()
        starts = []
        for id in ids:
            make = functools.partial(Servant, self.config(id), self.machine())
            with open(self.root / f"{id}.log", "ab") as log:
                self.running[id] = await Remote.spawn(make, wrapper, log)
            starts.append(self[id].start())
        await asyncio.gather(*starts)

    async def kill(self, *ids):
        """SIGKILL, to all of them at once."""
        members = [self.running.pop(id) for id in ids or list(self.running)]
        for member in members:
            member.process.kill()
        self._writers = {w: id if id in self.running else None for w, id in self._writers.items()}
        for member in members:
            await member.kill()

    async def enlist(self):
        """Configure a newcomer, which has yet to be started and admitted. Gives its id."""
        await self._place(id := max(self._ports) + 1)
        self.observers.add(id)
        self._configure(id)
        return id

    # Agreement

    async def leader(self, *ids):
        """Wait until the nodes are in step with one of their number, and give its id."""

        async def settled():
            statuses = await asyncio.gather(*(self[id].status() for id in ids or self.running))
            leaders = {status.leader for status in statuses}
            return len(leaders) == 1 and leaders <= set(ids or self.running) and leaders

        return (await until(settled, "one leader")).pop()

    async def elections(self):
        """How often the running nodes have looked for a leader, in all."""
        return sum([(await member.stats()).elections for member in self.running.values()])

    async def state(self):
        """What every running node holds once its last write is in, which must be the same."""

        async def drained():
            return not any([(await each.status()).backlog for each in self.running.values()])

        await until(drained, "the backlogs to drain")
        first, *others = await asyncio.gather(*(m.read("state") for m in self.running.values()))
        assert all(other == first for other in others), "the replicas differ"
        return first

    # Load, for the Streams machine

    async def load(self, *ids, **options):
        """Make each node write until it dies or `verify` stops it: see `Servant.start_load`."""
        for id in ids or list(self.running):
            self._writers[writer := len(self._writers)] = id
            self._record(writer).touch()
            await self[id].start_load(writer, self._record(writer), **options)

    def acknowledged(self, writer):
        return int.from_bytes(self._record(writer).read_bytes())

    async def progress(self, *ids, rows=500):
        """Wait until each node's load has had that many more rows acknowledged."""
        goals = {
            writer: self.acknowledged(writer) + rows
            for writer, id in self._writers.items()
            if id in (ids or self.running)
        }
        assert goals, "nothing is writing"
        await until(lambda: all(self.acknowledged(w) >= goals[w] for w in goals), "more writes")

    async def verify(self):
        """Stop the load, and check that no call failed and no acknowledged write is missing.

        Gives each surviving load's count of rows by outcome.
        """
        live = {writer: id for writer, id in self._writers.items() if id is not None}
        tallies = await asyncio.gather(*(self[id].stop_load() for id in live.values()))
        self._writers = dict.fromkeys(self._writers)
        counts, _ = await self.state()
        for writer in self._writers:
            assert counts.get(writer, 0) >= self.acknowledged(writer), f"writer {writer} lost rows"
        for writer, tally in zip(live, tallies, strict=True):
            assert counts.get(writer, 0) == tally["accepted"], f"writer {writer}: {tally}, {counts}"
        return dict(zip(live.values(), tallies, strict=True))

    def _record(self, writer):
        return self.root / f"{writer}.acknowledged"

    async def _place(self, id):
        taken = {*self._ports.values(), *self._advertised.values()}
        while taken.intersection(ports := free_ports(2)):
            pass
        self._ports[id], self._advertised[id] = ports[0], ports[bool(self.network)]
        if self.network:
            await self.network.expose(id, self._advertised[id], self._ports[id])

    def _configure(self, id):
        self._configs[id] = zabfast.Config(
            id,
            self.root / str(id),
            {each: f"127.0.0.1:{self._advertised[each]}" for each in self.voters},
            observers={each: f"127.0.0.1:{self._advertised[each]}" for each in self.observers},
            listen=f"127.0.0.1:{self._ports[id]}",
            join=id not in self._founders,
            **self.settings,
        )
