"""Paused processes, partitions, frozen disks and large snapshots."""

import functools
import shutil

import pytest
from long import faults
from support.machines import Sequence, Streams
from support.processes import Cluster
from support.waiting import until

from zabfast import OutcomeUnknown


async def test_a_fault_of_every_kind_leaves_a_linearizable_history(tmp_path):
    assert await faults.run(tmp_path, len(faults.Nemesis.FAULTS), seed=1) == []


async def test_a_paused_leader_serves_no_stale_read_when_it_wakes(tmp_path):
    async with Cluster(tmp_path, machine=Sequence, proxied=True, timeout=0.5) as cluster:
        await cluster.start()
        old = await cluster.leader()
        others = cluster.voters - {old}
        await cluster[old].propose(bytes(8))
        cluster[old].pause()
        cluster.network.split({old}, others)  # so that it wakes believing that it still leads
        await cluster[await cluster.leader(*others)].propose(bytes(8))
        hasty, patient = cluster[old].read("end", 0.2), cluster[old].read("end")
        cluster[old].resume()
        with pytest.raises(OutcomeUnknown):
            await hasty
        assert await cluster[old].read("end", stale=True) == (1, 0)
        cluster.network.heal()
        assert await patient == (2, 0)


async def test_writes_on_a_cut_off_leader_commit_once_after_it_rejoins(tmp_path):
    async with Cluster(tmp_path, proxied=True, timeout=0.5) as cluster:
        await cluster.start()
        await cluster.load()
        await cluster.progress()
        old = await cluster.leader()
        others = cluster.voters - {old}
        cluster.network.split({old}, others)
        await cluster.leader(*others)
        await cluster.progress(*others)
        cluster.network.heal()
        await cluster.progress()
        await cluster.verify()


async def test_nodes_advertise_one_address_and_listen_on_another(tmp_path):
    async with Cluster(tmp_path, proxied=True) as cluster:
        await cluster.start()
        await cluster.load()
        await cluster.progress()
        await cluster.verify()
        for id, member in cluster.running.items():
            config = cluster.config(id)
            assert (await member.status()).voters[id] == config.voters[id] != config.listen


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
async def test_a_leader_with_a_frozen_disk_gives_way(tmp_path):
    async with Cluster(tmp_path, timeout=0.5) as cluster:
        await cluster.start()
        await cluster.load()
        await cluster.progress()
        frozen = await cluster.leader()
        others = cluster.voters - {frozen}
        async with cluster[frozen].frozen_disk():
            await cluster.leader(*others)
            await cluster.progress(*others)
        await cluster.progress()
        await cluster.verify()


async def test_a_follower_with_a_slow_machine_does_not_hold_up_the_others(tmp_path):
    async with Cluster(tmp_path, timeout=5) as cluster:
        await cluster.start()
        leader = await cluster.leader()
        slow = min(cluster.voters - {leader})
        await cluster[slow].tune(apply_delay=0.1)
        await cluster.load(leader)

        async def left_behind():
            acknowledged = cluster.acknowledged(0)
            counts, _ = await cluster[slow].read("state", stale=True)
            return acknowledged - counts.get(0, 0) > 1000  # at least 15 batches

        await until(left_behind, "the others to run ahead")
        # Or its loop would stand still for many batches, and send no heartbeat.
        assert await cluster[slow].busiest_turn(batches=5) == 1
        await cluster[slow].tune(apply_delay=0)
        await cluster.verify()


async def test_a_snapshot_that_outlasts_the_timeout_causes_no_election(tmp_path):
    machine = functools.partial(Streams, ballast=100, snapshot_delay=0.025)
    async with Cluster(tmp_path, machine=machine, timeout=2, snapshot_bytes=1 << 16) as cluster:
        await cluster.start()
        await cluster.leader()
        before = await cluster.elections()
        await cluster.load()

        async def written():
            return all([(await each.stats()).snapshots_taken for each in cluster.running.values()])

        await until(written, "a snapshot on every node")
        await cluster.verify()
        assert await cluster.elections() == before
        assert all(cluster.disk_use(id) > 100 << 20 for id in cluster.running)
