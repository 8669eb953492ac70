"""Every way in which zabfast's answers may differ from ZooKeeper 3.8.0's, and why.

The random workload avoids these cases. Each is pinned here instead: a probe, and what
each server answers. An entry that stops being true fails the run.
"""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from support.zkwire import OPEN_ACL, Connection, Event, request

NOT_ASKED = object()
WRITE_ONLY = [(2, "world", "anyone")]


class Difference(NamedTuple):
    probe: Callable
    zookeeper: Any
    zabfast: Any


DIFFERENCES = []


def differs(zookeeper, zabfast):
    return lambda probe: DIFFERENCES.append(Difference(probe, zookeeper, zabfast))


# Later releases of ZooKeeper fixed these, and zabfast follows them.


@differs(zookeeper="create", zabfast="create2")
def create2_in_a_multi(client, path):
    """It answers with a Stat, as outside a multi (ZOOKEEPER-4026)."""
    return client.call("multi", request("create2", f"{path}/a", b"", OPEN_ACL, 0)).values[0].op


@differs(zookeeper=0, zabfast=-102)
def exists_needs_read(client, path):
    """A Stat is shown only to those who may read the node (ZOOKEEPER-2590)."""
    client.call("setACL", path, WRITE_ONLY, -1)
    return client.call("exists", path, False).error


@differs(zookeeper=1, zabfast=2)
def watches_of_several_modes_on_a_path(client, path):
    """A one-shot watch does not end a persistent one (ZOOKEEPER-4466)."""
    client.call("addWatch", path, 0)
    client.call("getData", path, True)
    heard = client.pipeline([request("setData", path, b"", -1)] * 2)
    return sum(isinstance(message, Event) for message in heard)


@differs(zookeeper=[0, -5], zabfast=[-121, 0])
def removing_a_persistent_watch(client, path):
    """It has a type of its own, and the types of one-shot watches miss it (ZOOKEEPER-4472)."""
    client.call("addWatch", path, 0)
    return [client.call("removeWatches", path, type).error for type in (2, 4)]


@differs(zookeeper=0, zabfast=-121)
def check_watches_of_a_path_that_others_watch(client, path):
    """Only the asker's own watches count (ZOOKEEPER-4466)."""
    with contextlib.closing(Connection(client.socket.getpeername()[1])) as other:
        other.call("getData", path, True)
        return client.call("checkWatches", path, 2).error


@differs(zookeeper=-103, zabfast=-6)
def check_outside_a_multi(client, path):
    """It is unimplemented (ZOOKEEPER-2623). 3.8.0 answers only if the check fails."""
    return client.call("check", path, 7).error


# These follow from what zabfast promises.


@differs(zookeeper=NOT_ASKED, zabfast=-102)
def a_write_pipelined_behind_set_acl(client, path):
    """Requests take effect in order. ZooKeeper uses the old ACL or the new, as its threads race."""
    create = request("create", f"{path}/a", b"", OPEN_ACL, 0)
    return list(client.pipeline([request("setACL", path, WRITE_ONLY, -1), create]))[-1].error


@differs(zookeeper=NOT_ASKED, zabfast=[-5, 0, 0])
def a_write_pipelined_behind_a_create_with_another_opcodes_flags(client, path):
    """The same race: until ZooKeeper has applied such a create, it goes by a false record of it."""
    requests = [
        request("multi", *(request("create", f"{path}/a", b"", OPEN_ACL, f) for f in (0, 5))),
        request("createContainer", f"{path}/a", b"", OPEN_ACL, 1),
        request("create", f"{path}/a/b", b"", OPEN_ACL, 0),
    ]
    return [reply.error for reply in client.pipeline(requests)]


def set_quota(client, path, limits):
    quota = f"/zookeeper/quota{path}"
    for name, data in ("", b""), ("/zookeeper_limits", limits), ("/zookeeper_stats", b""):
        client.call("create", quota + name, data, OPEN_ACL, 0)
    return f"{quota}/zookeeper_stats"


@differs(zookeeper=[0, 0], zabfast=[0, -125])
def a_multi_under_a_hard_limit(client, path):
    """Each write counts those before it, so neither a multi nor a pipeline can overshoot."""
    set_quota(client, path, b"count=-1,bytes=-1=;countHardLimit=2")
    creates = [request("create", f"{path}/n", b"", OPEN_ACL, 2)] * 2
    return [result.error for result in client.call("multi", *creates).values]


@differs(zookeeper=b"count=99,bytes=0", zabfast=b"count=1,bytes=0")
def writing_a_quotas_usage(client, path):
    """Usage is always counted from the tree, as ZooKeeper counts it only when it starts."""
    stats = set_quota(client, path, b"count=5,bytes=-1")
    client.call("setData", stats, b"count=99,bytes=0", -1)
    return client.call("getData", stats, False).values[0]


# Here ZooKeeper fails by an uncaught exception, and zabfast answers by the ordinary rules.


@differs(zookeeper=NOT_ASKED, zabfast=0)
def create_ttl_of_a_node_that_has_no_ttl(client, path):
    """With a negative TTL, it is a plain create. ZooKeeper 3.8.0 exits."""
    client.call("createTTL", f"{path}/a", b"", OPEN_ACL, 0, -1)
    return client.call("exists", path, False).error


@differs(zookeeper=-5, zabfast=0)
def a_repeated_auth_entry_with_a_null_id(client, path):
    """That id is ignored and duplicates are dropped. ZooKeeper trips over the null."""
    client.call("auth", 0, "digest", b"ann:pw")
    return client.call("setACL", path, [(31, "auth", None)] * 2, -1).error


@differs(zookeeper=NOT_ASKED, zabfast=[-5, -121, -8])
def a_null_path(client, path):
    """In a watch request or a multi, it is an ordinary error.

    ZooKeeper's answer depends on where it trips: it can be a success, or a malformed reply.
    """
    return [
        client.call("addWatch", None, 0).error,
        client.call("checkWatches", None, 3).error,
        client.call("multi", request("check", None, -1)).values[0].error,
    ]


def untrue(oracle, subject):
    """Probe both servers, and return the entries that do not hold."""
    found = []
    for probe, *answers in DIFFERENCES:
        for ensemble, answer in zip((oracle, subject), answers, strict=True):
            if answer is NOT_ASKED:
                continue
            with contextlib.closing(Connection(ensemble.ports[1])) as client:
                path = client.call("create", f"/{probe.__name__}", b"", OPEN_ACL, 0).values[0]
                if (got := probe(client, path)) != answer:
                    print(f"{probe.__name__}: {ensemble.root.name} gave {got!r}, not {answer!r}")
                    found.append(probe)
    print(f"{len(DIFFERENCES) - len(set(found))} of {len(DIFFERENCES)} listed differences hold")
    return found
