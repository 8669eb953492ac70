"""Imports without an engine: the result goes straight into a rig's server."""

import io

from support.zkrig import Rig

from zabfast._admin.meter import Meter
from zabfast.zookeeper.migration.history import read_history
from zabfast.zookeeper.migration.source import Source
from zabfast.zookeeper.sessions.snapshot import Snapshot


def history_of(*zookeepers, **options):
    return read_history([Source(each.data_dir) for each in zookeepers], Meter(), **options)


def serve(history, **settings):
    rig = Rig(**settings)
    rig.service.node.machine.restore(io.BytesIO(b"".join(Snapshot(history.state))))
    rig.zxid = (history.state.zxid >> 32) + 1 << 32
    return rig


async def tree_of(client, path=""):
    """By path: the data, the ACL and the Stat. It leaves out what is under /zookeeper."""
    data, stat = await client.call("getData", path or "/", False)
    acl, _ = await client.call("getACL", path or "/")
    tree = {path: (data, acl, stat)}
    for name in await client.call("getChildren", path or "/", False):
        if (path, name) != ("", "zookeeper"):
            tree |= await tree_of(client, f"{path}/{name}")
    return tree


def true_tree(zookeeper):
    paths = [path for path in zookeeper.nodes if not path.startswith("/zookeeper")]
    return {path: zookeeper.seen(path) for path in paths}


async def assert_imports_exactly(zookeeper, *others):
    history = history_of(*others, zookeeper)
    assert await tree_of(await serve(history).connect()) == true_tree(zookeeper)
    assert {id: each.timeout for id, each in history.state.sessions.items()} == zookeeper.sessions
    assert history.last_zxid == zookeeper.zxid
    return history
