"""What an import keeps, from files that a model of ZooKeeper wrote."""

import shutil

import pytest
from support.importing import assert_imports_exactly, history_of, serve, tree_of, true_tree
from support.zkfiles import CONTAINER, PACKERS, SESSION, TTL, Workload, ZooKeeper, busy_zookeeper
from support.zkwire import OPEN_ACL

from zabfast import ConfigError
from zabfast._admin.meter import Meter
from zabfast.zookeeper.migration.history import read_history
from zabfast.zookeeper.migration.passwords import password_of
from zabfast.zookeeper.migration.source import Source, require_stopped


@pytest.fixture
def zookeeper(tmp_path):
    zookeeper = ZooKeeper(tmp_path / "old")
    zookeeper.open_session()
    return zookeeper


@pytest.mark.parametrize("release", [6, 9])
@pytest.mark.parametrize("suffix", PACKERS)
async def test_a_fuzzy_snapshot_and_its_log_give_the_exact_tree(tmp_path, release, suffix):
    for seed in range(25):
        zookeeper = busy_zookeeper(tmp_path / str(seed), f"{seed}{suffix}", release, suffix)
        history = await assert_imports_exactly(zookeeper)
        assert history.digest_matches


@pytest.mark.parametrize("release", [4, 5])
async def test_old_releases_can_lose_only_the_pzxid_of_a_session_that_ended(tmp_path, release):
    """Their files do not say which znodes a session's end deleted during a snapshot."""
    for seed in range(50):
        zookeeper = busy_zookeeper(tmp_path / str(seed), seed, release)
        history = history_of(zookeeper)
        tree, truth = await tree_of(await serve(history).connect()), true_tree(zookeeper)
        assert history.digest_matches is None
        assert tree.keys() == truth.keys()
        for path, (data, acl, stat) in truth.items():
            if stat.pzxid in zookeeper.session_ends:
                stat = stat._replace(pzxid=tree[path][2].pzxid)
            assert tree[path] == (data, acl, stat)


async def test_a_pzxid_that_only_the_snapshot_knows_is_kept(tmp_path):
    zookeeper = ZooKeeper(tmp_path, release=5)
    zookeeper.open_session()
    zookeeper.commit(zookeeper.create("/ephemeral", owner=SESSION))

    def meanwhile():
        if zookeeper.sessions:
            zookeeper.commit(zookeeper.create("/other"))
            zookeeper.close_session(SESSION)

    zookeeper.snapshot(meanwhile)
    await assert_imports_exactly(zookeeper)


@pytest.mark.parametrize("release", [8, 9])
@pytest.mark.parametrize("off", ["has_digests", "lists_ephemerals"])
async def test_parts_of_the_format_can_be_turned_off(tmp_path, release, off):
    zookeeper = ZooKeeper(tmp_path, release)
    setattr(zookeeper, off, False)
    Workload(zookeeper, 1).run(50)
    zookeeper.snapshot()
    Workload(zookeeper, 2).run(200)
    zookeeper.open_session()
    zookeeper.commit(zookeeper.create("/abc", owner=SESSION))  # listed, it is as long as a digest
    zookeeper.close_session(SESSION)
    history = await assert_imports_exactly(zookeeper)
    assert history.digest_matches == (zookeeper.has_digests or None)


@pytest.mark.parametrize("epoch", [0, 1])
async def test_a_young_3_4_has_no_snapshot(tmp_path, epoch):
    zookeeper = ZooKeeper(tmp_path, release=4, epoch=epoch)
    Workload(zookeeper, 1).run(50)
    await assert_imports_exactly(zookeeper)


async def test_a_digest_made_without_a_locale_matches(zookeeper):
    zookeeper.charset = "ascii"
    zookeeper.commit(zookeeper.create("/café"))
    assert (await assert_imports_exactly(zookeeper)).digest_matches


