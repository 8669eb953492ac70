"""Whose user, certificate or secret gets in, and how those change while a cluster serves."""

import asyncio
import os
import shutil
import socket
from contextlib import contextmanager
from dataclasses import replace

import pytest
import trustme
from support.operations import Authority
from support.waiting import until

from zabfast import Tls, ZabError
from zabfast._admin.client import Client
from zabfast._net.credentials import Credentials
from zabfast._tcp import owners

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def status(cluster, id, secret=None, tls=None):
    return Client(cluster.at[id], Credentials(secret, tls), 60).status()


@contextmanager
def another_user():
    os.seteuid(12345)
    try:
        yield
    finally:
        os.seteuid(0)


@as_root
@pytest.mark.parametrize("find", [owners.ask_kernel, owners.read_table])
def test_the_owner_of_a_connection_is_found(find):
    with socket.create_server(("127.0.0.1", 0)) as server:
        with another_user():
            visitor = socket.socket()
        with visitor:
            visitor.connect(server.getsockname())
            accepted, far = server.accept()
            assert find(server.getsockname(), far)[1] == 12345
            assert not owners.is_own_user(server.getsockname(), far)
        with accepted, pytest.raises(ConnectionError):  # a closed socket can show as root's
            owners.is_own_user(server.getsockname(), far)


@as_root
async def test_without_credentials_another_user_is_refused(cluster, monkeypatch, caplog):
    with another_user():  # before the node starts, as its threads would change user too
        visitor = socket.socket()

    async def connect(_, ip, port, factory):
        visitor.connect((ip, port))
        return await asyncio.get_running_loop().create_connection(factory, sock=visitor)

    await cluster.found(1, spellings={"secret": "app.secretFile"})
    assert await status(cluster, 1)
    monkeypatch.setattr("zabfast._tcp.sockets.RealSockets.connect", connect)
    with pytest.raises(ZabError, match=r"not run by one user.*set app\.secretFile"):
        await status(cluster, 1)
    assert "refused a connection from 127.0.0.1: the two ends" in caplog.text


async def test_a_certificate_must_be_a_members_or_an_administrators(cluster, tmp_path):
    ca = Authority(tmp_path / "ca")
    member, operator, app = (
        replace(ca.issue(), admins=["Ops.test"]),
        *map(ca.issue, ("ops.test", "app.test")),
    )
    await cluster.found(1, 2, 3, tls=member)
    assert await status(cluster, 1, tls=member) and await status(cluster, 1, tls=operator)
    with pytest.raises(ZabError, match=r"one in tls\.admins, but names 'app\.test'"):
        await status(cluster, 1, tls=app)
    await cluster[3].close()
    node = (await cluster.start(3, voters=[1, 2, 3], tls=operator)).node
    await until(lambda: "must name a member's host, but" in str(node.status().peers[1].problem))


async def test_an_intermediate_ca_admits_its_own_and_not_its_siblings(cluster, tmp_path):
    root, anchor = trustme.CA(), tmp_path / "ca.pem"
    ours, theirs = root.create_child_ca(), root.create_child_ca()
    ours.cert_pem.write_to_path(anchor)

    def issue(ca, path):
        ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(path)
        return Tls(path, path, anchor)

    await cluster.found(1, 2, tls=issue(ours, tmp_path / "ours.pem"))
    with pytest.raises(ZabError, match="does not accept our certificate"):
        await status(cluster, 1, tls=issue(theirs, tmp_path / "theirs.pem"))


async def test_changed_tls_files_take_effect_with_no_restart(cluster, tmp_path, caplog):
    old, new = (Authority(tmp_path / name).issue() for name in ("old", "new"))
    shutil.copytree(tmp_path / "old", live := tmp_path / "live")
    await cluster.found(
        1, 2, tls=Tls(live / "127.0.0.1.crt", live / "127.0.0.1.key", live / "ca.pem")
    )
    elections = cluster[1].node.stats().elections
    shutil.copy(new.cert, live)  # and its key has yet to come
    assert await status(cluster, 1, tls=old)
    assert "loaded earlier stay in use" in caplog.text
    shutil.copy(new.key, live)
    shutil.copy(new.ca, live)
    assert await status(cluster, 1, tls=new)
    with pytest.raises(ZabError, match="certificate is not accepted"):
        await status(cluster, 1, tls=old)
    await cluster[2].propose("a 0")
    assert cluster[1].node.stats().elections == elections


async def test_a_secret_serves_with_or_without_its_file_s_line_end(cluster):
    for id, secret in enumerate(("ours\n", "ours", b"ours\r\n"), 1):
        await cluster.start(id, voters=[1, 2, 3], secret=secret)
    await cluster[1].node.sync()
    assert (await status(cluster, 1, "ours")).id == 1
    with pytest.raises(ZabError, match="the secrets differ"):
        await status(cluster, 1, "\n")


async def test_a_secret_changes_one_node_at_a_time(cluster):
    await cluster.found(1, 2, 3, secret="old")
    for settings in ({"secret": "new", "old_secret": "old"}, {"secret": "new"}):
        for id in (1, 2, 3):
            await cluster[id].close()
            node = (await cluster.start(id, voters=[1, 2, 3], **settings)).node
            await until(lambda n=node: all(each.connected for each in n.status().peers.values()))
            await node.sync()
    with pytest.raises(ZabError, match="the secrets differ"):
        await status(cluster, 1, "old")
