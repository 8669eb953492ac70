"""The server's state, while a ZooKeeper's snapshot and log are played into it.

ZooKeeper writes a snapshot while transactions go on, so each znode in it dates from some moment at
or after the zxid in its name. Replaying the log from that zxid gives the exact tree all the same,
because every step here assigns and none adds:

- A znode that a create finds in its way is from the future, as are any children that a delete
  finds. They go, and later transactions make them again.
- A znode that a step needs and does not find was deleted before the snapshot got to it. That delete
  is still to come, so the step is skipped.
"""

from zabfast import ConfigError
from zabfast.zookeeper.migration.passwords import password_of
from zabfast.zookeeper.sessions.entries import fingerprint

cimport cython
from libc.stdint cimport INT64_MIN

from zabfast.zookeeper.sessions.state cimport Session
from zabfast.zookeeper.tree.acl cimport for_everyone, interned
from zabfast.zookeeper.tree.store cimport CONFIG
from zabfast.zookeeper.tree.znode cimport (
    CONTAINER, MAX_TTL, NOWHERE, PERSISTENT, Znode, data_of, is_session, new_znode, path_of,
)
from zabfast.zookeeper.wire.jute cimport copied, same, span
from zabfast.zookeeper.wire.paths cimport is_valid, parent_of

# How ZooKeeper stores an owner that is no session. A TTL fills the low 40 bits.
cdef int64_t STORED_CONTAINER = INT64_MIN
cdef int64_t STORED_TTL = -2**56
cdef int64_t STORED_EARLY_TTL = INT64_MIN  # only 3.5.3 made these


