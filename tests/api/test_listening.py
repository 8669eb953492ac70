"""What a port binds, what it leaves to others, and what it logs."""

import _socket
import asyncio
import logging
import socket

import pytest
from support.embedding import configs
from support.waiting import until

from zabfast import Config, Node
from zabfast._address import split_address
from zabfast._log import Log
from zabfast._tcp.throttle import ThrottledLog


@pytest.fixture
def names(monkeypatch, caplog):
    records, real = {}, _socket.getaddrinfo

    def look_up(host, *rest):
        return [row for ip in records.get(host, [host]) for row in real(ip, *rest)]

    monkeypatch.setattr(_socket, "getaddrinfo", look_up)
    caplog.set_level(logging.INFO)
    return records


async def test_an_address_that_this_machine_lacks_is_skipped(tmp_path, names, caplog):
    names["node.test"] = ["2001:db8::1", "127.0.0.1"]
    async with Node(Config(1, tmp_path, {1: "node.test:0"}, secret="shared")) as node:
        assert f"listens for peers on 127.0.0.1:{split_address(node.address)[1]}\n" in caplog.text


async def test_an_own_name_that_means_loopback_is_pointed_out(tmp_path, names, caplog):
    names["node.test"] = ["127.0.1.1"]
    async with Node(Config(1, tmp_path, {1: "node.test:0"}, secret="shared")):
        assert "node.test means the loopback address 127.0.1.1" in caplog.text


@pytest.mark.parametrize("wildcard", ["0.0.0.0", "[::]"])
async def test_a_wildcard_serves_both_families(tmp_path, wildcard):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    async with Node(Config(1, tmp_path, {1: f"{wildcard}:0"}, secret=tmp_path.name)) as node:
        for host in ("127.0.0.1", "::1"):
            socket.create_connection((host, split_address(node.address)[1])).close()


async def test_the_port_leaves_the_last_descriptors_alone(tmp_path, monkeypatch, caplog):
    async with Node(configs(tmp_path, 1)[0]) as node:
        with monkeypatch.context() as patch:
            patch.setattr("resource.getrlimit", lambda _: (3, 3))
            reader, writer = await asyncio.open_connection(*split_address(node.address))
            assert await reader.read() == b""
            writer.close()
    assert "from 127.0.0.1: few descriptors are left" in caplog.text


async def test_a_port_that_cannot_accept_pauses_and_goes_on(tmp_path, monkeypatch, caplog):
    def fail(_):
        raise OSError(24, "Too many open files")

    async with Node(configs(tmp_path, 1)[0]) as node:
        with monkeypatch.context() as patch:
            patch.setattr(socket.socket, "accept", fail)
            reader, writer = await asyncio.open_connection(*split_address(node.address))
            await until(lambda: "Too many open files" in caplog.text, "the log line")
        writer.write(b"\xff" * 100)
        assert b"does not speak" in await reader.read()
        writer.close()
    assert "refused a connection from 127.0.0.1: it does not speak" in caplog.text


def test_a_flood_of_refusals_makes_few_lines_and_is_counted(caplog):
    now = 0
    log = ThrottledLog(Log(logging.getLogger("zabfast")), lambda: now)
    for number in range(1000):
        log.write("the same")
        log.write(f"stranger {number}")
    assert len(caplog.messages) == 20
    now = 11
    log.write("the same")
    assert caplog.messages[-1] == "the same (1962 earlier lines were left out)"
