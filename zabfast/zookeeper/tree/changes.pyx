"""The four changes that a tree can undergo: their effect on Stat fields, and their events.

Callers have checked that a change is allowed. Between `begin` and `commit`, changes can be rolled
back and the listener hears of none of them.
"""

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport UINT32_MAX, uint32_t

from zabfast.zookeeper.tree.store cimport ROOT
from zabfast.zookeeper.tree.znode cimport (
    Stat, Znode, copy_of, data_of, free_znode, new_znode, path_of,
)
from zabfast.zookeeper.wire.codes cimport CHILDREN_CHANGED, CREATED, DATA_CHANGED, DELETED
from zabfast.zookeeper.wire.jute cimport put_raw
from zabfast.zookeeper.wire.paths cimport parent_of


cdef class TreeListener:
    cdef int znode_changed(self, Event event, Span path, Acl acl) except -1:
        return 0

    cdef int quota_exceeded(self, subtree, what, wanted, limit, bint is_hard) except -1:
        return 0


cdef struct Undo:  # a znode and its parent, as one change found them
    Event event
    Znode* node  # a copy
    # Borrowed. Only deleting the parent could free it, and then that change's copy holds it.
    PyObject* parent_acl
    Stat parent_stat


@cython.final
cdef class Changes:
    """Set `zxid` and `time` (in ms) to those of the entry before each use."""

    def __init__(self, Tree tree, TreeListener listener):
        self.tree = tree
        self.listener = listener
        self.journal = Buffer()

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
        self.is_tentative = True
        return 0

    cdef int commit(self) except -1:
        cdef Undo* undo = <Undo*>self.journal.data
        cdef Undo* end = <Undo*>(self.journal.data + self.journal.size)
        while undo != end:
            self._fire(undo.event, path_of(undo.node), <Acl>undo.node.acl, <Acl>undo.parent_acl)
            undo += 1
        self._end()
        return 0

    cdef int roll_back(self) except -1:
        cdef Undo* undo = <Undo*>(self.journal.data + self.journal.size)
        cdef Znode* old
        cdef int32_t slot, parent
        while undo != <Undo*>self.journal.data:
            undo -= 1
            old = undo.node
            slot, parent = self.tree.find(path_of(old)), self.tree.find(parent_of(path_of(old)))
            self.tree.edit(parent)[0] = undo.parent_stat
            if undo.event == CREATED:
                self.tree.remove(slot)
            elif undo.event == DELETED:
                self.tree.add(parent, copy_of(old))
            else:
                self.tree.edit(slot)[0] = old.stat
                self.tree.rewrite(slot, data_of(old), <Acl>old.acl)
        self._end()
        return 0

    cdef void _end(self) noexcept:
        cdef size_t index
        for index in range(self.journal.size // sizeof(Undo)):
            free_znode((<Undo*>self.journal.data)[index].node)
        self.journal.discard(self.journal.size)
        self.is_tentative = False

    cdef int _record(self, Event event, int32_t slot) except -1:
        # Firing ahead of the change is safe: it only queues bytes, and the change cannot fail.
        cdef Znode* node = self.tree.slots[slot].node
        cdef Znode* parent = self.tree.slots[max(self.tree.slots[slot].parent, ROOT)].node
        if not self.is_tentative:
            return self._fire(event, path_of(node), <Acl>node.acl, <Acl>parent.acl)
        cdef Undo undo
        undo.event, undo.node = event, copy_of(node)
        undo.parent_acl, undo.parent_stat = parent.acl, parent.stat
        return put_raw(self.journal, &undo, sizeof(Undo))

    cdef int _fire(self, Event event, Span path, Acl acl, Acl parent_acl) except -1:
        self.listener.znode_changed(event, path, acl)
        if event != DATA_CHANGED:
            self.listener.znode_changed(CHILDREN_CHANGED, parent_of(path), parent_acl)
        return 0


cdef inline uint32_t successor(uint32_t version) noexcept:
    """Versions wrap, but skip -1, which a request uses to match any version."""
    return 0 if version == UINT32_MAX - 1 else version + 1u
