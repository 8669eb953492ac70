import _socket
import asyncio
import dataclasses
import socket

import msgspec
import pytest
import uvloop
from support.operations import Authority, client, command, local_cluster
from support.waiting import until

import zabfast
from zabfast._admin import messages
from zabfast._admin.client import Client
from zabfast._admin.meter import Meter
from zabfast._native.wire.inbox import pack
from zabfast._net import handshake
from zabfast._net.credentials import Credentials
from zabfast._net.dialler import Dialler
from zabfast._net.handshake import command_hello
from zabfast._net.link import Link
from zabfast._protocol.messages import Action

PLAIN = Dialler(Credentials(None, None), 60)


def tls_options(tls):
    return "--cert", tls.cert, "--key", tls.key, "--ca", tls.ca


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_mutual_tls_carries_writes_snapshots_and_backups(tmp_path, run):
    tls = Authority(tmp_path / "ca").issue()
    entries = [str(n) * 700_000 for n in range(8)]

    async def scenario():
        async with local_cluster(tmp_path, tls=tls, snapshot_bytes=1 << 20) as cluster:
            await cluster.found(1, 2, 3)
            await cluster[3].close()
            for entry in entries:
                await cluster[1].propose(entry)
            for node in (cluster[1].node, cluster[2].node):
                await until(lambda node=node: node.stats().snapshots_taken >= 2)
            assert await (await cluster.start(3, voters=[1, 2, 3])).entries() == entries
            assert cluster[3].node.stats().snapshots_restored
            await client(cluster, 3).backup(tmp_path / "backup", True, Meter())
            assert (tmp_path / "backup").stat().st_size > sum(map(len, entries))

    run(scenario())


async def assert_shut_out(cluster, tmp_path, attempts, impostor_settings):
    """Neither commands nor a peer with these credentials read or change anything."""
    await cluster[1].propose("classified 0")
    await cluster[3].close()
    await cluster[1].entries()
    before, at = cluster[1].node.status(), cluster.at[1]
    for options, env in attempts:
        asked = [("status", at), ("members", "add", at, 4, cluster.at[4]), ("backup", at, "b")]
        runs = [command(*args, *options, env=env, cwd=tmp_path, exits=1) for args in asked]
        for outcome in await asyncio.gather(*runs):
            assert not outcome.out and "cannot reach" in outcome.err
    assert not (tmp_path / "b").exists()

    impostor = await cluster.start(
        3, voters=[1, 2, 3], data_dir=tmp_path / "x", **impostor_settings
    )
    await until(lambda: impostor.node.status().peers[1].problem != "not connected yet")
    with pytest.raises(zabfast.NotCommitted):
        await impostor.propose("forged 0", 0.3)
    assert (impostor.node.status().logged, impostor.node.machine.entries) == (0, [])
    assert await cluster[1].entries() == ["classified 0"]
    after = cluster[1].node.status()
    assert (after.logged, after.observers) == (before.logged, {})
    assert not after.peers[3].connected


async def test_a_wrong_secret_reads_and_changes_nothing(cluster, tmp_path):
    await cluster.found(1, 2, 3, secret="right")
    (tmp_path / "secret").write_text("right\n")
    await command("status", cluster.at[1], "--secret-file", tmp_path / "secret")
    await command("status", cluster.at[1], env={"ZABFAST_SECRET": "right"})
    attempts = [((), {"ZABFAST_SECRET": "wrong"}), ((), {})]
    await assert_shut_out(cluster, tmp_path, attempts, {"secret": "wrong"})
    assert "the secrets differ" in cluster[3].node.status().problem


async def test_a_foreign_certificate_reads_and_changes_nothing(cluster, tmp_path):
    ours = Authority(tmp_path / "ours")
    await cluster.found(1, 2, 3, tls=dataclasses.replace(ours.issue(), admins=["operator"]))
    await command("status", cluster.at[1], *tls_options(operator := ours.issue("operator")))
    # It trusts our CA, so only the node's own check stands in its way.
    foreign = dataclasses.replace(Authority(tmp_path / "theirs").issue(), ca=operator.ca)
    attempts = [(tls_options(foreign), {}), ((), {})]
    await assert_shut_out(cluster, tmp_path, attempts, {"tls": foreign})


