"""Walks two servers' trees side by side."""

from collections.abc import Iterator
from typing import NamedTuple

from zabfast.zookeeper.migration.client import NO_AUTH, NO_NODE, Client, Stat, Znode

_BATCH_PATHS = 256
_BATCH_BYTES = 16 * 1024  # of paths: the requests fit in the socket while the server answers

# /zookeeper/config describes each ensemble itself. 3.4 lacks it, which shows in its parent.
_CONFIG = b"/zookeeper/config"
_NOT_COMPARED = {(b"/zookeeper", "cversion"), (b"/zookeeper", "numChildren")}


class Difference(NamedTuple):
    """`field` is data, acl or one of Stat's. Or it is `exists` or `readable`, and then nothing at
    or below `path` was compared."""

    path: bytes
    field: str
    first: object
    second: object


def compare_trees(first: Client, second: Client) -> Iterator[list[Difference]]:
    """The differences at each path, which are none if the servers agree there."""
    waiting = [b"/"]
    while waiting:
        paths = _take_batch(waiting)
        first.ask(paths)
        second.ask(paths)
        answers = zip(paths, first.answers(len(paths)), second.answers(len(paths)), strict=True)
        for path, one, other in answers:
            if isinstance(one, Znode) and isinstance(other, Znode):
                names = sorted({*one.children, *other.children}, reverse=True)
                below = (path.rstrip(b"/") + b"/" + name for name in names)
                waiting += (child for child in below if child != _CONFIG)
                yield _differences(path, one, other)
            elif NO_NODE in (one, other):
                yield [Difference(path, "exists", one != NO_NODE, other != NO_NODE)]
            else:
                yield [Difference(path, "readable", one != NO_AUTH, other != NO_AUTH)]


def _take_batch(waiting: list[bytes]) -> list[bytes]:
    paths: list[bytes] = []
    size = 0
    while waiting and len(paths) < _BATCH_PATHS and size < _BATCH_BYTES:
        paths.append(waiting.pop())
        size += len(paths[-1])
    return paths


def _differences(path: bytes, one: Znode, other: Znode) -> list[Difference]:
    if one[:3] == other[:3]:
        return []
    fields = zip(
        ("data", "acl", *Stat._fields),
        (one.data, one.acl, *one.stat),
        (other.data, other.acl, *other.stat),
        strict=True,
    )
    return [
        Difference(path, field, first, second)
        for field, first, second in fields
        if first != second and (path, field) not in _NOT_COMPARED
    ]
