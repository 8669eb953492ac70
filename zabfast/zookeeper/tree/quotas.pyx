"""Quotas. /zookeeper/quota/P/zookeeper_limits limits the subtree P, and zookeeper_stats beside it
shows what P uses.

Usage is never stored. Every znode knows the count and the bytes of its descendants, so the figures
are right in any tree, whether it came from the log, a snapshot or an import.
"""

import re
from functools import lru_cache

from libc.stdint cimport int32_t

from zabfast.zookeeper.tree.store cimport QUOTA
from zabfast.zookeeper.tree.znode cimport NOWHERE, Znode, data_of, path_of
from zabfast.zookeeper.wire.jute cimport copied, span

cdef bytes ROOT = b"/zookeeper/quota"
cdef bytes LIMITS = b"/zookeeper_limits"
cdef bytes STATS = b"/zookeeper_stats"

cdef enum:
    MAX_LIMITS_BYTES = 1024  # ZooKeeper's tools write under 150


cdef bytes usage_text(Tree tree, Span usage_node):
    """What a read of that node gives in place of its data."""
    count, size = usage(tree, copied(usage_node).removeprefix(ROOT).removesuffix(STATS))
    return f"count={count},bytes={size}".encode()


cdef bint exceeds_quota(Changes changes, Span path, int64_t count, int64_t size) except -1:
    """Whether a hard limit forbids this growth at `path`. The listener hears of soft ones too."""
    cdef Tree tree = changes.tree
    if not tree.slots[QUOTA].node.children:
        return False
    subtree = nearest_quota(tree, copied(path))
    if not subtree or find(tree, ROOT + subtree + STATS) == NOWHERE:
        return False
    rows = zip(("count", "bytes"), (count, size), usage(tree, subtree), limits(tree, subtree))
    for what, growth, used, (limit, is_hard) in rows:
        if growth and 0 <= limit < used + growth:
            changes.listener.quota_exceeded(subtree, what, used + growth, limit, is_hard)
            if is_hard:
                return True
    return False


def all_quotas(Tree tree):
    """For each quota: its subtree, the count and the bytes in use, and their limits or -1."""
    cdef int32_t slot
    found, slots = [], [QUOTA]
    while slots:
        slot = tree.slots[slots.pop()].first_child
        while slot != NOWHERE:
            slots.append(slot)
            path = copied(path_of(tree.slots[slot].node))
            if path.endswith(LIMITS) and path != ROOT + LIMITS:
                subtree = path.removeprefix(ROOT).removesuffix(LIMITS)
                (most_count, _), (most_bytes, _) = limits(tree, subtree)
                found.append((subtree, *usage(tree, subtree), most_count, most_bytes))
            slot = tree.slots[slot].next_sibling
    return found


cdef bytes nearest_quota(Tree tree, bytes path):
    """The deepest of `path` and its ancestors that has limits, or nothing. The root has none."""
    cdef bytes nearest = b"", prefix = b""
    for name in path.split(b"/")[1:]:
        prefix += b"/" + name
        if not name or find(tree, ROOT + prefix) == NOWHERE:
            break
        if find(tree, ROOT + prefix + LIMITS) != NOWHERE:
            nearest = prefix
    return nearest


cdef inline int32_t find(Tree tree, bytes path) noexcept:
    return tree.find(span(path))


cdef tuple usage(Tree tree, bytes subtree):
    cdef int32_t slot = find(tree, subtree)
    if slot == NOWHERE:
        return 0, 0
    cdef Znode* node = tree.slots[slot].node
    return 1 + node.descendants, data_of(node).size + node.descendant_bytes


cdef tuple limits(Tree tree, bytes subtree):
    cdef Span text = data_of(tree.slots[find(tree, ROOT + subtree + LIMITS)].node)
    return parse_limits(copied(text) if text.size <= MAX_LIMITS_BYTES else b"")


@lru_cache(1024)
def parse_limits(bytes text):
    """(limit, is_hard) for the count and for the bytes. What is absent or garbled is -1.

    The text is like `count=5,bytes=-1=;byteHardLimit=-1;countHardLimit=9`.
    """
    given = dict(re.findall(rb"(?:^|[,;])(\w+)=([+-]?\d{1,19})(?=[,;=]|\Z)", text))
    found = []
    for soft, hard in (b"count", b"countHardLimit"), (b"bytes", b"byteHardLimit"):
        is_hard = int(given.get(hard, -1)) >= 0
        found.append((int(given.get(hard if is_hard else soft, -1)), is_hard))
    return tuple(found)
