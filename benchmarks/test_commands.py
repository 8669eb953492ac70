"""The `zabfast` command and its server, as whole processes."""

import itertools
import subprocess
from contextlib import closing

import pytest
from rig import migration
from rig.cluster import Cluster
from rig.engine import fill
from rig.machines import Setup
from support.ensemble import Ensemble
from support.operations import COMMAND
from support.zkfiles import ZooKeeper
from support.zkwire import OPEN_ACL, Connection, Event, request

ROUNDS = 3
ENTRIES = 100_000
REQUESTS = {
    "create": request("create", "/a/n", bytes(100), OPEN_ACL, 2),
    "setData": request("setData", "/a", bytes(100), -1),
    "getData": request("getData", "/a", False),
    "exists": request("exists", "/a", False),
    "sync": request("sync", "/a"),
}

pytestmark = pytest.mark.benchmark(group="commands")


def zabfast(*arguments):
    return subprocess.check_output([*COMMAND, *map(str, arguments)], text=True)


def fresh_names(root):
    return (root / f"new-{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), Setup(machine=None)) as cluster:
        fill(cluster, ENTRIES)
        yield cluster


@pytest.fixture(scope="module")
def backup(cluster):
    zabfast("backup", cluster.address(1), file := cluster.root / "backup.zab")
    return file


@pytest.fixture(scope="module")
def ensemble(tmp_path_factory):
    with Ensemble(tmp_path_factory.mktemp("ensemble")) as ensemble:
        with closing(Connection(ensemble.ports[1])) as client:
            client.call("create", "/a", bytes(100), OPEN_ACL, 0)
        yield ensemble


@pytest.fixture
def client(ensemble):
    with closing(Connection(ensemble.ports[1])) as client:
        yield client


def restore(backup, directory):
    return zabfast("restore", backup, directory, "--id=1", "--voter=1=127.0.0.1:7001", "--json")


def test_status(benchmark, cluster):
    assert "leads" in benchmark.pedantic(zabfast, ("status", cluster.address(1)), rounds=ROUNDS)


def test_backup_of_100k_entries(benchmark, cluster, tmp_path):
    files = fresh_names(tmp_path)
    benchmark.pedantic(lambda: zabfast("backup", cluster.address(1), next(files)), rounds=ROUNDS)
    assert (tmp_path / "new-0").stat().st_size > ENTRIES * 100


def test_restore_of_100k_entries(benchmark, backup, tmp_path):
    folders = fresh_names(tmp_path)
    assert "zxid" in benchmark.pedantic(lambda: restore(backup, next(folders)), rounds=ROUNDS)


@pytest.mark.parametrize(("command", "lines"), [("verify", 1), ("dump", ENTRIES), ("recover", 1)])
def test_offline_on_100k_entries(benchmark, backup, tmp_path, command, lines):
    restore(backup, tmp_path)
    output = benchmark.pedantic(zabfast, (command, tmp_path, "--json"), rounds=ROUNDS)
    assert output.count("\n") >= lines


def test_import_of_20k_znodes(benchmark, tmp_path):
    def bring_over():
        zoo_cfg = Ensemble(next(folders), 1).root / "1.cfg"
        return zabfast("import", old.data_dir, zoo_cfg, "--data-log-dir", old.data_dir)

    old, folders = ZooKeeper(tmp_path / "old", epoch=0), fresh_names(tmp_path)
    migration.write_snapshot(old, 20_000)
    assert "Imported 20," in benchmark.pedantic(bring_over, rounds=ROUNDS)


def test_compare(benchmark, ensemble):
    addresses = ensemble.hosts.split(",")[:2]
    output = benchmark.pedantic(zabfast, ("compare", *addresses, "--json"), rounds=ROUNDS)
    assert '"unequal":0' in output.replace(" ", "")


@pytest.mark.parametrize("each", REQUESTS.values(), ids=[*REQUESTS])
@pytest.mark.benchmark(group="three servers, one request")
def test_request(benchmark, client, each):
    [reply] = benchmark.pedantic(lambda: list(client.pipeline([each])), rounds=200)
    assert reply.error == 0


@pytest.mark.benchmark(group="three servers, one request")
def test_watch(benchmark, client):
    requests = [request("exists", "/a", True), REQUESTS["setData"]]
    _, event, _ = benchmark.pedantic(lambda: list(client.pipeline(requests)), rounds=200)
    assert isinstance(event, Event)
