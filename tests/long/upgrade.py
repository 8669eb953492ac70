"""Processes of the previous release are replaced by this one's, one at a time and under load.

The first run builds that release, which takes a minute or two.

    pytest tests/long/upgrade.py
"""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from kazoo.client import KazooClient, KazooState
from kazoo.exceptions import BadVersionError, ConnectionLoss
from support.ensemble import Ensemble
from support.machines import Streams
from support.namespaces import address_in, inside, switched
from support.operations import Authority, command
from support.processes import Cluster
from support.release import previous_python
from support.waiting import PATIENCE, until, wait_for

from zabfast import NotCommitted, OutcomeUnknown

pytestmark = pytest.mark.timeout(func_only=True)  # and so not the build


@pytest.fixture(scope="session")
def old(pytestconfig):
    python = previous_python(pytestconfig.cache)
    check = "import zabfast; assert not hasattr(zabfast.Status, 'votes'), zabfast.__file__"
    subprocess.check_call([python, "-P", "-c", check])  # PYTHONPATH could put this release first
    return python


def versioned():
    """The old release knows no versions, so this one comes into force with the activation entry."""
    machine = Streams()
    machine.machine_version = 1
    return machine


@contextlib.asynccontextmanager
async def old_cluster(root, old, observers=0, **options):
    async with Cluster(root, 3, observers, versioned, snapshot_bytes=1 << 14, **options) as cluster:
        await cluster.start(python=old)
        await cluster.healthy()
        yield cluster


async def upgrade(cluster, *ids):
    for id in ids:
        await cluster.close(id)
        await cluster.start(id)
        await cluster[id].sync()


async def activation(cluster):
    async def activated():
        return all([(await each.status()).version for each in cluster.running.values()])

    await until(activated, "the activation entry")


async def waits_for(member, ids):
    async def says_so():
        status = await member.status()
        assert not status.version
        return f"the upgrade waits for nodes {ids}" in (status.problem or "")

    await until(says_so, "a node to name those that are still old")


async def snapshots(member, count):
    """Wait until it has taken that many more."""
    goal = (await member.stats()).snapshots_taken + count

    async def taken():
        return (await member.stats()).snapshots_taken >= goal

    await until(taken, "more snapshots")


async def return_by_snapshot(cluster, id, python=None):
    """Stop a node until the others have compacted its place in the log away."""
    await snapshots(cluster[id], 1)
    await cluster.close(id)
    await asyncio.gather(*(snapshots(each, 8) for each in cluster.running.values()))
    await cluster.start(id, python=python)
    await cluster[id].sync()
    assert (await cluster[id].stats()).snapshots_restored >= 2  # its own, and then a leader's
    await cluster.load(id)
    await cluster.progress()


@pytest.mark.parametrize("leader_first", [True, False])
async def test_a_cluster_upgrades_under_load_with_no_failed_call(tmp_path, old, leader_first):
    async with old_cluster(tmp_path, old, observers=1) as cluster:
        leader = await cluster.leader()
        followers = sorted(cluster.running.keys() - {leader})
        first, *middle, last = [leader, *followers] if leader_first else [*followers, leader]
        await cluster.load()

        await return_by_snapshot(cluster, first)  # from an old leader to a new node
        await cluster[first].transfer_leadership(first)
        await return_by_snapshot(cluster, last, old)  # and from a new leader to an old node
        await cluster[first].transfer_leadership(leader)
        for id in middle:
            await return_by_snapshot(cluster, id)
        await waits_for(cluster[first], [last])

        await return_by_snapshot(cluster, last)
        await activation(cluster)
        await cluster.progress()
        await cluster.healthy()
        await cluster.verify()


@pytest.mark.parametrize("held", ["calls", "answers"])
@pytest.mark.parametrize("by_snapshot", [False, True])
async def test_calls_in_flight_across_the_activation_apply_once(tmp_path, old, held, by_snapshot):
    """Held calls reach the leader after the entry. With held answers, they are logged before it."""
    async with old_cluster(tmp_path, old, observers=1, proxied=True, timeout=30) as cluster:
        await upgrade(cluster, 1, 2, 3)
        await cluster[1].transfer_leadership(1)
        await cluster.load(2, 3)
        await cluster.progress()
        cluster.network.cut(*([{2}, {1}] if held == "calls" else [{1}, {2}]))
        await cluster.progress(3)
        stuck_at = cluster.acknowledged(0)
        await upgrade(cluster, 4)

        async def activated():
            return (await cluster[1].status()).version

        await until(activated, "the activation entry")
        assert (await cluster[2].status()).backlog and cluster.acknowledged(0) == stuck_at
        restored = (await cluster[2].stats()).snapshots_restored
        if by_snapshot:
            cluster.network.split({1}, {2})
            cluster.network.reset(2)
            await snapshots(cluster[1], 8)
        cluster.network.heal()
        await cluster.progress()
        assert (await cluster[2].stats()).snapshots_restored >= restored + by_snapshot
        await cluster.verify()


@pytest.mark.parametrize("survivor_is_old", [True, False])
async def test_a_wiped_node_gives_no_vote_before_activation(tmp_path, old, survivor_is_old):
    async with old_cluster(tmp_path, old) as cluster:
        if not survivor_is_old:
            await upgrade(cluster, 1)
        await cluster.load(1)
        await cluster.progress()
        await cluster.verify()
        await cluster.wipe(3)
        await cluster.start(3)
        await cluster.state()  # it has caught up, and has met every voter
        assert not (await cluster[3].status()).votes

        await cluster.kill(2)
        with pytest.raises(OutcomeUnknown, match="no quorum"):
            await cluster[3].sync(3)

        await cluster.start(2)
        await upgrade(cluster, 1)
        await activation(cluster)
        await cluster.healthy()
        await cluster.kill(2)
        await cluster.load()
        await cluster.progress()
        await cluster.verify()