@pytest.mark.parametrize("id", [SESSION, -56 << 56 | 2**50, TTL | 5 << 16, CONTAINER | 5 << 16])
@pytest.mark.parametrize("snapshot", [False, True])
async def test_a_session_lives_on_with_its_password_and_its_znodes(zookeeper, id, snapshot):
    zookeeper.open_session(id)
    zookeeper.commit(zookeeper.create("/lock", owner=id), id)
    if snapshot:
        zookeeper.snapshot()
    rig = serve(history_of(zookeeper))
    assert (await rig.connect(session=id, password=bytes(16))).session == 0
    client = await rig.connect(session=id, password=password_of(id), seen=zookeeper.zxid)
    assert client.session == id
    assert (await client.call("exists", "/lock", False)).owner == id
    assert await client.call("getEphemerals", "/") == ["/lock"]
    assert await client.error("create", "/lock/child", b"", OPEN_ACL, 0) == -108
    assert rig.service.state.reapable(2**42) == []
    await client.call("closeSession")
    assert await (await rig.connect()).error("exists", "/lock", False) == -101


def test_passwords_are_those_that_zookeeper_gave():
    assert password_of(0x1000010A1960000).hex() == "6801a155d53a466586361fd2a6e3708f"


async def test_a_sequence_goes_on_where_it_stopped(zookeeper):
    zookeeper.commit(zookeeper.create("/queue"))
    for number in range(3):
        zookeeper.commit(zookeeper.create(f"/queue/{number:010}"))
        zookeeper.commit(zookeeper.delete(f"/queue/{number:010}"))
    client = await serve(history_of(zookeeper)).connect()
    assert await client.create("/queue/", flags=2) == "/queue/0000000003"


@pytest.mark.parametrize("snapshot", [False, True])
async def test_containers_and_ttl_nodes_still_lapse(zookeeper, snapshot):
    for path, owner in {"/unused": CONTAINER, "/box": CONTAINER, "/ttl": TTL | 5000}.items():
        zookeeper.commit(zookeeper.create(path, owner=owner))
    due = (zookeeper.time + 5000) / 1000
    zookeeper.commit(zookeeper.create("/box/child"))
    zookeeper.commit(zookeeper.delete("/box/child"))
    if snapshot:
        zookeeper.snapshot()
    state = serve(history_of(zookeeper)).service.state
    assert state.reapable(due - 0.01) == [b"/box"]
    assert sorted(state.reapable(due + 0.01)) == [b"/box", b"/ttl"]


def test_a_ttl_node_of_3_5_3_still_lapses(zookeeper):
    zookeeper.commit(zookeeper.create("/ttl"))
    zookeeper.nodes["/ttl"].owner = CONTAINER | 5000
    zookeeper.snapshot()
    history, due = history_of(zookeeper), (zookeeper.time + 5000) / 1000
    assert history.digest_matches
    assert [history.state.reapable(due + step) for step in (-0.01, 0.01)] == [[], [b"/ttl"]]


def test_an_ephemeral_node_of_no_session_is_deleted(zookeeper):
    zookeeper.commit(zookeeper.create("/kept", owner=SESSION))
    zookeeper.commit(zookeeper.create("/orphan", owner=SESSION + 1), SESSION + 1)
    history = history_of(zookeeper)
    assert history.state.tree.ephemerals == 1
    assert history.state.ephemerals_of(SESSION) == [b"/kept"]
    assert "Deleted 1 ephemeral" in history.warnings[0]


@pytest.mark.parametrize(
    ("path", "acl", "why"),
    [
        ("/a", [(31, "custom", "ann")], "custom"),
        ("/a\x7f", OPEN_ACL, "its path has a character"),
    ],
)
async def test_a_znode_that_cannot_be_served_is_named_until_it_is_gone(zookeeper, path, acl, why):
    zookeeper.commit(zookeeper.create(path, acl=acl))
    zookeeper.snapshot()
    with pytest.raises(ConfigError, match=f"cannot import {path}: .*{why}"):
        history_of(zookeeper)
    zookeeper.commit(zookeeper.delete(path))
    await assert_imports_exactly(zookeeper)