async def test_a_request_without_a_handshake_is_not_served(cluster):
    await cluster.found(1, secret="right")
    host, port = cluster.at[1].split(":")
    _, link = await asyncio.get_running_loop().create_connection(Link, host, int(port))
    link.write(messages.encode(messages.Change(Action.ADD_OBSERVER, 2, cluster.at[2], 1)))
    assert b"does not speak" in await link.receive()
    with pytest.raises(ConnectionError):
        await link.receive()
    assert not cluster[1].node.status().observers


async def test_an_unknown_request_costs_only_its_link(cluster):
    await cluster.found(1)
    link, _ = await PLAIN.dial(cluster.at[1], command_hello)
    link.write(pack(b"\x81\xa4type\xa5Later"))
    assert "later release" in messages.decode(await link.receive(), messages.REPLIES).reason
    link.close("done")
    await cluster[1].propose("a 0")


async def test_ipv6(tmp_path):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    async with local_cluster(tmp_path, host="[::1]") as cluster:
        await cluster.found(1, 2, 3)
        await cluster[1].propose("a 0")
        assert await cluster[2].entries() == ["a 0"]
        assert cluster.at[3] in (await command("status", cluster.at[1])).out


async def test_a_node_listens_elsewhere_than_it_is_advertised(cluster):
    async def pipe(reader, writer):
        try:
            while data := await reader.read(1 << 16):
                writer.write(data)
        finally:
            writer.close()

    async def forward(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(*cluster.at[6].split(":"))
        ways = pipe(reader, far_writer), pipe(far_reader, writer)
        await asyncio.gather(*ways, return_exceptions=True)

    await cluster.start(1, voters=[1, 2], listen=cluster.at[6])
    # Node 1 cannot dial node 2, which listens elsewhere with nothing to forward to it.
    await cluster.start(2, voters=[1, 2], listen=cluster.at[5])
    forwarder = await asyncio.start_server(forward, *cluster.at[1].split(":"))
    cluster.callback(forwarder.close)
    await cluster[2].propose("a 0")
    assert await cluster[1].entries() == ["a 0"]
    assert cluster[1].node.status().voters == cluster.addresses([1, 2])


async def test_a_host_name_is_resolved_again_on_reconnecting(cluster, monkeypatch):
    records, resolve = {"two.test": "127.0.0.2"}, _socket.getaddrinfo
    monkeypatch.setattr(
        _socket, "getaddrinfo", lambda host, *rest: resolve(records.get(host, host), *rest)
    )
    cluster.at[2] = cluster.at[2].replace("127.0.0.1", "two.test")
    await cluster.start(1, voters=[1, 2], listen=cluster.at[6])  # so only its dialling succeeds
    await cluster.start(2, voters=[1, 2])
    await cluster[1].propose("a 0")
    await cluster[2].close()
    records["two.test"] = "127.0.0.3"
    assert await (await cluster.start(2, voters=[1, 2])).entries() == ["a 0"]


async def test_a_later_release_falls_back_to_the_highest_common_version(cluster, monkeypatch):
    await cluster.found(1, process=True)
    newest = handshake.FORMAT
    monkeypatch.setattr(handshake, "FORMAT", newest + 1)
    link, _ = await PLAIN.dial(cluster.at[1], command_hello)
    link.close("done")
    assert link.version == newest
    await client(cluster, 1).change(Action.ADD_OBSERVER, 2, cluster.at[2])
    await (await cluster.start(2, voters=[1])).propose("a 0")
    assert await cluster[1].entries() == ["a 0"]

    for only in (newest + 1, newest - 1):  # the older is barred, as the cluster has pins
        hello = msgspec.structs.replace(command_hello(), versions=(only, only))
        with pytest.raises(zabfast.ProtocolError, match="upgrade the older side"):
            await PLAIN.dial(cluster.at[1], lambda hello=hello: hello)


async def test_a_certificate_must_name_the_host_that_is_dialled(cluster, tmp_path):
    tls = Authority(tmp_path / "ca").issue("elsewhere.test")
    await cluster.found(1, tls=tls)
    with pytest.raises(zabfast.ZabError, match="not valid for '127"):
        await Client(cluster.at[1], Credentials(None, tls), 60).status()


async def test_a_node_that_has_lost_only_the_leader_says_so(cluster):
    await cluster.found(1, 2, 3)
    await cluster[3].close()
    await cluster[1].node.transfer_leadership(1)
    cluster.at[1] = cluster.at[5]  # now neither finds the other
    lost = await cluster.start(3, voters=[1, 2, 3], listen=cluster.at[6])
    await until(lambda: lost.node.status().problem.startswith("cut off from leader 1"))
