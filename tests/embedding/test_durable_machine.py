"""A machine that keeps its own data: the SQLite example, on real nodes."""

import asyncio
import json
import runpy
import shutil
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from support.embedding import configs
from support.waiting import until

import zabfast

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "sqlite_ledger.py"


class Ledger(runpy.run_path(str(EXAMPLE))["Ledger"]):
    """Counts what it is asked to do, and keeps what a power cut would be sure to leave."""

    def __init__(self, directory):
        super().__init__(directory)
        self.applied, self.snapshots, self.restores = 0, 0, 0

    def apply(self, zxid, data):
        self.applied += 1
        super().apply(zxid, data)

    def flush(self):
        super().flush()
        self.copy_to("flushed")

    def snapshot(self):
        self.snapshots += 1
        return super().snapshot()

    def restore(self, source):
        self.restores += 1
        super().restore(source)

    def copy_to(self, name):
        with closing(sqlite3.connect(self.path.with_name(name))) as copy:
            self.db.backup(copy)

    def go_back_to(self, name):
        with closing(sqlite3.connect(self.path.with_name(name))) as copy:
            copy.backup(self.db)


def node_of(config):
    return zabfast.Node(config, Ledger(config.data_dir / "sqlite"))


async def pay(node, times):
    for _ in range(times // 10):
        entry = json.dumps(["bank", "ann", 1]).encode()
        await asyncio.gather(*(node.propose(entry) for _ in range(10)))


async def balance(node):
    await node.sync()
    return node.machine.balances()["ann"]


async def command(*arguments):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", "zabfast", *map(str, arguments), stderr=asyncio.subprocess.PIPE
    )
    return (await process.communicate())[1].decode(), process.returncode


async def test_a_restart_rebuilds_nothing_and_the_log_is_cut_with_no_snapshot(tmp_path):
    [config] = configs(tmp_path, 1, snapshot_bytes=4096)
    async with node_of(config) as node:
        await pay(node, 500)
        with pytest.raises(zabfast.ApplyError, match="not overdrawn"):
            await node.propose(b'["ann", "bob", 501]')
        with pytest.raises(zabfast.Compacted):
            await anext(node.subscribe())
        assert node.machine.snapshots == 0
    async with node_of(config) as node:
        assert await balance(node) == 500
        assert (node.machine.applied, node.machine.restores) == (0, 0)


async def test_after_a_power_cut_only_what_the_machine_lost_is_applied_again(tmp_path):
    [config] = configs(tmp_path, 1)
    async with node_of(config) as node:
        await pay(node, 100)
    async with node_of(config) as node:
        await pay(node, 30)
        shutil.copytree(config.data_dir, tmp_path / "cut")
    config = replace(config, data_dir=tmp_path / "cut")
    Ledger(config.data_dir / "sqlite").go_back_to("flushed")
    async with node_of(config) as node:
        assert (await balance(node), node.machine.applied) == (130, 30)


async def test_a_peer_and_a_backup_get_a_snapshot_while_readers_hold_the_databases(tmp_path):
    cluster = configs(tmp_path, snapshot_bytes=4096)
    async with node_of(cluster[0]) as a, node_of(cluster[1]) as b:
        async with node_of(cluster[2]) as c:
            await pay(c, 10)
        readers = [sqlite3.connect(node.machine.path) for node in (a, b, c)]
        for reader in readers:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM accounts").fetchone()
        await pay(a, 500)
        assert a.machine.snapshots == b.machine.snapshots == 0
        async with node_of(cluster[2]) as c:
            await pay(a, 100)
            assert (await balance(c), c.machine.restores) == (610, 1)
        async with node_of(cluster[2]) as c:
            assert (await balance(c), c.machine.restores) == (610, 0)
        assert readers[2].execute("SELECT max(balance) FROM accounts").fetchone() == (10,)
        assert (await command("backup", a.address, tmp_path / "backup"))[1] == 0
    error, code = await command("backup", cluster[0].data_dir, tmp_path / "offline")
    assert code and "only the running node" in " ".join(error.split())
    [lone] = configs(tmp_path / "restored", 1)
    restore = "restore", tmp_path / "backup", lone.data_dir, "--id", 1
    assert (await command(*restore, "--voter", f"1={lone.voters[1]}"))[1] == 0
    async with node_of(lone) as node:
        assert await balance(node) == 610
        assert node.machine.db.execute("PRAGMA integrity_check").fetchone() == ("ok",)


async def test_data_that_does_not_belong_with_the_log_is_refused(tmp_path):
    [config] = configs(tmp_path, 1, snapshot_bytes=4096)
    async with node_of(config) as node:
        await pay(node, 10)
        node.machine.copy_to("old")
        await pay(node, 200)
        await until(lambda: node._replica.oldest, "the log to be cut")
    with pytest.raises(zabfast.ConfigError, match="belongs with another directory"):
        await zabfast.Node(replace(config, data_dir=tmp_path / "blank"), node.machine).start()
    node.machine.go_back_to("old")
    with pytest.raises(zabfast.ConfigError, match=r"had made entry .* durable"):
        await node_of(config).start()


async def test_a_restored_backup_does_not_overwrite_newer_data(tmp_path):
    [config], [lone] = configs(tmp_path, 1, snapshot_bytes=4096), configs(tmp_path / "restored", 1)
    async with node_of(config) as node:
        await pay(node, 200)
        await until(lambda: node._replica.oldest, "the log to be cut")
        assert (await command("backup", node.address, tmp_path / "backup"))[1] == 0
        await pay(node, 10)
    restore = "restore", tmp_path / "backup", lone.data_dir, "--id", 1
    assert (await command(*restore, "--voter", f"1={lone.voters[1]}"))[1] == 0
    with pytest.raises(zabfast.ConfigError, match="belongs with another directory"):
        await zabfast.Node(lone, node.machine).start()
    assert node.machine.restores == 0


class LedgerInCents(Ledger):
    machine_version = 1

    def activate_version(self, version):
        with self.db:
            self.db.execute("UPDATE accounts SET balance = 100 * balance")
            self.record_activation()

    def record_activation(self):
        self.db.execute("UPDATE progress SET zxid = ?", [self.activation_zxid])


async def test_after_a_crash_neither_a_migration_nor_a_refused_entry_runs_on_migrated_data(
    tmp_path,
):
    [config] = configs(tmp_path, 1)
    async with node_of(config) as node:
        await pay(node, 10)
        with pytest.raises(zabfast.ApplyError, match="not overdrawn"):
            await node.propose(b'["ann", "bob", 11]')
        shutil.copytree(config.data_dir, tmp_path / "first")
    for crashed, next in ("first", "second"), ("second", "third"):
        config = replace(config, data_dir=tmp_path / crashed)
        async with zabfast.Node(config, LedgerInCents(config.data_dir / "sqlite")) as node:
            await until(lambda: node.machine.active_version, "the activation")
            assert await balance(node) == 1000
            shutil.copytree(config.data_dir, tmp_path / next)


async def test_a_migration_that_does_not_record_itself_halts_the_node(tmp_path):
    [config] = configs(tmp_path, 1)
    async with node_of(config) as node:
        await pay(node, 10)
    forgetful = LedgerInCents(config.data_dir / "sqlite")
    forgetful.record_activation = lambda: None
    with pytest.raises(zabfast.Stopped, match=r"must store self\.activation_zxid"):
        async with zabfast.Node(config, forgetful) as node:
            await asyncio.wait_for(node.wait_stopped(), 30)
