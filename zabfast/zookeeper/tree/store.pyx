"""Storage for the znodes.

Znodes sit in an array of slots, which links them by number into lists of siblings. Python's
collector sees none of them. A new znode takes the lowest vacant slot, so replicas agree on slots,
and their snapshots agree byte for byte.

Freezing the tree for a snapshot copies nothing. Instead, the first change to a slot that the
snapshot has yet to reach puts a copy aside.
"""

from heapq import heappop, heappush

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Realloc
from libc.stdint cimport uint32_t

from zabfast.zookeeper.tree.acl cimport allows, for_everyone
from zabfast.zookeeper.tree.znode cimport (
    CONTAINER, NOWHERE, PERSISTENT, copy_of, copy_with, data_of, fill, free_znode, is_session,
    new_znode, path_of,
)
from zabfast.zookeeper.wire.codes cimport MAY_READ, NO_AUTH, NO_NODE, OK
from zabfast.zookeeper.wire.jute cimport span
from zabfast.zookeeper.wire.paths cimport parent_of

cdef Znode was_vacant  # its address marks a slot that was filled after the freeze


@cython.final
cdef class Frozen:
    """The slots from `reached` to `end`, where they have changed since the tree was frozen."""

    def __dealloc__(self):
        for slot in range(self.end):
            if self.saved[slot] != &was_vacant:
                free_znode(self.saved[slot])
        PyMem_Free(self.saved)


