"""`zabfast import` of a large tree, from files in ZooKeeper 3.8's format."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator

from support.ensemble import Ensemble
from support.zkfiles import Znode, ZooKeeper, record, sealed
from support.zkwire import OPEN_ACL, pack

from rig.figures import Bench, Figures, require

_DATA = bytes(range(100))


def import_tree(bench: Bench, znodes: int, logged: bool) -> Figures:
    """The whole command. The znodes are all in the log, or else all in a snapshot."""
    with bench.scratch() as root:
        if (key := f"import-{znodes}-{logged}") not in bench.kept:
            bench.kept[key] = ZooKeeper(bench.root / key, epoch=0)
            (_write_log if logged else write_snapshot)(bench.kept[key], znodes)
        source, zoo_cfg = bench.kept[key].data_dir, Ensemble(root, 1).root / "1.cfg"
        command = [sys.executable, "-P", "-m", "zabfast", "import", source, zoo_cfg, "--json"]
        began = time.monotonic()
        done = subprocess.run([*command, "--data-log-dir", source], capture_output=True, text=True)
        seconds = time.monotonic() - began
    require(done.returncode == 0, done.stderr)
    report = json.loads(done.stdout)
    require(report["znodes"] > znodes and report["digest_matches"], "the tree is not whole")
    return {"import_s": seconds}


def _grow(zookeeper: ZooKeeper, count: int) -> Iterator[tuple[str, Znode, int]]:
    """Each new child of the root, and the tree's digest with it."""
    root = zookeeper.nodes[""]
    digest = zookeeper.digest() - root.digest(b"")
    for zxid in range(1, count + 1):
        path, node = f"/znode-{zxid:010}", Znode(_DATA, czxid=zxid, mzxid=zxid, pzxid=zxid)
        root.created = root.pzxid = zxid
        digest += node.digest(path.encode())
        yield path, node, digest + root.digest(b"")


def _write_log(zookeeper: ZooKeeper, count: int) -> None:
    rest = pack("bA?", _DATA, OPEN_ACL, False)
    with (zookeeper.folder / "log.1").open("wb") as log:
        log.write(b"ZKLG" + pack("iq", 2, 0))
        for path, node, digest in _grow(zookeeper, count):
            head = pack("qiqqis", 1, 0, node.czxid, 0, 1, path)
            log.write(record(head + rest + pack("iiq", node.czxid, 2, digest)))


def write_snapshot(zookeeper: ZooKeeper, count: int) -> None:
    grown, digest = [], 0
    for path, node, digest in _grow(zookeeper, count):  # noqa: B007
        grown.append(pack("s", path) + node.stored())
    head = b"ZKSN" + pack("iqii", 2, -1, 0, 1) + pack("qA", *next(iter(zookeeper.acls.items())))
    built_in = [pack("s", path) + node.stored() for path, node in zookeeper.nodes.items()]
    tree = sealed(b"".join([head, *built_in, *grown, pack("s", "/")]))
    (zookeeper.folder / f"snapshot.{count:x}").write_bytes(
        sealed(tree + pack("qiq", count, 2, digest))
    )
