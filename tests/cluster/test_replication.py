"""Real processes under load: starting, losing a leader, restarting and catching up.

`Cluster.verify` checks that no call failed, that every acknowledged row is there once and in
order, and that the replicas' digests agree.
"""

import asyncio
import functools
import shutil

import pytest
from support.machines import Streams
from support.operations import command
from support.processes import Cluster
from support.waiting import until

from zabfast import OutcomeUnknown, Role

SMALL_LOG = {"snapshot_bytes": 64 << 10}


async def outrun_log(cluster, id):
    """Wait until a node's log no longer reaches back to what it holds now."""
    goal = (await cluster[id].stats()).snapshots_taken + 3

    async def compacted():
        return (await cluster[id].stats()).snapshots_taken >= goal

    await until(compacted, "the log to be compacted")


@pytest.mark.parametrize(("first", "second"), [(1, 2), (3, 1)])
async def test_two_of_three_voters_found_on_an_operators_word_and_elect_the_higher_id(
    tmp_path, first, second
):
    async with Cluster(tmp_path, timeout=5) as cluster:
        await command("init", tmp_path / str(first))  # before its node's first start
        await cluster.start(first)
        await cluster.load(first)
        assert (await cluster[first].status()).role is Role.LOOKING
        await cluster.start(second)
        await command("init", tmp_path / str(second))  # and while it waits
        assert await cluster.leader() == max(first, second)
        await cluster.progress()
        await cluster.start()
        assert await cluster.leader() == max(first, second)
        await cluster.verify()
        for member in cluster.running.values():
            assert (await member.status()).voters == cluster.config(1).voters


