"""The examples of docs/zookeeper.md, run as it and their docstrings say."""

import ast
import contextlib
import runpy
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from support.ensemble import Ensemble
from support.zkwire import Connection

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    # This caps the examples' sessions at two seconds.
    with Ensemble(tmp_path_factory.mktemp("server"), 1, settings={"tickTime": 100}) as server:
        yield server.hosts


@pytest.fixture
def start(hosts):
    with contextlib.ExitStack() as stack:

        def start(name, *arguments):
            command = [sys.executable, "-P", EXAMPLES / name, hosts, *arguments]
            process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def test_the_registry_follows_instances_that_start_stall_and_die(start):
    watcher = start("registry.py", "watch", "api")

    def shows(*addresses):
        return f"{list(addresses)}\n" in watcher.stdout  # reads up to that line

    assert shows()
    first = start("registry.py", "join", "api", "a:80")
    assert shows("a:80")
    second = start("registry.py", "join", "api", "b:80")
    assert shows("a:80", "b:80")
    first.kill()
    second.send_signal(signal.SIGSTOP)
    assert shows()
    second.send_signal(signal.SIGCONT)
    assert shows("b:80")


def test_the_embedding_snippet_serves(tmp_path):
    page = (EXAMPLES.parent / "zookeeper.md").read_text()
    code = page.partition("```python\n")[2].partition("```")[0]
    command = [sys.executable, "-P", "-u", "-c", code]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            _, port = ast.literal_eval(process.stdout.readline().removeprefix("listening on "))
            with contextlib.closing(Connection(port)) as client:
                assert client.call("getChildren", "/", False).values == (["zookeeper"],)
        finally:
            process.kill()


def test_the_resource_refuses_an_earlier_holder(start, tmp_path):
    database = tmp_path / "report.db"
    writers = {text: start("fenced_lock.py", database, text) for text in "abc"}
    tokens = {
        int(writer.stdout.read().removeprefix("stored with token ")): text
        for text, writer in writers.items()
    }
    assert len(tokens) == 3

    store = runpy.run_path(EXAMPLES / "fenced_lock.py")["store"]
    assert not store(database, min(tokens), "late")
    with contextlib.closing(sqlite3.connect(database)) as db:
        assert db.execute("SELECT token, text FROM report").fetchall() == [max(tokens.items())]
