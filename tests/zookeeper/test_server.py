"""One embedded server on the real engine, through real sockets."""

import asyncio
import contextlib
import dataclasses
import socket
import ssl
import threading
import time
import urllib.request

import pytest
import trustme
import uvloop
from kazoo.client import KazooClient
from prometheus_client.parser import text_string_to_metric_families
from support.child import free_ports
from support.waiting import wait_for
from support.zkwire import OPEN_ACL, Connection, pack, request

from zabfast import Config, ConfigError, Stopped
from zabfast.zookeeper import Server, ServerConfig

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
            "srst": "Server stats reset.\n",
        }.items():
            assert expected in ask(server, word)
        assert "Received: 0\n" in ask(server, "srvr")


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
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open("http://{}:{}/metrics".format(*server.metrics_address)) as response:
            families = text_string_to_metric_families(response.read().decode())
    values = {sample.name: sample.value for family in families for sample in family.samples}
    assert values["zabfast_server_ephemerals"] == values["zabfast_server_connections"] == 1
    assert values["zabfast_server_request_seconds_count"] == 1
    assert any(name.startswith("zabfast_") and "server" not in name for name in values)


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
    class Broken(ServerConfig):
        def member_line(self, *_):  # which the leader asks for as it goes about its duties
            return 1 / 0

    async with Server(Broken(configure(tmp_path).node, ANY_PORT)) as server:
        with pytest.raises(Stopped, match="ZeroDivisionError"):
            await server.wait_stopped()