@pytest.mark.parametrize("voters", [3, 5])
async def test_killing_leaders_fails_no_call_on_the_survivors(tmp_path, voters):
    async with Cluster(tmp_path, voters) as cluster:
        await cluster.start()
        await cluster.load()
        await cluster.progress()
        for _ in range(voters // 2):
            await cluster.kill(await cluster.leader())
            await cluster.progress()
        await cluster.start()
        assert len(await cluster.verify()) == voters // 2 + 1


async def test_closing_the_leader_hands_over_and_fails_no_call_elsewhere(tmp_path):
    async with Cluster(tmp_path, timeout=5) as cluster:
        await cluster.start()
        leader = await cluster.leader()
        await cluster.load(*cluster.voters - {leader})
        await cluster.progress()
        await cluster[leader].close()
        await cluster.kill(leader)
        await cluster.progress()
        await cluster.verify()


@pytest.mark.parametrize(("voters", "restarts"), [(1, 2), (3, 5), (5, 1)])
async def test_killing_every_node_at_once_loses_no_acknowledged_write(tmp_path, voters, restarts):
    async with Cluster(tmp_path, voters, **SMALL_LOG) as cluster:
        await cluster.start()
        for _ in range(restarts):
            await cluster.load()
            await cluster.progress()
            await cluster.kill()
            await cluster.start()
            await cluster.verify()  # whose reads are the first calls that each node gets


async def test_a_read_waits_for_recovery_and_never_shows_an_earlier_state(tmp_path):
    async with Cluster(tmp_path) as cluster:
        await cluster.start()
        await cluster.leader()
        await cluster.load(1)
        await cluster.progress()
        await cluster.kill()
        await cluster.start(2)
        read = cluster[2].read("state")
        with pytest.raises(OutcomeUnknown, match="no quorum: 1 of 3 voters"):
            await cluster[2].read("state", 0.1)
        assert not read.done()
        await cluster.start(3)
        counts, _ = await read
        assert counts[0] >= cluster.acknowledged(0) > 0


async def test_a_node_far_behind_catches_up_by_snapshot_while_writes_go_on(tmp_path):
    machine = functools.partial(Streams, ballast=2)
    async with Cluster(tmp_path, machine=machine, **SMALL_LOG) as cluster:
        await cluster.start()
        await cluster.leader()
        await cluster.kill(1)
        await cluster.load(rows=500)
        await asyncio.gather(outrun_log(cluster, 2), outrun_log(cluster, 3))
        await cluster.start(1)
        await cluster.leader()
        assert (await cluster[1].stats()).snapshots_restored >= 1
        await cluster.kill(2)  # so that every commit needs the one that caught up
        await cluster.progress()
        await cluster.verify()


async def test_a_received_snapshot_overtakes_one_being_written(tmp_path):
    machine = functools.partial(Streams, ballast=1)
    async with Cluster(
        tmp_path, machine=machine, proxied=True, timeout=0.5, **SMALL_LOG
    ) as cluster:
        await cluster.start()
        await cluster.leader()
        await cluster[1].tune(ballast=1 << 20, snapshot_delay=0.05)  # it would take hours
        await cluster.load(2, 3, rows=500)
        await until(lambda: list((tmp_path / "1").glob("*snap*")), "a snapshot to begin")
        cluster.network.split({1}, {2, 3})
        await cluster.leader(2, 3)
        await until(functools.partial(is_cut_off, cluster, 1), "the links to be dropped")
        await asyncio.gather(outrun_log(cluster, 2), outrun_log(cluster, 3))
        await cluster[1].tune(ballast=1)
        before = await cluster[1].stats()
        cluster.network.heal()
        await cluster.verify()
        assert before.snapshots_taken == 0
        assert (await cluster[1].stats()).snapshots_restored > before.snapshots_restored
        await cluster.kill(1)
        await cluster.start(1)
        await cluster.verify()


async def is_cut_off(cluster, id):
    others = [await cluster[each].status() for each in cluster.running if each != id]
    return not any(status.peers[id].connected for status in others)


async def test_an_observer_follows_and_writes_but_never_counts(tmp_path):
    async with Cluster(tmp_path, voters=3, observers=2, timeout=5) as cluster:
        await cluster.start()
        await cluster.load(4)
        await cluster.progress()
        await cluster.kill(await cluster.leader())
        await cluster.progress()
        leader = await cluster.leader()
        assert leader in cluster.voters

        # The leader and both observers are three of five members, but one of three voters.
        await cluster.kill(*cluster.voters & cluster.running.keys() - {leader})
        for id in (leader, 4, 5):
            with pytest.raises(OutcomeUnknown):
                await cluster[id].sync(0.1)
        stuck = await cluster[leader].status()
        with pytest.raises(OutcomeUnknown, match="no quorum: 1 of 3 voters"):
            await cluster[leader].sync(0.2)
        assert (await cluster[leader].status()).committed == stuck.committed
        await cluster.start()
        await cluster.verify()
        assert (await cluster[4].status()).role is Role.OBSERVING


async def test_a_wiped_voter_resynchronises_before_its_vote_counts(tmp_path):
    async with Cluster(tmp_path) as cluster:
        await cluster.start()
        await cluster.leader()
        await cluster.load(3)
        await cluster.progress()
        await cluster.kill(1)
        await cluster.progress()  # these rows are on 2 and 3 alone
        await cluster.kill()
        shutil.rmtree(tmp_path / "2")
        await cluster.start(1, 2)

        async def explained():
            return "its disk is new" in (await cluster[1].status()).problem

        await until(explained, "the two to meet")
        with pytest.raises(OutcomeUnknown, match="no quorum"):
            await cluster[1].sync(0.3)
        await cluster.start(3)
        await cluster.verify()


async def test_a_follower_wiped_under_load_rejoins_without_an_election(tmp_path):
    async with Cluster(tmp_path, timeout=5, **SMALL_LOG) as cluster:
        await cluster.start()
        leader = await cluster.leader()
        epoch = (await cluster[leader].status()).epoch
        await cluster.load()
        await cluster.progress()
        await cluster.kill(follower := min(cluster.voters - {leader}))
        shutil.rmtree(tmp_path / str(follower))
        await cluster.start(follower)
        await cluster.load(follower)
        await cluster.progress()
        await cluster.verify()
        assert (await cluster[follower].status()).epoch == epoch
