"""Who gets in at the peer port, and what the rest can cost a node."""

import asyncio
import contextlib
import dataclasses
import logging
import random

import msgspec
import pytest
from support.embedding import Journal, configs, leader_of, running
from support.waiting import until

from zabfast import Node, NotCommitted
from zabfast._address import split_address
from zabfast._native.wire.inbox import pack
from zabfast._net.credentials import Purpose
from zabfast._net.handshake import Hello, Proof


def hello(versions=(1, 1)):
    return pack(msgspec.msgpack.encode(Hello(versions, Purpose.PEER, 2, 1, bytes(16))))


STRAY = [
    b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    bytes(100),
    b"\xff" * 100,
    random.Random(1).randbytes(100_000),
    pack(b"\xc1"),
    pack(b"\x91" * 400),
    pack(bytes(1000)),
    hello() + hello(),
    hello() + pack(msgspec.msgpack.encode(Proof(bytes(32)))),
]


def connect(node):
    return asyncio.open_connection(*split_address(node.config.bind_address))


async def until_dropped(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        return await reader.read()


async def visit(node, data=b""):
    """Send `data`, and give whatever comes back before the node hangs up."""
    reader, writer = await connect(node)
    writer.write(data)
    return await until_dropped(reader, writer)


@pytest.mark.parametrize("secret", ["another", None])
async def test_a_node_with_the_wrong_secret_is_kept_out_and_told_why(tmp_path, secret):
    first, second, third = configs(tmp_path, secret="shared", timeout=1)  # which a restart waits
    second = dataclasses.replace(second, secret=b"shared")
    async with running([first, second, third], Journal) as (founder, *_):
        await founder.sync()
    third = dataclasses.replace(third, secret=secret)
    async with running([first, second, third], Journal) as (insider, _, outsider):
        await insider.propose(b"private")
        await until(lambda: outsider.status().problem.count("secrets differ") == 2, "the reason")
        await until(lambda: "secrets differ" in insider.status().peers[3].problem, "the reason")
        with pytest.raises(NotCommitted, match="the secrets differ"):
            await outsider.propose(b"x", timeout=0.01)
        assert outsider.status().logged == 0


async def test_stray_bytes_cost_only_their_connection(tmp_path, caplog):
    async with running(configs(tmp_path, 2, secret="shared"), Journal) as nodes:
        await leader_of(nodes)
        elections = [node.stats().elections for node in nodes]
        for count, data in enumerate(STRAY, 1):
            async with asyncio.timeout(9):  # so it was dropped for its bytes, not for its silence
                await asyncio.gather(*(visit(node, data) for node in nodes))
            assert await nodes[0].propose(b"x") == count
        assert [node.stats().elections for node in nodes] == elections
    assert not [each for each in caplog.records if each.levelno >= logging.ERROR]


async def test_a_newer_wire_version_is_refused_by_name(tmp_path):
    async with Node(configs(tmp_path, 1)[0]) as node:
        assert b"upgrade the older side" in await visit(node, hello((7, 9)))


async def test_a_stranger_who_stops_talking_is_dropped(tmp_path):
    async with Node(configs(tmp_path, 1, timeout=0.05)[0]) as node:
        assert not any(await asyncio.gather(visit(node), visit(node, hello()[:20])))


async def test_idle_strangers_are_bounded_and_keep_no_peer_out(tmp_path):
    first, second = configs(tmp_path, 2)
    # The first cannot dial the second, so the second must get in past the strangers.
    second = dataclasses.replace(second, listen="127.0.0.1:0")
    async with Node(first) as node:
        visits = [asyncio.create_task(until_dropped(*await connect(node))) for _ in range(200)]
        await asyncio.gather(*visits[: 200 - 128])
        async with Node(second):
            assert await node.propose(b"x")
            assert not visits[-1].done()
    await asyncio.gather(*visits)


async def test_a_node_of_another_cluster_is_kept_apart(tmp_path):
    ours = configs(tmp_path / "ours", timeout=1)  # which a restart waits
    theirs = [dataclasses.replace(each, data_dir=tmp_path / str(each.id)) for each in ours]
    for settings, data in (ours, b"ours"), (theirs, b"theirs"):
        async with running(settings, Journal) as nodes:
            await nodes[0].propose(data)
            await leader_of(nodes)
    async with running([*ours[:2], theirs[2]], Journal) as (node, _, stranger):
        await node.propose(b"more")
        await until(lambda: "another cluster" in str(node.status().peers[3].problem), "the reason")
        assert node.machine.entries == [b"ours", b"more"]
        assert stranger.status().leader is None
        assert set(stranger.machine.entries) <= {b"theirs"}