@cython.final
cdef class Tree:
    def __cinit__(self):
        self.vacant = []  # a heap
        self.owned = {}  # a session, or CONTAINER for containers and TTL nodes: a set of slots
        self.frozen_views = []
        self.index = Index()
        self._grow()

    def __dealloc__(self):
        for slot in range(self.used):
            free_znode(self.slots[slot].node)
        PyMem_Free(self.slots)

    cdef int add_builtins(self) except -1:
        """Give an empty tree its built-in znodes."""
        cdef Stat stat = Stat(0, 0, 0, 0, 0, PERSISTENT, 0, 0, 0)
        for path in (b"/", b"/zookeeper", b"/zookeeper/quota"):
            self.load(new_znode(span(path), span(b""), for_everyone(31), &stat))
        stat.aversion = <uint32_t>-1
        path = b"/zookeeper/config"
        self.load(new_znode(span(path), span(b""), for_everyone(MAY_READ), &stat))
        return self.link_loaded()

    cdef int32_t find(self, Span path) noexcept:
        return self.index.find(path, self.slots) if path.size else ROOT  # as in ZooKeeper

    cdef int access(self, int32_t slot, int permissions, Span credentials) except -1:
        """OK if `find` found a znode and its access list grants any of `permissions`."""
        if slot == NOWHERE:
            return NO_NODE
        return OK if allows(<Acl>self.slots[slot].node.acl, permissions, credentials) else NO_AUTH

    cdef int32_t add(self, int32_t parent, Znode* node) except -1:
        cdef int32_t slot = heappop(self.vacant) if self.vacant else self._new_slot()
        self._preserve(slot)
        self._place(slot, node)
        self._link(slot, parent)
        return slot

    cdef int remove(self, int32_t slot) except -1:
        """For a znode without children."""
        cdef Znode* node = self.slots[slot].node
        self._preserve(slot)
        self._unlink(slot)
        self.index.remove(path_of(node), slot)
        if node.stat.owner != PERSISTENT:
            owner = owner_key(node)
            self.owned[owner].remove(slot)
            if not self.owned[owner]:
                del self.owned[owner]
        self.count -= 1
        self.ephemerals -= is_session(node.stat.owner)
        self.data_bytes -= node.path_size + data_of(node).size
        self.slots[slot].node = NULL
        free_znode(node)
        heappush(self.vacant, slot)
        return 0

    cdef Stat* edit(self, int32_t slot) except NULL:
        self._preserve(slot)
        return &self.slots[slot].node.stat

    cdef int rewrite(self, int32_t slot, Span data, Acl acl) except -1:
        """Replace a znode's data and access list. The znode may move in memory."""
        cdef Znode* node = self.slots[slot].node
        self._preserve(slot)
        cdef int64_t growth = data.size - data_of(node).size
        if growth:
            self.data_bytes += growth
            self._count_descendants(self.slots[slot].parent, 0, growth)
        if growth or acl is not <Acl>node.acl:
            self.slots[slot].node = copy_with(node, data, acl)
            free_znode(node)
        elif data.start != data_of(node).start:
            fill(node, data)
        return 0

    cdef list owned_by(self, int64_t owner):
        return sorted(self.owned.get(owner, ()))

    cdef Frozen freeze(self):
        """Start to remember the tree as it is. Remove the result from `frozen_views` to stop."""
        cdef Frozen frozen = Frozen()
        frozen.saved = <Znode**>PyMem_Calloc(self.used, sizeof(Znode*))
        if not frozen.saved:
            raise MemoryError()
        frozen.end = self.used
        self.frozen_views.append(frozen)
        return frozen

    cdef const Znode* next_frozen(self, Frozen frozen) noexcept:
        """What the next slot held at the freeze, if anything."""
        cdef Znode* saved = frozen.saved[frozen.reached]
        frozen.reached += 1
        if saved == &was_vacant:
            return NULL
        return saved if saved else self.slots[frozen.reached - 1].node

    cdef int _preserve(self, int32_t slot) except -1:
        cdef Frozen frozen
        cdef Znode* node
        if not self.frozen_views:
            return 0
        for frozen in self.frozen_views:
            if frozen.reached <= slot < frozen.end and not frozen.saved[slot]:
                node = self.slots[slot].node
                frozen.saved[slot] = copy_of(node) if node else &was_vacant
        return 0

    cdef int load(self, Znode* node) except -1:
        """Append a znode, or a vacant slot for NULL. `link_loaded` must follow the last."""
        cdef int32_t slot = self._new_slot()
        if node:
            return self._place(slot, node)
        self.vacant.append(slot)
        return 0

    cdef int link_loaded(self) except -1:
        cdef int32_t slot, parent
        for slot in range(ROOT + 1, self.used):
            if self.slots[slot].node:
                parent = self.find(parent_of(path_of(self.slots[slot].node)))
                if parent == NOWHERE:
                    raise ValueError("a znode has no parent")
                self._link(slot, parent)
        return 0

    cdef int32_t _new_slot(self) except -1:
        if self.used == self.capacity:
            self._grow()
        self.slots[self.used].node = NULL
        self.used += 1
        return self.used - 1

    cdef int _grow(self) except -1:
        cdef size_t capacity = 2 * <size_t>max(self.capacity, 8)
        if capacity > 1 << 30:
            raise MemoryError("too many znodes")
        self.index.reserve(capacity)
        cdef void* slots = PyMem_Realloc(self.slots, capacity * sizeof(Slot))
        if not slots:
            raise MemoryError()
        self.slots, self.capacity = <Slot*>slots, capacity
        return 0

    cdef int _place(self, int32_t slot, Znode* node) except -1:
        self.slots[slot] = Slot(node, NOWHERE, NOWHERE, NOWHERE, NOWHERE)
        self.index.add(path_of(node), slot)
        self.count += 1
        self.ephemerals += is_session(node.stat.owner)
        self.data_bytes += node.path_size + data_of(node).size
        if node.stat.owner != PERSISTENT:
            self.owned.setdefault(owner_key(node), set()).add(slot)
        return 0

    cdef void _link(self, int32_t slot, int32_t parent) noexcept:
        cdef int32_t sibling = self.slots[parent].first_child
        self.slots[slot].parent = parent
        self.slots[slot].next_sibling = sibling
        if sibling != NOWHERE:
            self.slots[sibling].previous_sibling = slot
        self.slots[parent].first_child = slot
        self.slots[parent].node.children += 1
        cdef Znode* node = self.slots[slot].node
        self._count_descendants(
            parent, 1 + node.descendants, data_of(node).size + node.descendant_bytes
        )

    cdef void _unlink(self, int32_t slot) noexcept:
        cdef Slot* leaving = &self.slots[slot]
        if leaving.previous_sibling == NOWHERE:
            self.slots[leaving.parent].first_child = leaving.next_sibling
        else:
            self.slots[leaving.previous_sibling].next_sibling = leaving.next_sibling
        if leaving.next_sibling != NOWHERE:
            self.slots[leaving.next_sibling].previous_sibling = leaving.previous_sibling
        self.slots[leaving.parent].node.children -= 1
        self._count_descendants(leaving.parent, -1, -data_of(leaving.node).size)

    cdef void _count_descendants(self, int32_t ancestor, int32_t count, int64_t size) noexcept:
        while ancestor != NOWHERE:
            self.slots[ancestor].node.descendants += count
            self.slots[ancestor].node.descendant_bytes += size
            ancestor = self.slots[ancestor].parent


cdef inline int64_t owner_key(const Znode* node) noexcept:
    return node.stat.owner if is_session(node.stat.owner) else CONTAINER
