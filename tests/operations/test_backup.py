import asyncio
import shutil
import signal
from contextlib import closing

import pytest
from support.loads import check_history
from support.operations import command, fingerprint, launch, local_cluster
from support.waiting import until

import zabfast
from zabfast._admin import archive, messages
from zabfast._admin.client import Client
from zabfast._admin.meter import Meter
from zabfast._admin.seed import EPOCH_LEAP, restore
from zabfast._net.credentials import Credentials
from zabfast._net.dialler import Dialler
from zabfast._net.handshake import command_hello

PLAIN = Credentials(None, None)


@pytest.fixture
async def new(tmp_path):
    async with local_cluster(tmp_path / "new") as cluster:
        yield cluster


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup.zab"


async def back_up(address, file, sync=True):
    return await Client(address, PLAIN, 60).backup(file, sync, Meter())


def seed(file, new, voters, id=None):
    id = id or voters[0]
    restore(file, zabfast.Config(id, new.root / str(id), new.addresses(voters)), Meter())


def restore_command(file, new, id, voters, *more, **options):
    pairs = [f"--voter={each}={new.at[each]}" for each in voters]
    return command("restore", file, new.root / str(id), "--id", id, *pairs, *more, **options)


async def test_a_backup_under_load_restores_every_write_acknowledged_before_it(cluster, new, file):
    await cluster.found(1, 2, 3, snapshot_bytes=4096)
    for id in (1, 2, 3):
        await cluster[id].start_writing()
    await until(lambda: cluster[1].node.stats().snapshots_taken >= 2)
    acknowledged = [each for id in (1, 2, 3) for each in await cluster[id].keep_writing()]
    made = (await command("backup", cluster.at[1], file, "--json")).json
    assert made["synced"]
    assert (await command("verify", file, "--json")).json == made
    old_history, old_epoch = await cluster[1].entries(), cluster[1].node.status().epoch
    for id in (1, 2, 3):
        await cluster[id].stop_writing()
    await cluster.aclose()

    voters = [4, 5, 6]
    token = (await restore_command(file, new, 4, voters, "--json")).json["cluster"]
    assert token != made["cluster"]
    await new.found(*voters)
    for id in voters:
        history = await new[id].entries()
        check_history(history, acknowledged)
        assert history == old_history[: len(history)]
    assert await new[5].propose("a 0") >> 32 > old_epoch + EPOCH_LEAP
    await new[6].close()
    await new[4].propose("a 1")


async def test_a_lagging_source_waits_for_what_others_have_acknowledged(cluster, file):
    await cluster.found(1, 2, 3)
    await cluster[1].close()
    last = await cluster[2].propose("a 0")
    await cluster.start(1, voters=[1, 2, 3])
    assert (await back_up(cluster.at[1], file)).end == last


async def test_the_old_members_mean_nothing_in_the_new_cluster(cluster, new, file):
    await cluster.found(1)
    await cluster[1].node.add_observer(2, cluster.at[2])
    await cluster[1].node.remove(2)
    await cluster[1].propose("a 0")
    await back_up(cluster.at[1], file)
    seed(file, new, [2])
    await new.found(2)
    assert await new[2].entries() == ["a 0"]
    status = new[2].node.status()
    assert (status.voters, status.observers) == (new.addresses([2]), {})
    await new[2].node.add_observer(1, new.at[1])
    assert await (await new.start(1, voters=[2])).entries() == ["a 0"]


async def test_an_empty_cluster_restores(cluster, new, file):
    await cluster.found(1)
    await back_up(cluster.at[1], file)
    seed(file, new, [1, 2, 3])
    await new.found(1, 2, 3)
    assert await new[1].propose("a 0") >> 32 > EPOCH_LEAP


