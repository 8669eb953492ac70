"""One embedded server on the real engine, through real sockets."""

import asyncio
import contextlib
import dataclasses
import http.client
import json
import re
import socket
import ssl
import threading
import time

import jks
import pytest
import trustme
import uvloop
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12
from kazoo.client import KazooClient
from kazoo.security import CREATOR_ALL_ACL
from prometheus_client.parser import text_string_to_metric_families
from support.child import free_ports
from support.waiting import wait_for
from support.zkwire import OPEN_ACL, Connection, pack, request

from zabfast import Config, ConfigError, Stopped
from zabfast._driver.host import RealHost
from zabfast.zookeeper import Server, ServerConfig, load

ANY_PORT = ("127.0.0.1", 0)


def configure(directory, **settings):
    config = ServerConfig.single(directory / "data", ANY_PORT)
    return dataclasses.replace(config, **{"four_letter_words": ["*"], **settings})


@pytest.fixture(params=[asyncio.new_event_loop, uvloop.new_event_loop], ids=["stock", "uvloop"])
def serve(request, tmp_path):
    """Runs a server on another thread, so that the test can use blocking clients."""
    loop, errors = request.param(), []
    loop.set_exception_handler(lambda _, context: errors.append(context))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    @contextlib.contextmanager
    def serving(**settings):
        server = Server(configure(tmp_path, **settings))
        serving.run(server.start())
        try:
            yield server
        finally:
            serving.run(server.close())

    serving.run = lambda call: asyncio.run_coroutine_threadsafe(call, loop).result()
    yield serving
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    assert not asyncio.all_tasks(loop)
    loop.close()
    assert not errors


def connect(server, **hello):
    return contextlib.closing(Connection(server.client_address[1], **hello))


def ask(server, word):
    with socket.create_connection(server.client_address, timeout=30) as connection:
        connection.sendall(word.encode())
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile().read()


