"""`format-1` was left by a killed node, and every later version must open it. Never rewrite it."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest
from support import datadir, formats
from support.datadir import History
from support.embedding import configs

from zabfast import Config, ConfigError, Node

FIXTURE = Path(__file__).with_name("format-1")
EXPECTED = json.loads(FIXTURE.with_suffix(".json").read_text())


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
