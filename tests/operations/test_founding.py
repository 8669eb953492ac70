"""Founding, growing and mending clusters of real processes, with the commands that they name."""

import contextlib
import itertools
import shutil
import signal

import pytest
from support.ensemble import Ensemble
from support.machines import Record
from support.operations import command, fingerprint
from support.processes import Cluster
from support.waiting import until, wait_for
from support.zkwire import OPEN_ACL, Connection

import zabfast
from zabfast._admin.seed import EPOCH_LEAP

THREE, FIVE = [1, 2, 3], [1, 2, 3, 4, 5]


def processes(root):
    return Cluster(root, voters=0, machine=Record, timeout=0.5)


@pytest.fixture
async def cluster(tmp_path):
    async with processes(tmp_path) as cluster:
        yield cluster


async def says(cluster, id, *phrases, exits=3):
    """Its `status()`, its log and `zabfast status` all come to hold these words."""

    def holds(text):
        return all(phrase in " ".join(text.split()) for phrase in phrases)

    async def in_status():
        return holds((await cluster[id].status()).problem or "")

    await until(in_status, f"node {id} to say {phrases}")
    log = cluster.root / f"{id}.log"
    await until(lambda: any(map(holds, log.read_text().splitlines())), f"node {id} to log that")
    assert holds((await command("status", cluster.at[id], exits=exits)).out)


async def seated(cluster, voters):
    """Every running node sees these voters, and has its own vote."""

    async def all_vote():
        statuses = [await each.status() for each in cluster.running.values()]
        return all(each.votes and list(each.voters) == voters for each in statuses)

    await until(all_vote, "every running voter to have its seat")
    for each in cluster.running.values():
        await each.sync()


async def test_init_founds_with_a_majority_and_the_last_voter_joins_later(cluster):
    await command("init", cluster.root / "1")  # before its first start
    await cluster.start(1, 2, voters=THREE)
    for id in (1, 2):
        await says(cluster, id, "3: connection refused", "`zabfast init DIR` on a majority")
    await command("init", cluster.root / "2")  # and while it runs
    await cluster[1].propose("a")
    assert not list(cluster.root.glob("*/initialize"))
    assert "zabfast recover" in (await command("init", cluster.root / "1", exits=1)).err

    await cluster.start(3, voters=THREE)
    await seated(cluster, THREE)
    await cluster.kill(1)
    await cluster[3].propose("b")
    assert await cluster[3].entries() == ["a", "b"]


async def test_founders_with_different_lists_say_so(cluster):
    await cluster.start(1, voters=[1, 2])
    await cluster.start(2, voters=THREE)
    await says(cluster, 1, "2: its voters are [1, 2, 3], which differ from ours")


async def test_a_lost_majority_waits_for_recover_and_keeps_the_survivors_writes(cluster, tmp_path):
    await cluster.found(*THREE)
    zxid = await cluster[1].propose("a")
    await cluster.kill(2, 3)
    shutil.copytree(cluster.root / "3", tmp_path / "found later")
    for id in (2, 3):
        await cluster.wipe(id)
    await cluster.start(2, 3)
    for id in THREE:
        await says(cluster, id, "disk is new", "`zabfast recover DIR` on the best survivor")
    assert "in use" in (await command("recover", cluster.root / "1", exits=1)).err

    await cluster.kill()
    assert "never been part" in (await command("recover", cluster.root / "2", exits=1)).err
    assert "in any order" in (await command("recover", cluster.root / "1")).out
    await cluster.start(3, 2, 1)
    assert await cluster[3].propose("b") >> 32 > (zxid >> 32) + EPOCH_LEAP
    assert await cluster[2].entries() == ["a", "b"]

    await cluster.wipe(3)
    (tmp_path / "found later").rename(cluster.root / "3")
    await cluster.start(3)
    await says(cluster, 3, "belongs to another cluster", "empty directory")
    await cluster[1].propose("c")


async def test_recover_takes_a_new_list_of_voters(cluster):
    await cluster.found(*THREE)
    await cluster[2].propose("a")
    await cluster.kill()
    # A majority has the write, but the node that took it need not be among them.
    found = {id: (await command("verify", cluster.root / str(id), "--json")).json for id in THREE}
    best = max(THREE, key=lambda id: (found[id]["epoch"], found[id]["logged"]))
    await command("recover", cluster.root / str(best), f"--voter={best}={cluster.at[best]}")
    await cluster.found(best)
    assert await cluster[best].entries() == ["a"]


@pytest.mark.parametrize("with_init", [False, True])
async def test_one_restored_voter_founds_with_blank_ones(cluster, tmp_path, with_init):
    await cluster.found(6)
    await cluster[6].propose("a")
    await command("backup", cluster.at[6], tmp_path / "backup")
    await cluster.kill()
    voters = [f"--voter={id}={cluster.at[id]}" for id in THREE]
    await command("restore", tmp_path / "backup", cluster.root / "2", "--id=2", *voters)

    await cluster.start(1, 2, voters=THREE)
    await says(cluster, 2, "3: connection refused", "`zabfast init DIR`")
    if with_init:
        await command("init", cluster.root / "1")
        assert await cluster[1].entries() == ["a"]
    await cluster.start(3, voters=THREE)
    await seated(cluster, THREE)
    await cluster.kill(2)
    assert await cluster[3].entries() == ["a"]


async def test_three_voters_grow_to_five_once_the_leader_lists_them(cluster):
    await cluster.found(*THREE)
    await cluster[1].propose("a")
    await cluster.start(4, 5, voters=FIVE)
    await says(cluster, 4, "not a member", "list it as a voter in the leader's config")

    await cluster[2].transfer_leadership(2)
    await cluster.close(1)
    await cluster.start(1, voters=FIVE)
    await says(cluster, 1, "nodes [4, 5] are admitted once", exits=0)
    for id in (2, 3):
        await cluster.close(id)
        await cluster.start(id, voters=FIVE)
    await seated(cluster, FIVE)
    await cluster.kill(1, 2)
    await cluster[5].propose("b")
    assert await cluster[4].entries() == ["a", "b"]


