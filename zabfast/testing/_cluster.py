"""The simulated cluster, and the faults that can be done to it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from itertools import permutations
from random import Random
from typing import Any, Generic, TypeVar, cast

from zabfast._membership import Membership
from zabfast._native.wire.frame import MEMBERSHIP, Frame
from zabfast._native.wire.zxid import show
from zabfast._summary import decode_entry
from zabfast.caller import M
from zabfast.client import Client
from zabfast.config import Config
from zabfast.errors import Stopped, ZabError
from zabfast.node import Node
from zabfast.testing._audit import Audit, Divergence
from zabfast.testing._disk import Disk
from zabfast.testing._loop import VirtualLoop
from zabfast.testing._network import Network
from zabfast.testing._process import Process, address_of

R = TypeVar("R")

_PATIENCE_SECONDS = 60
_FIRST_CLIENT_HOST = 2**31  # beyond every node's id

Party = int | Client[Any]
"""A node's id, or a client."""


class Cluster(Generic[M]):
    """Voters 1 to `voters`, then the observers, each with a machine from calling `machine`.

    Time is virtual, so sleeping is free, and one `seed` always gives the same run. `state` picks
    what must be equal on all replicas; by default, a machine's snapshot and attributes. Other
    keywords go to each node's `Config`.
    """

    def __init__(
        self,
        machine: Callable[[], M] | None = None,
        *,
        voters: int = 3,
        observers: int = 0,
        seed: int = 0,
        state: Callable[[M], object] | None = None,
        **settings: Any,
    ) -> None:
        self.random = Random(seed)
        self._seed, self._machine, self._state = seed, machine, state
        self._settings = {"snapshot_bytes": 4096, **settings}  # small, so that snapshots happen
        self._membership = Membership(
            {id: address_of(id) for id in range(1, voters + 1)},
            {id: address_of(id) for id in range(voters + 1, voters + observers + 1)},
        )
        self._first_version = 0
        self._newcomers: set[int] = set()
        self._removed: set[int] = set()
        self._loop = VirtualLoop()
        self._network = Network(self._loop, Random(self.random.random()))
        self._disks: dict[int, Disk] = {}
        self._nodes: dict[int, Node[M]] = {}
        self._starting: dict[int, Node[M]] = {}
        self._processes: dict[int, Process] = {}
        self._clients: dict[Client[Any], int] = {}  # and the host of each
        self._history: dict[int, Frame] = {}  # all that was ever applied, by previous zxid
        self._failure: asyncio.Future[None] = self._loop.create_future()

    def run(self, scenario: Callable[[Any], Awaitable[R]], *, seconds: float = 3600) -> R:
        """Start the nodes, run `await scenario(cluster)` for at most `seconds`, then `settle`."""
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                return runner.run(self._supervise(scenario, seconds))
        except BaseException as error:
            error.add_note(f"in the simulation with seed={self._seed}")
            raise

    def __getitem__(self, id: int) -> Node[M]:
        """The node's latest run. After a restart it is a new object."""
        return self._nodes[id]

    @property
    def running(self) -> list[int]:
        return [id for id in sorted(self._nodes) if self._is_running(id)]

    async def leader(self) -> int:
        """Wait for a leader, and give the one with the highest epoch."""
        while True:
            reigns = [(self[id]._replica.reign(), id) for id in self.running]
            if leaders := [(reign.epoch, id) for reign, id in reigns if reign]:
                return max(leaders)[1]
            await asyncio.sleep(0.01)

    async def client(self, machine_class: type[M] | None = None, **settings: Any) -> Client[M]:
        """Start a client, on a host of its own. Keywords go to `Client`."""
        secret = self._settings.get("client_secret") or self._settings.get("secret")
        addresses = [address_of(id) for id in self._members()]
        client = Client(addresses, cast(type[M], machine_class), **{"secret": secret, **settings})
        host = self._clients[client] = _FIRST_CLIENT_HOST + len(self._clients)
        disk = Disk(Random(0))  # which it never uses
        process = self._processes[host] = Process(host, self._network, disk, lambda *_: None)
        await client._start(process, process.sockets, process.random)
        return client

    # Faults

    async def start(self, id: int) -> Node[M]:
        """Start a node that is not running, on whatever its disk holds."""
        if self._is_running(id):
            raise ValueError(f"node {id} is already running")
        self.kill(id)
        disk = self._disks.setdefault(id, Disk(Random(self.random.random())))
        process = Process(id, self._network, disk, partial(self._on_trace, id))
        node = Node(self._config(id), cast(M, self._machine() if self._machine else None))
        node._host, self._processes[id] = process, process
        self._starting[id] = node
        try:
            await node.start()
        finally:
            del self._starting[id]
        self._nodes[id] = node
        if not process.alive:
            self.kill(id)
        return node

    async def add(self, id: int) -> str:
        """Start a newcomer, and give the address to pass to `add_observer`."""
        self._newcomers.add(id)
        await self.start(id)
        return address_of(id)

    def kill(self, id: Party) -> None:
        """As SIGKILL: its connections close, and the page cache survives."""
        if isinstance(id, Client):
            self._processes[self._host_of(id)].die()
            id._agent.stop("the client was killed")
            return
        replica = self[id]._replica if id in self._nodes else None
        if replica and replica.stopped and replica.halted and id not in self._removed:
            self._on_halt(id, replica.stopped)  # here, or a restart would hide it
        if id in self._processes:
            self._processes[id].die()
        if id in self._starting:
            replica = getattr(self._starting[id]._lifecycle, "replica", None)
        if replica:
            replica.stop(f"node {id} was killed")

    def cut_power(self, id: int) -> None:
        """It falls silent, and what it had not synced is lost, torn or reordered."""
        self._processes[id].powered = False
        self.kill(id)
        self._disks[id].lose_power()

    def wipe(self, id: int) -> None:
        """Kill it and give it an empty disk. A cluster survives this for a minority."""
        self.kill(id)
        self._disks[id] = Disk(Random(self.random.random()))

    def pause(self, id: Party, seconds: float) -> None:
        process = self._processes[self._host_of(id)]
        process.paused_until = max(process.paused_until, self._loop.time() + seconds)

    def partition(self, *groups: Iterable[Party]) -> None:
        """Let nodes talk only within their group. Those left out form one more.

        A client that is in no group reaches every node.
        """
        side = {self._host_of(id): index for index, group in enumerate(groups) for id in group}
        pairs = permutations(self._disks.keys() | side.keys(), 2)
        self._network.set_blocked({(a, b) for a, b in pairs if side.get(a) != side.get(b)})

    def block(self, source: Party, target: Party) -> None:
        """Stop traffic in one direction."""
        pair = self._host_of(source), self._host_of(target)
        self._network.set_blocked(self._network.blocked | {pair})

    def heal(self) -> None:
        self._network.set_blocked(set())

    async def chaos(self, seconds: float) -> None:
        """Kill, cut, pause, partition and restart at random for a while, then `settle`."""
        random, end = self.random, self._loop.time() + seconds
        while self._loop.time() < end:
            await asyncio.sleep(random.expovariate(3))
            id = random.choice(self._members())
            if not self._is_running(id):
                await self.start(id)
                continue
            faults: list[Callable[[], None]] = [
                partial(self.kill, id),
                partial(self.cut_power, id),
                partial(self.pause, id, random.uniform(0, 3)),
                partial(self.partition, [id]),
                self.heal,
                self.heal,
            ]
            random.choice(faults)()
        await self.settle()

    async def settle(self) -> None:
        """Heal everything, start every member, and wait until all are in step and voters vote."""
        self.heal()
        for process in self._processes.values():
            process.paused_until = 0
        while True:
            for id in self._members():
                if not self._is_running(id):
                    await self.start(id)
            members = self._members()
            try:
                await asyncio.gather(*(self[id].sync(_PATIENCE_SECONDS) for id in members))
            except ZabError:
                if members == self._members():
                    raise
            if members == self._members() and all(self[id].status().votes for id in self._seats()):
                return
            await asyncio.sleep(0.01)

    # Checks

    async def _supervise(self, scenario: Callable[[Any], Awaitable[R]], seconds: float) -> R:
        async def play() -> R:
            for id in self._members():
                await self.start(id)
            result = await scenario(self)
            await self.settle()
            self._audit()
            return result

        task = asyncio.create_task(play())
        done, _ = await asyncio.wait(
            (task, self._failure), timeout=seconds, return_when=asyncio.FIRST_COMPLETED
        )
        for client in self._clients:
            self.kill(client)
        for id in self._nodes:
            self.kill(id)
        if self._failure.done():
            task.add_done_callback(lambda task: task.cancelled() or task.exception())
            self._failure.result()
        if not done:
            raise TimeoutError(f"the scenario was still running after {seconds:g} virtual seconds")
        return task.result()

    def _on_trace(self, id: int, event: str, subject: Any) -> None:
        if event == "apply":
            self._on_apply(id, subject)
        elif event == "founding" and not self._history:
            self._first_version = subject.version

    def _on_apply(self, id: int, frame: Frame) -> None:
        is_new = frame.previous not in self._history and frame.last > self._membership.inherited
        if frame.kind == MEMBERSHIP and is_new:
            self._membership = decode_entry(frame, Membership)
            self._removed.update(self._membership.retired)
        known = self._history.setdefault(frame.previous, frame)
        if known.wire != frame.wire:
            self._fail(
                Divergence(
                    f"after {show(frame.previous)}, node {id} applies {show(frame.first)}"
                    f" and another applied {show(known.first)}"
                )
            )

    def _on_halt(self, id: int, error: Stopped) -> None:
        self._fail(error)

    def _fail(self, error: BaseException) -> None:
        if not self._failure.done():
            self._failure.set_exception(error)

    def _audit(self) -> None:
        if self._machine is None:
            return
        history = [frame for _, frame in sorted(self._history.items())]
        audit = Audit(self._machine, self._state)
        audit.replay(history, self._first_version)
        for id in self._members():
            if history and self[id].status().applied == history[-1].last:
                audit.compare_replica(id, cast(Any, self[id].machine))

    def _host_of(self, party: Party) -> int:
        return self._clients[party] if isinstance(party, Client) else party

    def _is_running(self, id: int) -> bool:
        return id in self._nodes and not self[id]._replica.stopped

    def _members(self) -> list[int]:
        return sorted(self._membership.members)

    def _seats(self) -> list[int]:
        return sorted(self._membership.seats)

    def _config(self, id: int) -> Config:
        """As an operator who keeps every config current would write it."""
        voters, observers = self._membership.seats, self._membership.observers
        if id not in voters:
            observers = observers | {id: address_of(id)}
        join = id in self._newcomers and id not in voters
        return Config(id, f"node-{id}", voters, observers=observers, join=join, **self._settings)
