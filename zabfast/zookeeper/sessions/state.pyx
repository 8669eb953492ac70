"""The replicated state, a tree and its sessions, and how each log entry changes it.

It knows nothing of connections. It tells a listener what each entry did before it applies the
next, which is what keeps replies and watch events in order.
"""

cimport cython
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from libc.stdint cimport uint32_t

from zabfast.zookeeper.sessions cimport entries
from zabfast.zookeeper.tree.store cimport CONFIG
from zabfast.zookeeper.tree.writes cimport Sender, write
from zabfast.zookeeper.tree.znode cimport (
    CONTAINER, NOWHERE, PERSISTENT, Znode, data_of, is_session, path_of,
)
from zabfast.zookeeper.wire.codes cimport CLOSE_SESSION, MAY_WRITE, OK
from zabfast.zookeeper.wire.jute cimport (
    contents, copied, read_byte, read_int, read_long, read_span, reader, rest, span, take,
)


cdef class Listener(TreeListener):
    """Hears what the entries do, and changes nothing in the state. This base ignores it all."""

    cdef int handshake_applied(
        self, int64_t ticket, Verdict verdict, int64_t session, int64_t claim
    ) except -1:
        return 0

    cdef int write_applied(self, int64_t session, int outcome, Span reply) except -1:
        return 0

    cdef int touch_applied(self, int64_t session) except -1:
        return 0

    cdef int claim_ended(self, int64_t session) except -1:
        """The session has expired, or is moving to another connection."""
        return 0

    cdef int batch_applied(self) except -1:
        return 0


@cython.final
cdef class Session:
    """Its id is the zxid that opened it. `touched` is a zxid too, and `timeout` is in ms."""


