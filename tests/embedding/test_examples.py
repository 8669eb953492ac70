"""Each example in docs/, as three real processes, through a leader kill and a full restart."""

import contextlib
import http.client
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.waiting import wait_for

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "docs" / "examples"
IDS = (1, 2, 3)


class Example:
    """Runs a program unchanged but for its loopback address, which keeps its ports private."""

    def __init__(self, directory, source):
        self.directory = directory
        self.host = "127.{}.{}.{}".format(*random.SystemRandom().sample(range(1, 255), 3))
        (directory / "example.py").write_text(source.replace("127.0.0.1", self.host))
        self.command = [sys.executable, "-P", "example.py"]
        self.processes = {}

    def start(self, *ids):
        for id in ids:
            with self.file(id, "out").open("w") as out, self.file(id, "log").open("w") as log:
                self.processes[id] = subprocess.Popen(
                    [*self.command, str(id)],
                    cwd=self.directory,
                    stdin=subprocess.PIPE,
                    stdout=out,
                    stderr=log,
                    bufsize=0,
                )

    def kill(self, *ids):
        with contextlib.ExitStack() as reaping:
            for id in ids:
                reaping.enter_context(self.processes.pop(id)).kill()

    def kill_leader(self):
        """Gives the two that are left."""

        def leader():
            command = [sys.executable, "-P", "-m", "zabfast", "status", "--json"]
            asked = subprocess.run([*command, f"{self.host}:7001"], capture_output=True)
            if asked.returncode:
                return None
            # Until a new node has met the others, it cannot help to elect the next leader.
            status = json.loads(asked.stdout)
            members = status, *status["peers"].values()
            return not any(each["problem"] for each in members) and status["leader"]

        self.kill(wait_for(leader, "a settled cluster"))
        return list(self.processes)

    def file(self, id, kind):
        return self.directory / f"{id}.{kind}"

    def lines(self, *ids):
        """The whole lines that these have printed since they last started."""
        for id, process in self.processes.items():
            assert process.poll() is None, self.file(id, "log").read_text()
        return [line for id in ids for line in self.file(id, "out").read_text().split("\n")[:-1]]

    def ask(self, id, *requests):
        """Types lines, and gives the line that answers each."""
        before = len(self.lines(id))
        self.processes[id].stdin.write("".join(f"{each}\n" for each in requests).encode())
        wait_for(lambda: len(self.lines(id)) == before + len(requests), "answers")
        return self.lines(id)[before:]


@pytest.fixture
def launch(tmp_path):
    with contextlib.ExitStack() as stack:

        def launch(source):
            example = Example(tmp_path, source)
            stack.callback(lambda: example.kill(*example.processes))
            example.start(*IDS)
            return example

        yield launch


def source_of(name):
    return (EXAMPLES / f"{name}.py").read_text()


def test_the_job_queue_is_short_and_runs_as_pasted(tmp_path):
    source = source_of("job_queue")
    assert len(source.splitlines()) <= 20
    command = Example(tmp_path, source).command
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stdout, done.stderr) == (0, "resize cat.png\n", "")


def test_the_readme_opens_with_the_job_queue():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    if not blocks:
        pytest.skip("the README has no Python yet")
    assert blocks[0] == source_of("job_queue")


ONE_NODE_A_PROCESS = """
import sys
id = int(sys.argv[1])
with BlockingNode(Config(id, f"data/{id}", voters), Jobs()) as node:
    for line in sys.stdin:
        name, *arguments = line.split()
        print(node.call(getattr(Jobs, name), *arguments), flush=True)
"""


def test_job_queue(launch):
    queue = launch(source_of("job_queue").partition("a, b, c =")[0] + ONE_NODE_A_PROCESS)
    queue.ask(1, "put a", "put b", "put c")
    first, second = queue.kill_leader()
    assert queue.ask(first, "take", "put d") == ["a", "None"]
    assert queue.ask(second, "take") == ["b"]
    queue.kill(first, second)
    queue.start(*IDS)
    assert [queue.ask(id, "take") for id in IDS] == [["c"], ["d"], ["None"]]


