"""Keeps a connection's session alive, and its client from trusting one that may not be.

A leader expires a session of timeout T no sooner than T after it applied the last touch. A server
sends only until T/3 after it proposed a touch that then committed, and after that, replies and
events wait for the next touch. So whatever a client receives was sent while its session had 2T/3 to
live, and a client that gives up after that much silence is warned in time. kazoo does so only
while it is idle.
"""

cimport cython

from zabfast.zookeeper.connection.channel cimport now


@cython.final
cdef class Lease:
    """`timeout` is T, in ms. A session served without a quorum has no `claim`, and no lease.

    `heard` says that the client has spoken since the last touch was proposed. `touching` is when
    the touch in flight was proposed, or 0.
    """

    def __init__(self, Channel channel, Outbox outbox):
        self.channel, self.outbox = channel, outbox

    cdef int sweep(self) except -1:
        """Called several times a tick, which bounds how long a request goes without a touch."""
        # While the server is not reading from a client, silence is no fault of the client's.
        if self.heard or self.channel.paused and not self.channel.blocked:
            self._touch()
        return 0

    cdef int hear(self) except -1:
        self.heard = True
        if not self.session or self.channel.closing:
            return 0
        if not self.claim:
            self.channel.deadline = now() + self.timeout / 1000.0
        elif self.channel.send_until - now() < self.timeout / 6000.0:
            self._touch()  # half of the lease is gone: do not wait for the sweep
        return 0

    cdef int _touch(self) except -1:
        if self.claim and not self.touching:
            self.heard = False
            self.touching = now()
            self.outbox.touch((self.session, self.claim))
        return 0

    cdef int renew(self) except -1:
        self.channel.send_until = self.touching + self.timeout / 3000.0
        self.touching = 0
        return self.hear() if self.heard else 0