async def test_a_trimmed_plain_log_of_large_entries_restores(cluster, new, file):
    entries = [bytes([n]) * (3 << 20) for n in range(15)]  # more than a block, and a segment
    config = zabfast.Config(1, cluster.root / "1", cluster.addresses([1]))
    async with zabfast.Node(config) as node:
        zxids = [await node.propose(entry, 60) for entry in entries]
        await node.trim(zxids[2], 60)
        await until(lambda: node.stats().snapshots_taken)
        await back_up(cluster.at[1], file)
    seed(file, new, [1])
    async with zabfast.Node(zabfast.Config(1, new.root / "1", new.addresses([1]))) as node:
        await node.sync(60)
        with pytest.raises(zabfast.Compacted):
            await anext(node.subscribe(zxids[1]))
        batches = node.subscribe(zxids[2])
        assert [(await anext(batches))[0] for _ in entries[3:]] == entries[3:]


@pytest.mark.parametrize("running", [True, False])
async def test_a_lost_quorum_is_recovered_from_the_survivor(cluster, new, file, running):
    await cluster.found(1, 2, 3, snapshot_bytes=4096)
    await cluster[1].start_writing()
    await cluster[1].keep_writing(200)
    acknowledged = await cluster[1].stop_writing()
    for id in (2, 3):
        await cluster[id].close()
    if running:
        refused = await command("backup", cluster.at[1], file, "--timeout", 1.5, exits=3)
        assert "--no-sync" in refused.err
        assert not file.exists()
        made = await command("backup", cluster.at[1], file, "--no-sync")
    else:
        await cluster[1].close()
        before = fingerprint(cluster.root / "1")
        made = await command("backup", cluster.root / "1", file)
        assert fingerprint(cluster.root / "1") == before
    restored = await restore_command(file, new, 1, [1])
    assert "are missing" in made.err and "are missing" in restored.err
    await new.found(1)
    check_history(await new[1].entries(), acknowledged)


async def test_restoring_one_voter_again_loses_nothing_written_since(cluster, new, file):
    voters = [1, 2, 3]
    await cluster.found(1)
    await cluster[1].propose("a 0")
    await back_up(cluster.at[1], file)
    seed(file, new, voters)
    await new.found(*voters)
    await new[3].close()
    await new[1].propose("a 1")  # on nodes 1 and 2 alone
    for id in (1, 2):
        await new[id].close()

    shutil.rmtree(new.root / "2")
    seed(file, new, voters, id=2)
    for id in (2, 3):
        await new.start(id, voters=voters)
    with pytest.raises(zabfast.OutcomeUnknown, match="no quorum"):
        await new[3].entries(0.5)
    await new.start(1, voters=voters)
    assert await new[3].entries() == ["a 0", "a 1"]
    assert "another cluster" in new[2].node.status().problem


async def test_a_later_restore_of_one_backup_has_later_epochs(cluster, new, file, monkeypatch):
    await cluster.found(1)
    taken = (await back_up(cluster.at[1], file)).taken
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: taken + 86_400)
        seed(file, new, [1])
    await new.found(1)
    assert await new[1].propose("a 0") >> 32 > EPOCH_LEAP + 1400


async def test_two_seeds_do_not_form_a_cluster(cluster, new, file):
    await cluster.found(1)
    await cluster[1].propose("a 0")
    await back_up(cluster.at[1], file)
    for id in (1, 2):
        seed(file, new, [1, 2], id)
        await new.start(id, voters=[1, 2])
    await until(lambda: "another cluster" in new[1].node.status().problem)
    assert new[1].node.status().leader is None


async def test_nothing_is_overwritten(cluster, file):
    await cluster.found(1)
    await back_up(cluster.at[1], file)
    content = file.read_bytes()
    assert "never overwrites" in (await command("backup", cluster.at[1], file, exits=1)).err
    assert file.read_bytes() == content
    assert "in use" in (await restore_command(file, cluster, 1, [1], exits=1)).err
    await cluster[1].close()
    before = fingerprint(cluster.root / "1")
    assert "never overwritten" in (await restore_command(file, cluster, 1, [1], exits=1)).err
    assert fingerprint(cluster.root / "1") == before


async def test_a_node_with_no_history_gives_no_backup(cluster, file):
    await cluster.start(1, voters=[1, 2, 3])
    with pytest.raises(zabfast.ZabError, match="never been part of a cluster"):
        await back_up(cluster.at[1], file, sync=False)
    assert [each.name for each in cluster.root.iterdir()] == ["1"]


