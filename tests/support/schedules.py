"""Steps that the scripted scenarios share."""

import asyncio
import functools
import inspect
from unittest.mock import patch

import msgspec
from support.checked import CheckedCluster

from zabfast._driver.replica import Replica
from zabfast._protocol.messages import Role


def scenario(test=None, *, leader=1, seeds=3, **options):
    """Run `async def test(c)` on a checked cluster, in which `leader` leads and all are in step."""
    if test is None:
        return functools.partial(scenario, leader=leader, seeds=seeds, **options)

    def run(**parameters):
        async def play(c):
            if leader:
                await c.settle()
                await c[leader].transfer_leadership(leader)
                await c.write(leader)
                await c.settle()
            await test(c, **parameters)

        for seed in range(seeds):
            CheckedCluster(seed=seed, **{"snapshot_bytes": 1 << 20, **options}).run(play)

    _, *parameters = inspect.signature(test).parameters.values()
    run.__signature__ = inspect.Signature(parameters)
    return run


def crash(c, *ids):
    """Kill nodes, and lose whatever they still had on the wire."""
    for id in ids:
        c.network.reset(id)
        c.kill(id)


async def grow(c, *ids):
    """Make voters of newcomers, through node 1."""
    for id in ids:
        await c[1].add_observer(id, await c.add(id))
        await c[1].promote(id)
        await c[id].sync()


async def log_alone(c, leader):
    """Have the leader log an entry that nobody else sees, and die. Gives the entry."""
    c.partition([leader])
    c.write(leader)
    store, before = c.replica(leader).store, c[leader].status().logged
    await c.until(lambda: store.durable > before)
    crash(c, leader)
    c.heal()
    return c.writes[-1].entries[0]


async def stays_leaderless(c, seconds=5):
    await asyncio.sleep(0.05)
    established = c.reached["leader"]
    await asyncio.sleep(seconds)
    return c.reached["leader"] == established and all(
        c[id].status().leader is None for id in c.running
    )


def record_messages(c):
    """A list that grows by (sender, receiver, message)."""
    sent = []
    c.before(Replica, "send", lambda me, to, message: sent.append((me.config.id, to, message)))
    return sent


def dropping(kind):
    """A context in which messages of one kind vanish."""
    send = Replica.send
    return patch.object(
        Replica, "send", lambda me, to, message: isinstance(message, kind) or send(me, to, message)
    )


class Puppet:
    """Speaks to one real node in the name of a dead one, to force an exact exchange."""

    def __init__(self, c, id, to):
        self.id, self.replica = id, c.replica(to)

    def say(self, message):
        self.replica.handle(self.replica.peer.on_message, self.id, message)

    def vote_for_it(self, **fields):
        peer = self.replica.peer
        mine = {"role": Role.LOOKING, "vote": peer.id, "drained": True, **fields}
        self.say(msgspec.structs.replace(peer.notification(), **mine))

    def leave(self):
        self.replica.on_link_down(self.id)
