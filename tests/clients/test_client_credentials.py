"""A client's credentials make calls, and nothing else."""

import msgspec
import pytest
from support.clients import Shelf
from support.embedding import configs, running
from support.operations import Authority, command

import zabfast
from zabfast._net.credentials import Credentials, Purpose
from zabfast._net.dialler import Dialler
from zabfast._net.handshake import client_hello


async def purposes_open_to(node, secret=None, tls=None):
    """Each kind of connection that the node grants."""
    granted = []
    for purpose in Purpose:
        introduction = node._replica._links.introduce(node.config.id)
        hello = msgspec.structs.replace(client_hello(), purpose=purpose, introduction=introduction)
        try:
            link, _ = await Dialler(Credentials(secret, tls), 60).dial(node.address, lambda: hello)  # noqa: B023
        except (zabfast.ProtocolError, ConnectionError):
            continue
        link.close("done")
        granted.append(purpose)
    return granted


async def put(node, **credentials):
    async with zabfast.Client(node.address, Shelf, call_timeout=60, **credentials) as client:
        return await client.call(Shelf.put, "a")


async def test_a_client_s_secret(tmp_path):
    async with running(configs(tmp_path, 1, secret="ours", client_secret="theirs"), Shelf) as [
        node
    ]:
        assert await purposes_open_to(node, "theirs") == [Purpose.CLIENT]
        assert await purposes_open_to(node, "ours") == list(Purpose)
        assert await purposes_open_to(node) == []
        assert [await put(node, secret=secret) for secret in ("theirs", "ours")] == [1, 2]
        assert await put(node, secret="theirs\n") == 3  # as read from a file
        with pytest.raises(zabfast.ProtocolError, match="secrets differ"):
            await put(node, secret="wrong")
        backup = "backup", node.address, tmp_path / "backup"
        refused = await command(*backup, env={"ZABFAST_SECRET": "theirs"}, exits=1)
        assert "does not allow" in refused.err


async def test_a_client_s_certificate(tmp_path):
    members, clients, others = (Authority(tmp_path / name) for name in ("m", "c", "o"))
    own = members.issue()

    def issued_by(authority, name):
        issued = authority.issue(name)
        return zabfast.Tls(issued.cert, issued.key, own.ca)

    # The clients' authority may sign any name, even a member's or an administrator's.
    posing, admin = issued_by(clients, "127.0.0.1"), issued_by(clients, "ops.example")
    client_ca = clients.issue("unused.example").ca
    tls = zabfast.Tls(own.cert, own.key, own.ca, admins=["ops.example"], client_ca=client_ca)
    async with running(configs(tmp_path, 1, tls=tls), Shelf) as [node]:
        for each in posing, admin:
            assert await purposes_open_to(node, tls=each) == [Purpose.CLIENT]
        assert await purposes_open_to(node, tls=own) == list(Purpose)
        for stranger in issued_by(others, "127.0.0.1"), issued_by(members, "web.example"):
            assert await purposes_open_to(node, tls=stranger) == []
        assert await put(node, tls=posing) == 1


@pytest.mark.parametrize(
    "settings",
    [{}, {"secret": "same"}, {"secret": "same\n"}, {"secret": "new", "old_secret": "same"}],
    ids=str,
)
def test_a_client_s_secret_is_never_a_member_s(tmp_path, settings):
    with pytest.raises(zabfast.ConfigError, match="client_secret"):
        configs(tmp_path, 1, client_secret="same", **settings)