def test_kv_store(launch):
    store = launch(source_of("kv_store"))

    def request(id, method, key, body=None, **headers):
        def attempt():
            connection = http.client.HTTPConnection(store.host, 8000 + id)
            with contextlib.closing(connection), contextlib.suppress(ConnectionRefusedError):
                connection.request(method, f"/{key}", body, headers)
                response = connection.getresponse()
                return response.status, response.read(), response.getheader("ETag")

        return wait_for(attempt, "the web server")

    _, _, blue = request(1, "PUT", "colour", b"blue")
    assert request(2, "PUT", "shape", b"round")[0] == 204
    assert request(3, "GET", "colour") == (200, b"blue", blue)
    first, second = store.kill_leader()
    _, _, red = request(first, "PUT", "colour", b"red", **{"If-Match": blue})
    assert request(second, "PUT", "colour", b"green", **{"If-Match": blue})[0] == 412
    assert request(second, "DELETE", "shape")[0] == 204
    store.kill(first, second)
    store.start(*IDS)
    for id in IDS:
        assert request(id, "GET", "colour") == (200, b"red", red)
        assert request(id, "GET", "shape")[0] == 404


def test_ticks(launch):
    stream = launch(source_of("ticks"))

    def printed(start, *ids):
        return [line for line in stream.lines(*ids) if line.startswith(start)]

    wait_for(lambda: all(printed("published", id) for id in IDS), "ticks from every node")
    survivors = stream.kill_leader()
    before = {id: len(printed("published", id)) for id in survivors}
    wait_for(lambda: all(len(printed("published", id)) > before[id] + 1 for id in before), "more")
    stream.kill(*survivors)
    published = {line.split()[-1] + ":" for line in printed("published", *IDS)}
    histories = [printed("at", id) for id in IDS]

    def replayed(id):
        lines = printed("at", id)
        complete = published <= {line.split()[1] for line in lines}
        return complete and len(lines) >= max(map(len, histories)) and lines

    stream.start(*IDS)
    for id in IDS:
        lines = wait_for(lambda id=id: replayed(id), "every acknowledged tick")
        assert [lines[: len(history)] for history in histories] == histories
        assert f": {1000 * len(lines)} ticks" in lines[-1]


def test_scheduler(launch):
    scheduler = launch(source_of("scheduler"))

    def turns(*ids):
        return [(int(line.split()[1]), int(line.split()[4])) for line in scheduler.lines(*ids)]

    wait_for(lambda: len(turns(*IDS)) >= 2, "two turns")
    scheduler.kill(max(IDS, key=lambda id: turns(id)[-1:]))
    survivors, last_token = list(scheduler.processes), max(turns(*IDS))[1]
    wait_for(lambda: max(turns(*IDS))[1] > last_token, "a turn under the next leader")
    scheduler.kill(*survivors)
    before = sorted(turns(*IDS))
    scheduler.start(*IDS)
    after = sorted(wait_for(lambda: turns(*IDS), "a turn after the restart"))
    numbers, tokens = zip(*before, *after, strict=True)
    assert list(numbers) == sorted(set(numbers))
    assert list(tokens) == sorted(tokens)
    assert after[0][1] > before[-1][1]


def test_sqlite_ledger(launch):
    ledger = launch(source_of("sqlite_ledger"))
    name = "n" * 500  # long entries soon make a snapshot due
    assert ledger.ask(1, "bank alice 500", *[f"alice {name} 1"] * 50) == ["done"] * 51
    first, second = ledger.kill_leader()
    assert "not overdrawn" in ledger.ask(first, "alice bob 451")[0]
    assert ledger.ask(second, *[f"alice {name} 1"] * 150) == ["done"] * 150
    ledger.kill(first, second)
    assert list((ledger.directory / "ledger" / str(first)).rglob("*snap*"))
    ledger.start(*IDS)
    for id in IDS:
        assert json.loads(ledger.ask(id, "")[0]) == {"alice": 300, "bank": -500, name: 200}