@pytest.mark.parametrize("leader", [1, 2])
async def test_a_member_that_will_not_be_upgraded_can_be_removed(tmp_path, old, leader):
    async with old_cluster(tmp_path, old) as cluster:
        await upgrade(cluster, 1)
        await cluster[1].transfer_leadership(leader)
        await cluster.kill(3)
        await cluster.load()
        await waits_for(cluster[1], [2, 3])
        await command("members", "remove", cluster.at[1], 3)
        await cluster.progress()
        await upgrade(cluster, 2)
        await activation(cluster)
        await cluster.progress()
        await cluster.verify()
        assert list((await cluster[2].status()).voters) == [1, 2]


async def test_no_voter_is_added_before_activation(tmp_path, old):
    async with old_cluster(tmp_path, old, observers=1) as cluster:
        await upgrade(cluster, 1, 4)
        await cluster[1].transfer_leadership(1)
        with pytest.raises(NotCommitted, match="first upgrade or remove every older member"):
            await cluster[1].promote(4)


async def test_after_activation_the_old_release_is_barred_and_a_wiped_disk_heals(tmp_path, old):
    async with old_cluster(tmp_path, old) as cluster:
        await upgrade(cluster, 1, 2, 3)
        await activation(cluster)
        await cluster.load(1, 2)
        await cluster.close(3)
        with pytest.raises(Exception, match="has format 2: upgrade zabfast"):
            await cluster.start(3, python=old)

        await cluster.wipe(3)
        await cluster.start(3, python=old)

        async def barred():
            views = [(await cluster[a].status()).peers[b].problem for a, b in [(1, 3), (3, 1)]]
            return all("upgrade the older side" in (each or "") for each in views)

        await until(barred, "both sides to say why they have no link")

        await upgrade(cluster, 3)
        await cluster.healthy()
        await cluster.close(1)  # every commit now needs the new disk
        await cluster.progress()
        await cluster.verify()


def count_up(client, stop):
    """Set a znode to its next version, over and over. Gives the last that was reached."""
    version = 0
    while not stop.is_set():
        lost = False
        while True:
            try:
                assert client.set("/count", b"", version).version == version + 1
            except ConnectionLoss:  # as when ZooKeeper's own server restarts
                lost = True
                continue
            except BadVersionError:
                assert lost, "a write was lost or repeated"
            break
        version += 1
    return version


@pytest.mark.parametrize("leader_first", [True, False])
def test_an_ensemble_upgrades_and_its_client_keeps_its_session(tmp_path, old, leader_first):
    ensemble = Ensemble(tmp_path, size=4, observers=1, settings={"zabfast.snapshotBytes": 1 << 14})
    ensemble.command = [old, *ensemble.command[1:]]
    patient = {"max_tries": -1, "max_delay": 0.5}
    client = KazooClient(ensemble.hosts, 30, connection_retry=patient, command_retry=patient)
    states, fired, stop = [], Event(), Event()

    def count():
        return client.retry(client.exists, "/count").version

    def progress():
        goal = count() + 300
        wait_for(lambda: counted.done() or count() > goal, "more writes")

    with ensemble, ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        client.add_listener(states.append)
        client.start(PATIENCE)
        stack.callback(client.close)
        stack.callback(client.stop)
        stack.callback(stop.set)
        session = client.client_id
        client.create("/lock", ephemeral=True)
        client.create("/count")
        client.DataWatch("/done", lambda data, _: data and fired.set())
        counted = pool.submit(count_up, client, stop)

        leader = ensemble.leader()
        ensemble.command = [sys.executable, *ensemble.command[1:]]
        for id in sorted(ensemble.ids, key=lambda id: id == leader, reverse=leader_first):
            assert ensemble.stop(id, signal.SIGTERM) == 0
            progress()
            ensemble.start(id)
            ensemble.leader()
            progress()
        stop.set()
        assert KazooState.SUSPENDED in states
        assert counted.result() == client.exists("/count").version > 8 * 300

        client.create("/done", b"yes")
        assert fired.wait(PATIENCE)
        assert client.client_id == session and KazooState.LOST not in states
        assert client.exists("/lock").ephemeralOwner == session[0]


async def test_a_cluster_with_certificates_upgrades_one_node_at_a_time(tmp_path, old):
    async with old_cluster(tmp_path, old, tls=Authority(tmp_path / "ca").issue()) as cluster:
        for id in (1, 2, 3):
            await upgrade(cluster, id)
            await cluster.load(id)
            await cluster.progress()
        await activation(cluster)
        await cluster.verify()


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and iproute2")
async def test_a_cluster_with_a_secret_beyond_loopback_upgrades_too(tmp_path, old):
    ids = (1, 2, 3)
    with switched(ids):
        async with Cluster(tmp_path, 0, 0, versioned, secret="shared") as cluster:
            cluster.at = {id: address_in(id) for id in ids}
            for id in ids:
                await cluster.start(id, voters=ids, wrapper=inside(id), python=old)
            await cluster.healthy()
            for id in ids:
                await cluster.close(id)
                await cluster.start(id, wrapper=inside(id))
                await cluster.load(id)
                await cluster.progress()
            await activation(cluster)
            await cluster.verify()
