"""SASL, certificates, required authentication, and what an upgrade holds back."""

import datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding
from support.zkrig import Rig
from support.zkwire import OPEN_ACL, request, sasl_client

USERS = {"ann": "a secret", "bob": "zoë", "super": "s", "root": "r"}
CREATOR = [(31, "auth", "")]


def certificate(subject):
    key, name = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string(subject)
    day = datetime.datetime(2020, 1, 1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, day, day)
    return builder.sign(key, None).public_bytes(Encoding.DER)


async def log_in(rig, user, password=None, alter=lambda response: response):
    """A client, and the reply to its proof. On success, the server has proved itself too."""
    client, sasl = await rig.connect(), sasl_client(user, password or USERS[user])
    response = alter(sasl.process(await client.call("sasl", b"")))
    (reply,) = await client.exchange(request("sasl", response))
    if not reply.error and reply.values[0]:
        sasl.process(reply.values[0])
        assert sasl.complete
    return client, reply


async def test_a_sasl_user_owns_what_it_creates():
    rig = Rig(size=2, sasl_users=USERS, sasl_super_users={"root"})
    clients = {user: (await log_in(rig, user))[0] for user in USERS}
    await clients["ann"].create("/a", acl=CREATOR)
    await clients["ann"].create("/b", acl=[(31, "ip", "10.0.0.1")])
    assert (await clients["ann"].call("getACL", "/a"))[0] == [(31, "sasl", "ann")]
    assert await clients["ann"].call("whoAmI") == [("ip", "127.0.0.1"), ("sasl", "ann")]
    errors = {
        user: [await client.error("setData", path, b"", -1) for path in ("/a", "/b")]
        for user, client in clients.items()
    }
    assert errors == {"ann": [0, -102], "bob": [-102, -102], "super": [0, -102], "root": [0, 0]}
    assert len(set(rig.snapshots())) == 1


async def test_no_other_scheme_passes_for_a_sasl_user():
    rig = Rig(sasl_users=USERS)
    await (await log_in(rig, "ann"))[0].create("/a", acl=CREATOR)
    client = await rig.connect(certificate=certificate("CN=ann"))
    for login in (b"ann", b"::sasl:ann", b"sasl:ann"):
        await client.call("auth", 0, "digest", login)
    assert await client.error("getData", "/a", False) == -102


@pytest.mark.parametrize(
    ("user", "password", "alter", "logged"),
    [
        ("ann", "guess", lambda sent: sent, "password of SASL user 'ann' is wrong"),
        ("eve\n", "guess", lambda sent: sent, "no SASL user 'eve\\n'"),
        ("ann", None, lambda sent: sent.replace(b'"ann"', b'"root"'), "'root' is wrong"),
        ("ann", None, lambda sent: sent + b',username="root"', "not DIGEST-MD5"),
        ("ann", None, lambda sent: sent + b',authzid="root"', "is wrong"),
    ],
)
async def test_a_bad_proof_closes_the_connection(caplog, user, password, alter, logged):
    client, reply = await log_in(Rig(sasl_users=USERS), user, password, alter)
    assert (reply.error, client.closed) == (-115, True)
    assert logged in caplog.text


async def test_a_proof_cannot_be_replayed():
    rig, seen = Rig(sasl_users=USERS), []
    _, first = await log_in(rig, "ann", alter=lambda sent: seen.append(sent) or sent)
    _, second = await log_in(rig, "ann", alter=lambda _: seen[0])
    assert (first.error, second.error) == (0, -115)


async def test_kerberos_is_refused_in_words(caplog):
    client = await Rig(sasl_users=USERS).connect()
    assert await client.error("sasl", b"\x60\x82\x02") == -115
    assert "Kerberos is not supported" in caplog.text


async def test_a_client_stays_without_an_identity_where_sasl_is_absent_or_may_fail():
    absent = await Rig().connect()
    assert await absent.call("sasl", b"") is None
    failed, reply = await log_in(Rig(sasl_users=USERS, allow_sasl_failures=True), "ann", "guess")
    assert reply.values == (None,)
    for client in (absent, failed):
        assert await client.call("whoAmI") == [("ip", "127.0.0.1")]
        assert await client.error("sasl", b"") == -115  # or kazoo would ask for ever


@pytest.mark.parametrize(
    "asked",
    [request("create", "/a", b"", OPEN_ACL, 0), request("getData", "/", False), request("ping")],
)
async def test_required_authentication_comes_before_anything_else(asked):
    rig = Rig(sasl_users=USERS, required_schemes={"sasl"}, allow_sasl_failures=True)
    stranger = await rig.connect()
    await stranger.call("auth", 0, "digest", b"ann:a secret")
    replies = await stranger.exchange(asked, asked)
    assert ([reply.error for reply in replies], stranger.closed) == ([-124], True)
    assert (await log_in(rig, "ann", "guess"))[1].error == -124
    assert (await (await log_in(rig, "ann"))[0].exchange(asked))[0].error == 0


@pytest.mark.parametrize(
    ("subject", "id"),
    [
        ("CN=kafka,OU=a b,O=Zoë,C=DE", "CN=kafka,OU=a b,O=Zoë,C=DE"),
        (r"CN=\ a\,b\=c#\ ", r"CN=\ a\,b\=c\#\ "),
        ("1.2.840.113549.1.9.1=a@b,CN=x", "1.2.840.113549.1.9.1=#1603614062,CN=x"),
    ],
)
async def test_a_certificate_gives_the_identity_that_java_would(subject, id):
    rig = Rig(extra_schemes={"x509"}, x509_super_user="CN=root")
    holder = await rig.connect(certificate=certificate(subject))
    await holder.create("/a", acl=CREATOR)
    assert (await holder.call("getACL", "/a"))[0] == [(31, "x509", id)]
    await holder.create("/b", acl=[(1, "x509", id)])
    assert await holder.error("auth", 0, "x509", b"") == 0
    for other, error in ("CN=other", -102), ("CN=root", 0):
        client = await rig.connect(certificate=certificate(other))
        assert await client.error("getData", "/b", False) == error


async def test_a_list_in_use_elsewhere_is_still_refused_where_its_scheme_is_off():
    acl, with_sasl = [(31, "sasl", "ann")], Rig(sasl_users=USERS)
    await (await with_sasl.connect()).create("/a", acl=acl)
    assert await (await Rig().connect()).error("create", "/a", b"", acl, 0) == -114


async def test_new_schemes_wait_until_every_server_knows_them():
    rig = Rig(version=0, sasl_users=USERS)
    client, _ = await log_in(rig, "ann")
    for acl in (CREATOR, [(31, "sasl", "ann")]):
        assert await client.error("create", "/a", b"", acl, 0) == -114
    rig.service.machine.active_version = 1
    rig.service.sweep()
    await client.create("/a", acl=CREATOR)
