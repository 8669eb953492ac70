"""ZooKeeper's own clients against an ensemble. Run by name: `pytest tests/compat/clients.py`.

SERVER=zookeeper runs the same checks against ZooKeeper, which shows that they are fair.
"""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest
from support.ensemble import JAVA, Ensemble
from support.waiting import wait_for

JARS = "zookeeper slf4j-nop guava curator-client curator-framework curator-recipes"
CLASSPATH = ":".join(f"/usr/share/java/{name}.jar" for name in JARS.split())
ZKCLI = "/usr/share/zookeeper/bin/zkCli.sh"
CLI_MT = "/usr/lib/zookeeper/bin/cli_mt"


@pytest.fixture(scope="module")
def ensemble(tmp_path_factory):
    settings = {"extendedTypesEnabled": "true", "znode.container.checkIntervalMs": 200}
    server = os.environ.get("SERVER", "zabfast")
    with Ensemble(tmp_path_factory.mktemp("ensemble"), 3, server, settings) as ensemble:
        yield ensemble


class Shell:
    """An interactive program, with its output in a file."""

    def __init__(self, process, output):
        self.process = process
        self.output = output
        self.position = 0

    def expect(self, *texts):
        """Wait for output, after all that was expected before, that holds each of `texts`."""

        def arrived():
            exited = self.process.poll() is not None
            fresh = self.output.read_text(errors="replace")[self.position :]
            found = all(text in fresh for text in texts)
            assert found or not exited, f"it exited before saying {texts}"
            return found and max(fresh.index(text) + len(text) for text in texts)

        self.position += wait_for(arrived, texts, timeout=90)

    def say(self, line, *expected):
        print(line, file=self.process.stdin, flush=True)
        if expected:
            self.expect(*expected)


@pytest.fixture
def shell(tmp_path):
    output = tmp_path / "output"
    with contextlib.ExitStack() as stack:

        def start(*command):
            file = stack.enter_context(output.open("w"))
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
                text=True,
                start_new_session=True,
            )
            stack.enter_context(process)
            # zkCli.sh has Java as its child.
            stack.callback(
                lambda: process.poll() is None and os.killpg(process.pid, signal.SIGKILL)
            )
            return Shell(process, output)

        yield start
    print(output.read_text(errors="replace"))


def test_zkcli(ensemble, shell):
    cli = shell(ZKCLI, "-server", ensemble.hosts)
    cli.expect("SyncConnected")
    cli.say("create /cli hello", "Created /cli")
    cli.say("create /cli again", "Node already exists: /cli")
    cli.say("create -s -e /cli/e- x", "Created /cli/e-0000000000")
    cli.say("create -c /cli/container", "Created /cli/container")
    cli.say("create -t 600000 /cli/ttl", "Created /cli/ttl")
    cli.say("ls /cli", "[container, e-0000000000, ttl]")
    cli.say("getEphemerals /cli", "[/cli/e-0000000000]")
    cli.say("getAllChildrenNumber /cli", "3\n")
    cli.say("get -s -w /cli", "hello", "cversion = 3", "dataLength = 5", "numChildren = 3")
    cli.say("set -v 0 /cli world", "type:NodeDataChanged path:/cli")
    cli.say("set -v 0 /cli stale", "version No is not valid")
    cli.say("addWatch -m PERSISTENT_RECURSIVE /cli")
    cli.say("create /cli/ttl/deep", "type:NodeCreated path:/cli/ttl/deep")
    cli.say("removewatches /cli -a", "type:PersistentWatchRemoved path:/cli")
    cli.say("create /cli/secret x digest:ann:nothash=:cdrwa", "Created /cli/secret")
    cli.say("get /cli/secret", "Insufficient permission : /cli/secret")
    cli.say("addauth digest ann:pw")
    cli.say("whoami", "digest: ann", "ip: 127.0.0.1")
    cli.say("create /cli/mine x auth::cdrwa", "Created /cli/mine")
    cli.say("getAcl /cli/mine", "'digest,'ann:", ": cdrwa")
    cli.say("sync /cli", "Sync is OK")
    cli.say("config", f":participant;127.0.0.1:{ensemble.ports[3]}", "version=")
    cli.say("delete /cli/secret")
    cli.say("deleteall /cli")
    cli.say("stat /cli", "Node does not exist: /cli")


def test_c_client(ensemble, shell):
    cli = shell("stdbuf", "-oL", CLI_MT, "-h", ensemble.hosts)
    cli.expect("Got a new session id")
    cli.say("create /c", "name = /c")
    cli.say("create /c", "rc = -110")
    cli.say("create +es /c/e-", "name = /c/e-0000000000")
    cli.say("ls2 /c", "\te-0000000000", "version=0")
    cli.say("get /c", "value_len = 3", "new")
    cli.say("set /c hello", "CHANGED_EVENT state = CONNECTED_STATE for path /c", "version=1")
    cli.say("get /c", "value_len = 5", "hello")
    cli.say("delete /c", "rc = -111")
    cli.say("delete /c/e-0000000000", "CHILD_EVENT state = CONNECTED_STATE for path /c")
    cli.say("sync /c", "name = /c")
    cli.say("delete /c", "DELETED_EVENT state = CONNECTED_STATE for path /c")
    cli.say("exists /c", "Error -101 for /c")


@pytest.fixture
def curator(ensemble, shell):
    source = Path(__file__).with_name("CuratorCheck.java")
    return lambda check: shell(*JAVA, "-cp", CLASSPATH, source, ensemble.hosts, check)


@pytest.mark.parametrize("check", ["mutex", "latch", "ensemble"])
def test_curator(curator, check):
    curator(check).expect("passed")


def test_curator_cache_through_a_rolling_restart(ensemble, curator):
    program = curator("cache")
    program.expect("restart")
    for id in ensemble.ids:
        ensemble.stop(id)
        ensemble.start(id)
        ensemble.leader()
    program.say("", "passed")
