"""The server's log entries. Each starts with a byte for FORMAT and a byte for its kind.

A session's *claim* is the zxid at which it last connected. Requests and touches name it, so those
from a connection that the session has left have no effect.
"""

from hashlib import sha256
from struct import pack

from zabfast.zookeeper.wire.jute import sized

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.string cimport memcpy


def request_prefix(session, claim, credentials):
    """What a connection's writes have in common. The opcode and the body follow as received."""
    return pack(">BBqq", FORMAT, REQUEST, session, claim) + sized(credentials)


cdef bytes request(bytes prefix, Span opcode_and_body):
    cdef Py_ssize_t size = len(prefix)
    cdef bytes entry = PyBytes_FromStringAndSize(NULL, size + opcode_and_body.size)
    memcpy(PyBytes_AS_STRING(entry), PyBytes_AS_STRING(prefix), size)
    memcpy(PyBytes_AS_STRING(entry) + size, opcode_and_body.start, opcode_and_body.size)
    return entry


def connect(ticket, applied, seen, session, timeout, password):
    """Open a session, if `session` is 0, or resume one.

    `ticket` finds the connection again on the server that proposes this. `applied` is that server's
    zxid, and `seen` is the client's.
    """
    head = pack(">BBqqqqi", FORMAT, CONNECT, ticket, applied, seen, session, timeout)
    return head + sized(fingerprint(password))


def fingerprint(password):
    """What logs and snapshots hold in place of a session's password."""
    return sha256(password).digest()


def touch(claims):
    """Keep alive each (session, claim)."""
    return pack("BB", FORMAT, TOUCH) + b"".join([pack(">qq", *each) for each in claims])


def expire(session, touched, epoch):
    """End a session, unless it was touched after the zxid `touched` or `epoch` is over."""
    return pack(">BBqqq", FORMAT, EXPIRE, session, touched, epoch)


def reap(path):
    """Delete a container or a TTL node, if it is still due."""
    return pack("BB", FORMAT, REAP) + sized(path)


def configure(servers):
    """Publish these `server.N=` lines in /zookeeper/config."""
    return pack("BB", FORMAT, CONFIGURE) + sized(servers)


def amend(base, servers):
    """The same, unless /zookeeper/config has changed since the zxid `base`."""
    return pack(">BBq", FORMAT, AMEND, base) + sized(servers)
