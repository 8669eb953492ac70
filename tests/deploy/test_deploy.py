"""The files in deploy/, and the Dockerfile."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing

import pytest
from support.child import print_log_tails
from support.containers import ROOT, SECRETS, Engine, from_compose, from_kubernetes
from support.namespaces import switched
from support.waiting import wait_for

# Each adds an item through one server, and prints how many there are.
ADD_ONE = {
    "run": f"""
import sys, jobs, zabfast
secret = {SECRETS["clients"]!r}
with zabfast.BlockingClient([sys.argv[1] + ":7001"], jobs.Jobs, secret=secret) as client:
    print(client.call(jobs.Jobs.put, "job"))
""",
    "serve": """
import sys, kazoo.client
client = kazoo.client.KazooClient(sys.argv[1] + ":2181")
client.start(60)
client.create("/jobs/job", makepath=True, sequence=True)
print(len(client.get_children("/jobs")))
client.stop()
""",
}


@pytest.fixture
def engine(tmp_path):
    if os.geteuid() or not all(map(shutil.which, ("ip", "bwrap", "setpriv"))):
        pytest.skip("it needs root, iproute2 and bubblewrap")
    namespaces = range(1, 8)
    with switched(namespaces), closing(Engine(tmp_path, namespaces)) as engine:
        yield engine
    print_log_tails(tmp_path)


@pytest.mark.parametrize("kind", ADD_ONE)
@pytest.mark.parametrize("read", [from_compose, from_kubernetes])
def test_one_voter_grows_to_three_and_outlives_an_emptied_volume(engine, read, kind):
    def add_one(container):
        wait_for(lambda: all(engine.probe(container.name)), f"the probes of {container.name}")
        return int(engine.python(ADD_ONE[kind], container.name))

    [alone] = read(kind, 1)
    engine.start(alone)
    assert add_one(alone) == 1

    # The newcomers are alive but not ready, until the first has restarted with the longer list.
    first, second, third = read(kind, 3)
    engine.start(second)
    engine.start(third)
    wait_for(lambda: (engine.volume(third) / "node" / "state").exists(), "a newcomer to start")
    waiting = [False] + [True] * (len(third.probes) - 1)
    wait_for(lambda: list(engine.probe(third.name)) == waiting, "its probes to say that it waits")
    assert engine.stop(first.name) == 0
    engine.start(first)
    assert [add_one(each) for each in (second, third, first)] == [2, 3, 4]

    engine.stop(first.name, signal.SIGKILL)
    shutil.rmtree(engine.volume(first))
    engine.start(first)
    assert add_one(first) == 5

    # Without the second, writes need the votes of both the newcomer and the emptied node.
    assert engine.stop(second.name) == 0
    assert add_one(third) == 6


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    unit = tmp_path / "zabfast.service"
    unit.write_text((ROOT / "deploy" / unit.name).read_text().replace("/opt/zabfast", sys.prefix))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    # An unknown key is only a warning, and other units may have warnings too.
    faults = [line for line in done.stderr.splitlines() if unit.name in line]
    assert (done.returncode, faults) == (0, [])
