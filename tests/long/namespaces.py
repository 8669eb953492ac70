"""A cluster in three network namespaces, cut by real partitions. Needs root and iproute2.

    python tests/long/namespaces.py

A fourth namespace holds the switch, so the machine's own network is never touched. A cut drops
packets silently: no reset tells a node of it.
"""

import asyncio
import secrets
import tempfile
import time
from contextlib import AsyncExitStack, contextmanager

from support.loads import check_history
from support.machines import Record
from support.namespaces import address_in, inside, ip, switched
from support.operations import command
from support.processes import Cluster

import zabfast

IDS = (1, 2, 3)
VOTERS = {id: address_in(id) for id in IDS}
SECRET = secrets.token_hex()
TIMEOUT = 1.0  # the default


@contextmanager
def cut_off(id):
    ip("switch", f"link set port{id} nomaster")
    yield
    ip("switch", f"link set port{id} master switch")


@contextmanager
def cut_between(*ids):
    """Isolated ports still reach the others, but not each other."""
    for id in ids:
        ip("switch", f"link set port{id} type bridge_slave isolated on")
    yield
    for id in ids:
        ip("switch", f"link set port{id} type bridge_slave isolated off")


def ask(where, *args, **options):
    return command(*args, prefix=inside(where), env={"ZABFAST_SECRET": SECRET}, **options)


async def fails(call, error, words):
    try:
        await call
    except error as raised:
        assert words in str(raised), raised
    else:
        raise AssertionError(f"expected {error}: {words}")


async def in_step(nodes):
    """The leader and the epoch, once all are in step."""
    for node in nodes.values():
        await node.keep_writing()
    status = (await ask(1, "status", VOTERS[1], "--json")).json
    return status["leader"], status["epoch"]


async def lose_the_leader(nodes):
    leader, epoch = await in_step(nodes)
    other = leader % 3 + 1
    with cut_off(leader):
        began = time.monotonic()
        while await nodes[other].propose(f"probe-{secrets.token_hex(4)} 0") >> 32 == epoch:
            pass
        print(f"leader cut off: the others wrote again after {time.monotonic() - began:.2f} s")
        await fails(nodes[leader].entries(3 * TIMEOUT), zabfast.OutcomeUnknown, "no quorum")
        await fails(nodes[leader].propose("refused 0", 0.5), zabfast.NotCommitted, "no quorum")
        alone = (await ask(leader, "status", VOTERS[leader], "--json", exits=3)).json
        print(f"  it says: {alone['problem']}")
        assert (
            "cannot reach"
            in (await ask(other, "status", VOTERS[leader], "--timeout", 1, exits=1)).err
        )
        healthy = (await ask(other, "status", VOTERS[other], "--json")).json
    began = time.monotonic()
    await nodes[leader].entries()
    print(f"  healed: it served again after {time.monotonic() - began:.2f} s")
    assert await in_step(nodes) == (healthy["leader"], healthy["epoch"])


async def lose_a_follower(nodes):
    before = leader, _ = await in_step(nodes)
    follower = leader % 3 + 1
    with cut_off(follower):
        await fails(nodes[follower].entries(3 * TIMEOUT), zabfast.OutcomeUnknown, "no quorum")
        await nodes[leader].keep_writing()
    assert await in_step(nodes) == before
    print("follower cut off, and back: no election")


async def lose_one_link(nodes):
    before = leader, _ = await in_step(nodes)
    follower = leader % 3 + 1
    with cut_between(leader, follower):
        await fails(nodes[follower].entries(3 * TIMEOUT), zabfast.OutcomeUnknown, "timed out")
        await nodes[follower % 3 + 1].keep_writing()
        stranded = (await ask(follower, "status", VOTERS[follower], "--json", exits=3)).json
    assert f"cut off from leader {leader}" in stranded["problem"]
    assert await in_step(nodes) == before
    print(f"one link cut, and back: no election\n  the follower said: {stranded['problem']}")


async def main():
    async with AsyncExitStack() as cleanup, asyncio.timeout(600):
        root = cleanup.enter_context(tempfile.TemporaryDirectory())
        cleanup.enter_context(switched(IDS))
        cluster = await cleanup.enter_async_context(Cluster(root, 0, 0, Record, call_timeout=600))
        cluster.at, nodes = VOTERS, cluster.running
        await fails(cluster.start(1, voters=IDS, wrapper=inside(1)), zabfast.ConfigError, "secret")
        for id in IDS:
            await cluster.start(id, voters=IDS, wrapper=inside(id), secret=SECRET)
        for node in nodes.values():
            await node.start_writing()

        for scene in (lose_the_leader, lose_a_follower, lose_one_link):
            await scene(nodes)

        acknowledged = [entry for node in nodes.values() for entry in await node.stop_writing()]
        first, second, third = [await node.entries() for node in nodes.values()]
        assert first == second == third
        assert "refused 0" not in first
        check_history(first, acknowledged)
        print(f"all three hold the {len(acknowledged):,} acknowledged writes, and no call failed")


if __name__ == "__main__":
    asyncio.run(main())
