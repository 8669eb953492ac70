"""The four changes that a tree can undergo: their effect on Stat fields, and their events.

Callers have checked that a change is allowed. Between `begin` and `commit`, changes can be rolled
back and the listener hears of none of them.
"""

cimport cython
from libc.stdint cimport UINT32_MAX, uint32_t

from zabfast.zookeeper.tree.store cimport ROOT
from zabfast.zookeeper.tree.znode cimport Stat, Znode, data_of, new_znode, path_of
from zabfast.zookeeper.wire.codes cimport CHILDREN_CHANGED, CREATED, DATA_CHANGED, DELETED
from zabfast.zookeeper.wire.jute cimport copied, span
from zabfast.zookeeper.wire.paths cimport parent_of


cdef class TreeListener:
    cdef int znode_changed(self, Event event, Span path, Acl acl) except -1:
        return 0

    cdef int quota_exceeded(self, subtree, what, wanted, limit, bint is_hard) except -1:
        return 0


@cython.final
@cython.no_gc
cdef class Undo:
    """A znode and its parent, as one change found them."""

    cdef Event event
    cdef bytes path
    cdef bytes data
    cdef Acl acl
    cdef Acl parent_acl
    cdef Stat stat
    cdef Stat parent_stat


@cython.final
cdef class Changes:
    """Set `zxid` and `time` (in ms) to those of the entry before each use."""

    def __init__(self, Tree tree, TreeListener listener):
        self.tree = tree
        self.listener = listener

    cdef int32_t create(
        self, int32_t parent, Span path, Span data, Acl acl, int64_t owner
    ) except -1:
        cdef Stat stat = Stat(self.zxid, self.zxid, self.zxid, self.time, self.time, owner, 0, 0, 0)
        cdef int32_t slot = self.tree.add(parent, new_znode(path, data, acl, &stat))
        self._record(CREATED, slot)
        cdef Stat* parent_stat = self.tree.edit(parent)
        parent_stat.created += 1
        parent_stat.pzxid = self.zxid
        return slot

    cdef int delete(self, int32_t slot) except -1:
        self._record(DELETED, slot)
        self.tree.edit(self.tree.slots[slot].parent).pzxid = self.zxid
        return self.tree.remove(slot)

    cdef int set_data(self, int32_t slot, Span data) except -1:
        self._record(DATA_CHANGED, slot)
        cdef Stat* stat = self.tree.edit(slot)
        stat.version = successor(stat.version)
        stat.mzxid = self.zxid
        stat.mtime = self.time
        return self.tree.rewrite(slot, data, <Acl>self.tree.slots[slot].node.acl)

    cdef int set_acl(self, int32_t slot, Acl acl) except -1:
        """Fires no watch, and a multi cannot hold it, so it leaves no record."""
        cdef Stat* stat = self.tree.edit(slot)
        stat.aversion = successor(stat.aversion)
        return self.tree.rewrite(slot, data_of(self.tree.slots[slot].node), acl)

    cdef int begin(self) except -1:
        self.journal = []
        return 0

    cdef int commit(self) except -1:
        cdef Undo undo
        journal, self.journal = self.journal, None
        for undo in journal:
            self._fire(undo.event, span(undo.path), undo.acl, undo.parent_acl)
        return 0

    cdef int roll_back(self) except -1:
        cdef Undo undo
        cdef Span path, data
        cdef int32_t parent
        journal, self.journal = self.journal, None
        for undo in reversed(journal):
            path = span(undo.path)
            data = Span(NULL, 0) if undo.data is None else span(undo.data)
            parent = self.tree.find(parent_of(path))
            self.tree.edit(parent)[0] = undo.parent_stat
            if undo.event == CREATED:
                self.tree.remove(self.tree.find(path))
            elif undo.event == DELETED:
                self.tree.add(parent, new_znode(path, data, undo.acl, &undo.stat))
            else:
                self.tree.edit(self.tree.find(path))[0] = undo.stat
                self.tree.rewrite(self.tree.find(path), data, undo.acl)
        return 0

    cdef int _record(self, Event event, int32_t slot) except -1:
        # Firing ahead of the change is safe: it only queues bytes, and the change cannot fail.
        cdef Znode* node = self.tree.slots[slot].node
        cdef Znode* parent = self.tree.slots[max(self.tree.slots[slot].parent, ROOT)].node
        if self.journal is None:
            return self._fire(event, path_of(node), <Acl>node.acl, <Acl>parent.acl)
        cdef Undo undo = Undo.__new__(Undo)
        undo.event = event
        undo.path = copied(path_of(node))
        if event != CREATED and node.data_size >= 0:
            undo.data = copied(data_of(node))
        undo.acl, undo.parent_acl = <Acl>node.acl, <Acl>parent.acl
        undo.stat, undo.parent_stat = node.stat, parent.stat
        self.journal.append(undo)
        return 0

    cdef int _fire(self, Event event, Span path, Acl acl, Acl parent_acl) except -1:
        self.listener.znode_changed(event, path, acl)
        if event != DATA_CHANGED:
            self.listener.znode_changed(CHILDREN_CHANGED, parent_of(path), parent_acl)
        return 0


cdef inline uint32_t successor(uint32_t version) noexcept:
    """Versions wrap, but skip -1, which a request uses to match any version."""
    return 0 if version == UINT32_MAX - 1 else version + 1u