async def test_any_cut_or_changed_byte_of_a_backup_is_found(cluster, new, file):
    await cluster.found(1, snapshot_bytes=1024)
    while not cluster[1].node.stats().snapshots_taken:
        await cluster[1].propose("a 0")
    await cluster[1].propose("a 0")
    await back_up(cluster.at[1], file)
    whole = file.read_bytes()
    cuts = [whole[:at] for at in range(len(whole))]
    flips = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    for content in (*cuts, *flips, whole + b"\0"):
        file.write_bytes(content)
        with pytest.raises(zabfast.DataDamaged), closing(archive.Reader(file, Meter())) as reader:
            list(reader)

    (new.root / "1").mkdir(parents=True)
    (new.root / "1" / "myid").write_text("1")
    assert "damaged at offset" in (await restore_command(file, new, 1, [1], exits=1)).err
    assert [each.name for each in (new.root / "1").iterdir()] == ["myid"]


async def test_a_backup_from_a_later_release_is_refused(cluster, new, file, monkeypatch):
    await cluster.found(1)
    await back_up(cluster.at[1], file)
    monkeypatch.setattr("zabfast._storage.blocks.FORMAT", 0)
    with pytest.raises(zabfast.ConfigError, match="upgrade zabfast"):
        seed(file, new, [1])


async def test_a_stalled_backup_holds_little_and_is_told_when_overtaken(cluster):
    config = zabfast.Config(1, cluster.root / "1", cluster.addresses([1]), snapshot_bytes=1 << 20)
    async with zabfast.Node(config) as node:
        for _ in range(96):
            last = await node.propose(bytes(1 << 18), 60)
        link, _ = await Dialler(PLAIN, 60).dial(cluster.at[1], command_hello)
        link.write(messages.encode(messages.Backup(True, 60)))
        await link.receive()
        await node.trim(last, 60)
        await until(lambda: node._replica._store.snapshot_zxid >= last)
        (held,) = node._replica._links._mesh.port._served
        assert held.transport.get_write_buffer_size() < 2 << 20

        while not isinstance(packet := await link.receive(), bytes):
            pass
        assert "compacted its log" in messages.decode(packet, messages.REPLIES).reason
        assert not node._replica._store.keepers
        link.close("done")


class Ballast(zabfast.StateMachine):
    """Its snapshot is more than a socket's buffers hold."""

    def apply(self, zxid, data):
        pass

    def snapshot(self):
        return bytes(32 << 20)

    def restore(self, source):
        pass


async def test_a_backup_that_stalls_in_its_snapshot_keeps_no_log(cluster):
    config = zabfast.Config(1, cluster.root / "1", cluster.addresses([1]), snapshot_bytes=1 << 20)
    async with zabfast.Node(config, Ballast()) as node:
        store = node._replica._store
        await node.propose(bytes(2 << 20), 60)
        await until(lambda: store.snapshot_zxid)
        link, _ = await Dialler(PLAIN, 60).dial(cluster.at[1], command_hello)
        link.write(messages.encode(messages.Backup(True, 60)))
        await link.receive()
        assert isinstance(messages.decode(await link.receive(), messages.REPLIES), messages.Chunk)
        assert not store.keepers
        link.close("done")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, None])
async def test_an_interrupted_backup_leaves_no_file(cluster, tmp_path, how):
    await cluster.start(1, voters=[1, 2, 3])  # with no quorum, the backup waits
    (shelf := tmp_path / "shelf").mkdir()
    process = await launch("backup", cluster.at[1], shelf / "b", "--timeout", 60)
    await until(lambda: cluster[1].node._replica._links._mesh.port._served)
    if how:
        process.send_signal(how)
    else:
        await cluster[1].close()
    _, errors = await asyncio.wait_for(process.communicate(), 60)
    assert process.returncode == (130 if how else 1)
    assert b"Traceback" not in errors
    assert not list(shelf.iterdir())
