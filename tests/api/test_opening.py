"""Whatever is wrong at the start fails there, and names the cause and the remedy."""

import asyncio
import dataclasses
import gc
import os
import socket
import threading

import pytest
from support.embedding import Journal, configs, running
from support.waiting import until

from zabfast import Config, ConfigError, Node, StateMachine, Stopped, Tls
from zabfast._address import split_address

A, B = "127.0.0.1:7001", "127.0.0.1:7002"


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"id": 2}, "id 2 is not listed: add it to voters or observers"),
        ({"id": "1"}, "id is an integer from 0 to 2147483647, not '1'"),
        ({"voters": {1: A, -1: B}}, "not -1"),
        ({"voters": {}}, "voters must list 1 to"),
        ({"voters": [A]}, "map ids to addresses"),
        ({"voters": {1: "localhost"}}, 'not an address: write "host:port"'),
        ({"voters": {1: "localhost:65536"}}, "not an address"),
        ({"voters": {1: A, 2: A}}, "nodes 1 and 2 have one address"),
        ({"voters": {1: A, 2: "127.0.0.1:0"}}, "node 2 needs a real port"),
        ({"observers": {1: B}}, "both a voter and an observer"),
        ({"listen": "7001"}, "not an address"),
        ({"join": True}, "list this node in observers"),
        ({"data_dir": ""}, "data_dir must name a directory"),
        ({"secret": ""}, "not empty"),
        ({"tls": "cert.pem"}, r"tls must be a Tls\(cert, key, ca\)"),
        ({"timeout": 0}, "timeout must be from 0.01 to 3600, not 0"),
        ({"call_timeout": float("nan")}, "call_timeout must be"),
        ({"backlog_bytes": "1MB"}, "backlog_bytes must be"),
        ({"snapshot_bytes": 0}, "snapshot_bytes must be"),
    ],
)
def test_a_wrong_config(wrong, message):
    with pytest.raises(ConfigError, match=message):
        Config(**{"id": 1, "data_dir": "data", "voters": {1: A}} | wrong)


def test_a_config_never_shows_its_secret():
    assert "hunter2" not in repr(Config(1, "data", {1: A}, secret="hunter2"))


def test_a_wrong_machine():
    class Idle(StateMachine):
        snapshot, restore = Journal.snapshot, Journal.restore

    class Async(Journal):
        async def apply(self, zxid, data): ...

    class Lazy(Journal):
        def snapshot(self):
            yield b""

    for machine, message in [
        (Journal, "must be an instance of StateMachine"),
        (Idle(), "Idle must define apply or apply_batch"),
        (Async(), "Async.apply must be a plain function"),
        (Lazy(), "Lazy.snapshot must not be a generator function"),
    ]:
        with pytest.raises(ConfigError, match=message):
            Node(Config(1, "data", {1: A}), machine)


@pytest.fixture
def config(tmp_path):
    return configs(tmp_path, 1, snapshot_bytes=1024)[0]


async def refused(config, message, **changes):
    with pytest.raises(ConfigError, match=message):
        await Node(dataclasses.replace(config, **changes)).start()


async def test_a_busy_port(config):
    with socket.create_server(split_address(config.bind_address)):
        await refused(config, f"cannot listen on {config.bind_address}.*stop whatever is using")
    async with Node(config) as node:
        assert await node.propose(b"x")


async def test_a_locked_directory(config):
    async with Node(config) as node:
        await refused(config, "in use by a running node: stop it", listen="127.0.0.1:0")
        assert await node.propose(b"x")


async def test_the_directory_of_another_node(config):
    async with Node(config) as node:
        zxid = await node.propose(b"x")
    await refused(config, "belongs to node 1, not node 2", id=2, voters={2: config.bind_address})
    async with Node(config) as node:
        assert await node.sync() == zxid


async def test_a_file_in_place_of_the_directory(config):
    config.data_dir.touch()
    await refused(config, "cannot use .* as data_dir")


async def test_missing_certificates(config, tmp_path):
    await refused(config, "cannot load .*missing.pem", tls=Tls(*[tmp_path / "missing.pem"] * 3))


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]"])
async def test_listening_beyond_loopback_needs_a_secret(config, host, monkeypatch):
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it would bind"))
    await refused(config, "reachable from other machines.*same secret", listen=f"{host}:7001")


async def test_a_snapshot_that_the_machine_cannot_take(config):
    class Forgetful(Journal):
        def restore(self, source):
            raise KeyError("an old format")

    async with Node(config, Journal()) as node:
        await node.propose(bytes(2000))
        await until(lambda: node.stats().snapshots_taken, "a snapshot")
    await refused(config, "this cluster runs with a state machine")
    with pytest.raises(Stopped, match=r"restore\(\) raised KeyError"):
        await Node(config, Forgetful()).start()
    async with Node(config, Journal()) as node:
        assert node.machine.entries == [bytes(2000)]


async def test_nodes_leave_nothing_behind(tmp_path):
    async def use():
        async with running(settings := configs(tmp_path), Journal) as nodes:
            await nodes[0].propose(b"x")
            await refused(settings[0], "cannot listen", data_dir=tmp_path / "other")
        assert not [each for each in threading.enumerate() if each.name == "zabfast-disk"]
        await until(lambda: len(asyncio.all_tasks()) == 1, "the other tasks to end")

    def descriptors():
        return len(os.listdir("/proc/self/fd"))

    await use()  # the loop opens a few descriptors of its own on first use
    gc.collect()
    before = descriptors()
    await use()
    await until(lambda: descriptors() <= before, "the sockets to close")
