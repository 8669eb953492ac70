import shutil

import pytest
from support.loads import check_history
from support.operations import client
from support.waiting import until

import zabfast
from zabfast._protocol.messages import Action


async def test_every_voter_is_replaced_under_continuous_writes(cluster):
    voters, acknowledged = [1, 2, 3], []
    await cluster.found(*voters, process=True)
    for id in voters:
        await cluster[id].start_writing()

    for old, new in [(3, 4), (1, 5), (2, 6)]:
        await client(cluster, old).change(Action.ADD_OBSERVER, new, cluster.at[new])
        await (await cluster.start(new, voters=voters, process=True)).start_writing()
        await client(cluster, new).change(Action.PROMOTE, new)
        if old == 1:
            await client(cluster, new).change(Action.TRANSFER, old)  # to remove a leader too
        acknowledged += await cluster[old].stop_writing()
        removed = await client(cluster, old).change(Action.REMOVE, old)
        voters = [id for id in voters if id != old] + [new]
        assert removed.voters == cluster.addresses(voters)
        with pytest.raises(zabfast.Stopped, match="removed"):
            await cluster[old].wait_stopped()
        for id in voters:
            await cluster[id].keep_writing()

    for id in voters:
        acknowledged += await cluster[id].stop_writing()
    histories = [await cluster[id].entries() for id in voters]
    assert histories[0] == histories[1] == histories[2]
    check_history(histories[0], acknowledged)


async def test_one_voter_grows_to_three_which_outlasts_snapshots_and_restarts(cluster):
    small = {"snapshot_bytes": 4096}
    await cluster.found(1, **small)
    first = cluster[1].node
    await cluster[1].start_writing()
    await until(lambda: first.stats().snapshots_taken >= 3)
    for id in (2, 3):
        await first.add_observer(id, cluster.at[id])
        await cluster.start(id, voters=range(1, id), **small)
        await first.promote(id)
    assert cluster[2].node.stats().snapshots_restored
    taken = first.stats().snapshots_taken
    await until(lambda: first.stats().snapshots_taken >= taken + 2)
    acknowledged = await cluster[1].stop_writing()
    for id in (1, 2, 3):
        await cluster[id].close()

    for id in (2, 3):  # with the configs that they joined with, and without the founder
        await cluster.start(id, voters=range(1, id), **small)
    check_history(await cluster[2].entries(), acknowledged)
    assert cluster[2].node.status().voters == cluster.addresses([1, 2, 3])


@pytest.mark.parametrize("remove_first", [True, False])
async def test_a_dead_voter_is_replaced(cluster, remove_first):
    await cluster.found(1, 2, 3)
    node = cluster[1].node
    await cluster[1].start_writing()
    await cluster[3].close()
    if remove_first:
        await node.remove(3)
    await node.add_observer(4, cluster.at[4])
    await cluster.start(4, voters=[1, 2])
    await node.promote(4)
    await node.remove(3)

    await cluster[2].close()  # every commit now needs the newcomer
    await cluster[1].keep_writing()
    acknowledged = await cluster[1].stop_writing()
    check_history(await cluster[4].entries(), acknowledged)


async def test_a_wiped_voter_counts_again_once_it_has_met_the_others(cluster):
    await cluster.found(1, 2, 3)
    await cluster[1].propose("a 0")
    for id in (2, 3):
        await cluster[id].close()
    shutil.rmtree(cluster.root / "3")
    await cluster.start(3, voters=[1, 2, 3])
    await until(lambda: "its disk is new" in (cluster[1].node.status().problem or ""))
    with pytest.raises(zabfast.OutcomeUnknown, match="no quorum"):
        await cluster[3].entries(0.3)

    await cluster.start(2, voters=[1, 2, 3])
    assert await cluster[3].entries() == ["a 0"]
    await until(lambda: cluster[3].node.status().problem is None)
    await cluster[1].close()
    await cluster[3].propose("a 1")


async def test_a_voter_removed_while_down_stops_and_disturbs_nobody(cluster):
    await cluster.found(1, 2, 3)
    await cluster[3].close()
    await cluster[1].node.remove(3)
    elections = cluster[1].node.stats().elections
    await cluster.start(3, voters=[1, 2, 3])
    with pytest.raises(zabfast.Stopped, match="removed"):
        await cluster[3].node.wait_stopped()
    await cluster[1].propose("a 0")
    assert cluster[1].node.stats().elections == elections


async def test_unsafe_changes_are_refused_with_the_reason(cluster):
    await cluster.found(1, 2, 3)
    await cluster[3].close()
    node, at = cluster[1].node, cluster.at
    await node.add_observer(4, at[4])
    await node.add_observer(5, at[5])
    await node.remove(5)
    before = node.status()
    for args, reason in [
        ((Action.REMOVE, 2), "would leave no quorum"),
        ((Action.PROMOTE, 4), "is it running"),
        ((Action.PROMOTE, 9), "not a member"),
        ((Action.PROMOTE, 5), "not a member"),
        ((Action.ADD_OBSERVER, 6, "0.0.0.0:7001"), "cannot reach a newcomer"),
        ((Action.TRANSFER, 4), "not a voter"),
    ]:
        with pytest.raises(zabfast.ZabError, match=reason):
            await client(cluster, 1).change(*args)
    assert (node.status().voters, node.status().observers) == (before.voters, before.observers)


async def test_a_rolling_restart_fails_no_call_on_the_others(cluster):
    voters, acknowledged = [1, 2, 3], []
    await cluster.found(*voters)
    for id in voters:
        await cluster[id].start_writing()
    for id in voters:
        await cluster[id].node.transfer_leadership(id)  # the hardest one to restart
        acknowledged += await cluster[id].stop_writing()
        await cluster[id].close()
        await cluster[id % 3 + 1].keep_writing()
        await (await cluster.start(id, voters=voters)).start_writing()
    for id in voters:
        acknowledged += await cluster[id].stop_writing()
    for id in voters:
        check_history(await cluster[id].entries(), acknowledged)
