"""The watches of this server's connections. They are not replicated."""

cimport cython

from zabfast.zookeeper.wire.codes cimport CHILDREN_CHANGED, DELETED
from zabfast.zookeeper.wire.jute cimport copied
from zabfast.zookeeper.wire.paths cimport parent_of


@cython.final
cdef class Table:
    """The watches of one kind, indexed both ways so that no step has to search."""

    def __cinit__(self):
        self.by_path = {}
        self.by_client = {}
        self.groups = {}  # frozen copies of some sets in by_path

    cdef int add(self, Client client, bytes path) except -1:
        if not self.holds(client, path):
            enter(self.by_path, path, client)
            enter(self.by_client, client, path)
            self.count += 1
            client.has_watched = True
            if self.groups:
                self.groups.pop(path, None)
        return 0

    cdef bint holds(self, Client client, bytes path) except -1:
        return path in self.by_client.get(client, ())

    cdef int remove(self, Client client, bytes path) except -1:
        leave(self.by_path, path, client)
        leave(self.by_client, client, path)
        self.count -= 1
        self.groups.pop(path, None)
        return 0

    cdef set pop(self, bytes path):
        """Remove the watches on `path`, and give their clients or None."""
        cdef set clients = self.by_path.pop(path, None)
        if clients is not None:
            for client in clients:
                leave(self.by_client, client, path)
            self.count -= len(clients)
        return clients

    cdef frozenset group(self, bytes path):
        """The clients that watch `path`, or None. Events share the copy until its set changes."""
        cdef frozenset clients = self.groups.get(path)
        if clients is None and path in self.by_path:
            clients = self.groups[path] = frozenset(self.by_path[path])
        return clients


@cython.final
cdef class Watches:
    def __cinit__(self):
        self.clear()

    cdef int clear(self) except -1:
        self.tables = (Table(), Table(), Table(), Table())
        self.data, self.children, self.persistent, self.recursive = self.tables
        return 0

    cdef bint forget(self, Client client, Py_ssize_t most) except -1:
        """Remove up to `most` of its watches, and say whether that was all of them."""
        cdef Table table
        cdef set paths
        for table in self.tables:
            paths = table.by_client.get(client)
            while paths:
                if not most:
                    return False
                most -= 1
                # Unlike a new iterator, `pop` does not search the emptied part of the set again.
                path = paths.pop()
                paths.add(path)
                table.remove(client, path)
        return True

    cdef list trigger(self, Event event, Span path):
        """Use up the watches that an event fires. Gives sets of their clients, or None.

        Nothing changes those sets later, and their size does not show in the time that this takes,
        apart from the one-time watches that it removes.
        """
        cdef Span ancestor = path
        if not (
            self.data.count or self.children.count or self.persistent.count or self.recursive.count
        ):
            return None
        cdef bytes key = copied(path)
        cdef list groups = including(None, self.persistent.group(key))
        if event == CHILDREN_CHANGED or event == DELETED:
            groups = including(groups, self.children.pop(key))
        if event != CHILDREN_CHANGED:
            groups = including(groups, self.data.pop(key))
            while self.recursive.count:
                groups = including(groups, self.recursive.group(copied(ancestor)))
                if ancestor.size == 1:
                    break
                ancestor = parent_of(ancestor)
        return groups


cdef inline list including(list groups, clients):
    if clients is None:
        return groups
    return [clients] if groups is None else groups + [clients]


cdef int enter(dict index, key, member) except -1:
    cdef set members = index.get(key)
    if members is None:
        index[key] = {member}
    else:
        members.add(member)
    return 0


cdef int leave(dict index, key, member) except -1:
    cdef set members = index[key]
    members.remove(member)
    if not members:
        del index[key]
    return 0