@pytest.mark.parametrize("order", list(itertools.permutations(THREE)), ids=str)
def test_a_standalone_server_grows_to_three_in_any_order(tmp_path, order):
    ensemble = Ensemble(tmp_path)
    config = tmp_path / "1.cfg"
    grown = config.read_text()
    config.write_text("".join(each for each in grown.splitlines(True) if "server." not in each))

    def call(id, *request):
        with contextlib.closing(Connection(ensemble.ports[id])) as connection:
            return connection.call(*request).values

    def logged(id, words):
        return words in (tmp_path / f"{id}.log").read_text()

    with contextlib.ExitStack() as stack:
        stack.push(ensemble)  # to enter it would start all three
        ensemble.start(1)
        assert ensemble.mode(ensemble.leader()) == "standalone"
        call(1, "create", "/precious", b"data", OPEN_ACL, 0)
        assert ensemble.stop(1, signal.SIGTERM) == 0
        config.write_text(grown)
        (tmp_path / "1.log").unlink()

        for id in order:
            ensemble.start(id)
            if 1 in ensemble.processes:
                ensemble.leader()
            else:
                wait_for(lambda id=id: logged(id, "waits for every listed voter"), "it to wait")
                assert not any(map(ensemble.mode, ensemble.processes))
        wait_for(lambda: "zk_synced_followers\t2\n" in ensemble.ask(1, "mntr"), "two followers")
        call(1, "create", "/more", b"", OPEN_ACL, 0)
        ensemble.stop(1, signal.SIGTERM)
        ensemble.leader()
        assert [call(id, "getData", "/precious", False)[0] for id in (2, 3)] == [b"data"] * 2


async def test_a_removed_id_returns_only_by_members_add(cluster):
    await cluster.found(*THREE)
    await cluster[1].propose("a")
    await command("members", "remove", cluster.at[1], 3)
    with pytest.raises(zabfast.Stopped, match="zabfast members add"):
        await cluster[3].wait_stopped()
    await says(cluster, 1, "the cluster has [1, 2]", "correct the config", exits=0)
    await cluster.kill(3)
    with pytest.raises(zabfast.Stopped, match=r"zabfast members add.*empty directory"):
        await cluster.start(3)

    await cluster.wipe(3)
    await cluster.start(3)
    await says(cluster, 3, "its id was removed", "`zabfast members add`")
    await command("members", "add", cluster.at[1], 3, cluster.at[3])
    assert await cluster[3].entries() == ["a"]
    await command("members", "promote", cluster.at[1], 3)
    await cluster.healthy()
    await cluster.kill(1)
    await cluster[3].propose("b")


async def test_five_voters_with_one_dead_and_one_wiped_heal_unaided(cluster):
    await cluster.found(*FIVE)
    await cluster[1].propose("a")
    await cluster.kill(5)
    await cluster.wipe(4)
    await cluster.start(4)
    await seated(cluster, FIVE)
    await cluster.kill(1)  # every commit now needs the new disk
    await cluster[4].propose("b")
    assert await cluster[4].entries() == ["a", "b"]


async def test_another_clusters_segments_are_set_aside_and_never_served(cluster, tmp_path):
    async with processes(tmp_path / "staging") as staging:
        staging.root.mkdir()
        for each, entry in (staging, "theirs"), (cluster, "ours"):
            await each.found(*THREE)
            await each[1].propose(entry)
            await each.kill()
    foreign = {name: data for name, (_, data) in fingerprint(staging.root / "1").items()}
    del foreign["state"]
    for name, data in foreign.items():
        (cluster.root / "1" / name).write_bytes(data)
    assert "from another cluster" in (await command("verify", cluster.root / "1", exits=1)).err

    await cluster.start(1, 2)
    await says(cluster, 1, "this node's data was damaged", "3: connection refused")
    assert "from another cluster" in (cluster.root / "1.log").read_text()
    await cluster.start(3)
    await cluster.healthy()
    assert await cluster[1].entries() == ["ours"]
    assert set(foreign.values()) <= {each.read_bytes() for each in cluster.root.glob("1/damaged-*")}


async def test_an_old_copy_says_what_it_is_and_is_seated_again(cluster, tmp_path):
    await cluster.found(*THREE)
    await cluster.close(3)
    shutil.copytree(cluster.root / "3", tmp_path / "copy")
    await cluster.start(3)
    await cluster.healthy()
    await cluster[3].propose("a")
    await cluster.kill(2)
    await cluster.wipe(3)
    (tmp_path / "copy").rename(cluster.root / "3")
    await cluster.start(3)
    await says(cluster, 3, "this node's directory is an old copy", "2: connection refused")
    await says(cluster, 1, "3: its directory is an old copy", "2: connection refused")
    await cluster.start(2)
    await cluster.healthy()
    assert await cluster[3].entries() == ["a"]


async def test_a_twin_is_told_to_stop_and_not_to_found_a_cluster(cluster, tmp_path):
    await cluster.start(*THREE, voters=THREE, timeout=30)  # so that no live link lapses
    await cluster.healthy()
    elections = await cluster.elections()
    twin = await cluster.start_twin(3, tmp_path / "twin")

    async def refused():
        problem = (await twin.status()).problem
        return problem.count("another process is running as node 3: stop one") == 2 and problem

    assert "zabfast init" not in await until(refused)
    await cluster[3].propose("a")
    assert await cluster.elections() == elections
