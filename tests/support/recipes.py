"""Running one scenario through a node and through a client, on virtual time."""

import asyncio

import pytest

from zabfast._native.wire.frame import DATA
from zabfast.testing import Cluster


def simulated(machine, **options):
    """Makes a test of `async def scenario(cluster)`."""

    def decorate(scenario):
        return lambda: Cluster(machine, **options).run(scenario)

    return decorate


def on_nodes_and_clients(machine, **options):
    """Makes a test of `async def scenario(cluster, a, b)`, where neither caller is the leader."""

    def decorate(scenario):
        async def play(cluster, kind):
            leader = await cluster.leader()
            await cluster.settle()
            if kind == "nodes":
                callers = [cluster[id] for id in cluster.running if id != leader][:2]
            else:
                callers = [await cluster.client(machine) for _ in range(2)]
            await scenario(cluster, *callers)

        @pytest.mark.parametrize("kind", ["nodes", "clients"])
        def test(kind):
            Cluster(machine, **{"voters": 5, **options}).run(lambda cluster: play(cluster, kind))

        return test

    return decorate


def party(caller):
    """What the cluster's faults call it."""
    return caller.config.id if hasattr(caller, "config") else caller


def now():
    return asyncio.get_running_loop().time()


def calls_logged(cluster):
    return sum(frame.count for frame in cluster._history.values() if frame.kind == DATA)


async def started(work):
    """A task that has had the time to take its place in line."""
    task = asyncio.ensure_future(work)
    await asyncio.sleep(0.2)
    return task