def test_an_ephemeral_node_with_children_is_refused(zookeeper):
    zookeeper.commit(zookeeper.create("/a", owner=SESSION))
    zookeeper.commit(zookeeper.create("/a/b"))
    with pytest.raises(ConfigError, match="cannot import /a: it is ephemeral"):
        history_of(zookeeper)


async def test_a_znode_larger_than_a_read_from_the_file(zookeeper):
    zookeeper.commit(zookeeper.create("/a", b"a" * 5_000_000))
    zookeeper.snapshot(suffix=".gz")
    zookeeper.commit(zookeeper.create("/b", b"b" * 5_000_000))
    await assert_imports_exactly(zookeeper)


def servers(tmp_path, *counts):
    """Members of one ensemble that got this far in its history."""
    zookeepers = [ZooKeeper(tmp_path / str(id)) for id in range(len(counts))]
    for zookeeper, count in zip(zookeepers, counts, strict=True):
        Workload(zookeeper, 1).run(count)
    return zookeepers


async def test_the_longest_history_wins(tmp_path):
    short, long, middling = servers(tmp_path, 20, 30, 29)
    await assert_imports_exactly(long, short, middling)
    assert history_of(long, short).source.data_dir == long.data_dir


async def test_a_later_epoch_wins_over_a_deposed_leaders_longer_log(tmp_path):
    deposed, elected = servers(tmp_path, 30, 20)
    elected.elect(2)
    history = await assert_imports_exactly(elected, deposed)
    assert history.state.zxid > 2 << 32


def test_the_state_is_above_any_epoch_that_a_source_accepted(tmp_path):
    behind, ahead = servers(tmp_path, 10, 20)
    (behind.folder / "acceptedEpoch").write_text("7")
    assert history_of(behind, ahead).state.zxid >> 32 == 7


def test_a_minority_of_the_ensemble_is_warned_of(tmp_path):
    zookeepers = servers(tmp_path, 10, 10, 10)
    assert "no majority" in history_of(zookeepers[0], zookeepers[0]).warnings[0]
    assert history_of(*zookeepers[:2]).warnings == []
    five = b"".join(b"server.%d=h:1:2:participant\n" % id for id in range(5)) + b"version=0"
    for zookeeper in zookeepers:
        zookeeper.commit(zookeeper.set_data("/zookeeper/config", five))
    assert "no majority" in history_of(*zookeepers[:2]).warnings[0]
    assert history_of(*zookeepers).warnings == []


async def test_the_log_may_cross_epochs_and_repeat_itself(zookeeper):
    Workload(zookeeper, 1).run(20)
    zookeeper.elect(3)
    start, _ = zookeeper.commit(zookeeper.create("/twice"))
    zookeeper.commit(zookeeper.set_data("/twice", b"later"))
    zookeeper.log.write_bytes((log := zookeeper.log.read_bytes()) + log[start:])
    await assert_imports_exactly(zookeeper)


def test_a_forgotten_log_directory_is_noticed(zookeeper, tmp_path):
    (logs := tmp_path / "logs" / "version-2").mkdir(parents=True)
    shutil.move(zookeeper.log, logs)
    with pytest.raises(ConfigError, match=r"holds no log.*--data-log-dir"):
        history_of(zookeeper)
    for log_dir, zxid in {logs: zookeeper.zxid, logs.parent: zookeeper.zxid, "": 0}.items():
        source = Source(zookeeper.data_dir, log_dir or zookeeper.data_dir)
        assert read_history([source], Meter()).last_zxid == zxid


def test_a_running_zookeeper_is_refused(zookeeper):
    with zookeeper.log.open("ab"), pytest.raises(ConfigError, match="stop ZooKeeper first"):
        require_stopped(zookeeper.data_dir)
    with zookeeper.log.open("rb"):
        require_stopped(zookeeper.data_dir)