def fetch(address, path, method="GET"):
    with contextlib.closing(http.client.HTTPConnection(*address, timeout=30)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_data_and_sessions_outlive_a_restart(serve):
    with serve() as server, connect(server) as before:
        before.call("create", "/kept", b"data", OPEN_ACL, 1)
        expected = before.call("getData", "/kept", False)
    hello = {"session": before.session, "password": before.password, "zxid": before.zxid}
    with serve() as server, connect(server, **hello) as after:
        assert after.session == before.session
        assert after.call("getData", "/kept", False) == expected


def test_a_silent_session_expires_and_one_that_only_reads_does_not(serve):
    with serve(tick_ms=500) as server, connect(server, timeout_ms=2000) as reader:
        with connect(server, timeout_ms=2000) as silent:
            last_request = time.monotonic()
            silent.call("create", "/silent", b"", OPEN_ACL, 1)
            wait_for(lambda: reader.call("exists", "/silent", False).error, "the expiry")
            assert time.monotonic() - last_request >= 2
            assert silent.socket.recv(1) == b""
        assert reader.call("sync", "/").error == 0


def test_the_leader_reaps(serve):
    with serve(container_check_ms=20, extended_types=True) as server, connect(server) as client:
        client.call("createContainer", "/box", b"", OPEN_ACL, 4)
        assert client.call("createTTL", "/box/brief", b"", OPEN_ACL, 5, 1).error == 0
        wait_for(lambda: client.call("exists", "/box", False).error, "both to go")


def test_a_ttl_ends_after_one_run_under_a_clock_that_was_a_year_ahead(serve, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(RealHost, "wall", lambda _: time.time() + 365 * 86_400)
        with serve() as server, connect(server) as client:
            client.call("create", "/early", b"", OPEN_ACL, 0)
    with serve(container_check_ms=20, extended_types=True) as server, connect(server) as client:
        assert client.call("createTTL", "/brief", b"", OPEN_ACL, 5, 100).error == 0
        wait_for(lambda: client.call("exists", "/brief", False).error, "it to go")


def test_a_client_that_never_reads_is_held_back_and_then_served_in_full(serve):
    with serve() as server, connect(server) as client:
        client.call("create", "/big", bytes(1_000_000), OPEN_ACL, 0)
        replies = client.pipeline([request("getData", "/big", False)] * 200)
        wait_for(lambda: "recved=1," not in ask(server, "cons"), "the first read")
        assert int(ask(server, "srvr").partition("Sent: ")[2].split()[0]) < 50
        assert [len(reply.values[0]) for reply in replies] == [1_000_000] * 200


def test_four_letter_words(serve):
    with serve() as server, connect(server) as client:
        client.call("create", "/e", b"", OPEN_ACL, 1)
        client.call("exists", "/\x1b[2J", True)
        assert (ask(server, "ruok"), ask(server, "isro"), ask(server, "nope")) == ("imok", "rw", "")
        figures = dict(line.split("\t") for line in ask(server, "mntr").splitlines())
        assert figures["zk_server_state"] == "standalone"
        assert (figures["zk_znode_count"], figures["zk_watch_count"]) == ("5", "1")
        session = f"{client.session:#x}"
        for word, expected in {
            "srvr": "Mode: standalone\nNode count: 5\n",
            "stat": "Clients:\n /127.0.0.1:",
            "envi": "zookeeper.version=3.8.0",
            "conf": "tickTime=3000\n",
            "cons": f"sid={session},to=30000",
            "dump": f"{session}:\n\t/e\n",
            "dirs": "datadir_size: ",
            "wchs": "1 connections watching 1 paths\n",
            "wchc": f"{session}\n\t'/\\x1b[2J'\n",
            "wchp": f"'/\\x1b[2J'\n\t{session}\n",
            "gtmk": "0",
            "stmk": "0",
            "crst": "Connection stats reset.\n",
            "srst": "Server stats reset.\n",
        }.items():
            assert expected in ask(server, word)
        assert "Received: 0\n" in ask(server, "srvr")
        assert f"recved=0,sent=0,sid={session}" in ask(server, "cons")
        port = client.socket.getsockname()[1]
        assert f"\tip: /127.0.0.1:{port} sessionId: {session}\n" in ask(server, "dump")

        digests = []
        for change in (request("sync", "/"), request("sync", "/"), request("delete", "/e", -1)):
            list(client.pipeline([change]))
            digests.append(int(ask(server, "hash").split(": ")[1]))
        assert digests[0] == digests[1] != digests[2]


def test_words_are_off_by_default(serve):
    with serve(four_letter_words=()) as server:
        assert ask(server, "dump") == "dump is not executed because it is not in the whitelist.\n"


def test_an_oversized_request_closes_the_connection(serve):
    with serve() as server, connect(server) as client:
        client.socket.sendall(pack("i", 0x100000))
        assert client.socket.recv(1) == b""


def test_metrics(serve):
    with serve(metrics_address=ANY_PORT) as server, connect(server) as client:
        client.call("create", "/e", b"", OPEN_ACL, 1)
        for path in ("/e", "/e/zookeeper_limits"):
            client.call("create", f"/zookeeper/quota{path}", b"count=7", OPEN_ACL, 0)
        families = text_string_to_metric_families(fetch(server.metrics_address, "/metrics")[1])
    values = {sample.name: sample.value for family in families for sample in family.samples}
    assert values["zabfast_server_ephemerals"] == values["zabfast_server_connections"] == 1
    assert values["zabfast_server_request_seconds_count"] == 3
    assert (values["znode_count"], values["ephemerals_count"]) == (7, 1)
    assert values["fsynctime_count"] > 0
    assert values["quota_count_usage_per_namespace"] == 1
    assert values["quota_count_limit_per_namespace"] == 7
    assert any(name.startswith("zabfast_") and "server" not in name for name in values)


def test_the_admin_server(serve):
    with serve(admin_address=ANY_PORT) as server, connect(server) as client:
        client.call("create", "/e", b"", OPEN_ACL, 1)
        client.call("exists", '/"\x1b', True)
        names = re.findall(r'href="/commands/(\w+)"', fetch(server.admin_address, "/commands")[1])
        said = {
            name: json.loads(fetch(server.admin_address, f"/commands/{name}")[1]) for name in names
        }
        assert {name for name in names if said[name]["error"]} == {"leader"}
        assert said["monitor"]["znode_count"] == said["server_stats"]["node_count"] == 5
        assert said["stats"]["server_stats"]["server_state"] == "standalone"
        assert said["connections"]["connections"][0]["session_id"] == client.session
        assert said["dump"]["session_id_to_ephemeral_paths"] == {str(client.session): ["/e"]}
        assert [*said["watches_by_path"]["path_to_session_ids"].values()] == [[client.session]]
        assert said["watch_summary"]["num_total_watches"] == 1
        ruok = '{\n  "command" : "ruok",\n  "error" : null\n}\n'
        assert fetch(server.admin_address, "/commands/ruok?x=1") == (200, ruok)
        assert json.loads(fetch(server.admin_address, "/commands/srvr")[1])["node_count"] == 5
        assert fetch(server.admin_address, "/commands/stat_reset")[0] == 404
        assert fetch(server.admin_address, "/commands/ruok", "POST")[0] == 405


def write_stores(directory, kind, authority):
    """A key store and a trust store, under the password "changeit"."""
    issued = authority.issue_cert("127.0.0.1")
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
    own, ca = (
        x509.load_pem_x509_certificate(pem.bytes())
        for pem in (issued.cert_chain_pems[0], authority.cert_pem)
    )
    der, password = serialization.Encoding.DER, "changeit"
    if kind == "PKCS12":
        cipher = serialization.BestAvailableEncryption(password.encode())
        keys = pkcs12.serialize_key_and_certificates(b"own", key, own, None, cipher)
        trust = pkcs12.serialize_key_and_certificates(None, None, None, [ca], cipher)
    else:
        pkcs8 = key.private_bytes(
            der, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        entries = (
            jks.PrivateKeyEntry.new("own", [own.public_bytes(der)], pkcs8),
            jks.TrustedCertEntry.new("ca", ca.public_bytes(der)),
        )
        keys, trust = (jks.KeyStore.new("jks", [each]).saves(password) for each in entries)
    (directory / "keyStore").write_bytes(keys)
    (directory / "trustStore").write_bytes(trust)


@pytest.mark.parametrize("kind", ["PKCS12", "JKS"])
def test_java_stores_admit_a_client_and_name_it(serve, tmp_path, caplog, kind):
    authority, zoo_cfg = trustme.CA(), tmp_path / "zoo.cfg"
    write_stores(tmp_path, kind, authority)
    text = f"dataDir={tmp_path}/data\nsecureClientPort=1\nsslQuorum=true\n" + "".join(
        f"{prefix}.{store}.location={tmp_path}/{store}\n{prefix}.{store}.password=changeit\n"
        for prefix in ("ssl", "ssl.quorum")
        for store in ("keyStore", "trustStore")
    )
    zoo_cfg.write_text(text.replace("changeit", "wrong"))
    with pytest.raises(ConfigError, match=r"keyStore\.password opens"):
        load(zoo_cfg)
    zoo_cfg.write_text(text)
    config = load(zoo_cfg)
    pem, ca = str(tmp_path / "client.pem"), str(tmp_path / "ca.pem")
    authority.issue_cert("c", common_name="kafka").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(ca)
    with serve(node=config.node, secure_address=ANY_PORT, ssl_context=config.ssl_context) as server:
        hosts = "{}:{}".format(*server.secure_address)
        client = KazooClient(hosts, use_ssl=True, ca=ca, certfile=pem, keyfile=pem)
        client.start(60)
        try:
            (acl,), _ = client.get_acls(client.create("/mine", acl=CREATOR_ALL_ACL))
        finally:
            client.stop()
            client.close()
        assert (acl.id.scheme, acl.id.id.partition(",")[0]) == ("x509", "CN=kafka")

        anonymous = ssl.create_default_context(cafile=ca)
        with socket.create_connection(server.secure_address) as plain, contextlib.suppress(OSError):
            anonymous.wrap_socket(plain, server_hostname="127.0.0.1").recv(1)
        wait_for(lambda: "its TLS handshake failed" in caplog.text, "the refusal's line")


def test_tls(serve, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with serve(secure_address=ANY_PORT, ssl_context=context) as server:
        hosts = "{}:{}".format(*server.secure_address)
        client = KazooClient(hosts, use_ssl=True, ca=str(tmp_path / "ca.pem"))
        client.start(60)
        try:
            client.create("/big", bytes(900_000))
            assert client.get("/big")[0] == bytes(900_000)
        finally:
            client.stop()
            client.close()
        with pytest.raises(ConnectionError):
            Connection(server.secure_address[1])


def test_the_config_znode_follows_the_membership(serve, tmp_path):
    with socket.create_server(ANY_PORT) as newcomer:
        own, other = (f"127.0.0.1:{port}" for port in (*free_ports(1), newcomer.getsockname()[1]))
        node = Config(1, tmp_path / "data", {1: own})
        with serve(node=node) as server, connect(server) as client:

            def published():
                return client.call("getData", "/zookeeper/config", False).values[0].decode()

            assert published() == ""
            serve.run(server.node.add_observer(2, other))
            first, second, _ = wait_for(published, "the new member").split("\n")
    assert first.startswith(f"server.1={own}:")
    assert second.startswith(f"server.2={other}:")
    assert second.endswith(":observer")


async def test_a_busy_port_is_named_and_frees_the_directory(tmp_path):
    with socket.create_server(ANY_PORT) as busy:
        address = busy.getsockname()
        with pytest.raises(ConfigError, match=f"127.0.0.1:{address[1]}"):
            await Server(configure(tmp_path, client_address=address)).start()
    async with Server(configure(tmp_path)) as server:
        pass
    await server.wait_stopped()


async def test_a_server_that_cannot_expire_sessions_stops(tmp_path):
    class Broken(int):
        def __truediv__(self, _):  # as the leader takes up its duties
            return 1 / 0

    async with Server(configure(tmp_path, container_check_ms=Broken(1))) as server:
        with pytest.raises(Stopped, match="ZeroDivisionError"):
            await server.wait_stopped()
