"""What applications do meanwhile: write, read, subscribe and trim."""

import asyncio
import math
from contextlib import suppress

import zabfast
from zabfast._native.wire.frame import DATA

_PATIENCE_SECONDS = 40


class Clients:
    def __init__(self, world):
        self.world, self.cluster, self.random = world, world.cluster, world.random
        self.cluster.on_acknowledged = self.read_elsewhere
        self.subscribers = []

    def awake(self):
        cluster = self.cluster
        return [id for id in self.world.running if cluster.process(id).paused_until <= cluster.now]

    async def load(self, favourite):
        cluster, random, world = self.cluster, self.random, self.world
        for _ in range(random.choice((0, 1, 2, 5))):
            if not (awake := self.awake()):
                return
            id = favourite if favourite in awake and random.random() < 0.6 else random.choice(awake)
            timeout = random.choice((math.inf, math.inf, math.inf, 0.5, world.moment()))
            if random.random() < 0.2:
                cluster.read(id, timeout)
            elif random.random() < 0.04:
                self.subscribers.append(asyncio.create_task(self.subscribe(id)))
            elif cluster[id].machine is None and random.random() < 0.2:
                world.spawn(self.trim(id))
            elif cluster[id].has_room:
                size = random.choice((0, 0, 100, 700))
                write = cluster.write(id, random.choice((1, 1, 1, 3)), size, timeout)
                if random.random() < 0.05:
                    write.cancel()
            if random.random() < 0.6:
                await asyncio.sleep(world.moment())

    def read_elsewhere(self, writer):
        """This is when another node is most likely to be behind."""
        if others := [id for id in self.awake() if id != writer]:
            self.cluster.read(self.random.choice(others), 2)

    async def trim(self, id):
        node = self.cluster[id]
        with suppress(zabfast.ZabError):
            await node.trim(node.status().applied, timeout=1)
            self.cluster.reached["trim"] += 1

    async def subscribe(self, id):
        """From any position that was ever applied, it must get just what the history has."""
        cluster = self.cluster
        after = self.random.choice([0, *(frame.first for frame in cluster.history())])
        with suppress(zabfast.Stopped, zabfast.Compacted):
            async for batch in cluster[id].subscribe(after):
                frame = next(e for e in cluster.history() if e.kind == DATA and e.last > after)
                due = list(zabfast.Batch(frame, False))[max(after + 1 - frame.first, 0) :]
                cluster.require(list(batch) == due, f"a subscriber on node {id} got other entries")
                cluster.reached["subscription"] += 1
                after = batch.zxids[-1]

    async def stop_subscribers(self):
        for task in self.subscribers:
            task.cancel()
        for outcome in await asyncio.gather(*self.subscribers, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome
        self.subscribers.clear()

    async def require_progress(self):
        """While faults last, a majority that is sound and fully linked must still commit."""
        cluster, world = self.cluster, self.world
        group = world.linked_majority()
        if not group or not all(cluster[id].has_room for id in group):
            return
        writes, deadline = [cluster.write(id) for id in group], cluster.now + _PATIENCE_SECONDS
        while not any(write.done() for write in writes):
            if not set(group) <= set(world.linked_majority() or ()):
                return
            if cluster.now > deadline:
                cluster.require(False, f"nodes {group} are a linked majority, and commit nothing")
            await asyncio.wait(writes, timeout=0.1, return_when=asyncio.FIRST_COMPLETED)
        cluster.reached["progress during faults"] += 1