@cython.final
cdef class State:
    def __cinit__(self, Listener listener=None):
        self.listener = listener or Listener()
        self.reply = Buffer()
        self.reset(Tree())
        self.tree.add_builtins()

    cdef int reset(self, Tree tree) except -1:
        self.tree = tree
        self.changes = Changes(tree, self.listener)
        self.sessions = {}
        self.recent = None
        return 0

    def apply_batch(self, batch):
        cdef bint local = batch.local
        data, table = memoryview(batch.data), memoryview(batch.ends)
        cdef Reader source = reader(Span(<char*>PyMemoryView_GET_BUFFER(data).buf, len(data)))
        cdef const uint32_t* ends = <uint32_t*>PyMemoryView_GET_BUFFER(table).buf
        cdef Py_ssize_t index
        self.changes.time = <int64_t>(batch.time * 1000)
        self.zxid = batch.zxids.start - 1
        for index in range(len(table)):
            self.zxid += 1
            self.changes.zxid = self.zxid
            self._apply(take(&source, ends[index] - (ends[index - 1] if index else 0)), local)
        self.listener.batch_applied()

    def reapable(self, double now):
        """The paths of the containers and TTL nodes that are due at `now`, in s since 1970."""
        cdef int32_t slot
        return [
            copied(path_of(self.tree.slots[slot].node))
            for slot in self.tree.owned_by(CONTAINER)
            if is_due(self.tree.slots[slot].node, <int64_t>(now * 1000))
        ]

    def owners(self):
        """The sessions that have ephemeral nodes."""
        return [owner for owner in self.tree.owned if owner != CONTAINER]

    def ephemerals_of(self, int64_t session):
        cdef int32_t slot
        return [copied(path_of(self.tree.slots[slot].node)) for slot in self.tree.owned_by(session)]

    @property
    def servers(self):
        """The lines that /zookeeper/config was last given."""
        return copied(data_of(self.tree.slots[CONFIG].node)).rpartition(b"version=")[0]

    @property
    def servers_zxid(self):
        return self.tree.slots[CONFIG].node.stat.mzxid

    def may_reconfigure(self, bytes credentials):
        return self.tree.access(CONFIG, MAY_WRITE, span(credentials)) == OK

    cpdef Session resumable(self, int64_t id, bytes password_hash):
        cdef Session session = self.sessions.get(id)
        return session if session is not None and session.password_hash == password_hash else None

    cdef int _apply(self, Span entry, bint local) except -1:
        cdef Reader source = reader(entry)
        cdef int version = read_byte(&source)
        cdef int kind = read_byte(&source)
        if version != entries.FORMAT:
            raise ValueError(f"entry {self.zxid:#x} has format {version}, unknown to this server")
        if kind == entries.REQUEST:
            self._request(&source)
        elif kind == entries.CONNECT:
            self._connect(&source, local)
        elif kind == entries.TOUCH:
            self._touch(&source)
        elif kind == entries.EXPIRE:
            self._expire(&source)
        elif kind == entries.REAP:
            self._reap(&source)
        elif kind == entries.CONFIGURE:
            self._configure(&source)
        elif kind == entries.AMEND:
            self._amend(&source)
        else:
            raise ValueError(f"entry {self.zxid:#x} is of kind {kind}, unknown to this server")
        if source.failed:
            raise ValueError(f"entry {self.zxid:#x} is cut short")
        return 0

    cdef Session _claimed(self, Reader* source):
        """Read a session's id and claim. None if it has ended or moved to another connection."""
        cdef int64_t id = read_long(source)
        cdef int64_t claim = read_long(source)
        if self.recent is None or self.recent.id != id:
            self.recent = self.sessions.get(id)
        return self.recent if self.recent is not None and self.recent.claim == claim else None

    cdef int _request(self, Reader* source) except -1:
        cdef Session session = self._claimed(source)
        cdef Sender sender
        sender.credentials = read_span(source)
        cdef int32_t opcode = read_int(source)
        cdef int outcome = OK
        if session is None:
            return 0
        sender.session = session.id
        self.reply.size = 0
        if opcode == CLOSE_SESSION:
            self._end(session)
        else:
            outcome = write(self.changes, &sender, opcode, rest(source), self.reply)
        return self.listener.write_applied(session.id, outcome, contents(self.reply))

    cdef int _connect(self, Reader* source, bint local) except -1:
        cdef int64_t ticket = read_long(source)
        cdef int64_t applied = read_long(source)
        cdef int64_t seen = read_long(source)
        cdef int64_t id = read_long(source)
        cdef int32_t timeout = read_int(source)
        cdef bytes password_hash = copied(read_span(source))
        cdef Session session = self.resumable(id, password_hash) if id else Session()
        cdef Verdict verdict = ADMITTED
        if seen >= self.zxid:
            verdict = AHEAD
        elif session is None:
            verdict = EXPIRED
        elif session.claim > applied:
            # This may have waited on a cut-off server while its client gave up and went elsewhere.
            verdict = OVERTAKEN
        else:
            self.listener.claim_ended(id)
            session.id = id = id or self.zxid
            session.claim = session.touched = self.zxid
            session.timeout = timeout
            session.password_hash = password_hash
            self.sessions[id] = session
        if local:  # a ticket means nothing on another server
            self.listener.handshake_applied(ticket, verdict, id, self.zxid)
        return 0

    cdef int _touch(self, Reader* source) except -1:
        cdef Session session
        while source.left:
            session = self._claimed(source)
            if session is not None:
                session.touched = self.zxid
                self.listener.touch_applied(session.id)
        return 0

    cdef int _expire(self, Reader* source) except -1:
        cdef Session session = self.sessions.get(read_long(source))
        cdef int64_t touched = read_long(source)
        cdef int64_t epoch = read_long(source)
        if session is not None and session.touched == touched and epoch == self.zxid >> 32:
            self.listener.claim_ended(session.id)
            self._end(session)
        return 0

    cdef int _end(self, Session session) except -1:
        del self.sessions[session.id]
        self.recent = None
        for slot in self.tree.owned_by(session.id):
            self.changes.delete(slot)
        return 0

    cdef int _reap(self, Reader* source) except -1:
        cdef int32_t slot = self.tree.find(read_span(source))
        if slot != NOWHERE and is_due(self.tree.slots[slot].node, self.changes.time):
            self.changes.delete(slot)
        return 0

    cdef int _configure(self, Reader* source) except -1:
        cdef bytes servers = copied(read_span(source))
        return self._publish(servers) if servers != self.servers else 0

    cdef int _amend(self, Reader* source) except -1:
        cdef int64_t base = read_long(source)
        cdef bytes servers = copied(read_span(source))
        return self._publish(servers) if base == self.servers_zxid else 0

    cdef int _publish(self, bytes servers) except -1:
        cdef bytes text = servers + f"version={self.zxid:x}".encode()
        return self.changes.set_data(CONFIG, span(text))


cdef bint is_due(const Znode* node, int64_t now) noexcept:
    if node.children or node.stat.owner == PERSISTENT or is_session(node.stat.owner):
        return False
    if node.stat.owner == CONTAINER:
        return node.stat.created != 0
    return node.stat.mtime < now - (CONTAINER - node.stat.owner)
