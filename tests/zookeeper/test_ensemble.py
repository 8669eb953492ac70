"""`zabfast serve` processes, through the loss of a leader and of a quorum."""

import contextlib
import signal

import pytest
from kazoo.client import KazooClient, KeeperState
from support.ensemble import Ensemble
from support.waiting import wait_for
from support.zkwire import OPEN_ACL, Connection, Event, request


def connect(ensemble, id, **hello):
    return contextlib.closing(Connection(ensemble.ports[id], **hello))


def test_a_leader_change_drops_no_connection_and_fails_no_request(tmp_path):
    with Ensemble(tmp_path, size=4, observers=1) as ensemble:
        leader = ensemble.leader()
        follower = leader % 3 + 1
        assert ensemble.mode(4) == "observer"
        assert "zk_synced_followers\t2\n" in ensemble.ask(leader, "mntr")
        with (
            connect(ensemble, follower) as writer,
            connect(ensemble, 4) as watcher,
            connect(ensemble, leader) as orphan,
        ):
            orphan.call("create", "/lock", b"", OPEN_ACL, 1)
            writer.call("create", "/n", b"", OPEN_ACL, 0)
            watcher.call("exists", "/done", True)
            with ensemble.paused(leader):
                replies = writer.pipeline([request("setData", "/n", b"", -1)] * 2000)
            ensemble.stop(leader)
            assert [reply.values[0].version for reply in replies] == list(range(1, 2001))
            writer.call("create", "/done", b"", OPEN_ACL, 0)
            assert next(watcher.pipeline([request("sync", "/")])) == Event(1, 3, "/done")

        hello = {"session": orphan.session, "password": orphan.password, "zxid": orphan.zxid}
        with connect(ensemble, follower, **hello) as resumed:
            assert resumed.call("getEphemerals", "/").values == (["/lock"],)
            config = resumed.call("getData", "/zookeeper/config", False).values[0].decode()
        *servers, version = config.split("\n")
        assert servers[3].endswith(f":observer;127.0.0.1:{ensemble.ports[4]}")
        assert (len(servers), version[:8]) == (4, "version=")


def test_a_server_without_a_quorum_closes_its_connections_and_serves_only_reads(tmp_path):
    with Ensemble(tmp_path, settings={"readonlymode.enabled": "true"}) as ensemble:
        with connect(ensemble, 1) as client:
            client.call("create", "/a", b"data", OPEN_ACL, 0)
            assert [ensemble.stop(id, signal.SIGTERM) for id in (2, 3)] == [0, 0]
            assert client.socket.recv(1) == b""
        assert (ensemble.mode(1), ensemble.ask(1, "isro")) == ("read-only", "ro")
        with pytest.raises(ConnectionError):
            Connection(ensemble.ports[1])

        reader = KazooClient(f"127.0.0.1:{ensemble.ports[1]}", read_only=True)
        reader.start(60)
        try:
            assert (reader.client_state, reader.get("/a")[0]) == (KeeperState.CONNECTED_RO, b"data")
            ensemble.start(2)
            wait_for(lambda: reader.client_state == KeeperState.CONNECTED, "a full session")
            assert reader.set("/a", b"").version == 1
        finally:
            reader.stop()
            reader.close()
