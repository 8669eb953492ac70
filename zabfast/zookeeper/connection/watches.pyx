"""The watches of this server's connections. They are not replicated."""

cimport cython

from zabfast.zookeeper.tree.acl cimport allows
from zabfast.zookeeper.wire.codes cimport CHILDREN_CHANGED, DELETED, MAY_READ
from zabfast.zookeeper.wire.jute cimport copied, span
from zabfast.zookeeper.wire.paths cimport parent_of


@cython.final
cdef class Table:
    """The watches of one kind, indexed both ways so that no step has to search."""

    def __cinit__(self):
        self.by_path = {}
        self.by_client = {}

    cdef int add(self, Client client, bytes path) except -1:
        if not self.holds(client, path):
            enter(self.by_path, path, client)
            enter(self.by_client, client, path)
            self.count += 1
        return 0

    cdef bint holds(self, Client client, bytes path) except -1:
        return path in self.by_client.get(client, ())

    cdef int remove(self, Client client, bytes path) except -1:
        leave(self.by_path, path, client)
        leave(self.by_client, client, path)
        self.count -= 1
        return 0

    cdef set pop(self, bytes path):
        """Remove the watches on `path`, and give their clients or None."""
        cdef set clients = self.by_path.pop(path, None)
        if clients is not None:
            for client in clients:
                leave(self.by_client, client, path)
            self.count -= len(clients)
        return clients


@cython.final
cdef class Watches:
    def __cinit__(self):
        self.tables = (Table(), Table(), Table(), Table())
        self.data, self.children, self.persistent, self.recursive = self.tables

    cdef int forget(self, Client client) except -1:
        cdef Table table
        for table in self.tables:
            for path in list(table.by_client.get(client, ())):
                table.remove(client, path)
        return 0

    cdef int fire(self, Event event, Span path, Acl acl) except -1:
        """Tell each watcher that may read the znode, once however many of its watches match."""
        cdef Client client
        cdef Span ancestor = path
        if not (
            self.data.count or self.children.count or self.persistent.count or self.recursive.count
        ):
            return 0
        cdef bytes key = copied(path)
        cdef set clients = self.persistent.by_path.get(key)
        if event == CHILDREN_CHANGED or event == DELETED:
            clients = union(clients, self.children.pop(key))
        if event != CHILDREN_CHANGED:
            clients = union(clients, self.data.pop(key))
            while self.recursive.count:
                clients = union(clients, self.recursive.by_path.get(copied(ancestor)))
                if ancestor.size == 1:
                    break
                ancestor = parent_of(ancestor)
        if clients is not None:
            for client in clients:
                if allows(acl, MAY_READ, span(client.credentials)):
                    client.watch_fired(event, path)
        return 0


cdef inline set union(set some, set others):
    if some is None or others is None:
        return others if some is None else some
    return some | others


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
