"""Files that releases have written, which every later one must open. Never rewrite them.

`format-1` was left by a killed node. `releases/write.py` says what each archive beside it holds.
"""

import json
import shutil
import tarfile
from pathlib import Path

import msgspec
import pytest
from support import datadir, formats
from support.datadir import History
from support.embedding import configs
from support.machines import Record
from support.processes import Cluster
from support.waiting import until

from zabfast import Compacted, Config, ConfigError, Node, OutcomeUnknown
from zabfast._admin.meter import Meter
from zabfast._admin.seed import EPOCH_LEAP, restore

FIXTURE = Path(__file__).with_name("format-1")
EXPECTED = json.loads(FIXTURE.with_suffix(".json").read_text())
ARCHIVES = sorted(FIXTURE.with_name("releases").glob("*.tar.xz"))


@pytest.fixture
def config(tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "data")
    # The addresses given here override those stored.
    mine, observers = configs(tmp_path, 2)[0].voters.values()
    return Config(1, tmp_path / "data", {1: mine}, observers={3: observers}, call_timeout=60)


async def test_format_1_opens_with_all_its_contents_and_takes_more(config):
    entries = [entry.encode() for entry in EXPECTED["entries"]]
    async with Node(config, History()) as node:
        assert await node.sync() == EXPECTED["zxid"]
        assert node.machine.entries == entries
        assert node.machine.time == EXPECTED["time"]
        assert node.status().epoch == EXPECTED["epoch"] + 1
        assert (list(node.status().voters), list(node.status().observers)) == ([1], [3])
        assert node._replica._store.applied.membership.retired == (2,)

        batches = node.subscribe(EXPECTED["batches"][0]["first"] - 1)
        for expected in EXPECTED["batches"]:
            batch = await anext(batches)
            assert batch.zxids[0] == expected["first"]
            assert [entry.decode() for entry in batch] == expected["entries"]
        await node.propose(b"more")
    async with Node(config, History()) as node:
        await node.sync()
        assert node.machine.entries == [*entries, b"more"]


@pytest.mark.parametrize("pattern", ["state", "snapshot-*", "log-*"])
async def test_a_newer_format_is_refused_and_left_alone(config, pattern):
    file = max(config.data_dir.glob(pattern))
    datadir.overwrite(file, 0, formats.block(msgspec.msgpack.encode({"format": 3, "node": "new"})))
    before = datadir.fingerprint(config.data_dir)
    # With peers, damage would be set aside. This must not be taken for damage.
    with_peers = Config(1, config.data_dir, {**config.voters, **config.observers})
    with pytest.raises(ConfigError, match=f"{file.name} has format 3: upgrade zabfast"):
        await Node(with_peers, History()).start()
    assert datadir.fingerprint(config.data_dir) == before


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.partition(".")[0])
def files(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def expected(files):
    return json.loads((files / "expected.json").read_text())


def cluster_in(root, voters):
    return Cluster(root, voters, machine=Record, process=False)


async def check_whole(cluster, entries):
    """Every voter has the entries and a vote, and keeps both, and a new entry, over a restart."""
    for more in ("after", "again"):
        await cluster.start()
        assert await cluster[1].entries() == entries
        await cluster[max(cluster.voters)].propose(more)
        entries = [*entries, more]
        for member in cluster.running.values():
            assert await member.entries() == entries
        await cluster.healthy()
        await cluster.kill()


@pytest.mark.parametrize(
    ("name", "voters"),
    [
        *(("lone", 1), ("three", 3), ("wiped", 3), ("damaged", 3)),
        *(("restored-lone", 1), ("restored", 3)),
    ],
)
async def test_the_directories_of_a_cluster_open_whole(files, expected, name, voters):
    async with cluster_in(files / name, voters) as cluster:
        await check_whole(cluster, expected["entries"])


async def test_a_bare_majority_serves_with_the_one_that_was_behind(files, expected):
    async with cluster_in(files / "three", 3) as cluster:
        await cluster.start(2, 3)
        await cluster[3].propose("after")
        assert await cluster[3].entries() == [*expected["entries"], "after"]


@pytest.mark.parametrize("files", ARCHIVES[:1], ids=["format-1"], indirect=True)
@pytest.mark.parametrize("name", ["wiped", "damaged"])
async def test_a_voter_that_had_lost_its_vote_does_not_get_it_by_an_upgrade(files, name):
    async with cluster_in(files / name, 3) as cluster:
        await cluster.start(2, 3)
        await until(lambda: cluster[2].node.status().peers[3].connected)
        with pytest.raises(OutcomeUnknown, match="no quorum: 2 of 3 voters reachable"):
            await cluster[2].entries(1.5)


@pytest.mark.parametrize("voters", [1, 3])
async def test_a_backup_restores_whole(files, expected, voters):
    async with cluster_in(files / "new", voters) as cluster:
        restore(files / "machine.zab", cluster.config(1), Meter())
        await check_whole(cluster, expected["entries"])


async def test_restored_voters_found_nothing_without_the_last(files):
    """It may hold writes that were made since."""
    async with cluster_in(files / "restored", 3) as cluster:
        await cluster.start(1, 2)
        await until(lambda: cluster[2].node.status().peers[1].connected)
        with pytest.raises(OutcomeUnknown, match="waits for every listed voter"):
            await cluster[2].entries(1.5)
        await cluster.start(3)
        assert await cluster[2].propose("after") >> 32 > EPOCH_LEAP


@pytest.mark.parametrize("from_backup", [False, True])
async def test_a_plain_log_keeps_its_trim(files, expected, from_backup):
    config = datadir.lone(files / "new" if from_backup else files / "plain" / "1")
    if from_backup:
        restore(files / "plain.zab", config, Meter())
    async with Node(config) as node:
        await node.propose(b"after")
        with pytest.raises(Compacted):
            await anext(node.subscribe(expected["trimmed"] - 1))
        batches, kept = node.subscribe(expected["trimmed"]), [*expected["kept"], "after"]
        assert [(await anext(batches))[0].decode() for _ in kept] == kept
