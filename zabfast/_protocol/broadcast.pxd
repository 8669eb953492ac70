cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from zabfast._native.broadcast.quorum cimport Quorum
from zabfast._native.wire.frame cimport Frame
from zabfast._native.wire.mark cimport Mark
from zabfast._native.wire.zxid cimport zxid_t
from zabfast._protocol.clock cimport Clock
from zabfast._protocol.history cimport History
from zabfast._protocol.learner_handler cimport LearnerHandler


@cython.final
cdef class Broadcast:
    cdef object _driver, _log, _on_exhausted, _on_clients_frame, _after_ack
    cdef object _trace, _epoch, _barriers, _awaited
    cdef History _history
    cdef Clock _clock
    cdef int64_t _time
    cdef dict _learners
    cdef Quorum _acks, _probes
    cdef uint32_t _id
    cdef zxid_t _last, _durable, _voters_since, _told_durable
    cdef uint64_t _probe
    cdef bint _pairs_commit, _telling

    cpdef submit_frame(self, Frame frame)

    @cython.locals(learner=LearnerHandler)
    cpdef on_frame(self, sender, Frame frame)

    cpdef propose_once(self, Frame frame)

    @cython.locals(learner=LearnerHandler)
    cpdef propose(self, Frame frame, bint offer=*)

    @cython.locals(learner=LearnerHandler)
    cpdef on_mark(self, sender, Mark mark)

    @cython.locals(learner=LearnerHandler)
    cpdef on_durable(self)

    @cython.locals(learner=LearnerHandler)
    cdef _commit(self, zxid_t reached)

    cdef bint _is_far_behind(self) except -1
    cdef _tell_soon(self)

    @cython.locals(learner=LearnerHandler)
    cpdef tell_all(self)
