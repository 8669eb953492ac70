"""A cluster of real nodes on loopback, each in a process of its own or all in this one.

async with Cluster(tmp_path, voters=3) as cluster:
    await cluster.start(1, 2)
    await cluster.start(3, python="/path/to/an/older/release/bin/python")
    await cluster.load()
    await cluster.kill(await cluster.leader())
    await cluster.verify()
"""

import asyncio
import contextlib
import shutil
from pathlib import Path

from support.child import free_ports, print_log_tails
from support.machines import Streams
from support.member import Member
from support.node_process import NodeProcess
from support.proxy import Network
from support.waiting import PATIENCE, until

import zabfast

_SPARE_IDS = 6


class Cluster(contextlib.AsyncExitStack):
    """Voters are numbered from 1, and observers after them. `settings` go to each `Config`.

    `at` has an address for each of them, and for six more ids. With `proxied`, nodes reach each
    other through `network`. `cluster[id]` is a `NodeProcess`, or without `process` a `Member`.
    Methods that take ids default to every node that they could apply to.
    """

    def __init__(
        self,
        root,
        voters=3,
        observers=0,
        machine=Streams,
        proxied=False,
        process=True,
        host="127.0.0.1",
        **settings,
    ):
        super().__init__()
        self.root, self.machine = Path(root), machine
        self.settings = {"call_timeout": PATIENCE, **settings}
        self.network = Network() if proxied else None
        self.voters = set(range(1, voters + 1))
        self.observers = set(range(voters + 1, voters + observers + 1))
        self.at, self.running = {}, {}
        self._process, self._host = process, host
        self._ports, self._listen, self._configs = set(), {}, {}
        self._writers = {}  # each load's number, and the node that runs it while it lasts

    async def __aenter__(self):
        self.push(lambda error_type, *_: error_type and print_log_tails(self.root))
        if self.network:
            self.push_async_callback(self.network.close)
        for _ in range(len(self.voters | self.observers) + _SPARE_IDS):
            await self._add_address()
        for id in self.voters | self.observers:
            self._configure(id, self.voters, self.observers, join=False)
        return self

    def __getitem__(self, id):
        return self.running[id]

    def addresses(self, ids):
        return {id: self.at[id] for id in ids}

    def config(self, id):
        return zabfast.Config(**self._configs[id])

    def disk_use(self, id):
        total = 0
        for file in self.config(id).data_dir.iterdir():
            with contextlib.suppress(FileNotFoundError):
                total += file.stat().st_size
        return total

    # Starting and stopping

    async def start(self, *ids, voters=None, process=None, wrapper=(), python=None, **settings):
        """Gives the first node. `settings` hold for this run of each.

        Given `voters`, each is configured afresh, as a newcomer unless it is one of them.
        `NodeProcess.spawn` explains `wrapper` and `python`.
        """
        ids = ids or sorted((self.voters | self.observers) - self.running.keys())
        for id in ids:
            if voters:
                self._configure(id, voters, {id} - set(voters), join=id not in voters)
            self.running[id] = await self._spawn(id, settings, process, wrapper, python)
        members = [self[id] for id in ids]
        await asyncio.gather(*(member.start() for member in members))
        return members[0] if members else None

    async def start_twin(self, id, data_dir):
        """A second node with that id, which nobody dials. It is not among those `running`."""
        listen = f"{self._host}:{self._take_port()}"
        twin = await self._spawn(id, {"data_dir": data_dir, "listen": listen})
        await twin.start()
        return twin

    async def found(self, *ids, **options):
        """Start these as the voters of a cluster, and wait until each has its vote."""
        for id in ids:
            await self.start(id, voters=ids, **options)
        await self.healthy(*ids)

    async def kill(self, *ids):
        """SIGKILL, to all of them at once."""
        members = [self.running.pop(id) for id in ids or list(self.running)]
        self._writers = {w: id if id in self.running else None for w, id in self._writers.items()}
        await asyncio.gather(*(member.kill() for member in members))

    async def close(self, id):
        """Let a node's load finish, raising if any call failed, and then stop it cleanly."""
        if id in self._writers.values():
            await self[id].stop_load()
        await self[id].close()
        await self.kill(id)

    async def wipe(self, id):
        """Kill a node if it runs, and take its disk away."""
        if id in self.running:
            await self.kill(id)
        shutil.rmtree(self.config(id).data_dir)

    async def enlist(self):
        """Configure a newcomer, which has yet to be started and admitted. Gives its id."""
        await self._add_address()
        self.observers.add(id := max(self._configs) + 1)
        self._configure(id, self.voters, self.observers, join=True)
        return id

    # Agreement

    async def leader(self, *ids):
        """Wait until the nodes are in step with one of their number, and give its id."""

        async def agreed():
            statuses = await asyncio.gather(*(self[id].status() for id in ids or self.running))
            leaders = {status.leader for status in statuses}
            return len(leaders) == 1 and leaders <= set(ids or self.running) and leaders

        return (await until(agreed, "one leader")).pop()

    async def healthy(self, *ids):
        """Wait until the nodes serve, and report no problem of their own or of any peer."""
        ids = ids or list(self.running)
        await asyncio.gather(*(self[id].sync() for id in ids))

        async def untroubled():
            statuses = [await self[id].status() for id in ids]
            peers = [peer for status in statuses for peer in status.peers.values()]
            return not any(each.problem for each in statuses + peers)

        await until(untroubled, "every problem to clear")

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
        """Make each node write until it dies or `verify` stops it: see `RowLoad`."""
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

    async def _spawn(self, id, settings, process=None, wrapper=(), python=None):
        parts = self._configs[id] | settings, self.machine()
        if self._process if process is None else process:
            member = await NodeProcess.spawn(*parts, self.root / f"{id}.log", wrapper, python)
        else:
            member = Member(*parts)
        self.push_async_callback(member.kill)
        return member

    def _record(self, writer):
        return self.root / f"{writer}.acknowledged"

    def _take_port(self):
        while (port := free_ports(1)[0]) in self._ports:
            pass
        self._ports.add(port)
        return port

    async def _add_address(self):
        id, port = len(self.at) + 1, self._take_port()
        self.at[id] = f"{self._host}:{port}"
        if self.network:
            await self.network.expose(id, port, behind := self._take_port())
            self._listen[id] = f"{self._host}:{behind}"

    def _configure(self, id, voters, observers, join):
        self._configs[id] = {
            "id": id,
            "data_dir": self.root / str(id),
            "voters": self.addresses(voters),
            "observers": self.addresses(observers),
            "listen": self._listen.get(id),
            "join": join,
            **self.settings,
        }