@cython.final
cdef class Draft:
    """The readers keep these up to date:

    - `zxid`, the last transaction applied, and `epoch_ends`, the last of each epoch.
    - `horizon`, the latest transaction of which the snapshot shows a trace.
    - `digest`, what ZooKeeper's digest of the tree should now be, with the file and the offset that
      say so. None if nothing does.
    """

    def __cinit__(self):
        self.state = State()
        self.tree = self.state.tree
        self.epoch_ends = {}
        self.early_ttls = set()  # by czxid
        self.unusable = {}  # stand-ins for access lists, with what is wrong with each
        self.recent_acl = for_everyone(31)

    def end_orphans(self):
        """Delete the ephemeral nodes of no session, as ZooKeeper does on starting. Count them."""
        before = self.tree.count
        for owner in list(self.tree.owned):
            if is_session(owner) and owner not in self.state.sessions:
                self.close_session(owner)
        return before - self.tree.count

    def finish(self, int64_t zxid):
        """Make this a state at `zxid` that a server can run, or say which znode prevents that."""
        cdef Session session
        cdef const Znode* node
        for slot in range(self.tree.used):
            node = self.tree.slots[slot].node
            if not node:
                continue
            if not is_valid(path_of(node)):
                raise refusal(node, "its path has a character that ZooKeeper has since forbidden")
            if node.children and is_session(node.stat.owner):
                raise refusal(node, "it is ephemeral and yet has children")
            if <Acl>node.acl in self.unusable:
                raise refusal(node, self.unusable[<Acl>node.acl])
        self.state.zxid = zxid
        for session in self.state.sessions.values():
            session.claim = session.touched = zxid
            session.password_hash = fingerprint(password_of(session.id))

    cdef Acl acl(self, Span wire):
        if not same(wire, span(self.recent_acl.wire)):
            try:
                self.recent_acl = interned(copied(wire))
            except ValueError as error:
                return self.unusable_acl(str(error))
        return self.recent_acl

    cdef Acl unusable_acl(self, str why):
        """A later transaction may replace the list, so only `finish` objects to this."""
        cdef Acl stand_in = Acl.__new__(Acl)
        self.unusable[stand_in] = why
        return stand_in

    cdef int put(self, Span path, Span data, Acl acl, const Stat* stat) except -1:
        """Set a znode, in place of whatever is at its path. Its parent must exist."""
        cdef int32_t slot = self.tree.find(path)
        if NOWHERE < slot <= CONFIG:
            self.tree.edit(slot)[0] = stat[0]
            self.tree.edit(slot).owner = PERSISTENT
            return self.tree.rewrite(slot, data, acl)
        self._prune(slot)
        self.tree.add(self.tree.find(parent_of(path)), new_znode(path, data, acl, stat))
        return 0

    cdef int create(
        self, Span path, Span data, Acl acl, const Stat* stat, uint32_t created
    ) except -1:
        """`created` is the parent's sequence counter afterwards."""
        cdef Stat* parent = self._touch_parent(path)
        if parent:
            parent.created = created
            self.put(path, data, acl, stat)
        return 0

    cdef int delete(self, Span path) except -1:
        self._touch_parent(path)
        return self._prune(self.tree.find(path))

    cdef int set_data(self, Span path, Span data, uint32_t version, int64_t time) except -1:
        cdef int32_t slot = self.tree.find(path)
        if slot == NOWHERE:
            return 0
        cdef Stat* stat = self.tree.edit(slot)
        stat.version, stat.mzxid, stat.mtime = version, self.zxid, time
        return self.tree.rewrite(slot, data, <Acl>self.tree.slots[slot].node.acl)

    cdef int set_acl(self, Span path, Acl acl, uint32_t version) except -1:
        cdef int32_t slot = self.tree.find(path)
        if slot == NOWHERE:
            return 0
        self.tree.edit(slot).aversion = version
        return self.tree.rewrite(slot, data_of(self.tree.slots[slot].node), acl)

    cdef int open_session(self, int64_t id, int32_t timeout) except -1:
        cdef Session session = Session()
        session.id, session.timeout = id, timeout
        self.state.sessions[id] = session
        return 0

    cdef int close_session(self, int64_t id) except -1:
        self.state.sessions.pop(id, None)
        for path in self.state.ephemerals_of(id):
            self.delete(span(path))
        return 0

    cdef int64_t owner_from(self, int64_t stored, int64_t czxid) except? -2:
        """Our form of an owner in a snapshot."""
        # Servers 128 and 255 can make session ids that look like TTLs.
        if stored >= 0 or stored in self.state.sessions:
            return stored
        if stored == STORED_CONTAINER:
            return CONTAINER
        if stored & ~MAX_TTL == STORED_EARLY_TTL:
            self.early_ttls.add(czxid)
        elif stored & ~MAX_TTL != STORED_TTL:
            return stored
        return CONTAINER - (stored & MAX_TTL)

    cdef int64_t stored_owner(self, const Stat* stat) except? -2:
        """The inverse of `owner_from`."""
        if stat.owner == PERSISTENT or is_session(stat.owner):
            return stat.owner
        if stat.owner == CONTAINER:
            return STORED_CONTAINER
        mark = STORED_EARLY_TTL if stat.czxid in self.early_ttls else STORED_TTL
        return mark | CONTAINER - stat.owner

    cdef Stat* _touch_parent(self, Span path) except? NULL:
        cdef int32_t slot = self.tree.find(parent_of(path))
        if slot == NOWHERE:
            return NULL
        cdef Stat* stat = self.tree.edit(slot)
        # Before 3.6 the end of a session does not list its znodes. If the snapshot lacks them too,
        # it alone knows that the parent changed then, so its pzxid must not be set back.
        stat.pzxid = max(stat.pzxid, self.zxid)
        return stat

    cdef int _prune(self, int32_t top) except -1:
        """Remove a znode and all below it, unless it is missing or built in."""
        cdef int32_t slot = top, parent
        while top > CONFIG:
            while self.tree.slots[slot].first_child != NOWHERE:
                slot = self.tree.slots[slot].first_child
            parent = self.tree.slots[slot].parent
            self.tree.remove(slot)
            if slot == top:
                break
            slot = parent
        return 0


cdef object refusal(const Znode* node, str why):
    path = copied(path_of(node)).decode(errors="backslashreplace")
    return ConfigError(f"cannot import {path}: {why}. Change or delete it in ZooKeeper first")
